"""The operations that can be checked. `operation.py` describes what one is made of."""

import re
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

from pytest_gemm.model.case import FACTORS, SECOND
from pytest_gemm.model.declaration import Declaration
from pytest_gemm.model.errors import UsageError, unknown
from pytest_gemm.model.settings import Target
from pytest_gemm.ops.conv.axes import PLANE
from pytest_gemm.ops.conv.builder import CONVOLUTIONS, convolution_named_by
from pytest_gemm.ops.operation import Operation
from pytest_gemm.ops.product.gemm import GEMM, gemm
from pytest_gemm.ops.product.gemv import GEMV, VECTOR_NAMES, gemv
from pytest_gemm.ops.product.grouped import grouped
from pytest_gemm.ops.product.shape import BATCH_FORMS
from pytest_gemm.ops.product.syrk import SYRK, TRIANGLE_ROLES, syrk
from pytest_gemm.ops.product.user_einsum import user_einsum
from pytest_gemm.ops.quantisation import quantised, with_implied_keys


def _matrix_product(declaration: Declaration) -> Operation:
    if declaration.einsum:
        return user_einsum(declaration)
    plain = grouped(declaration) if declaration.grouped else gemm(declaration)
    return quantised(plain) if declaration.is_quantised else plain


# The builder for each value of the `op` key.
BUILDERS: dict[str, Callable[[Declaration], Operation]] = {
    GEMM: _matrix_product,
    GEMV: gemv,
    SYRK: syrk,
    **CONVOLUTIONS,
}
# The operation that `--gemm-…` and `--conv-…` options mean when nothing else is said.
USUAL = {"gemm": GEMM, "conv": "conv2d"}


def operation_for(default_name: str, declaration: Declaration) -> Operation:
    """Return the operation that a declaration names, or else the one with this name."""
    name = declaration.op or default_name
    if name not in BUILDERS:
        raise UsageError(f"op: {unknown('value', name, BUILDERS)}")
    _check_keys(name, declaration)
    operation = BUILDERS[name](declaration)
    undeclared = set(declaration.transposed or ()) - {*FACTORS, *operation.operands.scales}
    if undeclared and operation.shapes.flag == "gemm":
        raise UsageError(f"transposed names {min(undeclared)}, which is not declared as an array")
    return replace(operation, rebuild=partial(operation_for, name))


def _check_keys(name: str, declaration: Declaration) -> None:
    """Raise `UsageError` for keys that belong to another operation."""
    if (declaration.grouped or declaration.is_quantised) and (name != GEMM or declaration.einsum):
        key = "einsum" if name == GEMM else f"op={name}"
        raise UsageError(
            f"{key} cannot be combined with the keys of a quantised or grouped product"
        )
    if declaration.einsum and name != GEMM:
        raise UsageError(f"einsum cannot be combined with op={name}")
    if declaration.triangle and name != SYRK:
        raise UsageError("triangle needs op=syrk")


def recognise(parameters: Collection[str], declaration: Declaration, target: Target) -> Operation:
    """Return the operation of a kernel, by its declaration, its name and its parameters' names."""
    names = {name.rpartition("=")[2].lower() for name in declaration.args or parameters}
    if declaration.is_quantised:
        declaration = with_implied_keys(declaration, names)
    if declaration.op or declaration.einsum or declaration.grouped or declaration.is_quantised:
        name = declaration.op or GEMM
    else:
        name = convolution_named_by(names) or _name_of_product(names, declaration, target)
    if name == SYRK and declaration.triangle is None and names.intersection(TRIANGLE_ROLES):
        declaration = replace(declaration, triangle="lower")
    return operation_for(name, declaration)


def _name_of_product(names: set[str], declaration: Declaration, target: Target) -> str:
    """Return the name of a matrix product, or of the usual convolution if the kernel is not one."""
    geometry, has_a_and_b = names & PLANE.parameters.keys(), names >= set(FACTORS)
    # Either option takes a registered name, so for those the option says less than the names do.
    if target.flag == "gemm":
        is_product = len(geometry) < 2 and not (target.registered and geometry and not has_a_and_b)
    else:
        has_scalars = bool({"alpha", "beta"} & names)
        is_product = not geometry and (has_scalars or (target.registered and has_a_and_b))
    if not is_product:
        return USUAL["conv"]
    own_name = re.split(r"[:/]", target.name)[-1].lower()
    return product_named_by(own_name, names, bool(declaration.triangle))


def product_named_by(
    function_name: str, names: Collection[str], has_a_triangle: bool = False
) -> str:
    """Return `gemv`, `syrk` or `gemm`, by a function's name and its parameters, in lower case.

    A parameter called `b` is a second matrix, whatever the function is called.
    """
    if SECOND in names:
        return GEMM
    if (
        has_a_triangle
        or "uplo" in names
        or re.search("syrk|(?<![a-z])gram(?![a-z])", function_name)
    ):
        return SYRK
    has_a_vector = not {"incx", "incy", *VECTOR_NAMES[1:3]}.isdisjoint(names)
    says_gemv = re.search(r"gemv|mat_?vec|(?<![a-z])mv(?![a-z])", function_name)
    return GEMV if has_a_vector or (says_gemv and not {"m", "n", "k"} <= set(names)) else GEMM


def flag_of_shape(text: str) -> str:
    """Return the prefix of the options that a shape is for. A product's begins with a digit."""
    return "gemm" if text[:1].isdigit() else "conv"


def usual_spelling(flag: str, text: str) -> str:
    """Return a shape as its operation writes it. Raises `UsageError` if no operation can read it.

    The form of a grouped product or an einsum is left as it is, until the kernel is known.
    """
    form = text.partition(":")[2].strip()
    if flag == "gemm" and form and form.lower() not in BATCH_FORMS:
        return text.strip()
    return str(operation_for(USUAL[flag], Declaration()).shapes.parse(text))
