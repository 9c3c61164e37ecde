"""Compiles a C or C++ file with the host's compiler.

An object file is compiled from the preprocessor's output and cached under that same text, so it
cannot be stale, whichever headers were found and whenever they were saved. Linking is never
cached, because only the linker knows which libraries it reads.
"""

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from pytest_gemm.kernels.compiling import compilations
from pytest_gemm.kernels.native.cache import build_afresh, cached
from pytest_gemm.kernels.native.driver import CompileError, compiler_identity, run
from pytest_gemm.kernels.native.response_files import expand_response_files
from pytest_gemm.model.errors import NotInstalled, UsageError

C, CPP = "c", "c++"
LANGUAGES = {".c": C, ".h": C} | dict.fromkeys(
    (".cc", ".cpp", ".cxx", ".c++", ".C", ".hh", ".hpp", ".hxx"), CPP
)

# The user's flags come later, and win. (addr2line 2.40 names the wrong file with DWARF 5.)
USUAL_FLAGS = ("-O2", "-march=native", "-fopenmp")
_FOR_A_LIBRARY = ("-gdwarf-4", "-fPIC", "-fvisibility=hidden")
# What the kernel does not reach is dropped, so a `main` beside it may call what is not there.
_DROPPING = ("-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections,--no-undefined")
_HEAP_GUARD = Path(__file__).with_name("heap_guard.c")
_ALLOCATORS = (
    *("malloc", "calloc", "aligned_alloc", "posix_memalign", "realloc", "free"),
    *("_Znam", "_ZdaPv", "_ZdaPvm", "_Znwm", "_ZdlPv", "_ZdlPvm"),
)
_WRAPPING = "-Wl," + ",".join(f"--wrap={name}" for name in _ALLOCATORS)
_KEEPING = ("-O0", "-fkeep-inline-functions", "-fkeep-static-functions")
_PREPROCESSED = {C: "cpp-output", CPP: "c++-cpp-output"}
_SOURCE_FILE = re.compile(r"[^-].*\.([cCsS]|cc|cpp|cxx|c\+\+)")
_ASSEMBLER_INCLUDE = re.compile(r'\.inc(bin|lude)[\s\\"]')


def compiler_for(language: str) -> list[str]:
    variable, usual = ("CXX", "c++") if language == CPP else ("CC", "cc")
    command = shlex.split(os.environ.get(variable, "")) or [usual]
    if not shutil.which(command[0]):
        raise NotInstalled(f"it needs the compiler {command[0]}; install it, or set {variable}")
    return command


def compile_preprocessed(command: Sequence[str], text: str, language: str, directory: Path) -> Path:
    """Return the object file that a compiler and its flags make of preprocessed text."""
    # Expanded macros draw warnings that their source does not, which -Werror would make errors.
    command = [*command, "-w", "-x", _PREPROCESSED[language]]

    def build(object_file: Path) -> None:
        run([*command, "-pipe", "-c", "-", "-o", str(object_file)], directory, text)

    if assembler_reads_files(text):
        return build_afresh(".o", build)
    return cached([compiler_identity(command, directory), str(directory), text], ".o", build)


def assembler_reads_files(text: str) -> bool:
    """Say whether inline assembly in preprocessed text may read a file, which no key tracks."""
    return bool(_ASSEMBLER_INCLUDE.search(text))


def run_time_search_paths(flags: Sequence[str], directory: Path) -> list[str]:
    """Return linker flags with which the loader finds the libraries that `-L` finds."""
    pairs = pairwise([*flags, ""])
    folders = (flag[2:] or following for flag, following in pairs if flag.startswith("-L"))
    return [word for folder in folders for word in ("-Xlinker", f"-rpath={directory / folder}")]


