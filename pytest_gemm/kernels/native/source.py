"""Makes a kernel of a function in a C or C++ file."""

import ctypes
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_gemm.kernels.native import vectors
from pytest_gemm.kernels.native.binder import CBinder, op_of
from pytest_gemm.kernels.native.compiler import CProgram
from pytest_gemm.kernels.native.conversions import fields_of
from pytest_gemm.kernels.native.crashes import print_source_line_on_crash
from pytest_gemm.kernels.native.debug_info import prototype_of, prototypes_in
from pytest_gemm.kernels.native.driver import C, CompileError
from pytest_gemm.kernels.native.implied_keys import implied_keys
from pytest_gemm.kernels.native.library import offset_of
from pytest_gemm.kernels.native.prototype import Pointer, Prototype
from pytest_gemm.kernels.native.script import script_prelude
from pytest_gemm.kernels.native.source_text import SourceText
from pytest_gemm.kernels.provenance import Provenance, attach
from pytest_gemm.model.declaration import Declaration, kernel
from pytest_gemm.model.errors import KernelFault, Unavailable, UsageError, unknown
from pytest_gemm.ops import operation_for

ENTRY = "kernel_under_test"  # the exported variable that holds the function's address
_NAME = re.compile(r"[A-Za-z_][\w:]*(<[\w:<>, *+-]*>)?")
_COMPILING_SCRIPT = """\
import subprocess, tempfile

built = tempfile.mkdtemp() + "/kernel.so"
subprocess.run({command!r} + ["-o", built], input={text!r}, text=True, cwd={folder!r}, check=True)
function = ctypes.CFUNCTYPE(None).in_dll(ctypes.CDLL(built), {entry!r})"""


def source_kernel(
    file: str, name: str, directory: Path, declaration: Declaration, flag: str
) -> Callable[..., None]:
    """Compile a file, and bind the named function by its debug information."""
    if sys.platform != "linux":
        raise Unavailable(
            "source files are supported only on Linux; build a shared library, name it as"
            " LIBRARY:FUNCTION, and declare `args`"
        )
    program = CProgram(file, directory, declaration.sources, declaration.flags)
    if not name:
        raise UsageError(list_functions(file, _candidates(program)))
    source = SourceText(*program.source_files)
    name, entry = _resolve(program, source, name)
    function, prototype = _load(program, name, entry)
    written, call, takes_vectors = prototype, function, vectors.takes_vectors(prototype)
    if takes_vectors:
        entry = vectors.adapter_for(prototype) + entry_for(vectors.ADAPTER, is_c=False)
        flags = (vectors.BOUNDS_CHECKS, *program.flags)
        program = CProgram(file, directory, declaration.sources, flags)
        function, prototype = _load(program, vectors.ADAPTER, entry)
        prototype = replace(prototype, name=written.name)
        call = vectors.with_size_check(function, program.library(entry))
    call = _with_heap_check(call, program.library(entry))
    binder = CBinder(prototype, declaration, flag)
    declare = kernel(**implied_keys(binder))
    print_source_line_on_crash(function)

    compiling = _COMPILING_SCRIPT.format(
        command=program.command(),
        text=program.followed_by(entry),
        folder=str(program.directory),
        entry=ENTRY,
    )
    note = f"the prototype is {written}{_guessed_args(binder)}"
    provenance = Provenance(
        script_prelude(compiling, binder.script()),
        f"{note}; {vectors.NOTE}" if takes_vectors else note,
        numbers=source.integers(),
        tested_for_null=source.names_tested_for_null(),
        unoptimised=_unoptimised(program, entry, binder) if source.uses_openmp() else None,
        takes_pointers=True,
    )
    return attach(declare(binder.wrap(call)), provenance)


def check_function_name(name: str) -> None:
    """Raise `UsageError` unless the name can be pasted into source as the name of a function."""
    if not _NAME.fullmatch(name):
        raise UsageError(f"{name!r} is not the name of a C or C++ function")


