"""Builds a shared library from C or C++ files, with the host's compiler.

An object file is compiled from the preprocessor's output and cached under that same text, so it
cannot be stale, whichever headers were found and whenever they were saved. Linking is never
cached, because only the linker knows which libraries it reads.
"""

import os
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from pytest_gemm.kernels.compiling import compilations
from pytest_gemm.kernels.native.cache import build_afresh
from pytest_gemm.kernels.native.driver import (
    CPP,
    C,
    CompileError,
    compile_preprocessed,
    host_compiler,
    reported_as,
    run,
)
from pytest_gemm.kernels.native.response_files import expand_response_files
from pytest_gemm.model.errors import UsageError

_LANGUAGES = {".c": C, ".h": C} | dict.fromkeys(
    (".cc", ".cpp", ".cxx", ".c++", ".C", ".hh", ".hpp", ".hxx"), CPP
)

# The user's flags come later, so they override these.
_DEFAULT_FLAGS = ("-O2", "-march=native", "-fopenmp")
# With DWARF 5, addr2line 2.40 names the wrong file.
_FOR_A_LIBRARY = ("-gdwarf-4", "-fPIC", "-fvisibility=hidden")
# Code that the kernel does not reach is dropped, so a `main` may call undefined functions.
_DROP_UNUSED = ("-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections,--no-undefined")
_HEAP_GUARD = Path(__file__).with_name("heap_guard.c")
_ALLOCATORS = (
    *("malloc", "calloc", "aligned_alloc", "posix_memalign", "realloc", "free"),
    *("_Znam", "_ZdaPv", "_ZdaPvm", "_Znwm", "_ZdlPv", "_ZdlPvm"),
)
_WRAP_ALLOCATORS = "-Wl," + ",".join(f"--wrap={name}" for name in _ALLOCATORS)
_KEEP_UNUSED = ("-O0", "-fkeep-inline-functions", "-fkeep-static-functions")
_SOURCE_FILE = re.compile(r"[^-].*\.([cCsS]|cc|cpp|cxx|c\+\+)")


def run_time_search_paths(flags: Sequence[str], directory: Path) -> list[str]:
    """Return linker flags with which the loader finds the libraries that `-L` finds."""
    pairs = pairwise([*flags, ""])
    folders = (flag[2:] or following for flag, following in pairs if flag.startswith("-L"))
    return [word for folder in folders for word in ("-Xlinker", f"-rpath={directory / folder}")]


