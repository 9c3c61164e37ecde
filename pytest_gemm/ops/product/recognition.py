"""Decides whether an undeclared kernel is a GEMM, a gemv or a syrk, by its name and its parameters.

Two rules apply. A correct GEMM must pass whatever it is called, so the function's name never
decides alone. And a buggy kernel must not pass as some other operation, so a trial call may change
the operation only where the names already suggest that change.
"""

import re
from typing import NamedTuple

from pytest_gemm.model.case import OUTPUT, SECOND
from pytest_gemm.model.declaration import Declaration
from pytest_gemm.ops.interface import WEIGHTS, Convention, Use
from pytest_gemm.ops.product.gemm import GEMM, needs_two_matrices
from pytest_gemm.ops.product.gemv import GEMV, VECTOR_NAMES
from pytest_gemm.ops.product.parts import MATRIX_NAMES
from pytest_gemm.ops.product.syrk import SYRK, TRIANGLE_ROLES, triangle_conventions

_SAYS_GEMM = re.compile(r"gemm|mat_?mul|batch|(?<![a-z])b?mm(?![a-z])")
_SAYS_GEMV = re.compile(r"gemv|mat_?vec|(?<![a-z])(add)?mv(?![a-z])")
_SAYS_SYRK = re.compile(r"syrk|(?<![a-z])gram(?![a-z])")

_SECOND_MATRIX_NAMES = {*MATRIX_NAMES[SECOND], *WEIGHTS, "y", "x2", "other"}
_NOT_FACTORS = {
    *MATRIX_NAMES[OUTPUT],
    *TRIANGLE_ROLES,
    *("alpha", "beta", "bias", "residual", "stream"),
    *("m", "n", "k", "lda", "ldb", "ldc", "order", "layout", "trans"),
}

_TAKES_A_VECTOR = Convention(
    {"op": GEMV},
    "it takes a matrix and a vector",
    Use.ADOPTED_IF_REFUSED,
    changes_types=True,
    changes_rank=True,
)
_TAKES_A_MATRIX = _TAKES_A_VECTOR._replace(keys={"op": GEMM}, message="it takes x as a matrix")


class KernelNames(NamedTuple):
    """The names of a kernel and of its parameters, in lower case."""

    function: str
    required: tuple[str, ...]  # in the order of the signature
    optional: frozenset[str]

    @property
    def parameters(self) -> frozenset[str]:
        return self.optional.union(self.required)

    @property
    def possible_factors(self) -> list[str]:
        """The required parameters whose names do not give them another role."""
        return [name for name in self.required if name not in _NOT_FACTORS]

    @property
    def after_the_matrix(self) -> set[str]:
        """The possible factors but the first. An `x` that comes first is the input of a layer."""
        return set(self.possible_factors[1:])

    @property
    def has_a_vector(self) -> bool:
        return not self.after_the_matrix.isdisjoint(VECTOR_NAMES)


def product_named_by(names: KernelNames, declaration: Declaration) -> str:
    """Return `gemm`, `gemv` or `syrk`."""
    if needs_two_matrices(declaration):
        return GEMM
    if _is_a_syrk(names, declaration):
        return SYRK
    return GEMV if _is_a_gemv(names) else GEMM


def _is_a_syrk(names: KernelNames, declaration: Declaration) -> bool:
    if len(names.possible_factors) != 1 or names.optional & _SECOND_MATRIX_NAMES:
        return False
    has_a_triangle = declaration.triangle or names.parameters.intersection(TRIANGLE_ROLES)
    return bool(has_a_triangle or _SAYS_SYRK.search(names.function))


def _is_a_gemv(names: KernelNames) -> bool:
    if names.parameters & {"incx", "incy"}:
        return True
    if not _may_be_a_gemv(names) or SECOND in names.parameters:
        return False
    if names.after_the_matrix & {"vec", "vector"} or names.after_the_matrix >= {"x", "y"}:
        return True
    return names.has_a_vector and bool(_SAYS_GEMV.search(names.function))


def _may_be_a_gemv(names: KernelNames) -> bool:
    """Return False for a kernel that is named as a GEMM, or that is told three sizes."""
    return not (_SAYS_GEMM.search(names.function) or names.parameters >= {"m", "n", "k"})


def likely_conventions(
    names: KernelNames, operation_name: str, declaration: Declaration
) -> tuple[Convention, ...]:
    """Return the conventions that a kernel's names make so likely that a trial may adopt them."""
    if operation_name == GEMV:
        return (_TAKES_A_MATRIX,)
    if operation_name == SYRK:
        # BLAS defines an update of C as one triangle. Any other kernel may have failed to mirror.
        updates_c = "beta" in names.parameters and names.parameters & {*MATRIX_NAMES[OUTPUT]}
        return triangle_conventions(Use.ADOPTED_IF_WRONG) if updates_c else ()
    if operation_name != GEMM or needs_two_matrices(declaration) or not _may_be_a_gemv(names):
        return ()
    return (_TAKES_A_VECTOR,) if names.has_a_vector or _SAYS_GEMV.search(names.function) else ()
