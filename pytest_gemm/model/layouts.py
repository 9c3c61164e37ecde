"""How an operand lies in memory."""

from functools import cached_property, lru_cache
from math import prod
from typing import Any, NamedTuple

from pytest_gemm.model.dtypes import Array
from pytest_gemm.model.errors import unknown
from pytest_gemm.model.shapes import ceil_div

ORDERS = {"row": "row-major", "col": "column-major", "channels_last": "channels-last"}

# The part before the dash is the name under which a spacing is declared.
SPACINGS = {
    "dense": "",
    "padded": "with a padded leading dimension",
    "padded-round": "with a leading dimension padded to a round number",
    "padded-page": "with a leading dimension padded to a multiple of 1,024",
    "padded-outer": "with a gap after each step of its outermost axis",
    "strided": "with a step of 2",
    "strided-outer": "with its two outer axes exchanged in memory",
    "strided-heads": "with its rows outside its heads in memory, as in attention",
    "reversed": "with all strides negative",
    "reversed-inner": "with a negative inner stride",
    "reversed-outer": "with a negative outer stride",
    "broadcast": "with an outer stride of 0",
    "broadcast-inner": "with an inner stride of 0",
}

_LEAST_PADDING = 3  # elements
_PADDED_TO = {"padded-round": 16, "padded-page": 1024}

PLACEMENTS = {
    "inside": "",
    "end": "ending at a protected page",
    "start": "starting at a protected page",
    "offset": "one element off a round address",
}

DECLARABLE = (*ORDERS, *dict.fromkeys(name.partition("-")[0] for name in SPACINGS))


class Layout(NamedTuple):
    """An axis order, a spacing and a placement, as in `col+padded` or `row+strided@end`."""

    order: str = "row"
    spacing: str = "dense"
    placement: str = "inside"

    @property
    def spacing_family(self) -> str:
        return self.spacing.partition("-")[0]

    def __str__(self) -> str:
        spacing = "" if self.spacing == "dense" else f"+{self.spacing}"
        placement = "" if self.placement == "inside" else f"@{self.placement}"
        return self.order + spacing + placement

    def describe(self) -> str:
        words = (ORDERS[self.order], SPACINGS[self.spacing], PLACEMENTS[self.placement])
        return " ".join(filter(None, words))

    def of_a_vector(self, order: str) -> "Layout":
        """Return the one layout that stands for all those which give a vector the same stride."""
        has_no_effect = self.spacing_family == "padded" or self.spacing.startswith("strided-")
        return Layout(order, "dense" if has_no_effect else self.spacing_family, self.placement)

    def axes_outward(self, rank: int) -> list[int]:
        """Return the axes from the fastest-varying to the slowest."""
        axes = list(reversed(range(rank)))
        if self.order == "col" and rank >= 2:
            axes[:2] = axes[1], axes[0]
        elif self.order == "channels_last" and rank >= 3:
            axes = [1, *axes[:-2], 0]
        if self.spacing == "strided-outer" and rank > 2:
            axes[-2:] = axes[-1], axes[-2]
        elif self.spacing == "strided-heads" and rank > 3:
            axes[1:3] = axes[2], axes[1]
        return axes

    def repeated_axis(self, rank: int) -> int | None:
        """Return the axis whose stride is 0, if there is one."""
        if self.spacing_family != "broadcast":
            return None
        return self.axes_outward(rank)[0 if self.spacing == "broadcast-inner" else -1]

    @lru_cache(maxsize=1024)  # noqa: B019
    def strides(self, shape: tuple[int, ...], aligned_to: int = 1) -> tuple[int, ...]:
        """Return strides in elements.

        Padded rows stay a multiple of `aligned_to` elements apart.
        """
        axes = self.axes_outward(len(shape))
        repeated = self.repeated_axis(len(shape))
        strides = [0] * len(shape)
        step = 2 if self.spacing == "strided" else 1
        padded_after = len(shape) - 2 if self.spacing == "padded-outer" else 0
        for depth, axis in enumerate(axes):
            if axis != repeated:
                strides[axis] = step
                step *= max(shape[axis], 1)
            if depth == padded_after and self.spacing_family == "padded":
                unit = max(aligned_to, _PADDED_TO.get(self.spacing, 1))
                step = ceil_div(step + _LEAST_PADDING, unit) * unit
        flipped = {"reversed": axes, "reversed-inner": axes[:1], "reversed-outer": axes[-1:]}
        for axis in flipped.get(self.spacing, []):
            strides[axis] *= -1
        return tuple(strides)


class Layouts(dict[str, Layout]):
    """The layout of each operand by role. It is never changed, so that a case can be hashed."""

    @cached_property
    def has_broadcast(self) -> bool:
        return any(layout.spacing_family == "broadcast" for layout in self.values())

    @cached_property
    def _hash(self) -> int:
        return hash(frozenset(self.items()))

    def __hash__(self) -> int:  # type: ignore[override]
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return Layouts, (dict(self),)  # String hashes differ between processes.


class Extent(NamedTuple):
    """The memory that a strided array covers, in elements."""

    before: int  # below its first element, which only negative strides reach
    span: int  # from its lowest address to its highest


@lru_cache(maxsize=1024)
def extent_of(shape: tuple[int, ...], strides: tuple[int, ...]) -> Extent:
    if prod(shape) == 0:
        return Extent(0, 0)
    steps = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    return Extent(-sum(step for step in steps if step < 0), sum(map(abs, steps)) + 1)


def corner(values: Array, sizes: tuple[int, ...]) -> Array:
    """Return a view of the first elements on each axis."""
    return values[tuple(map(slice, sizes))]


def parse_layout(text: str) -> Layout:
    rest, _, placement = text.partition("@")
    order, _, spacing = rest.partition("+")
    layout = Layout(order, spacing or "dense", placement or "inside")
    for what, known in (("order", ORDERS), ("spacing", SPACINGS), ("placement", PLACEMENTS)):
        if getattr(layout, what) not in known:
            raise unknown(what, getattr(layout, what), known)
    return layout
