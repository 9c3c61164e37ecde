"""Compiles a C or C++ file with the host's compiler, and keeps what it makes."""

import hashlib
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_gemm.adapters.native.cache import cached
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
_KEEPING = ("-O0", "-fkeep-inline-functions", "-fkeep-static-functions", "-c")


class CompileError(UsageError):
    def __init__(self, command: Sequence[str], output: str) -> None:
        super().__init__(command, output)
        self.command, self.output = command, output

    def __str__(self) -> str:
        return f"it does not compile:\n{shlex.join(self.command)}\n{self.output}"


def compiler_for(language: str) -> list[str]:
    variable, usual = ("CXX", "c++") if language == CPP else ("CC", "cc")
    command = shlex.split(os.environ.get(variable, "")) or [usual]
    if not shutil.which(command[0]):
        raise NotInstalled(f"it needs the compiler {command[0]}; install it, or set {variable}")
    return command


def run(command: Sequence[str], directory: Path, stdin: str = "") -> str:
    """What a compiler prints. Raises `CompileError`."""
    done = subprocess.run(
        command,
        input=stdin,
        cwd=directory,
        capture_output=True,
        encoding="utf-8",
        errors="surrogateescape",
    )
    if done.returncode:
        raise CompileError(command, done.stderr.encode(errors="replace").decode().rstrip())
    return done.stdout


class Program:
    """A file, with the `sources` and `flags` that it needs. Paths start at `directory`."""

    def __init__(
        self, file: str, directory: Path, sources: Sequence[str] = (), flags: Sequence[str] = ()
    ) -> None:
        self.directory = directory.absolute()
        self.file, *others = (self._found(one) for one in (file, *sources))
        if re.search(r'["\n]', self.file):
            raise UsageError("C cannot include a file with a quote or a newline in its path")
        self.flags = tuple(flags)
        self.sources = [one for one in others if not self.path.samefile(self.directory / one)]
        self.language = self._language()
        has_cpp = CPP in (self.language, *map(_language_by_name, self.sources))
        self.compiler = compiler_for(CPP if has_cpp else C)

        # Preprocessed text holds every header and macro, the processor's features included.
        texts = [self._preprocessed(one, language) for one, language in self._units() if language]
        version = run([*self.compiler, "--version"], self.directory)
        linked = (_digest(one.read_bytes()) for one in self._linked_files())
        self.key = [version, *self.command(), *(_digest(os.fsencode(x)) for x in texts), *linked]

    @property
    def path(self) -> Path:
        return self.directory / self.file

    @property
    def source_files(self) -> list[Path]:
        """Those in C or C++, and so no archive."""
        return [self.directory / file for file, language in self._units() if language]

    def command(self) -> list[str]:
        """Makes a library of the text on its input. It lacks only `-o FILE`."""
        units = [("-", self.language), *self._units()[1:]]
        inputs = [word for one, language in units for word in ("-x", language or "none", one)]
        start = [*self.compiler, "-shared", *USUAL_FLAGS, *_FOR_A_LIBRARY, *_DROPPING]
        return [*start, *inputs, "-x", "none", *self.flags, *self._search_paths(), "-lm"]

    def followed_by(self, text: str) -> str:
        """Text that comes after the file's own can name its static functions and templates."""
        return f'#include "{self.file}"\n{text}'

    def library(self, text: str) -> Path:
        """Raises `CompileError`."""

        def build(library: Path) -> None:
            run([*self.command(), "-o", str(library)], self.directory, self.followed_by(text))

        return cached([*self.key, text], ".so", build)

    def every_function(self) -> Path:
        """An object file of this file alone, whose errors are therefore the file's own."""

        def build(code: Path) -> None:
            start = [*self.compiler, *USUAL_FLAGS, *self.flags, *_FOR_A_LIBRARY]
            command = [*start, "-w", *_KEEPING, "-x", self.language, self.file, "-o", str(code)]
            try:
                run(command, self.directory)
            except CompileError as error:
                raise CompileError(self._plainly(self.file), error.output) from None

        return cached(self.key, ".o", build)

    def _plainly(self, file: str) -> list[str]:
        """A command that shows a file's errors, short enough to read."""
        return [*self.compiler, *USUAL_FLAGS, *self.flags, "-c", file]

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

    def _preprocessed(self, file: str, language: str) -> str:
        command = [*self.compiler, *USUAL_FLAGS, *self.flags, "-g", "-E", "-dD"]
        try:
            return run([*command, "-x", language, file], self.directory)
        except CompileError as error:
            raise CompileError(self._plainly(file), error.output) from None

    def _values_of(self, option: str) -> list[str]:
        after = zip(self.flags, (*self.flags[1:], ""), strict=False)
        return [one[len(option) :] or then for one, then in after if one.startswith(option)]

    def _search_paths(self) -> list[str]:
        """A library that the linker finds has to be found again when the kernel is loaded."""
        folders = (str(self.directory / one) for one in self._values_of("-L"))
        return [word for one in folders for word in ("-Xlinker", f"-rpath={one}")]

    def _linked_files(self) -> Iterator[Path]:
        folders, names = self._values_of("-L"), self._values_of("-l")
        archives = [f"{folder}/lib{name}.a" for folder in folders for name in names]
        words = (one.removeprefix("@") for one in (*self.sources, *self.flags, *archives))
        return (self.directory / one for one in words if os.path.isfile(self.directory / one))


def _language_by_name(file: str) -> str | None:
    """None for what the compiler knows best, such as assembly or an archive."""
    return LANGUAGES.get(Path(file).suffix)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
