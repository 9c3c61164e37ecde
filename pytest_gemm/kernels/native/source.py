"""A function in a C or C++ file, or in a library that has debug information."""

import ctypes
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_gemm.kernels.code_reading import names_tested_for_null
from pytest_gemm.kernels.constants import c_code_of, numbers_in
from pytest_gemm.kernels.native import typed_call, vectors
from pytest_gemm.kernels.native.cache import cached
from pytest_gemm.kernels.native.compiler import C, Program, compiler_for
from pytest_gemm.kernels.native.debug_info import prototype_of, prototypes_in
from pytest_gemm.kernels.native.driver import CompileError, compiler_identity, run
from pytest_gemm.kernels.native.library import SharedLibrary, offset_of
from pytest_gemm.kernels.native.prototype import Pointer, Prototype, Record
from pytest_gemm.kernels.native.typed import TypedFunction
from pytest_gemm.kernels.provenance import Provenance, attach, quoted
from pytest_gemm.model.declaration import Declaration
from pytest_gemm.model.errors import KernelFault, Unavailable, UsageError, unknown

_ENTRY = "kernel_under_test"
_NAME = re.compile(r"[A-Za-z_][\w:]*(<[\w:<>, *+-]*>)?")
_OPENMP = re.compile(rb"\bomp\s+parallel")
_COMPILING = """\
import ctypes, subprocess, tempfile

built = tempfile.mkdtemp() + "/kernel.so"
subprocess.run({command!r} + ["-o", built], input={text!r}, text=True, cwd={folder!r}, check=True)
function = ctypes.CFUNCTYPE(None).in_dll(ctypes.CDLL(built), {entry!r})"""


def source_kernel(
    file: str, name: str, directory: Path, declaration: Declaration, flag: str
) -> Callable[..., None]:
    if sys.platform != "linux":
        raise Unavailable(
            "a source file is read through ELF, and so on Linux alone; build a shared library,"
            " name it as LIBRARY:FUNCTION, and declare `args`"
        )
    program = Program(file, directory, declaration.sources, declaration.flags)
    if not name:
        raise UsageError(listing(file, _candidates(program)))
    name, text = _entry_of(program, name)
    function, prototype = _built(program, name, text)
    described, call = prototype, function
    if vectors.takes_any(prototype):
        text = vectors.adapter_for(prototype) + entry_for(vectors.ADAPTER, is_c=False)
        program = Program(file, directory, declaration.sources, (vectors.CHECKED, *program.flags))
        function, prototype = _built(program, vectors.ADAPTER, text)
        prototype = replace(prototype, name=described.name)
        call = vectors.checking_sizes(function, program.library(text))
    call = _checking_the_heap(call, program.library(text))
    opening = _COMPILING.format(
        command=program.command(),
        text=program.followed_by(text),
        folder=str(program.directory),
        entry=_ENTRY,
    )
    typed = TypedFunction(prototype, declaration, flag)
    note = f"it is {described}{typed.reading}" + vectors.NOTE * (described is not prototype)
    _name_the_line_of_a_crash(function)
    provenance = Provenance(
        opening,
        note,
        numbers=numbers_in(*program.source_files),
        tested_for_null=names_tested_for_null(*program.source_files),
        unoptimised=_without_optimisation(program, text, typed),
        takes_pointers=True,
    )
    return _as_kernel(call, typed, provenance)


def _without_optimisation(
    program: Program, text: str, typed: TypedFunction
) -> Callable[..., None] | None:
    """Return a second build of OpenMP code. Some intrinsics compile only with optimisation."""
    if not _OPENMP.search(c_code_of(*program.source_files)):
        return None
    other = Program(program.file, program.directory, program.sources, (*program.flags, "-O0"))
    with suppress(CompileError):
        library = other.library(text)
        return typed.around(_checking_the_heap(_entry_in(library), library))
    return None


def _checking_the_heap(function: Callable[..., None], library: Path) -> Callable[..., None]:
    """Raise `KernelFault` after a call in which heap_guard.c has seen an overflow."""
    overflows = ctypes.c_int.in_dll(ctypes.CDLL(str(library)), "heap_overflows")

    def call(*values: object) -> None:
        overflows.value = 0
        function(*values)
        if overflows.value:
            raise KernelFault("memory", "it writes past the end of a heap block that it allocated")

    return call


