"""Runs a compiler driver, and tells which programs and options a command really uses."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from string import Template

from pytest_gemm.model.errors import UsageError

_WORD = re.compile(r'"([^"]*)"|(\S+)')


class CompileError(UsageError):
    def __init__(self, command: Sequence[str], output: str) -> None:
        super().__init__(command, output)
        self.command, self.output = command, output

    def __str__(self) -> str:
        return f"it does not compile:\n{shlex.join(self.command)}\n{self.output}"


def run(
    command: Sequence[str],
    directory: Path,
    stdin: str = "",
    environment: Mapping[str, str] | None = None,
) -> subprocess.CompletedProcess[str]:
    """Run a compiler, and raise `CompileError` if it fails."""
    done = subprocess.run(
        command,
        input=stdin,
        cwd=directory,
        env=environment,
        capture_output=True,
        encoding="utf-8",
        errors="surrogateescape",
    )
    if done.returncode:
        raise CompileError(command, done.stderr.encode(errors="replace").decode().rstrip())
    return done


def compiler_identity(command: Sequence[str], directory: Path) -> str:
    """Return text that changes if anything but its source could change a command's object file.

    With `-###`, GCC and Clang print their version and the steps that they would run. Those steps
    hold the options that a wrapper script, a specs file or `-march=native` adds.
    """
    # With -pipe, the steps name no temporary file.
    listing = run([*command, "-###", "-pipe", "-c", "-", "-o", os.devnull], directory).stderr
    steps = [f'"{command[0]}"', *listing.splitlines()]
    return steps_identity(steps, directory, os.environ)


def steps_identity(steps: Sequence[str], directory: Path, environment: Mapping[str, str]) -> str:
    """Return shell commands, followed by the size and time of each program and file they name."""
    paths = set()
    for step in steps:
        words = [quoted or bare for quoted, bare in _WORD.findall(step)]
        paths |= {word.rpartition("=")[2].removeprefix("@") for word in words}
        if words:
            program = Template(words[0]).safe_substitute(environment)
            paths.add(shutil.which(program, path=environment.get("PATH")) or program)
    files = filter(os.path.isfile, (os.path.join(directory, path) for path in sorted(paths)))
    versions = (f"{status.st_size} {status.st_mtime_ns}" for status in map(os.stat, files))
    return "\n".join([*steps, *versions])
