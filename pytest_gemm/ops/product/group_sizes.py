"""How the rows of a grouped product are shared among its groups."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from random import Random

import numpy as np

from pytest_gemm.model.declaration import Declaration
from pytest_gemm.model.dtypes import Array
from pytest_gemm.model.shapes import Shape

GROUPS = "groups"
_TILE = 16
_ALL = 2**40


class GroupedShape(Shape):
    """Its `form` is one of `FORMS`, or lists the groups' sizes, as in 3+0+5."""

    def __str__(self) -> str:
        form = "" if self.form == "uneven" else f":{self.form}"
        return f"{self[GROUPS]}x{self['m']}x{self['n']}x{self['k']}{form}"


def grouped_shape(m: int, n: int, k: int, groups: int, form: str = "uneven") -> GroupedShape:
    return GroupedShape({"m": m, "n": n, "k": k, GROUPS: groups}, form)


def _uneven(rows: int, groups: int, rng: Random) -> list[int]:
    """Return random sizes, none of which is 0 if there are enough rows."""
    if rows >= groups:
        cuts = rng.sample(range(1, rows), groups - 1)
    else:
        cuts = rng.choices(range(rows + 1), k=groups - 1)
    return list(np.diff([0, *sorted(cuts), rows]))


def _even(rows: int, groups: int, rng: Random) -> list[int]:
    return list(np.diff(np.arange(groups + 1) * rows // groups))


def _with_empty_run(position: float, count: int, rows: int, groups: int, rng: Random) -> list[int]:
    """Return random sizes with a run of zeros, which comes first at position 0 and last at 1."""
    empty = min(count, groups - 1)
    others = _uneven(rows, groups - empty, rng)
    before = int(np.ceil(position * len(others)))
    return [*others[:before], *[0] * empty, *others[before:]]


def _on_tile_edges(rows: int, groups: int, rng: Random) -> list[int]:
    cuts = (min(_TILE * 2**index, rows) for index in range(groups - 1))
    return list(np.diff([0, *cuts, rows]))


FORMS: dict[str, Callable[[int, int, Random], list[int]]] = {
    "uneven": _uneven,
    "even": _even,
    "empty-first": partial(_with_empty_run, 0, 1),
    "empty-last": partial(_with_empty_run, 1, 1),
    "empty-run": partial(_with_empty_run, 0.5, 3),
    "one": partial(_with_empty_run, 0, _ALL),
    "first": partial(_with_empty_run, 1, _ALL),
    "tiles": _on_tile_edges,
}


@lru_cache(maxsize=1024)
def _sizes(rows: int, groups: int, form: str, tile: int) -> tuple[int, ...]:
    if form not in FORMS:
        return tuple(map(int, form.split("+")))
    tile = 1 if rows % tile else tile
    tiles = FORMS[form](rows // tile, groups, Random(f"{rows} {groups}"))
    return tuple(int(count) * tile for count in tiles)


@dataclass(frozen=True)
class Grouping:
    """The groups of each shape, for a kernel with this declaration."""

    declaration: Declaration

    @property
    def _tile(self) -> int:
        """A kernel that takes only whole tiles of rows gets whole tiles in each group."""
        return self.declaration.multiple_of.get("m", 1)

    def sizes(self, shape: Shape) -> tuple[int, ...]:
        return _sizes(shape["m"], shape[GROUPS], shape.form, self._tile)

    def ids(self, shape: Shape) -> Array:
        """Return each row's group. A kernel that is told these gets its rows in any order."""
        ids = np.repeat(np.arange(shape[GROUPS], dtype=np.int32), self.sizes(shape))
        may_shuffle = shape.form in FORMS and shape.form != "tiles" and self._tile == 1
        if self.declaration.grouped == "ids" and may_shuffle:
            return np.random.default_rng(shape["m"]).permutation(ids)
        return ids

    def argument(self, shape: Shape) -> Array:
        """Return the array that tells the kernel of its groups."""
        kind = self.declaration.grouped
        if kind == "ids":
            return self.ids(shape)
        sizes = np.array(self.sizes(shape))
        if kind == "sizes":
            return sizes
        return np.cumsum(sizes) if kind == "offsets" else np.cumsum([0, *sizes])

    def argument_length(self, shape: Shape) -> int:
        if self.declaration.grouped == "ids":
            return shape["m"]
        return shape[GROUPS] + 1 if self.declaration.grouped == "bounds" else shape[GROUPS]