class Program:
    """A file, with the `sources` and `flags` that it needs. Paths start at `directory`."""

    def __init__(
        self, file: str, directory: Path, sources: Sequence[str] = (), flags: Sequence[str] = ()
    ) -> None:
        self.directory = directory.absolute()
        self.file, *others = (self._found(one) for one in (file, *sources))
        if "\n" in self.file or ('"' in self.file and ">" in str(self.path)):
            raise UsageError(f"C cannot include a file with the path {self.file!r}")
        self.flags = tuple(expand_response_files(flags, self.directory))
        # A source file among the flags is compiled by the command that links.
        self._compile_flags = [
            flag
            for previous, flag in pairwise(["", *self.flags])
            if previous in ("-include", "-imacros", "-D") or not _SOURCE_FILE.fullmatch(flag)
        ]
        self.sources = [one for one in others if not self.path.samefile(self.directory / one)]
        self.language = self._language()
        has_cpp = CPP in (self.language, *map(_language_by_name, self.sources))
        self.compiler = compiler_for(CPP if has_cpp else C)
        self._libraries: dict[str, Path] = {}

    @property
    def path(self) -> Path:
        return self.directory / self.file

    @property
    def source_files(self) -> list[Path]:
        """Those in C or C++, and so no archive."""
        return [self.directory / file for file, language in self._units() if language]

    def command(self) -> list[str]:
        """Makes a library of the text on its input. It lacks only `-o FILE`."""
        units = [("-", self.language), *self._units()[1:], (str(_HEAP_GUARD), self.language)]
        return self._link_command(units)

    def followed_by(self, text: str) -> str:
        """Text that comes after the file's own can name its static functions and templates."""
        header = f"<{self.path}>" if '"' in self.file else f'"{self.file}"'
        return f"#include {header}\n{text}"

    def library(self, text: str) -> Path:
        """Return a shared library of the files, with `text` after the first one."""

        def build(library: Path) -> None:
            usual = [*USUAL_FLAGS, *_FOR_A_LIBRARY, *_DROPPING]
            flags = [*usual, *self._compile_flags]
            inputs = [str(self._compile("-", self.language, flags, self.followed_by(text)))]
            for file, language in self._units()[1:]:
                inputs.append(str(self._compile(file, language, flags)) if language else file)
            inputs.append(str(self._compile(str(_HEAP_GUARD), C, usual)))
            command = self._link_command([(file, None) for file in inputs])
            try:
                run([*command, "-o", str(library)], self.directory)
            except CompileError as error:
                raise CompileError(self.command(), error.output) from None

        if text not in self._libraries:
            self._libraries[text] = build_afresh(".so", build)
        return self._libraries[text]

    def every_function(self) -> Path:
        """An object file of this file alone, whose errors are therefore the file's own."""
        flags = [*USUAL_FLAGS, *self._compile_flags, *_FOR_A_LIBRARY, *_KEEPING]
        with compilations.one():
            return self._compile(self.file, self.language, flags)

    def _compile(self, file: str, language: str, flags: Sequence[str], stdin: str = "") -> Path:
        command, source = [*self.compiler, *flags], ["-w", "-x", language, file]
        try:
            text = run([*command, "-E", *source], self.directory, stdin).stdout
            try:
                return compile_preprocessed(command, text, language, self.directory)
            except CompileError:
                # The source itself gives the better message, with true columns and macro names.
                run([*command, "-fsyntax-only", *source], self.directory, stdin)
                raise
        except CompileError as error:
            shown = [*self.compiler, *USUAL_FLAGS, *self.flags, "-c", self.file if stdin else file]
            raise CompileError(shown, error.output) from None

    def _link_command(self, units: Sequence[tuple[str, str | None]]) -> list[str]:
        inputs = [word for file, language in units for word in ("-x", language or "none", file)]
        start = [*self.compiler, "-shared", *USUAL_FLAGS, *_FOR_A_LIBRARY, *_DROPPING, _WRAPPING]
        search_paths = run_time_search_paths(self.flags, self.directory)
        return [*start, *inputs, "-x", "none", *self.flags, *search_paths, "-lm"]

    def _found(self, file: str) -> str:
        file = os.path.expanduser(file)
        if not (self.directory / file).is_file():
            raise UsageError(f"no such file: {self.directory / file}")
        return f"./{file}" if file.startswith(("-", "@")) else file

    def _units(self) -> list[tuple[str, str | None]]:
        return [(self.file, self.language), *((x, _language_by_name(x)) for x in self.sources)]

    def _language(self) -> str:
        """A `.h` file is C unless it is nearer to being C++."""
        if not self.file.endswith(".h"):
            return LANGUAGES[Path(self.file).suffix]
        if CPP in map(_language_by_name, self.sources):
            return CPP
        errors = {}
        for language in (C, CPP):
            check = [*compiler_for(language), *USUAL_FLAGS, *self.flags, "-fsyntax-only"]
            try:
                run([*check, "-x", language, self.file], self.directory)
            except CompileError as error:
                errors[language] = error.output.count("error") + 1000 * ("fatal" in error.output)
            else:
                return language
        return min(errors, key=errors.__getitem__)


def _language_by_name(file: str) -> str | None:
    """None for what the compiler knows best, such as assembly or an archive."""
    return LANGUAGES.get(Path(file).suffix)
