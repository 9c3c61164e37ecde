"""The host's g++, and the two binutils programs that read what it builds."""

import functools
import os
import platform
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from pytest_gemm.model.errors import Unavailable

OLDEST_GCC = 11


class ToolError(Exception):
    """A program failed. The message is what it printed."""


@dataclass(frozen=True)
class Toolchain:
    compiler: str
    nm: str
    addr2line: str


def find_toolchain() -> Toolchain:
    if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64"):
        raise Unavailable("the CUDA emulator runs on Linux, on x86-64 and AArch64")
    programs = {name: shutil.which(name) or "" for name in ("g++", "nm", "addr2line")}
    if missing := [name for name, path in programs.items() if not path]:
        raise Unavailable(
            f"the CUDA emulator needs {', '.join(missing)} on PATH; "
            "on Debian and Ubuntu, run `apt install g++`"
        )
    _require_recent_gcc(programs["g++"])
    return Toolchain(programs["g++"], programs["nm"], programs["addr2line"])


@functools.cache
def _require_recent_gcc(compiler: str) -> None:
    try:
        macros = run(compiler, "-x", "c++", "-dM", "-E", "-")
    except ToolError as error:
        raise Unavailable(f"{compiler} does not work: {error}") from None
    major = re.search(r"#define __GNUC__ (\d+)", macros)
    # Clang turns the copy of a float4 into a memcpy, which hides it from the hooks.
    if "__clang__" in macros or not major or int(major[1]) < OLDEST_GCC:
        raise Unavailable(f"the CUDA emulator needs GCC {OLDEST_GCC} or later; {compiler} is not")


def run(*command: str | Path, stdin: str = "", scratch: Path | None = None) -> str:
    """What the command prints. Any temporary files of its own go in `scratch`."""
    environment = {**os.environ, "LC_ALL": "C"} | ({"TMPDIR": str(scratch)} if scratch else {})
    result = subprocess.run(
        command,
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        errors="surrogateescape",
        env=environment,
    )
    if result.returncode != 0:
        raise ToolError(result.stderr.strip())
    return result.stdout
