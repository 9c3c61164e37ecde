"""A target in a CUDA file: a launcher, or a `__global__` function with a declared grid."""

import ctypes
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pytest_gemm.cuda.formulas import evaluate
from pytest_gemm.cuda.launch import Plan
from pytest_gemm.cuda.launchers import extension
from pytest_gemm.cuda.launchers.program import Loaded, Program
from pytest_gemm.cuda.prototype import parameter_names
from pytest_gemm.kernels.code_reading import names_tested_for_null
from pytest_gemm.kernels.constants import numbers_in
from pytest_gemm.kernels.native.debug_info import prototype_of, prototypes_in
from pytest_gemm.kernels.native.driver import CompileError
from pytest_gemm.kernels.native.library import offset_of
from pytest_gemm.kernels.native.prototype import Prototype
from pytest_gemm.kernels.native.source import entry_for, listing, takes_arrays
from pytest_gemm.kernels.native.typed import TypedFunction, signature_of
from pytest_gemm.kernels.provenance import Provenance, attach
from pytest_gemm.model.declaration import Declaration, declared_keys, kernel
from pytest_gemm.model.errors import UsageError, unknown

# wmma needs this much, and cudaMalloc gives more.
_WHOLE_ALLOCATIONS = 32
_GUARDED = """
extern "C" __attribute__((visibility("default"))) void* guarded_kernel() {
  return pytest_gemm::guarded(kernel_under_test);
}
"""


def cuda_source(
    file: str, name: str, directory: Path, declaration: Declaration, device: str, flag: str
) -> Callable[..., Any]:
    path, sources = (directory / file).absolute(), [directory / x for x in declaration.sources]
    program = Program(path, directory.absolute(), sources, declaration.flags, device)
    if not name:
        raise UsageError(listing(file, _candidates(program)))
    try:
        library, has_torch = _built(program, name, entry_for(name, is_c=False))
    except CompileError as error:
        if "<" in name or "the target:" not in error.output:
            raise
        found = _candidates(program)
        if len(named := [one for one in found if one.name == name]) != 1:
            cause = unknown("function", name, [one.name for one in found], listing(file, found))
            raise (UsageError(f"{name} is overloaded") if named else cause) from None
        library, has_torch = _built(program, name, _entry_past_templates(named[0]))
    loaded = program.load(library)
    address = ctypes.CFUNCTYPE(None).in_dll(loaded.handle, "kernel_under_test")
    prototype = prototype_of(library, name, offset_of(address))
    if prototype is None:
        raise UsageError(f"{name} is only declared in {file}; name the file that defines it")

    notes = []
    if len(set(program.named_architectures)) > 1:
        notes.append(f"of the architectures in its flags, only {program.architecture} was checked")
    if launcher := has_torch and getattr(extension.Extension(loaded), "launcher", None):
        vars(launcher)["__signature__"] = signature_of(prototype.parameters)
        function = kernel(arrays="torch")(launcher)
    else:
        is_a_kernel = loaded.handle.launcher_is_a_kernel(address)
        prototype = _named(prototype, path, name) if is_a_kernel else prototype
        typed = TypedFunction(prototype, declaration, flag)
        function = _of_pointers(loaded, typed, declaration, address if is_a_kernel else None)
        function = kernel(arrays="numpy" if device == "emulated" else "cupy")(function)
        is_dense = "padded" not in str(declared_keys(function)["layouts"])
        if is_dense and declaration.alignment == 1:
            function = kernel(alignment=_WHOLE_ALLOCATIONS)(function)
            notes.append(
                "it takes no leading dimension, so its operands are aligned as cudaMalloc's"
            )
    provenance = Provenance(
        note="; ".join([f"it is {prototype}", *notes]),
        numbers=numbers_in(path),
        tested_for_null=names_tested_for_null(path),
        takes_pointers=not launcher,
    )
    declared: Callable[..., Any] = kernel(device=device)(function)
    return attach(declared, provenance)


