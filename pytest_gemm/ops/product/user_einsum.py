"""The contraction that a kernel declares with the `einsum` key, as in `bhqd,bhkd->bhqk`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from math import prod
from random import Random
from string import ascii_lowercase

from pytest_gemm.model.case import FACTORS, OUTPUT
from pytest_gemm.model.declaration import Declaration
from pytest_gemm.model.errors import UsageError
from pytest_gemm.model.settings import Level
from pytest_gemm.model.shapes import Shape
from pytest_gemm.ops.operation import Operation
from pytest_gemm.ops.product import workloads
from pytest_gemm.ops.product.einsum import AxisNames, Einsum, Subscripts
from pytest_gemm.ops.product.gemm import column_major
from pytest_gemm.ops.product.parts import (
    ProductInterface,
    by_own_name,
    product_operation,
    refuse_keys,
    transposed_factors,
    with_gradients,
)
from pytest_gemm.ops.product.shape import BATCH, mnk
from pytest_gemm.ops.product.space import ProductShapes, is_batched, parse_gemm_shape
from pytest_gemm.ops.shape_space import Catalogue, SizeProduct

EINSUM = "einsum"
# The cost of a GEMM is its multiply-adds, or this many times the elements of its largest matrix.
_COST_OF_AN_ELEMENT = 16
# An axis that gets none of a GEMM's sizes takes a spare size. The cheaper the GEMM, the more spare
# sizes there are, and any axis that is left over has size 1.
_TINY, _SMALL, _MEDIUM = 2**13, 2**20, 2**22
_SPARE_SIZES = {_TINY: (2, 3, 2, 2, 2, 2, 2), _SMALL: (2, 3, 2), _MEDIUM: (2,)}
_RANDOM_SPARE_SIZES = (1, 1, 2, 3, 5)


def user_einsum(declaration: Declaration) -> Operation:
    """Return the operation whose subscripts are the declaration's `einsum`."""
    assert declaration.einsum
    refuse_keys("einsum, whose subscripts name every axis", batched=declaration.batched)
    transposed = transposed_factors(declaration.transposed)
    subscripts = parse_subscripts(declaration.einsum).transposing(transposed)
    shapes = EinsumShapes(declaration, subscripts)
    interface = ProductInterface(
        shapes=shapes,
        parameter_names=by_own_name("alpha", "beta"),
        conventions=partial(column_major, declaration, (*FACTORS, OUTPUT)),
    )
    einsum = Einsum(lambda shape: subscripts)
    return with_gradients(product_operation(EINSUM, shapes, interface, einsum))


def parse_subscripts(text: str) -> Subscripts:
    """Read subscripts as `numpy.einsum` does.

    An ellipsis stands for one axis, which is named by the last letter that is otherwise unused.
    """
    compact = re.sub(r"\s", "", text)
    unused = [letter for letter in ascii_lowercase if letter not in compact.lower()]
    ellipsis = unused[-1] if unused else "..."
    match = re.fullmatch(
        "([a-zA-Z]+),([a-zA-Z]+)(?:->([a-zA-Z]*))?", compact.replace("...", ellipsis)
    )
    if not match:
        raise UsageError(f"einsum: {text!r} is not two operands and an output, as in bmk,bkn->bmn")
    a, b, c = match.groups()
    if c is None:  # The output has the ellipsis, and then each axis that occurs once.
        once = sorted((set(a) ^ set(b)) - {ellipsis})
        c = "".join([ellipsis, *once] if "..." in compact else once)
    if flaw := _flaw(a, b, c, ellipsis):
        raise UsageError(f"einsum: in {text!r}, {flaw}")
    return Subscripts(tuple(a.lower()), tuple(b.lower()), tuple(c.lower()))


def _flaw(a: str, b: str, c: str, ellipsis: str) -> str | None:
    """Return why these subscripts are not a contraction that can be checked, or else None."""
    for axis in dict.fromkeys(a + b + c):
        name = "the ellipsis" if axis == ellipsis else axis
        counts = [axes.count(axis) for axes in (a, b, c)]
        if max(counts) > 1:
            return f"one array has {name} twice, and diagonals are not supported"
        if counts == [0, 0, 1]:
            return f"the output has {name}, which neither operand has"
        if sum(counts) == 1:
            return f"{name} is summed in one operand alone, which is not a product"
        if axis.isupper() and axis.lower() in a + b:
            return f"{axis} and {axis.lower()} would have one name in reports; rename one of them"
    return None if c else "the output is a scalar; give the first operand and the output an axis"


