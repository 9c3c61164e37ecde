"""The sizes of one call, and the limits that a kernel puts on them."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

ArrayShape = tuple[int, ...]


def ceil_div(size: int, step: int) -> int:
    return -(-size // step)


class Shape(ABC):
    """The sizes of one call by axis name, such as `m`, `n` and `k`. A shape is never changed.

    Most axes are *lengths*. The others are *geometry*, such as a convolution's stride. `form`
    holds what is not a number, such as which operands of a batched product have the batch axis.
    """

    def __init__(self, sizes: Mapping[str, int], form: str = "") -> None:
        self.sizes, self.form = sizes, form
        self._hash = hash((*sizes.values(), form))

    @abstractmethod
    def __str__(self) -> str:
        """Return the shape as `--gemm-shape` or `--conv-shape` takes it."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self}>"

    def __getitem__(self, axis: str) -> int:
        return self.sizes[axis]

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Shape) and self.sizes == other.sizes and self.form == other.form

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.sizes, self.form)  # String hashes differ between processes.

    def resized(self, sizes: Mapping[str, int] = {}, /, **more_sizes: int) -> Self:
        """Return a copy in which some of the axes have other sizes."""
        changed = {**self.sizes, **sizes, **more_sizes}
        assert len(changed) == len(self.sizes), f"{self!r} lacks one of {[*sizes, *more_sizes]}"
        return type(self)(changed, self.form)

    def in_form(self, form: str) -> Self:
        return type(self)(self.sizes, form)

    def has_axes_of(self, other: "Shape") -> bool:
        return self.sizes.keys() == other.sizes.keys()

    @property
    def lengths(self) -> Mapping[str, int]:
        """The sizes that are not geometry."""
        return self.sizes

    @property
    def is_degenerate(self) -> bool:
        """Whether the shape is too small for some bugs to show. Conditions ignore such shapes."""
        return 0 in self.sizes.values()

    def minimum(self, axis: str) -> int:
        """Return the smallest size that shrinking may give an axis."""
        return 1

    def shrunk(self, axes: Collection[str], size: int) -> Self:
        """Return a copy with these axes at one size, and with any axes that must follow them."""
        return self.resized(dict.fromkeys(axes, size))

    def mirrored(self, first: str, second: str) -> Self:
        """Return a copy with two axes exchanged, along with any geometry that belongs to each."""
        return self.resized({first: self[second], second: self[first]})

    def with_other_geometry(self) -> Self:
        """Return a shape whose operands have the same sizes. It is this one if there is none."""
        return self

    def blames_geometry(self, is_ragged: bool) -> bool:
        """Return whether a bug that shrinks to this shape is in the geometry, not at an edge."""
        return False


class Constants(NamedTuple):
    """The integers in a kernel's code, and those that stand together as the rows of a table."""

    sizes: tuple[int, ...] = ()
    rows: tuple[tuple[int, ...], ...] = ()


@dataclass(frozen=True)
class Limits:
    """The shapes that a kernel takes, by axis name."""

    multiple_of: Mapping[str, int] = field(default_factory=dict)
    least: Mapping[str, int] = field(default_factory=dict)
    most: Mapping[str, int] = field(default_factory=dict)
    equal: tuple[tuple[str, str], ...] = ()

    def allow(self, shape: Shape) -> bool:
        return all(shape[first] == shape[second] for first, second in self.equal) and all(
            size % self.multiple_of.get(axis, 1) == 0
            and self.least.get(axis, size) <= size <= self.most.get(axis, size)
            for axis, size in shape.sizes.items()
        )

    def nearest(self, axis: str, size: int) -> int:
        """Return a size inside the limits. Different small sizes stay different."""
        step = self.multiple_of.get(axis, 1)
        least, most = self.least.get(axis), self.most.get(axis)
        if least is not None and size < least:
            size = least + max(size - 1, 0)
        size = ceil_div(size, step) * step
        if most is not None and size > most:
            size = most // step * step
        return size

    def fit(self, shape: Shape) -> Shape:
        """Return a nearby shape that is inside the limits, if there is one."""
        sizes = {axis: self.nearest(axis, size) for axis, size in shape.sizes.items()}
        for first, second in self.equal:
            sizes[second] = sizes[first]
        return shape if sizes == shape.sizes else shape.resized(sizes)
