"""The general matrix product, batched or not."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product, zip_longest
from math import prod
from random import Random
from typing import Any

import numpy as np

from pytest_gemm.model.case import FACTORS, OUTPUT, SECOND
from pytest_gemm.model.declaration import Declaration
from pytest_gemm.model.dtypes import Array
from pytest_gemm.model.settings import Level
from pytest_gemm.model.shapes import Shape
from pytest_gemm.model.variant import Variant, Varies
from pytest_gemm.ops.interface import WEIGHTS, Clues, Convention, Use
from pytest_gemm.ops.operation import Operation
from pytest_gemm.ops.product import workloads
from pytest_gemm.ops.product.einsum import Einsum
from pytest_gemm.ops.product.parts import (
    ProductInterface,
    by_own_name,
    product_operation,
    transposed_factors,
    with_gradients,
)
from pytest_gemm.ops.product.shape import (
    BATCH,
    BATCH_FORMS,
    axis_sizes,
    batch_axes,
    batched_shape,
    gemm_shape,
    gemm_subscripts,
    mnk,
    with_batch_axes,
)
from pytest_gemm.ops.product.space import ProductShapes, is_batched, parse_gemm_shape
from pytest_gemm.ops.shape_space import Catalogue, SizeProduct

GEMM = "gemm"
PARAMETER_NAMES = {
    **by_own_name("alpha", "beta", "m", "n", "k", "lda", "ldb", "ldc"),
    "route": ("blas_route",),
    BATCH: ("batch_count",),
}
_BATCH_PARAMETER = re.compile("(n|num)?batch(es|size)?|b|bs")

# The forms that each narrower value of `batched` allows. The first replaces any other form.
_FORMS_OF = {"only": ("both",), "a": ("a", "a-nested")}
_LARGEST_DOUBLED = 2**22  # multiply-adds, or 16 times the elements of one matrix
# The usual tiles of the output, the square ones first.
_TILES = sorted(
    (tile for tile in product((16, 32, 64, 128, 256), repeat=2) if max(tile) <= 4 * min(tile)),
    key=lambda tile: tile[0] != tile[1],
)
_TRANSPOSITIONS = {
    "none": "it takes A as M×K and B as K×N",
    "b": "it takes B as N×K, and gives A·Bᵀ",
    "a": "it takes A as K×M, and gives Aᵀ·B",
    "a,b": "it takes A as K×M and B as N×K, and gives Aᵀ·Bᵀ",
}


def gemm(declaration: Declaration) -> Operation:
    transposed = transposed_factors(declaration.transposed)
    shapes = GemmShapes(declaration, gemm_subscripts("", transposed))
    interface = GemmInterface(
        shapes=shapes,
        parameter_names=PARAMETER_NAMES,
        example_arguments="a,b,c,m,n,k",
        untried_forms=("1-D operands",),
        conventions=partial(_conventions, declaration),
    )
    einsum = Einsum(lambda shape: gemm_subscripts(shape.form, transposed), axis_sizes)
    return with_gradients(product_operation(GEMM, shapes, interface, einsum))


@dataclass(frozen=True)
class GemmShapes(ProductShapes):
    axis_names = ("m", "n", "k", BATCH)

    @cached_property
    def _forms(self) -> tuple[str, ...]:
        return _FORMS_OF.get(str(self.declaration.batched), tuple(BATCH_FORMS))

    def from_gemm(self, shape: Shape, is_minimal: bool = False) -> list[Shape]:
        """Give a shape the batch axes that the kernel requires, in a form that it takes."""
        if is_batched(shape):
            return [shape if shape.form in self._forms else shape.in_form(self._forms[0])]
        if self.declaration.batched != "only":
            return [shape]
        m, n, k = mnk(shape)
        is_small = max(m * n * k, 16 * max(m * n, m * k, n * k)) <= _LARGEST_DOUBLED
        return [batched_shape(m, n, k, 2 if is_small and not is_minimal else 1)]

    def _gemm_catalogue(self, name: Catalogue, level: Level) -> Iterable[Shape]:
        if name in ("batches", "middle-batches") and not self.declaration.batched:
            return ()
        return super()._gemm_catalogue(name, level)

    def draw(self, rng: Random, like: Shape | None = None) -> Shape:
        if like is None or not self.batch_size(like):
            return super().draw(rng)
        m, n, k = mnk(workloads.anywhere(rng))
        batch = rng.choice((1, 2, 3, rng.randrange(1, 2 * like[BATCH] + 40)))
        return batched_shape(m, n, k, batch, rng.choice(self._forms))

    def parse(self, text: str) -> Shape:
        shape = parse_gemm_shape(text, self._forms[0])
        return shape if is_batched(shape) else self.from_gemm(shape)[0]

    def describe(self, shape: Shape) -> str:
        sizes = "×".join(map(str, mnk(shape)))
        if not is_batched(shape):
            return sizes
        of_a, of_b = batch_axes(shape)
        return f"{sizes} with batch axes {list(of_a)} in A and {list(of_b)} in B"

    def is_possible(self, shape: Shape) -> bool:
        has_its_form = shape.form in self._forms or not is_batched(shape)
        lacks_a_batch = self.declaration.batched == "only" and not is_batched(shape)
        return min(shape.sizes.values()) >= 0 and has_its_form and not lacks_a_batch

    def batch_size(self, shape: Shape) -> int:
        batch = shape.sizes.get(BATCH, 0)
        return 0 if self.declaration.batched == "only" and batch == 1 else batch

    def simpler(self, shape: Shape) -> list[Shape]:
        """Return the shape without its batch, in the usual form, and in the form it extends."""
        if not self.batch_size(shape):
            return []
        single = self.from_gemm(gemm_shape(*mnk(shape)), is_minimal=True)
        extended = "both" if BATCH_FORMS[shape.form][1] else "a"
        return [*single, shape.in_form(self._forms[0]), shape.in_form(extended)]

    def quantities(self, shape: Shape) -> dict[str, int]:
        found = dict(shape.sizes) | size_products(shape)
        if is_batched(shape) and self.declaration.batched != "only":
            of_a, of_b = batch_axes(shape)
            pairs = zip_longest(of_a[::-1], of_b[::-1], fillvalue=1)
            found |= {
                "A's matrices": prod(of_a),
                "B's matrices": prod(of_b),
                "batch axes": max(len(of_a), len(of_b)),
                "broadcast axes": sum(in_a != in_b for in_a, in_b in pairs),
                "outputs": prod(np.broadcast_shapes(of_a, of_b)) * shape["m"] * shape["n"],
            }
        return found | tile_counts(shape)


def size_products(shape: Shape) -> dict[str, int]:
    m, n, k = mnk(shape)
    products = {"M·N": m * n, "M·K": m * k, "N·K": n * k, "M·N·K": m * n * k}
    return {name: SizeProduct(size) for name, size in products.items()}


def tile_counts(shape: Shape) -> dict[str, int]:
    m, n, _ = mnk(shape)
    return {
        f"⌈M/{down}⌉·⌈N/{across}⌉": SizeProduct(-(-m // down) * -(-n // across))
        for down, across in _TILES
    }


@dataclass(frozen=True, kw_only=True)
class GemmInterface(ProductInterface):
    def arguments(self, shape: Shape, takes_tuples: bool, route: str = "") -> dict[str, Any]:
        return {BATCH: 1, **shape.sizes}

    def shape_of(self, a: Array, b: Array, **keywords: Any) -> Shape:
        try:
            sizes = self._sizes_of(a.shape[-2:], b.shape[-2:])
        except ValueError:
            message = f"matrices of shapes {a.shape} and {b.shape} cannot be multiplied"
            raise ValueError(message) from None
        of_a, of_b = a.shape[:-2], b.shape[:-2]
        if shape := with_batch_axes(sizes["m"], sizes["n"], sizes["k"], of_a, of_b):
            return shape
        raise ValueError(f"batch axes {of_a} and {of_b} are not supported")

    def roles_of_numbers(self, names: Sequence[str], taken: Collection[str]) -> dict[str, str]:
        """Find the batch count. Without M, N and K beside it, it is the rows of a linear layer."""
        batches = [
            name for name in names if _BATCH_PARAMETER.fullmatch(name.lower().replace("_", ""))
        ]
        return dict.fromkeys(batches[:1], BATCH) if set("mnk") <= set(taken) else {}

    def variants(self, clues: Clues) -> Iterator[Variant]:
        """Yield batches and vectors. A kernel that is told M, N and K cannot learn of either."""
        declaration = self.shapes.declaration
        if declaration.is_quantised or not clues.roles.isdisjoint("mnk"):
            return
        is_a_layer = clues.second_factor in WEIGHTS
        if declaration.batched is None:
            meanings = ("batched=a" if is_a_layer else "batched=true",)
            yield Variant(
                Varies.BATCH, "batched=false", "batched", meanings=meanings, is_a_guess=True
            )


def _conventions(declaration: Declaration) -> Iterator[Convention]:
    yield from transposed_weight(declaration)
    if declaration.batched is None:
        message = "it takes exactly one batch axis"
        yield Convention({"batched": "only"}, message, Use.ADOPTED_IF_REFUSED)
    if declaration.op is None and not needs_two_matrices(declaration):
        message = "it takes a matrix and a vector"
        yield Convention({"op": "gemv"}, message, changes_rank=True, without="k")
    yield from other_matrix_orders(declaration)


def implies_gemm(declaration: Declaration) -> bool:
    """Return whether a key has been declared that no other value of `op` allows."""
    return bool(declaration.einsum or declaration.grouped or declaration.is_quantised)


def needs_two_matrices(declaration: Declaration) -> bool:
    """Return whether a key has been declared that rules out a gemv and a syrk."""
    is_b_transposed = SECOND in (declaration.transposed or ())
    return implies_gemm(declaration) or bool(declaration.batched) or is_b_transposed


def transposed_weight(declaration: Declaration) -> Iterator[Convention]:
    if declaration.transposed is None:
        message = "it takes B as N×K, as a linear layer does"
        yield Convention({"transposed": "b"}, message, Use.ADOPTED_IF_REFUSED, hints=WEIGHTS)


def column_major(declaration: Declaration, roles: Iterable[str]) -> Iterator[Convention]:
    """Yield the convention of Fortran, if only row-major layouts have been declared."""
    listed = {name for names in declaration.layouts.values() for name in names}
    if listed <= {"row", "padded"}:
        is_padded = all("padded" in declaration.layouts_of(role) for role in roles)
        keys = {"layouts": "col,padded" if is_padded else "col"}
        yield Convention(keys, "it is correct for column-major operands", kind="layout")


def other_matrix_orders(declaration: Declaration) -> Iterator[Convention]:
    """Yield column-major operands, and each other choice of transposed factors."""
    yield from column_major(declaration, (*FACTORS, OUTPUT))
    declared = set(declaration.transposed or ())
    factors, others = declared.intersection(FACTORS), sorted(declared.difference(FACTORS))
    for roles, message in _TRANSPOSITIONS.items():
        if set(roles.split(",")) != (factors or {"none"}):
            yield Convention({"transposed": ",".join([roles, *others])}, message)
