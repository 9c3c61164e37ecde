"""Sorts the flags of an nvcc command by the step of the build that needs them."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_gemm.cuda.architectures import Architecture
from pytest_gemm.kernels.native.response_files import options_in
from pytest_gemm.kernels.registry import is_library
from pytest_gemm.model.errors import UsageError

FLAG_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")

_SHORT_NAMES = {
    "--gpu-architecture": "-arch",
    "--gpu-code": "-code",
    "--generate-code": "-gencode",
    "--options-file": "-optf",
    "--include-path": "-I",
    "--define-macro": "-D",
    "--undefine-macro": "-U",
    "--library": "-l",
    "--library-path": "-L",
    "--linker-options": "-Xlinker",
    "--compiler-options": "-Xcompiler",
    "--ptxas-options": "-Xptxas",
    "--libdevice-directory": "-ldir",
}
_ATTACHED_VALUE = re.compile(r"(-[IDULl])(.+)", re.DOTALL)
_NOT_LIBRARIES = ("-lineinfo", "-lto", "-ltoir", "-link", "-lib")
_ANY_GPU = ("native", "all", "all-major")


class NvccFlags:
    """Holds flags with their options files expanded. Relative paths start at `directory`."""

    def __init__(self, flags: Sequence[str], directory: Path) -> None:
        self.include_folders: list[Path] = []
        self.for_linker: list[str] = []  # as the host compiler spells them
        self.for_compiler: list[str] = []
        # Only the virtual architecture decides `__CUDA_ARCH__`, so `-code` is not needed.
        last_arch, generated = [], []
        for option, value in _options(flags, directory):
            if value is None:
                is_for_linker = option.startswith("-Wl,") or is_linker_input(option)
                (self.for_linker if is_for_linker else self.for_compiler).append(option)
            elif option == "-arch":
                last_arch = [] if value in _ANY_GPU else [value]
            elif option == "-gencode":
                generated += re.findall(r"arch=(\w+)", value) or [value]
            elif option == "-I":
                folders = [value] if (directory / value).is_dir() else value.split(",")
                self.include_folders += [directory / folder for folder in folders]
            elif option in ("-l", "-L"):
                self.for_linker += [option + name for name in value.split(",")]
            elif option == "-Xlinker":
                self.for_linker.append(f"-Wl,{','.join(value.split())}")
            elif option in ("-D", "-U"):
                self.for_compiler.append(option + value)
            elif option != "-code":
                self.for_compiler.append(f"{option}={value}")
        self.architectures = [Architecture.parse(name) for name in (*last_arch, *generated)]


def with_flags_from_environment(flags: Sequence[str]) -> list[str]:
    """Return the flags between those that nvcc would take from the environment."""
    try:
        before, after = (shlex.split(os.environ.get(name, "")) for name in FLAG_VARIABLES)
    except ValueError as error:
        raise UsageError(f"cannot read {' or '.join(FLAG_VARIABLES)}: {error}") from None
    return [*before, *flags, *after]


def is_linker_input(name: str) -> bool:
    """Return whether a word names an object file or a library."""
    return not name.startswith("-") and (name.endswith((".a", ".o")) or is_library(name))


def _options(
    flags: Sequence[str], directory: Path, enclosing: Sequence[Path] = ()
) -> Iterator[tuple[str, str | None]]:
    """Yield each option of `_SHORT_NAMES` with its value, and any other word with None."""
    words = iter(flags)
    for word in words:
        name, equals, value = word.partition("=")
        option = _SHORT_NAMES.get(name, name)
        if option in _SHORT_NAMES.values():
            if not (value := value if equals else next(words, "")):
                raise UsageError(f"the flag {name} needs a value")
        elif word not in _NOT_LIBRARIES and (attached := _ATTACHED_VALUE.fullmatch(word)):
            option, value = attached.groups()
        else:
            yield word, None
            continue
        if option == "-optf":
            for file in (directory / file_name for file_name in value.split(",")):
                yield from _options(options_in(file, enclosing), directory, [*enclosing, file])
        else:
            yield option, value
