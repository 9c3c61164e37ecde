"""Chooses the shapes at which kernels are timed."""

from dataclasses import dataclass

from pytest_gemm.cases.memory import fits_in_memory
from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.declaration import Declaration
from pytest_gemm.model.errors import UsageError, unknown
from pytest_gemm.model.shapes import Shape
from pytest_gemm.ops import USUAL, flag_of_shape, operation_for, usual_spelling

_SPACES = {flag: operation_for(name, Declaration()).shapes for flag, name in USUAL.items()}
SETS = {name: flag for flag, space in _SPACES.items() for name in space.timed()}


@dataclass(frozen=True)
class ShapeChoice:
    """The shapes that a user typed, and the named sets, for kernels of any operation."""

    typed: tuple[str, ...] = ()  # They are parsed once the kernel's operation is known.
    sets: tuple[str, ...] = ()

    def shapes_for(self, plan: Plan) -> dict[Shape, bool]:
        """Return the shapes, cheapest first. True marks one that is timed whatever it costs."""
        space, counts = plan.operation.shapes, plan.operation.counts
        typed = (text for text in self.typed if flag_of_shape(text) == space.flag)
        requested = [*map(space.parse, typed), *(plan.shapes.listed or ())]
        for shape in requested:
            if not fits_in_memory(counts.elements(shape), plan.dtypes):
                raise UsageError(f"shape {shape} is too large to be checked on this machine")
        known_sets = space.timed()
        is_default = not (self.sets or self.typed or requested)
        set_names = list(known_sets)[:1] if is_default else self.sets
        of_sets = plan.shapes.fitted(
            [shape for name in set_names for shape in known_sets.get(name, ())]
        )
        chosen = dict.fromkeys(of_sets, False) | dict.fromkeys(requested, True)
        non_empty = (shape for shape in chosen if not counts.is_empty(shape))
        return {shape: chosen[shape] for shape in sorted(non_empty, key=counts.multiply_adds)}


def parse_choice(text: str | None) -> ShapeChoice:
    """Parse `--gemm-bench-shapes`, which has shapes and names of sets, separated by commas."""
    words = [word.strip() for word in text.split(",")] if text is not None else []
    typed = tuple(checked_shape(word) for word in words if word not in SETS)
    return ShapeChoice(typed, tuple(word for word in words if word in SETS))


def checked_shape(text: str) -> str:
    """Return a shape in its usual spelling. Raises `UsageError` if no operation can read it."""
    if not any(map(str.isdigit, text)):
        raise unknown("set of shapes", text, SETS)
    return usual_spelling(flag_of_shape(text), text)
