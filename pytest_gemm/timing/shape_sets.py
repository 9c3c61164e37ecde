"""The shapes at which kernels are timed."""

from dataclasses import dataclass

from pytest_gemm.model.declaration import Declaration
from pytest_gemm.model.errors import UsageError, unknown
from pytest_gemm.model.shapes import Shape
from pytest_gemm.ops import USUAL, flag_of_shape
from pytest_gemm.runner.memory import fits_in_memory
from pytest_gemm.runner.plan import Plan

SETS = {name: one.flag for one in USUAL.values() for name in one(Declaration()).timed_shapes}


@dataclass(frozen=True)
class Choice:
    """Shapes of any operation: those that were spelled out, and those of named sets."""

    spelled: tuple[Shape, ...] = ()
    sets: tuple[str, ...] = ()

    def shapes_for(self, plan: Plan) -> dict[Shape, bool]:
        """Cheapest first, each with whether it is timed however long that takes."""
        operation = plan.operation
        spelled = (str(one) for one in self.spelled if flag_of_shape(str(one)) == operation.flag)
        own = [*map(operation.parse_shape, spelled), *(plan.own_shapes or ())]
        listed = operation.timed_shapes
        sets = self.sets if own or self.spelled else self.sets or list(listed)[:1]
        named = [operation.parse_shape(text) for name in sets for text in listed.get(name, ())]
        for shape in own:
            if not fits_in_memory(operation.elements(shape), plan.formats):
                raise UsageError(f"shape {shape} is too large to be checked on this machine")
        chosen = dict.fromkeys(plan.fitted(named), False) | dict.fromkeys(own, True)
        shapes = sorted((one for one in chosen if not operation.is_empty(one)), key=operation.work)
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
    return USUAL[flag_of_shape(text)](Declaration()).parse_shape(text)
