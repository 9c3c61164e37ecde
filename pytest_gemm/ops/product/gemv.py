"""The product of a matrix and a vector: y = alpha·A·x + beta·y, with x and y as 1-D arrays."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from pytest_gemm.model.case import FIRST, OUTPUT, SECOND
from pytest_gemm.model.declaration import Declaration
from pytest_gemm.model.errors import UsageError
from pytest_gemm.model.shapes import Shape
from pytest_gemm.ops.interface import Convention
from pytest_gemm.ops.operation import Operation
from pytest_gemm.ops.product.einsum import Einsum, Subscripts
from pytest_gemm.ops.product.gemm import column_major
from pytest_gemm.ops.product.parts import (
    ProductInterface,
    by_own_name,
    product_operation,
    refuse_keys,
    transposed_factors,
    with_gradients,
)
from pytest_gemm.ops.product.shape import mnk
from pytest_gemm.ops.product.space import BIAS_GRADIENT, ProductShapes, is_batched, parse_gemm_shape
from pytest_gemm.ops.shape_space import SizeProduct

GEMV = "gemv"
VECTOR_NAMES = ("x", "vec", "vector", "v")
_NAMES = {
    FIRST: ("a", "mat", "matrix", "w", "weight"),
    SECOND: (*VECTOR_NAMES, "b"),
    OUTPUT: ("y", "out", "output", "result", "dst", "c"),
}
_STRIDE_ROLES = {FIRST: "lda", SECOND: "incx", OUTPUT: "incy"}
# As in BLAS, `m` and `n` are the rows and the columns of A.
_PARAMETER_NAMES = {
    **by_own_name("alpha", "beta", *_STRIDE_ROLES.values()),
    "m": ("m", "rows", "nrows", "num_rows"),
    "n": ("n", "cols", "ncols", "num_cols"),
    "k": ("k",),
    "route": ("blas_route",),
}


def gemv(declaration: Declaration) -> Operation:
    """Return the operation `mk,k->m`, or `km,k->m` if A is declared as transposed."""
    refuse_keys("op=gemv; declare its einsum instead", batched=declaration.batched)
    if SECOND in (declaration.transposed or ()):
        raise UsageError("transposed=b cannot be combined with op=gemv, in which x is a vector")
    transposed = transposed_factors(declaration.transposed)
    subscripts = Subscripts(("m", "k"), ("k",), ("m",)).transposing(transposed)
    shapes = GemvShapes(declaration, subscripts)
    interface = GemvInterface(
        shapes=shapes,
        parameter_names=_PARAMETER_NAMES,
        example_arguments="a,x,y,m,n",
        conventions=partial(_conventions, declaration),
    )
    operation = product_operation(GEMV, shapes, interface, Einsum(lambda shape: subscripts), _NAMES)
    arrays = (array._replace(stride_role=_STRIDE_ROLES[array.role]) for array in operation.arrays)
    return with_gradients(replace(operation, arrays=tuple(arrays)))


class GemvShape(Shape):
    """y (M) = A (M×K) · x (K). It is written as the GEMM Mx1xK."""

    def __str__(self) -> str:
        return f"{self['m']}x1x{self['k']}"


@dataclass(frozen=True)
class GemvShapes(ProductShapes):
    def from_gemm(self, shape: Shape, is_minimal: bool = False) -> list[Shape]:
        """Return the gemv that computes one column of the GEMM, and the one for a row."""
        m, n, k = mnk(shape)
        return [] if is_batched(shape) else [GemvShape({"m": rows, "k": k}) for rows in (m, n)]

    def probe(self, lanes: int, length: int, rest: int) -> Shape:
        if self.gradient == SECOND:
            return GemvShape({"m": length, "k": lanes})
        is_outer_product = self.gradient in (FIRST, BIAS_GRADIENT)
        return GemvShape({"m": lanes, "k": rest if is_outer_product else length})

    def parse(self, text: str) -> Shape:
        """Read Mx1xK or 1xNxK. In any other GEMM shape, N is ignored."""
        if is_batched(shape := parse_gemm_shape(text)):
            raise UsageError(f"a gemv has no batch, so its shape is written Mx1xK, not {text!r}")
        of_a_column, of_a_row = self.from_gemm(shape)
        return of_a_row if shape["m"] == 1 else of_a_column

    def describe(self, shape: Shape) -> str:
        return f"{shape['m']}×{shape['k']} by a vector"

    def _limited_axes(self, name: str) -> Sequence[str]:
        return () if name == "n" else super()._limited_axes(name)

    def quantities(self, shape: Shape) -> dict[str, int]:
        return {**shape.sizes, "M·K": SizeProduct(shape["m"] * shape["k"])}


@dataclass(frozen=True, kw_only=True)
class GemvInterface(ProductInterface):
    @property
    def size_axes(self) -> Mapping[str, str]:
        """As in BLAS, `m` and `n` are the sizes of A as it is passed."""
        rows, columns = self.shapes.subscripts.a
        return {"m": rows, "n": columns, "k": "k"}


def _conventions(declaration: Declaration) -> Iterator[Convention]:
    """Yield what a finding may suggest. None of these is adopted by trial."""
    yield from column_major(declaration, [FIRST])
    if FIRST in (declaration.transposed or ()):
        yield Convention({"transposed": "none"}, "it takes A as M×K")
    else:
        yield Convention({"transposed": "a"}, "it takes A as K×M, and gives Aᵀ·x")
