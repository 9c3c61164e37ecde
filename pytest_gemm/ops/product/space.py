"""What the shape spaces of all matrix products share."""

import re
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import lcm
from random import Random

from pytest_gemm.model.case import FIRST, SECOND
from pytest_gemm.model.declaration import Declaration
from pytest_gemm.model.errors import UsageError, unknown
from pytest_gemm.model.settings import Level
from pytest_gemm.model.shapes import Limits, Shape
from pytest_gemm.ops.product import catalogue, workloads
from pytest_gemm.ops.product.einsum import Subscripts
from pytest_gemm.ops.product.shape import BATCH, BATCH_FORMS, batched_shape, gemm_shape, mnk
from pytest_gemm.ops.shape_space import AxisRoles, Catalogue, ShapeSpace

# What a space is for, if not for the forward product or for the gradient of one of its factors.
BIAS_GRADIENT, ADDEND_GRADIENT = "bias gradient", "addend gradient"
_SHORT_K = 5  # for the gradient of an addend, in which no sum runs over K


@dataclass(frozen=True)
class ProductShapes(ShapeSpace):
    """Takes its shapes from the GEMM catalogues. A subclass says how to make its own of those."""

    declaration: Declaration
    subscripts: Subscripts  # of the forward product, without the batch axes that are optional
    gradient: str = ""  # the role of a factor, `BIAS_GRADIENT` or `ADDEND_GRADIENT`
    # Shapes to put at the start of a catalogue, as quantisation does with its blocks.
    more_shapes: Mapping[Catalogue, Callable[[], Iterable[Shape]]] = field(default_factory=dict)
    packed_k: int = 1  # K is a multiple of this for a kernel that is not told K.

    flag = "gemm"

    @abstractmethod
    def from_gemm(self, shape: Shape, is_minimal: bool = False) -> list[Shape]:
        """Return the shapes that do for this operation what a GEMM shape does for a GEMM.

        The first is the nearest. If it `is_minimal`, axes that a GEMM lacks have size 1.
        """

    @property
    def axis_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.subscripts.c, *self.subscripts.summed)))

    @cached_property
    def axes(self) -> AxisRoles:
        forward, names = self.subscripts, self.axis_names
        subscripts = (
            forward.gradient(self.gradient) if self.gradient in (FIRST, SECOND) else forward
        )
        preferred = *subscripts.rows[-1:], *subscripts.columns[-1:], *subscripts.summed
        first, second = (*preferred, *subscripts.c, *subscripts.c)[:2]
        if self.gradient in (BIAS_GRADIENT, ADDEND_GRADIENT):
            return AxisRoles(names, (first, second))
        return AxisRoles(
            names,
            (first, second),
            output=subscripts.c if len(subscripts.c) <= 2 else (),
            summed=subscripts.summed[0] if len(subscripts.summed) == 1 else None,
            independent=() if self.gradient else (*forward.rows, *forward.columns),
            batch_invariant=None if self.gradient else next(iter(forward.rows), None),
        )

    def _for_gradient(self, shape: Shape) -> Shape:
        """Move the catalogue's K, with its long sums, to the axis that a gradient sums over."""
        m, n, k = mnk(shape)
        m, n, k = {
            FIRST: (m, k, n),
            SECOND: (k, m, n),
            BIAS_GRADIENT: (k, n, min(m, _SHORT_K)),
            ADDEND_GRADIENT: (m, n, min(k, _SHORT_K)),
        }[self.gradient]
        return shape.resized(m=m, n=n, k=k)

    def _gemm_catalogue(self, name: Catalogue, level: Level) -> Iterable[Shape]:
        return catalogue.CATALOGUES[name](level) if name in catalogue.CATALOGUES else ()

    def catalogue(self, name: Catalogue, level: Level) -> list[Shape]:
        listed = [*self.more_shapes.get(name, tuple)(), *self._gemm_catalogue(name, level)]
        arranged = map(self._for_gradient, listed) if self.gradient else listed
        return list(
            dict.fromkeys(converted for shape in arranged for converted in self.from_gemm(shape))
        )

    def timed(self) -> dict[str, list[Shape]]:
        return {
            name: list(dict.fromkeys(map(self.parse, texts)))
            for name, texts in catalogue.TIMED.items()
        }

    def draw(self, rng: Random, like: Shape | None = None) -> Shape:
        return self.from_gemm(workloads.anywhere(rng), is_minimal=True)[0]

    def probe(self, lanes: int, length: int, rest: int) -> Shape:
        if self.gradient == BIAS_GRADIENT:
            shape: Shape = gemm_shape(length, lanes, 1)
        else:
            shape = gemm_shape(lanes, rest, length)
            shape = self._for_gradient(shape) if self.gradient in (FIRST, SECOND) else shape
        return self.from_gemm(shape, is_minimal=True)[0]

    def parse(self, text: str) -> Shape:
        return self.from_gemm(parse_gemm_shape(text), is_minimal=True)[0]

    def describe(self, shape: Shape) -> str:
        return ", ".join(f"{axis.upper()} = {size}" for axis, size in shape.sizes.items())

    def is_possible(self, shape: Shape) -> bool:
        return shape.sizes.keys() == set(self.axes.names) and min(shape.sizes.values()) >= 0

    def _limited_axes(self, name: str) -> Sequence[str]:
        """Return the axes to which a limit applies that is declared under a name."""
        if name not in self.axes.names:
            raise unknown("dimension of this product", name, self.axes.names)
        return (name,)

    def limits(self, roles: Collection[str], takes_tuples: bool = True) -> Limits:
        declared = self.declaration
        multiple_of, least, most = (
            {axis: size for name, size in table.items() for axis in self._limited_axes(name)}
            for table in (declared.multiple_of, declared.min_shape, declared.max_shape)
        )
        if self.packed_k > 1 and "k" not in roles:
            multiple_of["k"] = lcm(multiple_of.get("k", 1), self.packed_k)

        every_axis = [axis for axis in self.axes.names if len(axis) == 1]
        runs = [
            [axis for name in run.split("+") for axis in self._limited_axes(name)]
            for run in declared.equal
        ]
        for axis in {axis for run in runs for axis in run} - set(every_axis):
            raise unknown("dimension in `equal`", axis, every_axis)
        if declared.square:
            runs.append(every_axis)
        equal = tuple((run[0], axis) for run in runs for axis in run[1:])
        return Limits(multiple_of, least, most, equal)


def parse_gemm_shape(text: str, default_form: str = "both") -> Shape:
    """Read MxNxK, or BxMxNxK with the name of a batch form after a colon."""
    sizes, _, form = text.strip().lower().partition(":")
    if not re.fullmatch(r"[0-9]{1,12}(\s*[x×,]\s*[0-9]{1,12}){2,3}", sizes):
        raise UsageError(f"a GEMM shape is written MxNxK, as in 64x64x64, not {text!r}")
    *batch, m, n, k = map(int, re.findall("[0-9]+", sizes))
    if form and (form not in BATCH_FORMS or not batch):
        raise unknown("form of BxMxNxK", form, BATCH_FORMS)
    return batched_shape(m, n, k, batch[0], form or default_form) if batch else gemm_shape(m, n, k)


def is_batched(shape: Shape) -> bool:
    return BATCH in shape.sizes
