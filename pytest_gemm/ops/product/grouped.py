"""The product of a mixture of experts: each row of A meets the matrix of its own group."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from operator import attrgetter
from random import Random
from typing import Any

import numpy as np

from pytest_gemm.model.case import BIAS, OUTPUT
from pytest_gemm.model.declaration import Declaration
from pytest_gemm.model.dtypes import DTYPES, Array
from pytest_gemm.model.errors import UsageError, unknown
from pytest_gemm.model.settings import Level
from pytest_gemm.model.shapes import ArrayShape, Shape
from pytest_gemm.ops.contraction import Contraction, Factoring, MatrixProduct
from pytest_gemm.ops.epilogue.addend import Addend
from pytest_gemm.ops.interface import Convention
from pytest_gemm.ops.operands import Operand, OperandKind
from pytest_gemm.ops.operation import Explainer, Operation
from pytest_gemm.ops.product import gemm
from pytest_gemm.ops.product.einsum import Einsum, Subscripts
from pytest_gemm.ops.product.group_mistakes import rows_in_the_wrong_group
from pytest_gemm.ops.product.group_sizes import FORMS, GROUPS, GroupedShape, Grouping, grouped_shape
from pytest_gemm.ops.product.parts import ProductInterface, product_operation, transposed_factors
from pytest_gemm.ops.product.shape import BATCH, gemm_shape, gemm_subscripts, mnk
from pytest_gemm.ops.product.space import ProductShapes, is_batched, parse_gemm_shape
from pytest_gemm.ops.shape_space import AxisRoles, Catalogue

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
_LARGEST_TRIPLED = 2**20  # elements of one group's matrix


def grouped(declaration: Declaration) -> Operation:
    if declaration.batched:
        raise UsageError("grouped and batched cannot be combined: the groups are B's batch")
    grouping = Grouping(declaration)
    subscripts = gemm_subscripts("", transposed_factors(declaration.transposed))
    shapes = GroupedShapes(declaration, subscripts)
    interface = GroupedInterface(
        shapes=shapes,
        parameter_names=gemm.PARAMETER_NAMES
        | {"g": ("g", "num_groups", "num_experts", "n_groups")},
        usual_arguments=("a", "b", GROUPS),
        example_arguments="a,b,c,m,n,k",
        untried_forms=("1-D and batched operands",),
        conventions=partial(_conventions, declaration),
    )
    of_each_group = Operand(
        BIAS,
        OperandKind.OPTIONAL,
        "the bias",
        ("bias", "biases"),
        shape=lambda shape: (shape[GROUPS], shape["n"]),
        dtype=attrgetter(OUTPUT),
    )
    bias = Addend(of_each_group, lambda shape, values: np.asarray(values[grouping.ids(shape)]))
    groups = Operand(
        GROUPS,
        OperandKind.FIXED,
        "the groups",
        _NAMES,
        shape=lambda shape: (grouping.argument_length(shape),),
        dtype=lambda dtypes: DTYPES["i32"],
        is_strided=False,
        fixed_values=grouping.argument,
    )
    contraction = _ByGroup(subscripts, grouping)
    operation = product_operation(gemm.GEMM, shapes, interface, contraction, bias=bias)
    explainer = Explainer("groups", partial(rows_in_the_wrong_group, grouping))
    return replace(operation, arrays=(*operation.arrays, groups), explainers=(explainer,))


@dataclass(frozen=True)
class _ByGroup(Contraction):
    """A (M×K) and B (G×K×N) give C (M×N). Each group is one GEMM."""

    of_one_group: Subscripts
    grouping: Grouping

    @cached_property
    def _with_every_group(self) -> Einsum:
        """The product of every row with every group, whose factors have the same shapes."""
        one_group = self.of_one_group
        subscripts = Subscripts(one_group.a, (GROUPS, *one_group.b), (GROUPS, *one_group.c))
        return Einsum(lambda shape: subscripts)

    def array_shape(self, role: str, shape: Shape) -> ArrayShape:
        sizes = self._with_every_group.array_shape(role, shape)
        return sizes[1:] if role == OUTPUT else sizes

    def sum_axes(self, shape: Shape) -> dict[str, int]:
        return {"K": shape["k"]}

    def evaluate(self, shape: Shape, a: Array, b: Array, multiply: MatrixProduct) -> Array:
        a = a if self.of_one_group.a == ("m", "k") else a.mT
        b = b if self.of_one_group.b == ("k", "n") else b.mT
        is_shuffled = self.grouping.declaration.grouped == "ids"
        order = np.argsort(self.grouping.ids(shape), kind="stable")
        rows = np.split(a[order] if is_shuffled else a, np.cumsum(self.grouping.sizes(shape))[:-1])
        parts = [
            multiply(group_rows, weight)
            for group_rows, weight in zip(rows, b, strict=True)
            if len(group_rows)
        ]
        result = np.concatenate(parts) if parts else multiply(a, b[0])
        return result[np.argsort(order)] if is_shuffled else result

    def factorings(self, shape: Shape) -> list[Factoring]:
        by_row = self._with_every_group.factorings(shape)[0]
        return [by_row._replace(by_lane=lambda result: result)]


@dataclass(frozen=True)
class GroupedShapes(ProductShapes):
    axis_names = ("m", "n", "k", GROUPS)

    @cached_property
    def axes(self) -> AxisRoles:
        """Fewer rows would be shared out differently, so no axis is independent."""
        return AxisRoles(self.axis_names, ("m", "n"), output=("m", "n"), summed="k")

    def from_gemm(self, shape: Shape, is_minimal: bool = False) -> list[Shape]:
        if isinstance(shape, GroupedShape):
            return [shape]
        m, n, k = mnk(shape)
        has_room = n * k <= _LARGEST_TRIPLED and not is_minimal
        return [] if is_batched(shape) else [grouped_shape(m, n, k, 3 if has_room else 1)]

    def _gemm_catalogue(self, name: Catalogue, level: Level) -> Iterable[Shape]:
        if name != "groups":
            return super()._gemm_catalogue(name, level)
        counts = [(37, 5), (150, 4), (3, 8), (520, 300)]  # rows and groups
        if level > Level.QUICK:
            counts += [(1, 2), (300, 7), (70, 67), (5000, 3), (3000, 1030)]
        return [
            grouped_shape(m, 9, 11, groups, form) for (m, groups), form in product(counts, FORMS)
        ]

    def draw(self, rng: Random, like: Shape | None = None) -> Shape:
        groups, form = (like[GROUPS], like.form) if like else (2, "uneven")
        return super().draw(rng).resized(groups=rng.randint(1, 2 * groups + 2)).in_form(form)

    def parse(self, text: str) -> Shape:
        """Read MxNxK or GxMxNxK, with a form or a list of sizes such as 3+0+5 after a colon."""
        sizes, _, form = text.strip().lower().partition(":")
        plain = parse_gemm_shape(sizes)
        if form not in ("", *FORMS) and not all(map(str.isdecimal, form.split("+"))):
            raise unknown("form of GxMxNxK", form, FORMS)
        shape = self.from_gemm(gemm_shape(*mnk(plain)))[0].in_form(form or "uneven")
        shape = shape.resized(groups=plain.sizes.get(BATCH) or shape[GROUPS])
        if not self.is_possible(shape):
            raise UsageError(f"the groups of {text!r} do not share out its rows")
        return shape

    def describe(self, shape: Shape) -> str:
        sizes = Grouping(self.declaration).sizes(shape)
        listed = ", ".join(map(str, sizes[:12])) + (", …" if len(sizes) > 12 else "")
        return f"{'×'.join(map(str, mnk(shape)))} in groups of {listed} rows"

    def is_possible(self, shape: Shape) -> bool:
        if not super().is_possible(shape) or shape[GROUPS] < 1:
            return False
        if shape.form in FORMS:
            return True
        sizes = Grouping(self.declaration).sizes(shape)
        return sum(sizes) == shape["m"] and len(sizes) == shape[GROUPS]

    def simpler(self, shape: Shape) -> list[Shape]:
        return [shape.in_form("even"), shape.in_form("uneven")]

    def quantities(self, shape: Shape) -> dict[str, int]:
        sizes = Grouping(self.declaration).sizes(shape) if self.is_possible(shape) else (0,)
        gaps = np.diff(np.flatnonzero(sizes), prepend=-1) - 1
        return {
            **shape.sizes,
            **gemm.size_products(shape),
            **gemm.tile_counts(shape),
            "the largest group": max(sizes),
            "the groups up to the last with rows": int(gaps.sum()) + len(gaps),
            "the most empty groups just before one with rows": int(gaps.max(initial=0)),
        }


@dataclass(frozen=True, kw_only=True)
class GroupedInterface(ProductInterface):
    def arguments(self, shape: Shape, takes_tuples: bool, route: str = "") -> dict[str, Any]:
        m, n, k = mnk(shape)
        return {"m": m, "n": n, "k": k, BATCH: 1, "g": shape[GROUPS]}

    def shape_of(self, a: Array, b: Array, **keywords: Any) -> Shape:
        """The keyword `groups` has the groups' sizes, in whatever form the kernel is told them."""
        if b.ndim != 3 or GROUPS not in keywords:
            raise ValueError(
                "a grouped product takes a stack of matrices, and `groups`, their sizes"
            )
        sizes = self._sizes_of(a.shape, b.shape[1:])
        form = "+".join(str(int(size)) for size in keywords[GROUPS])
        return grouped_shape(sizes["m"], sizes["n"], sizes["k"], len(b), form)

    def keywords(self, shape: Shape) -> dict[str, Any]:
        return {GROUPS: Grouping(self.shapes.declaration).sizes(shape)}


def _conventions(declaration: Declaration) -> Iterator[Convention]:
    yield from gemm.transposed_weight(declaration)
    yield from gemm.other_matrix_orders(declaration)
    for kind, meaning in _MEANINGS.items():
        if kind != declaration.grouped:
            yield Convention({"grouped": kind}, f"it takes the groups as {meaning}")