def entry_for(name: str, is_c: bool) -> str:
    """Return source text that exports a function's address, even if the function is static."""
    check_function_name(name)
    exported = '__attribute__((visibility("default")))'
    if is_c:  # A second declaration gives an inline function an external definition.
        return f"extern __typeof__({name}) {name};\n{exported} void *{ENTRY} = {name};\n"
    return f'extern "C" {{ {exported} auto {ENTRY} = +{name}; }}\n'


def list_functions(file: str, candidates: list[Prototype]) -> str:
    """Return a message that offers the functions which could be named as the target."""
    if not candidates:
        return (
            f"{file} defines no function that takes arrays; name a template as {file}:NAME<float>"
        )
    lines = (f"  {prototype}" for prototype in candidates)
    return "\n".join([f"name one of its functions, as {file}:NAME", *lines])


def takes_arrays(prototype: Prototype) -> bool:
    """Return whether a function has enough pointers or vectors to be a kernel."""
    types = [parameter.type for parameter in prototype.parameters]
    types += [field.type for type in types for field in fields_of(type)]
    pointers = sum(isinstance(type, Pointer) for type in types)
    op = op_of(prototype.name, prototype.parameters, Declaration(), "gemm")
    factors = operation_for(op, Declaration()).operands.factors
    return pointers > len(factors) or vectors.takes_vectors(prototype)


def _guessed_args(binder: CBinder) -> str:
    """Describe the roles that a convolution's parameters got, since their names are ambiguous."""
    if binder.is_product or binder.declaration.args:
        return ""
    synonyms = binder.operation.synonyms
    roles = (synonyms.get(argument.role, ["…"])[0] for argument in binder.arguments)
    return f", taken as args={','.join(roles)}"


def _unoptimised(program: CProgram, entry: str, binder: CBinder) -> Callable[..., None] | None:
    """Return a build at -O0, or None if the code uses intrinsics that need optimisation."""
    rebuilt = CProgram(program.file, program.directory, program.sources, (*program.flags, "-O0"))
    with suppress(CompileError):
        library = rebuilt.library(entry)
        return binder.wrap(_with_heap_check(_function_in(library), library))
    return None


def _with_heap_check(function: Callable[..., None], library: Path) -> Callable[..., None]:
    """Return a function that raises `KernelFault` if heap_guard.c sees an overflow in a call."""
    overflows = ctypes.c_int.in_dll(ctypes.CDLL(str(library)), "heap_overflows")

    def call(*values: object) -> None:
        overflows.value = 0
        function(*values)
        if overflows.value:
            raise KernelFault("memory", "it writes past the end of a heap block that it allocated")

    return call


def _resolve(program: CProgram, source: SourceText, name: str) -> tuple[str, str]:
    """Return the function's name with any omitted namespaces, and the text that exports it."""
    entry = entry_for(name, program.language == C)
    try:
        program.library(entry)
    except CompileError:
        candidates = _candidates(program)
        qualified = {
            function.name for function in candidates if function.name.endswith(f"::{name}")
        }
        if len(qualified) == 1:
            return _resolve(program, source, *qualified)
        if source.mentions(name.partition("<")[0].rpartition(":")[2]):
            raise
        names = [function.name for function in prototypes_in(program.with_every_function())]
        raise unknown("function", name, names, list_functions(program.file, candidates)) from None
    return name, entry


def _load(program: CProgram, name: str, entry: str) -> tuple[Any, Prototype]:
    library = program.library(entry)
    function = _function_in(library)
    if (prototype := prototype_of(library, name, offset_of(function))) is None:
        raise UsageError(
            f"{name} is not defined in {program.file}; add the file that defines it to `sources`"
        )
    return function, prototype


def _function_in(library: Path) -> Any:
    return ctypes.CFUNCTYPE(None).in_dll(ctypes.CDLL(str(library)), ENTRY)


def _candidates(program: CProgram) -> list[Prototype]:
    prototypes, path = prototypes_in(program.with_every_function()), program.path.resolve()
    in_the_file = (prototype for prototype in prototypes if Path(prototype.file) == path)
    return sorted(filter(takes_arrays, in_the_file), key=str)
