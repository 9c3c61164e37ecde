"""The shape of a GEMM, in which the catalogues of every matrix product are written."""

from collections.abc import Iterator
from functools import cache

from pytest_gemm.model.shapes import ArrayShape, Shape
from pytest_gemm.ops.product.einsum import UNIT, AxisNames, Subscripts

BATCH = "batch"
# A form with two batch axes has one of these before the batch.
_PAIR, _LIKE_THE_BATCH = "pair", "like the batch"

# The batch axes of A and of B, by the name of the form.
BATCH_FORMS: dict[str, tuple[AxisNames, AxisNames]] = {
    "both": ((BATCH,), (BATCH,)),
    "a": ((BATCH,), ()),
    "b": ((), (BATCH,)),
    "a-one": ((UNIT,), (BATCH,)),
    "b-one": ((BATCH,), (UNIT,)),
    "nested": ((_PAIR, BATCH), (_PAIR, BATCH)),
    "a-nested": ((_PAIR, BATCH), ()),
    "heads": ((_PAIR, BATCH), (_PAIR, UNIT)),
    "uneven": ((_LIKE_THE_BATCH, BATCH), (BATCH,)),  # The wrong axis of A fits B too.
    "crossed": ((_PAIR, UNIT), (UNIT, BATCH)),
}


class GemmShape(Shape):
    """C (M×N) = A (M×K) · B (K×N). With a batch, `form` is one of `BATCH_FORMS`."""

    def __str__(self) -> str:
        sizes = "x".join(map(str, mnk(self)))
        if BATCH not in self.sizes:
            return sizes
        return f"{self[BATCH]}x{sizes}" + ("" if self.form == "both" else f":{self.form}")


def gemm_shape(m: int, n: int, k: int) -> GemmShape:
    return GemmShape({"m": m, "n": n, "k": k})


def batched_shape(m: int, n: int, k: int, batch: int, form: str = "both") -> GemmShape:
    return GemmShape({"m": m, "n": n, "k": k, BATCH: batch}, form)


def mnk(shape: Shape) -> tuple[int, int, int]:
    return shape["m"], shape["n"], shape["k"]


def on_each_axis(size: int, first: int, second: int) -> Iterator[GemmShape]:
    """Yield the three shapes that have one size on M, N and K in turn."""
    yield gemm_shape(size, first, second)
    yield gemm_shape(second, size, first)
    yield gemm_shape(first, second, size)


@cache
def gemm_subscripts(form: str, transposed: tuple[str, ...] = ()) -> Subscripts:
    """Return the subscripts of a GEMM with the batch axes of a form, or with none for ""."""
    of_a, of_b = BATCH_FORMS[form] if form else ((), ())
    of_c = (axis for axis in (_PAIR, _LIKE_THE_BATCH, BATCH) if axis in (*of_a, *of_b))
    return Subscripts((*of_a, "m", "k"), (*of_b, "k", "n"), (*of_c, "m", "n")).transposing(
        transposed
    )


def axis_sizes(shape: Shape) -> dict[str, int]:
    """Return the size of every axis that the subscripts of a GEMM can name."""
    return {**shape.sizes, UNIT: 1, _PAIR: 2, _LIKE_THE_BATCH: min(shape.sizes.get(BATCH, 1), 8)}


def batch_axes(shape: Shape) -> tuple[ArrayShape, ArrayShape]:
    """Return the sizes of the batch axes of A and of B."""
    sizes, subscripts = axis_sizes(shape), gemm_subscripts(shape.form)
    of_a, of_b = (tuple(sizes[axis] for axis in axes[:-2]) for axes in (subscripts.a, subscripts.b))
    return of_a, of_b


def with_batch_axes(m: int, n: int, k: int, of_a: ArrayShape, of_b: ArrayShape) -> GemmShape | None:
    """Return the shape whose factors have these batch axes, if one of the forms fits them."""
    if not (of_a or of_b):
        return gemm_shape(m, n, k)
    batch = next((axes[-1] for axes in (of_a, of_b) if axes and axes[-1] != 1), 1)
    shapes = (batched_shape(m, n, k, batch, form) for form in BATCH_FORMS)
    return next((shape for shape in shapes if batch_axes(shape) == (of_a, of_b)), None)