def _built(program: Program, name: str, entry: str) -> tuple[Path, bool]:
    """The library, and whether the file includes torch's headers."""
    # A template's kernels exist only if nvcc sees it used. Other targets share one build.
    is_a_template = "<" in name
    text = program.host_text(entry if is_a_template else "")
    ending = ("" if is_a_template else entry) + _GUARDED
    if has_torch := extension.MARK in text.read_bytes():
        ending += extension.entry_text(
            "pytest_gemm::define_if_of_tensors(module, kernel_under_test);"
        )
    return program.link(program.host_object(text, ending)), has_torch


def _entry_past_templates(launcher: Prototype) -> str:
    """A launcher may share its name with a kernel's template."""
    types = ", ".join(one.type.spelling for one in launcher.parameters)
    chosen = f"{launcher.returns.spelling} (*const pytest_gemm_chosen)({types}) = {launcher.name};"
    return chosen + entry_for("pytest_gemm_chosen", is_c=False)


def _candidates(program: Program) -> list[Prototype]:
    every = prototypes_in(program.host_object(program.host_text(), "", "-fkeep-static-functions"))
    # Only names are compared, because nvcc may have reached the file's folder through a link.
    names = (program.file.name, program.file.resolve().name)
    own = (prototype for prototype in every if Path(prototype.file).name in names)
    found = [
        one
        for one in own
        if takes_arrays(one) or str(one).count("at::Tensor") + str(one).count("torch::Tensor") >= 2
    ]
    return sorted((one for one in found if not one.name.startswith("__")), key=str)


def _named(prototype: Prototype, path: Path, name: str) -> Prototype:
    """nvcc renames a kernel's parameters, so their names are read from the source."""
    if not any(one.name.startswith("__cuda_") for one in prototype.parameters):
        return prototype
    try:
        names = zip(prototype.parameters, parameter_names(path, name), strict=True)
        return replace(prototype, parameters=tuple(one._replace(name=x) for one, x in names))
    except ValueError:  # a macro wrote it, and `args` will have to serve
        return prototype


def _of_pointers(
    loaded: Loaded, typed: TypedFunction, declaration: Declaration, kernel_address: Any
) -> Callable[..., None]:
    loaded.handle.guarded_kernel.restype = ctypes.c_void_p
    call = partial(loaded.call, ctypes.CFUNCTYPE(None)(loaded.handle.guarded_kernel()))
    prototype = typed.prototype
    if kernel_address is None:
        if declaration.grid or declaration.block:
            raise UsageError(f"{prototype.name} is a launcher, and chooses its own grid and block")
        return typed.around(call)
    if not typed.is_one_product:
        raise UsageError(
            "a __global__ function is launched for single matrix products only; name the function"
            " that launches it, or write `host` code for cuda_kernel()"
        )
    plan = _plan(prototype.name, declaration)

    def configure(sizes: Mapping[str, int]) -> bool:
        if configuration := plan.configuration([sizes]):
            numbers = (*configuration.grid, *configuration.block, configuration.shared_bytes)
            loaded.handle.launcher_configure(kernel_address, (ctypes.c_uint * 7)(*numbers))
        return configuration is not None

    return typed.around(call, configure)


def _plan(name: str, declaration: Declaration) -> Plan:
    if not (declaration.grid and declaration.block):
        raise UsageError(
            f"{name} is a __global__ function: name the function that launches it, or declare its"
            " grid and block, as in --gemm-declare 'grid=ceil(n/32),ceil(m/32)'"
            " --gemm-declare block=32,32"
        )

    def reader(key: str, text: str) -> Callable[[Mapping[str, int]], list[int]]:
        def read(sizes: Mapping[str, int]) -> list[int]:
            return [int(one) for one in evaluate(text, sizes)]  # truncated, as C divides

        try:
            if len(read(dict.fromkeys("mnk", 4096))) > (1 if key == "shared_bytes" else 3):
                raise ValueError(f"`{text}` has too many parts")
        except ValueError as error:
            raise UsageError(f"{key}: {error}") from None
        return read

    shared = reader("shared_bytes", declaration.shared_bytes or "0")
    grid, block = reader("grid", declaration.grid), reader("block", declaration.block)
    return Plan(grid, block, lambda sizes: shared(sizes)[0])
