"""Lists, for the report, how a kernel was called and what its tests do not check."""

from collections.abc import Iterator

from pytest_gemm.cases.memory import fits_in_memory
from pytest_gemm.cases.plan import Plan
from pytest_gemm.kernels.kernel import Description
from pytest_gemm.model.errors import GpuMove
from pytest_gemm.suite.variants import dtypes_to_try


def notes_on(plan: Plan, described: Description) -> Iterator[str]:
    """Yield a note for each unusual thing about the way in which the kernel is called."""
    backend = plan.backend
    if described.note:
        yield described.note
    if backend.device != "emulated":
        if (backend.arrays, backend.device) != ("numpy", "cpu"):
            yield f"called with {backend.arrays} arrays on {backend.device}"
        if gpu := plan.declaration.gpu:
            yield f"gpu={gpu} has no effect, because it was called on the device {backend.device}"
    if plan.usual_order != "row":
        yield "it rejects row-major operands, so its base layout is column-major"


def note_on_the_gpu(described: Description, move: GpuMove | None) -> str:
    """Name the emulated GPU, and say why the kernel was moved to it, if it was."""
    gpu = move.gpu if move else described.keys["gpu"]
    note = f"emulated: it ran on the CPU, as an {gpu} GPU"
    return f"{note}, because {move.reason}" if move and move.reason else note


def unchecked_by(plan: Plan, described: Description) -> Iterator[tuple[str, str]]:
    """Yield each thing that no test of a plan checks, with the reason, or "" if it is obvious."""
    settings = plan.settings
    if not plan.dtype_was_found:
        if not settings.all_dtypes:
            yield "dtypes that were not named", ""
    elif described.takes_pointers:
        yield f"dtypes other than {plan.dtypes}", "it takes untyped pointers"
    else:
        tried = dtypes_to_try(plan, described)
        kinds = {"fp8": "e4m3", "complex": "c64", "integer": "i32"}
        untried = (kind for kind, name in kinds.items() if name not in tried)
        yield f"{'/'.join((*untried, 'mixed'))} dtypes", ""
    if not (described.takes_pointers or plan.operation.gradient):
        yield from ((form, "") for form in plan.operation.interface.untried_forms)
    if described.hints.takes_kwargs:
        yield "**kwargs", ""
    if plan.shapes.listed is not None:
        yield "shapes that were not listed", ""
    if settings.layouts:
        yield "layouts that were not named", ""
    if plan.binding.guessed:
        yield "any other parameter", "its signature cannot be read"
    if plan.backend.device == "emulated":
        yield "code for other GPUs", "it was emulated"
    if plan.backend.device == "cpu" and described.backends[0].device == "cuda":
        yield "the GPU", "it refuses arrays there"
    if settings.in_process:
        yield "stray reads, crashes and hangs", "it ran in process"
    if blind_spot := described.blind_spots.get(plan.backend._replace(takes_tuples=True)):
        yield "some stray accesses", blind_spot
    huge_sizes = map(plan.operation.counts.elements, plan.shapes.sweep("huge"))
    if not all(fits_in_memory(elements, plan.dtypes) for elements in huge_sizes):
        yield "operands past 2 GiB", "this machine has too little memory"
