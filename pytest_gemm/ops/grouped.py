"""The product of a mixture of experts: each row of A meets the matrix of its own group."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import product
from random import Random
from typing import Any, NamedTuple

import numpy as np

from pytest_gemm.model.errors import UsageError, unknown
from pytest_gemm.model.formats import FORMATS, Array
from pytest_gemm.model.settings import Level
from pytest_gemm.model.shapes import ArrayShape, Shape
from pytest_gemm.ops.gemm import Gemm, factorings_of
from pytest_gemm.ops.gemm_shape import GemmShape
from pytest_gemm.ops.operation import Convention, Factoring, MatrixProduct, Operand

GROUPS = "groups"
_NAMES = (
    *(GROUPS, "sizes", "group_sizes", "batch_sizes", "tokens_per_expert", "counts", "m_sizes"),
    *("offsets", "offs", "group_offsets", "expert_offsets", "bounds", "indptr", "seg_indptr"),
    *("ids", "group_ids", "expert_ids", "indices", "rhs_indices", "m_indices"),
)
_MEANINGS = {
    "sizes": "each group's size",
    "offsets": "the row at which each group ends",
    "bounds": "0, and then the row at which each group ends",
    "ids": "each row's group",
}
_TILE = 16
_LARGEST_TRIPLED = 2**20  # elements of one group's matrix


def _uneven(rows: int, groups: int, rng: Random) -> list[int]:
    """None is empty if there are rows enough."""
    cuts = (
        rng.sample(range(1, rows), groups - 1)
        if rows >= groups
        else rng.choices(range(rows + 1), k=groups - 1)
    )
    return list(np.diff([0, *sorted(cuts), rows]))


def _empty_at(place: Callable[[int], int], count: int) -> Callable[[int, int, Random], list[int]]:
    def sizes(rows: int, groups: int, rng: Random) -> list[int]:
        empty = min(count, groups - 1)
        others = _uneven(rows, groups - empty, rng)
        at = place(len(others))
        return [*others[:at], *[0] * empty, *others[at:]]

    return sizes


def _on_tile_edges(rows: int, groups: int, rng: Random) -> list[int]:
    cuts = (min(_TILE * 2**index, rows) for index in range(groups - 1))
    return list(np.diff([0, *cuts, rows]))


FORMS: dict[str, Callable[[int, int, Random], list[int]]] = {
    "uneven": _uneven,
    "even": lambda rows, groups, rng: list(np.diff(np.arange(groups + 1) * rows // groups)),
    "empty-first": _empty_at(lambda others: 0, 1),
    "empty-last": _empty_at(lambda others: others, 1),
    "empty-run": _empty_at(lambda others: -(-others // 2), 3),
    "one": _empty_at(lambda others: 0, 2**40),
    "first": _empty_at(lambda others: others, 2**40),
    "tiles": _on_tile_edges,
}


class GroupedShape(NamedTuple):
    """`form` says how the rows are shared out. It may list the sizes, as in 3+0+5."""

    m: int
    n: int
    k: int
    groups: int
    form: str = "uneven"

    def __str__(self) -> str:
        form = "" if self.form == "uneven" else f":{self.form}"
        return f"{self.groups}x{self.m}x{self.n}x{self.k}{form}"


@lru_cache(maxsize=1024)
def _sizes(rows: int, groups: int, form: str, step: int) -> tuple[int, ...]:
    if form not in FORMS:
        return tuple(map(int, form.split("+")))
    step = 1 if rows % step else step
    return tuple(
        int(one) * step for one in FORMS[form](rows // step, groups, Random(f"{rows} {groups}"))
    )


class Grouped(Gemm):
    axes = ("m", "n", "k", GROUPS)
    parameter_names = {**Gemm.parameter_names, "g": ("g", "num_groups", "num_experts", "n_groups")}
    usual_arguments: tuple[str, ...] = ("a", "b", GROUPS)

    def table(self) -> list[Operand]:
        rows = [
            row._replace(shape=lambda shape: (shape.groups, shape.n), is_vector=False)
            if row.adds
            else row
            for row in super().table()
        ]
        described = Operand(
            GROUPS,
            "the groups",
            _NAMES,
            lambda shape: (self._described_length(shape),),
            lambda formats: FORMATS["i32"],
            strided=False,
            derived=self._described,
        )
        return [*rows, described]

    def sizes(self, shape: Shape) -> tuple[int, ...]:
        """A kernel that takes only whole tiles of rows gets them in each group."""
        return _sizes(shape.m, shape.groups, shape.form, self.declaration.multiple_of.get("m", 1))

    def ids(self, shape: Shape) -> Array:
        """Those that a kernel is told come in any order."""
        ids = np.repeat(np.arange(shape.groups, dtype=np.int32), self.sizes(shape))
        is_shuffled = self.declaration.grouped == "ids" and shape.form in FORMS
        is_shuffled &= self.declaration.multiple_of.get("m", 1) == 1 and shape.form != "tiles"
        return np.random.default_rng(shape.m).permutation(ids) if is_shuffled else ids

    def _described_length(self, shape: Shape) -> int:
        kind = self.declaration.grouped
        return int(shape.m if kind == "ids" else shape.groups + (kind not in ("sizes", "offsets")))

    def _described(self, shape: Shape) -> Array:
        kind, sizes = self.declaration.grouped, np.array(self.sizes(shape))
        if kind in ("sizes", "ids"):
            return sizes if kind == "sizes" else self.ids(shape)
        return np.cumsum([0, *sizes])[int(kind == "offsets") :]

    def leading_axes(self, role: str, shape: Shape) -> ArrayShape:
        return (shape.groups,) if role == "b" else ()

    def added(self, role: str, shape: Shape, values: Array) -> Array:
        return np.asarray(values[self.ids(shape)])

    def as_matrices(self, shape: Shape, a: Array, b: Array) -> None:
        """Each group has its own."""

    def contract(self, shape: Shape, a: Array, b: Array, multiply: MatrixProduct) -> Array:
        a, b, ids = self._turned("a", a), self._turned("b", b), self.ids(shape)
        order, ends = np.argsort(ids, kind="stable"), np.cumsum(self.sizes(shape))
        rows = np.split(a[order] if self.declaration.grouped == "ids" else a, ends[:-1])
        parts = [multiply(ours, theirs) for ours, theirs in zip(rows, b, strict=True) if len(ours)]
        result = np.concatenate(parts) if parts else multiply(a, b[0])
        return result[np.argsort(order)] if self.declaration.grouped == "ids" else result

    def factorings(self, shape: Shape) -> list[Factoring]:
        return factorings_of((shape.m,), shape.k, (shape.groups, shape.n), self._turned)[:1]

    def catalogue(self, name: str, level: Level) -> list[Shape]:
        if name != GROUPS:
            return super().catalogue(name, level)
        counts = [(37, 5), (150, 4), (3, 8), (520, 300)]
        counts += [(1, 2), (300, 7), (70, 67), (5000, 3), (3000, 1030)] * (level > Level.QUICK)
        return [
            GroupedShape(rows, 9, 11, groups, form)
            for (rows, groups), form in product(counts, FORMS)
        ]

    def _as_batched(self, shape: Shape, batch: int | None = None) -> Shape:
        if isinstance(shape, GroupedShape):
            return shape
        return GroupedShape(
            shape.m, shape.n, shape.k, batch or (3 if shape.n * shape.k <= _LARGEST_TRIPLED else 1)
        )

    def quantities(self, shape: Shape) -> dict[str, int]:
        sizes = self.sizes(shape) if self.is_possible(shape) else [0]
        gaps = np.diff(np.flatnonzero(sizes), prepend=-1) - 1
        return super().quantities(shape) | {
            "the largest group": max(sizes),
            "the groups up to the last with rows": int(gaps.sum()) + len(gaps),
            "the most empty groups just before one with rows": int(gaps.max(initial=0)),
        }

    def shape_anywhere(self, rng: Random, like: Shape = None) -> Shape:
        shape, most = super().shape_anywhere(rng), 2 * getattr(like, GROUPS, 2) + 2
        return shape._replace(groups=rng.randint(1, most), form=getattr(like, "form", "uneven"))

    def is_possible(self, shape: Shape) -> bool:
        if not isinstance(shape, GroupedShape) or min(shape[:3]) < 0 or shape.groups < 1:
            return False
        return shape.form in FORMS or (sum(sizes := self.sizes(shape)), len(sizes)) == (
            shape.m,
            shape.groups,
        )

    def parse_shape(self, text: str) -> Shape:
        sizes, _, form = text.strip().lower().partition(":")
        shape = Gemm(type(self.declaration)()).parse_shape(sizes)
        if form not in ("", *FORMS) and not all(map(str.isdecimal, form.split("+"))):
            raise unknown("form of GxMxNxK", form, FORMS)
        grouped = self._as_batched(GemmShape(*shape[:3]), getattr(shape, "batch", None))
        if not self.is_possible(grouped := grouped._replace(form=form or "uneven")):
            raise UsageError(f"the groups of {text!r} do not share out its rows")
        return grouped

    def shape_of(self, a: Array, b: Array, **parameters: Any) -> Shape:
        """`groups` are their sizes, whatever the kernel is told."""
        if b.ndim != 3 or GROUPS not in parameters:
            raise ValueError(
                "a grouped product takes a stack of matrices, and `groups`, their sizes"
            )
        form = "+".join(str(int(size)) for size in parameters[GROUPS])
        m, n, k = super().shape_of(a, b[0])
        return GroupedShape(m, n, k, len(b), form)

    def keywords(self, shape: Shape) -> dict[str, Any]:
        return {GROUPS: self.sizes(shape)}

    def describe(self, shape: Shape) -> str:
        sizes = self.sizes(shape)
        listed = ", ".join(map(str, sizes[:12])) + ", …" * (len(sizes) > 12)
        return f"{super().describe(shape)} in groups of {listed} rows"

    def first_rows(self, shape: Shape, count: int) -> None:
        """Fewer rows would be shared out differently."""

    def plainer(self, shape: Shape) -> list[Shape]:
        return [shape._replace(form=form) for form in ("even", "uneven")]

    def parameters(self, shape: Shape, pairs: bool, route: str = "") -> dict[str, Any]:
        return super().parameters(shape, pairs, route) | {"g": shape.groups}

    def other_conventions(self) -> Iterator[Convention]:
        yield from (one for one in super().other_conventions() if "batched" not in one.keys)
        for kind in (one for one in _MEANINGS if one != self.declaration.grouped):
            yield Convention({"grouped": kind}, f"it takes the groups as {_MEANINGS[kind]}")