def _entry_in(library: Path) -> Any:
    return ctypes.CFUNCTYPE(None).in_dll(ctypes.CDLL(str(library)), _ENTRY)


def _entry_of(program: Program, name: str) -> tuple[str, str]:
    """The function's name with any namespaces that were left out, and the text that exports it."""
    text = entry_for(name, program.language == C)
    try:
        program.library(text)
    except CompileError:
        candidates = _candidates(program)
        if len(inside := {one.name for one in candidates if one.name.endswith(f"::{name}")}) == 1:
            return _entry_of(program, *inside)
        if name.partition("<")[0].rpartition(":")[2] in program.path.read_text(errors="replace"):
            raise
        names = [one.name for one in prototypes_in(program.every_function())]
        raise unknown("function", name, names, listing(program.file, candidates)) from None
    return name, text


def _built(program: Program, name: str, text: str) -> tuple[Any, Prototype]:
    library = program.library(text)
    function = _entry_in(library)
    if (prototype := prototype_of(library, name, offset_of(function))) is None:
        raise UsageError(
            f"{name} is not defined in {program.file}; add the file that has it to `sources`"
        )
    return function, prototype


def library_kernel(
    library: SharedLibrary, name: str, declaration: Declaration, flag: str
) -> Callable[..., None] | None:
    """None if the library does not say what the function's parameters are."""
    function = library.handle[name]
    prototype = library.file and prototype_of(library.file, name, offset_of(function))
    if not prototype:
        return None
    opening = f"import ctypes\n\nfunction = ctypes.CDLL({library.location!r})[{name!r}]"
    typed = TypedFunction(prototype, declaration, flag)
    _name_the_line_of_a_crash(function)
    return _as_kernel(
        function, typed, Provenance(opening, f"it is {prototype}", takes_pointers=True)
    )


def entry_for(name: str, is_c: bool) -> str:
    """Text after the file's own that exports the function's address, static or not."""
    if not _NAME.fullmatch(name):
        raise UsageError(f"{name!r} is not the name of a C or C++ function")
    exported = '__attribute__((visibility("default")))'
    if is_c:  # a second declaration makes an inline function real
        return f"extern __typeof__({name}) {name};\n{exported} void *{_ENTRY} = {name};\n"
    return f'extern "C" {{ {exported} auto {_ENTRY} = +{name}; }}\n'


def listing(file: str, candidates: list[Prototype]) -> str:
    if not candidates:
        return (
            f"{file} defines no function that takes arrays; name a template as {file}:NAME<float>"
        )
    return "\n".join(
        [f"name one of its functions, as {file}:NAME", *(f"  {one}" for one in candidates)]
    )


def _candidates(program: Program) -> list[Prototype]:
    own = (
        one
        for one in prototypes_in(program.every_function())
        if Path(one.file) == program.path.resolve()
    )
    return sorted(filter(takes_arrays, own), key=str)


def takes_arrays(prototype: Prototype) -> bool:
    types = [one.type for one in prototype.parameters]
    held = [getattr(one, "target", one) for one in types]
    types += [field.type for one in held if isinstance(one, Record) for field in one.fields]
    return sum(isinstance(one, Pointer) for one in types) >= 3 or vectors.takes_any(prototype)


def _as_kernel(function: Any, typed: TypedFunction, found: Provenance) -> Callable[..., None]:
    """The prelude that was `found` defines `function`."""
    prelude = "\n\n\n".join([found.prelude or "", *quoted(typed_call), typed.script])
    return attach(typed.around(function), replace(found, prelude=prelude))


def _name_the_line_of_a_crash(function: Any) -> None:
    source = Path(__file__).with_name("crash_line.c")

    def build(library: Path) -> None:
        run([*compiler_for(C), "-shared", "-fPIC", str(source), "-o", str(library)], source.parent)

    with suppress(Unavailable):  # a library can be checked with no compiler
        compiler = compiler_identity([*compiler_for(C), "-x", "c"], source.parent)
        ctypes.CDLL(str(cached([compiler, source], ".so", build))).watch(function)
