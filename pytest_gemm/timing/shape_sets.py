"""The shapes at which kernels are timed."""

from dataclasses import dataclass

from pytest_gemm.cases.memory import fits_in_memory
from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.declaration import Declaration
from pytest_gemm.model.errors import UsageError, unknown
from pytest_gemm.model.shapes import Shape
from pytest_gemm.ops import USUAL, flag_of_shape, operation_for

_SPACES = {flag: operation_for(name, Declaration()).shapes for flag, name in USUAL.items()}
SETS = {name: flag for flag, space in _SPACES.items() for name in space.timed()}


@dataclass(frozen=True)
class Choice:
    """Shapes of any operation: those that were spelled out, and those of named sets."""

    spelled: tuple[Shape, ...] = ()
    sets: tuple[str, ...] = ()

    def shapes_for(self, plan: Plan) -> dict[Shape, bool]:
        """Cheapest first, each with whether it is timed however long that takes."""
        operation = plan.operation
        spelled = (
            str(one) for one in self.spelled if flag_of_shape(str(one)) == operation.shapes.flag
        )
        own = [*map(operation.shapes.parse, spelled), *(plan.shapes.listed or ())]
        listed = operation.shapes.timed()
        sets = self.sets if own or self.spelled else self.sets or list(listed)[:1]
        named = [shape for name in sets for shape in listed.get(name, ())]
        for shape in own:
            if not fits_in_memory(operation.counts.elements(shape), plan.formats):
                raise UsageError(f"shape {shape} is too large to be checked on this machine")
        chosen = dict.fromkeys(plan.shapes.fitted(named), False) | dict.fromkeys(own, True)
        shapes = sorted(
            (one for one in chosen if not operation.counts.is_empty(one)),
            key=operation.counts.multiply_adds,
        )
        return {shape: chosen[shape] for shape in shapes}


def parse_choice(text: str | None) -> Choice:
    """Names of sets, and shapes, with commas between them."""
    words = [word.strip() for word in text.split(",")] if text is not None else []
    spelled = tuple(parse_shape(word) for word in words if word not in SETS)
    return Choice(spelled, tuple(word for word in words if word in SETS))


def parse_shape(text: str) -> Shape:
    """MxNxK, or the descriptor of a convolution."""
    if not any(map(str.isdigit, text)):
        raise unknown("set of shapes", text, SETS)
    return _SPACES[flag_of_shape(text)].parse(text)
