"""The symmetric product of a matrix with itself: C = alpha·A·Aᵀ + beta·C.

A kernel may compute the whole of C or, as BLAS does, one triangle. It must then leave the other
triangle of an output that it is given unchanged.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from pytest_gemm.model.arithmetic import Arithmetic
from pytest_gemm.model.case import FIRST, OUTPUT, SECOND, Case
from pytest_gemm.model.declaration import Declaration
from pytest_gemm.model.dtypes import Array
from pytest_gemm.model.errors import UsageError
from pytest_gemm.model.settings import Level
from pytest_gemm.model.shapes import Shape
from pytest_gemm.model.variant import Variant, Varies
from pytest_gemm.numerics.rounding import magnitude, widened
from pytest_gemm.ops.contraction import Factoring
from pytest_gemm.ops.data import GENERATORS, exact
from pytest_gemm.ops.experiments import Experiments, Explanation
from pytest_gemm.ops.interface import Clues, Convention, Use
from pytest_gemm.ops.operation import Explainer, Generator, Operation
from pytest_gemm.ops.problem import Problem, Rule
from pytest_gemm.ops.product.einsum import Einsum, Subscripts
from pytest_gemm.ops.product.gemm import column_major
from pytest_gemm.ops.product.parts import (
    MATRIX_NAMES,
    ProductInterface,
    by_own_name,
    product_operation,
    refuse_keys,
)
from pytest_gemm.ops.product.shape import gemm_shape, mnk
from pytest_gemm.ops.product.space import ProductShapes, is_batched, parse_gemm_shape
from pytest_gemm.ops.shape_space import AxisRoles, Catalogue, SizeProduct

SYRK = "syrk"
TRIANGLE_ROLES = ("uplo", "lower", "upper")  # the parameters that say which triangle is wanted
_PARAMETER_NAMES = {
    **by_own_name("alpha", "beta", "m", "n", "k", "lda", "ldc", *TRIANGLE_ROLES),
    "route": ("blas_route",),
}
_NAMES = {FIRST: ("a", "x", "mat", "matrix"), OUTPUT: MATRIX_NAMES[OUTPUT]}
_OTHER_TRIANGLE = {"lower": "upper", "upper": "lower"}
# The first call must have so many outputs off the diagonal that they are never all zero by chance.
_FIRST_SHAPE = gemm_shape(5, 5, 3)
# A GEMM shape gives a syrk of at most twice its size, or of at most these sizes.
_SMALL_OUTPUT, _SMALL_WORK = 2**18, 2**24  # in elements, and in multiply-adds


def syrk(declaration: Declaration) -> Operation:
    """Return the operation `nk,mk->nm`, in which both factors are A."""
    refuse_keys("op=syrk", batched=declaration.batched)
    transposed = (FIRST, SECOND) if FIRST in (declaration.transposed or ()) else ()
    # The second factor is A again, whose rows are here called m.
    subscripts = Subscripts(("n", "k"), ("m", "k"), ("n", "m")).transposing(transposed)
    shapes = SyrkShapes(declaration, subscripts)
    interface = SyrkInterface(
        shapes=shapes,
        parameter_names=_PARAMETER_NAMES,
        usual_arguments=(FIRST,),
        example_arguments="a,c,n,k",
        conventions=partial(_conventions, declaration),
    )
    contraction = _WithItself(
        lambda shape: subscripts,
        lambda shape: {**shape.sizes, "m": shape["n"]},
        is_upper=declaration.triangle == "upper",
    )
    operation = product_operation(SYRK, shapes, interface, contraction, _NAMES)
    a, c = operation.arrays
    c = c._replace(axes=("n", "n"))
    if declaration.triangle in _OTHER_TRIANGLE:
        c = c._replace(mask=partial(_triangle, declaration.triangle))
        explainer = Explainer("memory", _writes_the_other_triangle)
        operation = replace(operation, explainers=(explainer,))
    return replace(operation, arrays=(a, c), generators=_GENERATORS)


def _triangle(name: str, shape: Shape) -> Array:
    """Return the N×N mask of the lower or the upper triangle, with the diagonal."""
    lower = np.tri(shape["n"], dtype=bool)
    return lower if name == "lower" else lower.T


@dataclass(frozen=True)
class _WithItself(Einsum):
    """The contraction of A with itself.

    A data generator needs two independent factors, so it gets half of the rows of A for each. The
    first half is the partner, and the second half is the anchor. The block of C in which the two
    halves meet is then an ordinary matrix product, and a probe is judged only there.
    """

    is_upper: bool = False
    roles = (FIRST, FIRST)

    def factorings(self, shape: Shape) -> list[Factoring]:
        n, k, half = shape["n"], shape["k"], shape["n"] // 2
        is_transposed = self.subscripts(shape).a[0] == "k"

        def to_operands(anchor: Array, partner: Array) -> tuple[Array, Array]:
            rows = np.concatenate([partner.T[:half], anchor.reshape(n - half, k)])
            return (rows.T, rows.T) if is_transposed else (rows, rows)

        def by_lane(result: Array) -> Array:
            return (result.T if self.is_upper else result)[half:, : max(half, 1)]

        return [Factoring(n - half, k, 1, max(half, 1), FIRST, to_operands, by_lane)]


def _symmetric(generator: Generator) -> Generator:
    """Return a generator whose C is symmetric, and whose rule is applied only where it holds."""

    def generate(
        operation: Operation, case: Case, arithmetic: Arithmetic, rng: np.random.Generator
    ) -> Problem | None:
        if (problem := generator.generate(operation, case, arithmetic, rng)) is None:
            return None
        operands = dict(problem.operands)
        if OUTPUT in operands and not operation.operands[OUTPUT].mask:
            # A kernel that fills all of C may compute one triangle, and copy it to the other.
            lower = _triangle("lower", case.shape)
            operands[OUTPUT] = np.where(lower, operands[OUTPUT], operands[OUTPUT].T)
        if problem.rule is Rule.BOUNDED or _is_exact_everywhere(problem):
            changed = replace(problem, operands=operands)
            changed.has_small_integers = problem.has_small_integers
            return changed
        in_anchor = np.arange(case.shape["n"]) >= case.shape["n"] // 2
        return replace(problem, operands=operands, probed=in_anchor[:, None] != in_anchor)

    return generator._replace(generate=generate)


def _is_exact_everywhere(problem: Problem) -> bool:
    """Return whether the rows of A are integers whose products with each other sum exactly."""
    if problem.arithmetic.is_integer and problem.arithmetic.wraps:
        return True
    k_axis = problem.operation.operands[FIRST].axes.index("k")
    with np.errstate(over="ignore", invalid="ignore"):  # A complex infinity divides to NaN.
        a = np.nan_to_num(widened(problem.operands[FIRST]) / min(problem.units), posinf=0, neginf=0)
        largest_sum = np.square(magnitude(a)).sum(axis=k_axis).max(initial=0)
    fits = largest_sum <= exact.room_in(problem.case, problem.arithmetic)
    is_unscaled = problem.units == (1, 1)
    return bool(problem.rule is Rule.EXACT and is_unscaled and fits and (a == a.round()).all())


_GENERATORS = {
    **{
        name: _symmetric(generator)
        for name, generator in GENERATORS.items()
        if generator.role != SECOND and name != "zero-times-nan"
    },
    # Wide values are exact only against small ones, and large shapes must have every tile judged.
    "wide": _symmetric(GENERATORS["integers"]),
}


class SyrkShape(Shape):
    """C (N×N) = A (N×K) · Aᵀ. It is written as the GEMM NxNxK."""

    def __str__(self) -> str:
        return f"{self['n']}x{self['n']}x{self['k']}"


@dataclass(frozen=True)
class SyrkShapes(ProductShapes):
    @cached_property
    def axes(self) -> AxisRoles:
        return AxisRoles(("n", "k"), ("n", "k"), output=("n", "n"), summed="k")

    def _gemm_catalogue(self, name: Catalogue, level: Level) -> Iterable[Shape]:
        return [_FIRST_SHAPE] if name == "first" else super()._gemm_catalogue(name, level)

    def from_gemm(self, shape: Shape, is_minimal: bool = False) -> list[Shape]:
        """Return the shapes of A·Aᵀ and Bᵀ·B, but not one that is much larger than the GEMM."""
        m, n, k = mnk(shape)
        most_outputs = max(2 * (m * k + k * n + m * n), _SMALL_OUTPUT)
        most_work = max(2 * m * n * k, _SMALL_WORK)
        sides = (side for side in (m, n) if side**2 <= most_outputs and side**2 * k <= most_work)
        return [] if is_batched(shape) else [SyrkShape({"n": side, "k": k}) for side in sides]

    def probe(self, lanes: int, length: int, rest: int) -> Shape:
        return SyrkShape({"n": 2 * max(lanes, rest), "k": length})

    def parse(self, text: str) -> Shape:
        """Read NxNxK. In any other GEMM shape, M is ignored."""
        if is_batched(shape := parse_gemm_shape(text)):
            raise UsageError(f"a syrk has no batch, so its shape is written NxNxK, not {text!r}")
        return SyrkShape({"n": shape["n"], "k": shape["k"]})

    def _limited_axes(self, name: str) -> Sequence[str]:
        return super()._limited_axes("n" if name == "m" else name)

    def quantities(self, shape: Shape) -> dict[str, int]:
        n, k = shape["n"], shape["k"]
        return {**shape.sizes, "N·K": SizeProduct(n * k), "N·N·K": SizeProduct(n * n * k)}


@dataclass(frozen=True, kw_only=True)
class SyrkInterface(ProductInterface):
    @property
    def size_axes(self) -> Mapping[str, str]:
        return {"m": "n", "n": "n", "k": "k"}

    def arguments(self, shape: Shape, takes_tuples: bool, route: str = "") -> dict[str, Any]:
        is_upper = self.shapes.declaration.triangle == "upper"
        triangle = {"uplo": "U" if is_upper else "L", "lower": not is_upper, "upper": is_upper}
        return super().arguments(shape, takes_tuples) | triangle

    def shape_of(self, a: Array, b: Array, **keywords: Any) -> Shape:
        sizes = self._sizes_of(a.shape, a.shape)
        return SyrkShape({"n": sizes["n"], "k": sizes["k"]})

    def variants(self, clues: Clues) -> Iterator[Variant]:
        """Yield the upper triangle, for a kernel that is told which triangle to compute."""
        if clues.roles.intersection(TRIANGLE_ROLES) and "triangle" not in clues.declared_keys:
            yield Variant(Varies.FLAG, "triangle=lower", "upper", meanings=("triangle=upper",))


def triangle_conventions(use: Use) -> tuple[Convention, ...]:
    """Return the conventions of a kernel that computes only one triangle."""
    return tuple(
        Convention({"triangle": name}, f"it computes only the {name} triangle", use)
        for name in _OTHER_TRIANGLE
    )


def _conventions(declaration: Declaration) -> Iterator[Convention]:
    """Yield what a finding may suggest. Each could also be a bug, so none is adopted by trial."""
    triangles = triangle_conventions(Use.SUGGESTED) if declaration.triangle is None else ()
    yield from triangles
    yield from column_major(declaration, (FIRST, OUTPUT))
    if FIRST in (declaration.transposed or ()):
        yield Convention({"transposed": "none"}, "it takes A as N×K, and gives A·Aᵀ")
        return
    transposed = Convention({"transposed": "a"}, "it takes A as K×N, and gives Aᵀ·A")
    yield transposed
    yield from transposed._replace(refinements=triangles).refined()


def _writes_the_other_triangle(
    operation: Operation, experiments: Experiments
) -> Explanation | None:
    """Return an explanation if the only wrong elements are those that must stay unchanged."""
    mismatch, triangle = experiments.mismatch(experiments.case), operation.declaration.triangle
    assert triangle
    if mismatch is None or mismatch.wrong[_triangle(triangle, mismatch.case.shape)].any():
        return None
    message = f"it writes to the {_OTHER_TRIANGLE[triangle]} triangle of C, which must not change"
    command = experiments.command_if_declared("triangle=full", mismatch.case, "mixed")
    if command is None:
        return Explanation(message)
    return Explanation(message, "triangle=full", command=command)