class CProgram:
    """A C or C++ file, with its `sources` and `flags`. Relative paths start at `directory`."""

    def __init__(
        self, file: str, directory: Path, sources: Sequence[str] = (), flags: Sequence[str] = ()
    ) -> None:
        self.directory = directory.absolute()
        self.file, *others = map(self._existing, (file, *sources))
        if "\n" in self.file or ('"' in self.file and ">" in str(self.path)):
            raise UsageError(f"C cannot include a file with the path {self.file!r}")
        self.flags = tuple(expand_response_files(flags, self.directory))
        # A source file among the flags is compiled by the command that links.
        self._compile_flags = [
            flag
            for previous, flag in pairwise(["", *self.flags])
            if previous in ("-include", "-imacros", "-D") or not _SOURCE_FILE.fullmatch(flag)
        ]
        self.sources = [name for name in others if not self.path.samefile(self.directory / name)]
        self.language = self._language()
        has_cpp = CPP in (self.language, *map(_language_by_name, self.sources))
        self.compiler = host_compiler(CPP if has_cpp else C)
        self._libraries: dict[str, Path] = {}

    @property
    def path(self) -> Path:
        return self.directory / self.file

    @property
    def source_files(self) -> list[Path]:
        """The files that are C or C++ source, which leaves out archives and assembly."""
        return [self.directory / file for file, language in self._units() if language]

    def command(self) -> list[str]:
        """Return a command that builds the library from standard input. It lacks `-o FILE`."""
        units = [("-", self.language), *self._units()[1:], (str(_HEAP_GUARD), self.language)]
        return self._link_command(units)

    def followed_by(self, text: str) -> str:
        """Return source that includes the file, so that `text` can name its static functions."""
        header = f"<{self.path}>" if '"' in self.file else f'"{self.file}"'
        return f"#include {header}\n{text}"

    def library(self, text: str) -> Path:
        """Return a shared library of the files, with `text` after the first one."""

        def build(library: Path) -> None:
            own_flags = [*_DEFAULT_FLAGS, *_FOR_A_LIBRARY, *_DROP_UNUSED]
            flags = [*own_flags, *self._compile_flags]
            inputs = [str(self._compile("-", self.language, flags, self.followed_by(text)))]
            for file, language in self._units()[1:]:
                inputs.append(str(self._compile(file, language, flags)) if language else file)
            inputs.append(str(self._compile(str(_HEAP_GUARD), C, own_flags)))
            command = self._link_command([(file, None) for file in inputs])
            with reported_as(self.command()):
                run([*command, "-o", str(library)], self.directory)

        if text not in self._libraries:
            self._libraries[text] = build_afresh(".so", build)
        return self._libraries[text]

    def with_every_function(self) -> Path:
        """Compile only the first file, and keep its unused functions for the debug information."""
        flags = [*_DEFAULT_FLAGS, *self._compile_flags, *_FOR_A_LIBRARY, *_KEEP_UNUSED]
        with compilations.one():
            return self._compile(self.file, self.language, flags)

    def _compile(self, file: str, language: str, flags: Sequence[str], stdin: str = "") -> Path:
        command, source = [*self.compiler, *flags], ["-w", "-x", language, file]
        shown = [*self.compiler, *_DEFAULT_FLAGS, *self.flags, "-c", self.file if stdin else file]
        with reported_as(shown):
            text = run([*command, "-E", *source], self.directory, stdin).stdout
            try:
                return compile_preprocessed(command, text, language, self.directory)
            except CompileError:
                # The source itself gives the better message, with true columns and macro names.
                run([*command, "-fsyntax-only", *source], self.directory, stdin)
                raise

    def _link_command(self, units: Sequence[tuple[str, str | None]]) -> list[str]:
        inputs = [word for file, language in units for word in ("-x", language or "none", file)]
        start = [
            *self.compiler,
            "-shared",
            *_DEFAULT_FLAGS,
            *_FOR_A_LIBRARY,
            *_DROP_UNUSED,
            _WRAP_ALLOCATORS,
        ]
        search_paths = run_time_search_paths(self.flags, self.directory)
        return [*start, *inputs, "-x", "none", *self.flags, *search_paths, "-lm"]

    def _existing(self, file: str) -> str:
        file = os.path.expanduser(file)
        if not (self.directory / file).is_file():
            raise UsageError(f"no such file: {self.directory / file}")
        return f"./{file}" if file.startswith(("-", "@")) else file

    def _units(self) -> list[tuple[str, str | None]]:
        others = ((file, _language_by_name(file)) for file in self.sources)
        return [(self.file, self.language), *others]

    def _language(self) -> str:
        """Return the file's language. A `.h` file is C, unless C++ gives fewer errors."""
        if not self.file.endswith(".h"):
            return _LANGUAGES[Path(self.file).suffix]
        if CPP in map(_language_by_name, self.sources):
            return CPP
        errors = {}
        for language in (C, CPP):
            check = [*host_compiler(language), *_DEFAULT_FLAGS, *self.flags, "-fsyntax-only"]
            try:
                run([*check, "-x", language, self.file], self.directory)
            except CompileError as error:
                errors[language] = error.output.count("error") + 1000 * ("fatal" in error.output)
            else:
                return language
        return min(errors, key=errors.__getitem__)


def _language_by_name(file: str) -> str | None:
    """Return the language of a file, or None for another input, such as an archive."""
    return _LANGUAGES.get(Path(file).suffix)
