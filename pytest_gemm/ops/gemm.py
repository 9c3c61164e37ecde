"""The matrix product, batched or not."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import product, zip_longest
from math import prod
from operator import attrgetter
from random import Random
from typing import Any, ClassVar, Self

import numpy as np

from pytest_gemm.model.case import MODES
from pytest_gemm.model.errors import UsageError, unknown
from pytest_gemm.model.formats import Array
from pytest_gemm.model.settings import Level
from pytest_gemm.model.shapes import ArrayShape, Limits, Shape
from pytest_gemm.ops import gemm_catalogue, gemm_workloads
from pytest_gemm.ops.gemm_shape import BatchedShape, GemmShape
from pytest_gemm.ops.operation import (
    WEIGHTS,
    Convention,
    Factoring,
    MatrixProduct,
    Operand,
    Operation,
)

# The batch axes of A and of B, for a batch of n.
BATCH_FORMS: dict[str, Callable[[int], tuple[tuple[int, ...], tuple[int, ...]]]] = {
    "both": lambda n: ((n,), (n,)),
    "a": lambda n: ((n,), ()),
    "b": lambda n: ((), (n,)),
    "a-one": lambda n: ((1,), (n,)),
    "b-one": lambda n: ((n,), (1,)),
    "nested": lambda n: ((2, n), (2, n)),
    "a-nested": lambda n: ((2, n), ()),
    "heads": lambda n: ((2, n), (2, 1)),
    "uneven": lambda n: ((min(n, 8), n), (n,)),  # The wrong axis of A fits B too.
    "crossed": lambda n: ((2, 1), (1, n)),
}
_TILES = sorted(
    (one for one in product((16, 32, 64, 128, 256), repeat=2) if max(one) <= 4 * min(one)),
    key=lambda one: one[0] != one[1],
)
# The forms that each narrower value of `batched` allows. The first stands in for the others.
_FORMS_OF = {"only": ("both",), "a": ("a", "a-nested")}
_BATCH = re.compile("(n|num)?batch(es|size)?|b|bs")
_LARGEST_DOUBLED = 2**22  # multiply-adds, or elements of one matrix times 16
_TRANSPOSITIONS = {
    "none": "it takes A as M×K and B as K×N",
    "b": "it takes B as N×K, and gives A·Bᵀ",
    "a": "it takes A as K×M, and gives Aᵀ·B",
    "a,b": "it takes A as K×M and B as N×K, and gives Aᵀ·Bᵀ",
}


class Gemm(Operation):
    name = "gemm"
    flag = "gemm"
    axes = ("m", "n", "k", "batch")
    plane = independent_axes = ("m", "n")
    orders = ("row", "col")
    parameter_names: ClassVar[Mapping[str, tuple[str, ...]]] = {
        **{role: (role,) for role in ("alpha", "beta", "m", "n", "k", "lda", "ldb", "ldc")},
        "route": ("blas_route",),
        "batch": ("batch_count",),
    }
    usual_arguments: tuple[str, ...] = ("a", "b")
    example_arguments = "a,b,c,m,n,k"
    tile_axes: tuple[str, ...] = ("m", "n", "k")
    other_products = {
        "A·Bᵀ": lambda a, b: a @ b.mT,
        "Aᵀ·B": lambda a, b: a.mT @ b,
        "Aᵀ·Bᵀ": lambda a, b: a.mT @ b.mT,
        "(A·B)ᵀ": lambda a, b: (a @ b).mT,
        "the upper triangle of A·B": lambda a, b: np.triu(a @ b),
        "the lower triangle of A·B": lambda a, b: np.tril(a @ b),
        "B·A": lambda a, b: b @ a,
        "the elementwise product": lambda a, b: a * b,
        "conj(A)·B": lambda a, b: a.conj() @ b,
        "A·conj(B)": lambda a, b: a @ b.conj(),
    }

    def table(self) -> list[Operand]:
        def matrix(role: str, *names: str) -> Operand:
            sizes = partial(self._sizes_of, role)
            return Operand(role, role.upper(), (role, *names), sizes, attrgetter(role))

        return [
            matrix("a", "lhs", "mat1", "mat_a", "batch1"),
            matrix("b", "rhs", "mat2", "mat_b", "batch2"),
            matrix("c", "out", "output", "result", "dst", "mat_c"),
            Operand(
                "bias",
                "the bias",
                ("bias", "biases"),
                shape=lambda shape: (shape.n,),
                format=attrgetter("c"),
                is_vector=True,
                adds=lambda values: values,
            ),
        ]

    @cached_property
    def _transposed(self) -> Collection[str]:
        return self.declaration.transposed or ()

    @cached_property
    def planes(self) -> dict[str, str]:
        """The last two axes of each matrix, as it is passed."""
        usual = {"a": "mk", "b": "kn", "c": "mn"}.items()
        return {role: axes[::-1] if role in self._transposed else axes for role, axes in usual}

    def _sizes_of(self, role: str, shape: Shape) -> ArrayShape:
        plane = (getattr(shape, axis) for axis in self.planes[role])
        return *self.leading_axes(role, shape), *plane

    def leading_axes(self, role: str, shape: Shape) -> ArrayShape:
        return batch_axes(shape)[role]

    def _turned(self, role: str, values: Array) -> Array:
        """From the form that is passed to the usual one, or back."""
        return values.mT if role in self._transposed else values

    def as_matrices(self, shape: Shape, a: Array, b: Array) -> tuple[Array, Array] | None:
        return self._turned("a", a), self._turned("b", b)

    def converted(self, role: str, values: Array, source: Self) -> Array:
        if self.planes.get(role) == source.planes.get(role):
            return values
        return values.mT.copy("F" if values.ndim == 2 and np.isfortran(values) else "C")

    def sum_axes(self, shape: Shape) -> dict[str, int]:
        return {"K": shape.k}

    def factorings(self, shape: Shape) -> list[Factoring]:
        batches = batch_axes(shape)
        return factorings_of(
            (*batches["a"], shape.m), shape.k, (*batches["b"], shape.n), self._turned
        )

    def contract(self, shape: Shape, a: Array, b: Array, multiply: MatrixProduct) -> Array:
        return multiply(self._turned("a", a), self._turned("b", b))

    @property
    def timed_shapes(self) -> dict[str, tuple[str, ...]]:
        return gemm_catalogue.TIMED

    def catalogue(self, name: str, level: Level) -> list[Shape]:
        if name.endswith("batches") and not self.declaration.batched:
            return []
        return list(dict.fromkeys(map(self._as_batched, gemm_catalogue.CATALOGUES[name](level))))

    def _as_batched(self, shape: Shape, batch: int | None = None) -> Shape:
        """With the batch axes that the kernel requires, and no others."""
        if isinstance(shape, BatchedShape):
            return shape if shape.form in self._forms else shape._replace(form=self._forms[0])
        if self.declaration.batched != "only":
            return shape
        m, n, k = shape
        is_small = max(m * n * k, 16 * max(m * n, m * k, n * k)) <= _LARGEST_DOUBLED
        return BatchedShape(m, n, k, batch or 1 + is_small)

    @cached_property
    def _forms(self) -> tuple[str, ...]:
        return _FORMS_OF.get(str(self.declaration.batched), tuple(BATCH_FORMS))

    def random_shape(self, pick: Callable[[int, int], int]) -> Shape:
        return self._as_batched(GemmShape(pick(1, 700), pick(1, 700), pick(1, 3000)))

    def shape_anywhere(self, rng: Random, like: Shape = None) -> Shape:
        shape = gemm_workloads.anywhere(rng)
        if self.batch_size(like):
            batch = rng.choice((1, 2, 3, rng.randrange(1, 2 * like.batch + 40)))
            return BatchedShape(*shape, batch, rng.choice(self._forms))
        return self._as_batched(shape, batch=1)

    def probe_shape(self, lanes: int, length: int, rest: int) -> Shape:
        return self._as_batched(GemmShape(lanes, rest, length), batch=1)

    def parse_shape(self, text: str) -> Shape:
        sizes, _, form = text.strip().lower().partition(":")
        if not re.fullmatch(r"[0-9]{1,12}(\s*[x×,]\s*[0-9]{1,12}){2,3}", sizes):
            raise UsageError(f"a GEMM shape is written MxNxK, as in 64x64x64, not {text!r}")
        *batch, m, n, k = map(int, re.findall("[0-9]+", sizes))
        if form and (form not in BATCH_FORMS or not batch):
            raise unknown("form of BxMxNxK", form, BATCH_FORMS)
        if not batch:
            return self._as_batched(GemmShape(m, n, k))
        return BatchedShape(m, n, k, batch[0], form or self._forms[0])

    def shape_of(self, a: Array, b: Array, **parameters: Any) -> Shape:
        of_a, of_b = (
            dict(zip(self.planes[role], values.shape[-2:], strict=False))
            for role, values in (("a", a), ("b", b))
        )
        if min(a.ndim, b.ndim) < 2 or of_a["k"] != of_b["k"]:
            raise ValueError(f"matrices of shapes {a.shape} and {b.shape} cannot be multiplied")
        sizes = of_a["m"], of_b["n"], of_a["k"]
        batches = a.shape[:-2], b.shape[:-2]
        if batches == ((), ()):
            return GemmShape(*sizes)
        batch = np.broadcast_shapes(*batches)[-1]
        for form, axes_for in BATCH_FORMS.items():
            if axes_for(batch) == batches:
                return BatchedShape(*sizes, batch, form)
        raise ValueError(f"batch axes {batches[0]} and {batches[1]} are not supported")

    def describe(self, shape: Shape) -> str:
        text = "×".join(map(str, _sizes(shape)))
        if isinstance(shape, BatchedShape):
            of_a, of_b, _ = batch_axes(shape).values()
            text += f" with batch axes {list(of_a)} in A and {list(of_b)} in B"
        return text

    def first_rows(self, shape: Shape, count: int) -> Shape | None:
        return shape._replace(m=count)

    def parameters(self, shape: Shape, pairs: bool, route: str = "") -> dict[str, Any]:
        return dict(zip("mnk", _sizes(shape), strict=True), batch=getattr(shape, "batch", 1))

    def roles_of_numbers(self, names: Sequence[str], taken: Collection[str]) -> dict[str, str]:
        """Without M, N and K beside it, a batch is the rows of a linear layer."""
        batches = [name for name in names if _BATCH.fullmatch(name.lower().replace("_", ""))]
        return dict.fromkeys(batches[:1], "batch") if set("mnk") <= set(taken) else {}

    def limits(self, roles: Collection[str], pairs: bool = True) -> Limits:
        declared = self.declaration
        for axis in (*declared.multiple_of, *declared.min_shape, *declared.max_shape):
            if axis not in self.axes:
                raise unknown(f"dimension of {self.name}", axis, self.axes)
        runs = [run.split("+") for run in (*declared.equal, *["m+n+k"] * declared.square)]
        for axis in {axis for run in runs for axis in run} - set("mnk"):
            raise unknown("dimension in `equal`", axis, "mnk")
        equal = tuple((run[0], axis) for run in runs for axis in run[1:])
        return Limits(declared.multiple_of, declared.min_shape, declared.max_shape, equal)

    def is_possible(self, shape: Shape) -> bool:
        return min(*_sizes(shape), self.batch_size(shape)) >= 0 and self._as_batched(shape) == shape

    def batch_size(self, shape: Shape) -> int:
        if not isinstance(shape, BatchedShape):
            return 0
        return 0 if self.declaration.batched == "only" and shape.batch == 1 else shape.batch

    def quantities(self, shape: Shape) -> dict[str, int]:
        m, n, k = _sizes(shape)
        found = super().quantities(shape) | {"M·N": m * n, "M·K": m * k, "N·K": n * k}
        found["M·N·K"] = m * n * k
        if isinstance(shape, BatchedShape) and self.declaration.batched != "only":
            of_a, of_b, _ = batch_axes(shape).values()
            found |= {"A's matrices": prod(of_a), "B's matrices": prod(of_b)}
            found["batch axes"] = max(len(of_a), len(of_b))
            pairs = zip_longest(of_a[::-1], of_b[::-1], fillvalue=1)
            found["broadcast axes"] = sum(ours != theirs for ours, theirs in pairs)
            found["outputs"] = self.outputs(shape)
        for down, across in _TILES:
            found[f"⌈M/{down}⌉·⌈N/{across}⌉"] = -(-m // down) * -(-n // across)
        return found

    def plainer(self, shape: Shape) -> list[Shape]:
        if not self.batch_size(shape):
            return []
        single = self._as_batched(GemmShape(*_sizes(shape)), batch=1)
        return [single, shape._replace(form=self._forms[0])]

    def tied_by(self, mode: str) -> list[tuple[str, str]]:
        if MODES[mode].in_part:
            return []
        step = -1 if MODES[mode].transposed else 1
        pairs = [
            {ours, theirs}
            for role, owner in MODES[mode].borrowed.items()
            for ours, theirs in zip(self.planes[role], self.planes[owner][::step], strict=True)
        ]
        first, *others = sorted(set().union(*(one for one in pairs if len(one) > 1))) or [""]
        return [(first, other) for other in others]

    def other_conventions(self) -> Iterator[Convention]:
        declared = self.declaration
        if declared.transposed is None:
            message = "it takes B as N×K, as a linear layer does"
            yield Convention({"transposed": "b"}, message, is_adopted=True, hints=WEIGHTS)
        if declared.batched is None:
            message = "it takes exactly one batch axis"
            yield Convention({"batched": "only"}, message, is_adopted=True)
        listed = {name for names in declared.layouts.values() for name in names}
        if listed <= {"row", "padded"}:
            is_padded = all("padded" in declared.layouts_of(role) for role in self.planes)
            yield Convention(
                {"layouts": "col" + ",padded" * is_padded},
                "it is right for column-major operands",
                "layout",
            )
        for roles, message in _TRANSPOSITIONS.items():
            ours, others = set(self._transposed) & {"a", "b"}, set(self._transposed) - {"a", "b"}
            if set(roles.split(",")) != (ours or {"none"}):
                yield Convention({"transposed": ",".join([roles, *sorted(others)])}, message)


def factorings_of(
    rows: ArrayShape, length: int, columns: ArrayShape, passed: Callable[[str, Array], Array]
) -> list[Factoring]:
    """`rows` and `columns` begin with batch axes. `passed` gives a factor the kernel's form."""

    def assemble(left: Array, right: Array) -> tuple[Array, Array]:
        b = right.reshape(length, *columns)
        b = b if b.ndim == 2 else np.moveaxis(b, 0, -2)
        return passed("a", left.reshape(*rows, length)), passed("b", b)

    def assemble_swapped(anchor: Array, partner: Array) -> tuple[Array, Array]:
        return assemble(partner.T, anchor[:, :, 0].T)

    def by_row(c: Array) -> Array:
        return _by_lane(passed("c", c), rows)

    def by_column(c: Array) -> Array:
        return _by_lane(passed("c", c).mT, columns)

    return [
        Factoring(prod(rows), length, 1, prod(columns), "a", assemble, by_row),
        Factoring(prod(columns), length, 1, prod(rows), "b", assemble_swapped, by_column),
    ]


def _by_lane(c: Array, lanes: ArrayShape) -> Array:
    """Along a batch axis that only the other factor has, the first entry stands for all."""
    index = (0,) * (c.ndim - 1 - len(lanes)) + tuple(map(slice, lanes))
    return np.asarray(c[index].reshape(prod(lanes), -1))


def _sizes(shape: Shape) -> tuple[int, int, int]:
    return shape.m, shape.n, shape.k


def batch_axes(shape: Shape) -> dict[str, ArrayShape]:
    if not isinstance(shape, BatchedShape):
        return {"a": (), "b": (), "c": ()}
    of_a, of_b = BATCH_FORMS[shape.form](shape.batch)
    return {"a": of_a, "b": of_b, "c": of_a if of_a == of_b else np.broadcast_shapes(of_a, of_b)}