class EinsumShape(Shape):
    """The shape of an einsum, written as its sizes and then their letters: 2x3x5x4x7:bhqdk."""

    def __str__(self) -> str:
        return f"{'x'.join(map(str, self.sizes.values()))}:{''.join(self.sizes)}"


@dataclass(frozen=True)
class EinsumShapes(ProductShapes):
    """An einsum may have several axes in the place of each of a GEMM's batch, M, N and K."""

    @property
    def axis_names(self) -> AxisNames:
        return tuple(dict.fromkeys((*self.subscripts.a, *self.subscripts.b)))

    def _groups(self) -> dict[str, AxisNames]:
        """Return the axes that take the place of each axis of a batched GEMM."""
        axes = self.subscripts
        return {BATCH: axes.batch, "m": axes.rows, "n": axes.columns, "k": axes.summed}

    def from_gemm(self, shape: Shape, is_minimal: bool = False) -> list[Shape]:
        """Give each of a GEMM's sizes to one axis of its group. A small GEMM tries each in turn."""
        if is_minimal:
            return [self._spread(shape, turn=0, spare_sizes=())]
        m, n, k = mnk(shape)
        cost = max(m * n * k, _COST_OF_AN_ELEMENT * max(m * n, m * k, n * k))
        cost *= shape.sizes.get(BATCH, 1)
        spare_sizes = next((sizes for most, sizes in _SPARE_SIZES.items() if cost <= most), ())
        if cost > _SMALL:
            return [self._spread(shape, m + n + k, spare_sizes)]
        turns = max(len(self._groups()[name]) for name in shape.sizes)
        return [self._spread(shape, turn, spare_sizes) for turn in range(max(turns, 1))]

    def _spread(self, shape: Shape, turn: int, spare_sizes: Iterable[int]) -> Shape:
        """Return an einsum's shape for a GEMM's. `turn` picks the axis in each group."""
        sizes = {
            axes[-1 - turn % len(axes)]: shape[name]
            for name, axes in self._groups().items()
            if axes and name in shape.sizes
        }
        spare = iter(spare_sizes)
        return EinsumShape(
            {axis: sizes[axis] if axis in sizes else next(spare, 1) for axis in self.axis_names}
        )

    def _gemm_catalogue(self, name: Catalogue, level: Level) -> Iterable[Shape]:
        shapes = super()._gemm_catalogue(name, level)
        return [shape for shape in shapes if self.subscripts.batch or not is_batched(shape)]

    def draw(self, rng: Random, like: Shape | None = None) -> Shape:
        spare_sizes = (rng.choice(_RANDOM_SPARE_SIZES) for _ in self.axis_names)
        turn = rng.randrange(len(self.axis_names))
        return self._spread(workloads.anywhere(rng), turn, spare_sizes)

    def parse(self, text: str) -> Shape:
        """Read sizes with their letters, or a GEMM shape, whose sizes go to the last axes."""
        sizes, _, letters = text.strip().lower().partition(":")
        if not letters:
            shape = parse_gemm_shape(text)
            if is_batched(shape) and not self.subscripts.batch:
                raise UsageError(f"this einsum has no batch axis, so {text!r} has too many sizes")
            return self.from_gemm(shape, is_minimal=True)[0]
        numbers = re.split(r"\s*[x×,]\s*", sizes)
        is_complete = sorted(letters) == sorted(self.axis_names) and len(numbers) == len(letters)
        if not (is_complete and all(re.fullmatch("[0-9]{1,12}", number) for number in numbers)):
            example = self.catalogue("first", Level.QUICK)[0]
            raise UsageError(f"a shape of this einsum is written as in {example}, not {text!r}")
        given = dict(zip(letters, map(int, numbers), strict=True))
        return EinsumShape({axis: given[axis] for axis in self.axis_names})

    def quantities(self, shape: Shape) -> dict[str, int]:
        """Return the sizes, and the products of the axes that a kernel may flatten into one."""
        output = self.subscripts.c
        flattened = (*self._groups().values(), *combinations(output, 2), output, self.axis_names)
        return dict(shape.sizes) | {
            "·".join(axes).upper(): SizeProduct(prod(shape[axis] for axis in axes))
            for axes in flattened
            if len(axes) > 1
        }
