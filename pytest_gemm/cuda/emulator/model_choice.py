"""Chooses the emulated GPU for a kernel, and moves the kernel to another if it needs one.

A kernel that names no GPU, by the key `gpu` or in its `flags`, starts on a provisional sm_89. If
it turns out to need a newer GPU, `NeedsAnotherGpu` is raised with the keys that name that GPU. The
kernel is then loaded again in a new process, as if it had declared those keys. A GPU that has been
named is final, so its limits are findings.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from pytest_gemm.cuda.architectures import for_the_emulator, model_for
from pytest_gemm.cuda.emulator.gpu import gpu
from pytest_gemm.cuda.models import DEFAULT_MODEL, MODELS, NEWER_MODELS, GpuModel
from pytest_gemm.cuda.nvcc_flags import NvccFlags, with_flags_from_environment
from pytest_gemm.kernels.native.driver import CompileError
from pytest_gemm.model.declaration import Declaration
from pytest_gemm.model.errors import GpuMove, NeedsAnotherGpu

_Built = TypeVar("_Built")


def declared_model(declaration: Declaration, directory: Path, uses_nvcc: bool) -> GpuModel:
    """Return the GPU that a declaration names, or else the provisional one.

    Source that nvcc compiles may also have its architecture named in nvcc's environment variables.
    """
    flags = with_flags_from_environment(declaration.flags) if uses_nvcc else declaration.flags
    named = NvccFlags(flags, directory).architectures
    if not declaration.gpu:
        return model_for(named) if named else replace(DEFAULT_MODEL, is_provisional=True)
    model = MODELS[declaration.gpu]
    return replace(model, code_capability=for_the_emulator(named, model).capability)


def toward_the_named_gpu(need: NeedsAnotherGpu, kernel_names: Iterable[str]) -> NeedsAnotherGpu:
    """Redirect a move, if a program's kernels have a newer GPU in their names.

    The kernels of CUTLASS and DeepGEMM compile for any GPU, but are empty on all except their own.
    Their types and functions have names such as `MainloopSm100TmaUmma`.
    """
    found = re.findall(r"sm_?(1\d\d)", " ".join(kernel_names), re.IGNORECASE)
    names = {f"sm_{capability}" for capability in found} & MODELS.keys()
    if not names or MODELS[max(names)].capability <= MODELS[need.move.gpu].capability:
        return need
    reason = f"{need.move.reason}, and its kernels are named for {max(names)}"
    return NeedsAnotherGpu(GpuMove(max(names), reason))


@contextmanager
def emulating(model: GpuModel) -> Iterator[None]:
    """Make the GPU that launchers, torch and Triton see this model, inside the `with` block."""
    earlier, gpu.sanitizer.model = gpu.sanitizer.model, model
    try:
        yield
    finally:
        gpu.sanitizer.model = earlier


def built_for(
    model: GpuModel, build: Callable[[GpuModel], _Built], failure: type[Exception] = CompileError
) -> _Built:
    """Build for a GPU. If a provisional one fails, ask for the oldest GPU that succeeds."""
    try:
        return build(model)
    except failure:
        for newer in NEWER_MODELS if model.is_provisional else ():
            with suppress(failure):
                build(replace(newer, is_provisional=True))
                reason = f"it does not compile for {model.name}"
                raise NeedsAnotherGpu(GpuMove(newer.name, reason)) from None
        raise
