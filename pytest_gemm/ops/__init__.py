"""The operations that can be checked. `operation.py` describes what one is made of."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from pytest_gemm.model.case import FACTORS
from pytest_gemm.model.declaration import Declaration
from pytest_gemm.model.errors import UsageError, unknown
from pytest_gemm.model.settings import Target
from pytest_gemm.ops.conv.axes import PLANE
from pytest_gemm.ops.conv.builder import CONVOLUTIONS, convolution_named_by
from pytest_gemm.ops.interface import Convention
from pytest_gemm.ops.operation import Operation
from pytest_gemm.ops.product.gemm import GEMM, gemm, implies_gemm
from pytest_gemm.ops.product.gemv import GEMV, gemv
from pytest_gemm.ops.product.grouped import grouped
from pytest_gemm.ops.product.recognition import KernelNames, likely_conventions, product_named_by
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
_CONSTANT = re.compile(r"""[-+.\d'"]|(True|False|None)$""")  # an entry of `args` that is no role


def operation_for(
    default_name: str, declaration: Declaration, names: KernelNames | None = None
) -> Operation:
    """Return the operation that a declaration names, or else the one with this name.

    The `names` of one particular kernel may suggest further conventions.
    """
    name = declaration.op or default_name
    if name not in BUILDERS:
        raise UsageError(f"op: {unknown('value', name, BUILDERS)}")
    _check_keys(name, declaration)
    operation = BUILDERS[name](declaration)
    if operation.shapes.flag == "gemm":
        arrays = {*operation.operands.factors, *operation.operands.scales}
        if undeclared := set(declaration.transposed or ()) - arrays:
            raise UsageError(
                f"transposed names {min(undeclared)}, which is not declared as an array"
            )
    likely = likely_conventions(names, name, declaration) if names else ()
    conventions = partial(_conventions, operation.interface.conventions, likely, declaration)
    return replace(
        operation,
        interface=replace(operation.interface, conventions=conventions),
        rebuild=partial(operation_for, name, names=names),
    )


def _conventions(
    of_the_operation: Callable[[], Iterable[Convention]],
    likely: Iterable[Convention],
    declaration: Declaration,
) -> Iterator[Convention]:
    """Yield an operation's conventions, and then the likely ones whose keys are undeclared."""
    yield from of_the_operation()
    for convention in likely:
        if all(getattr(declaration, key) is None for key in convention.keys):
            yield convention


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


def recognise(
    parameters: Sequence[str],
    declaration: Declaration,
    target: Target,
    optional: Collection[str] = (),
) -> Operation:
    """Return the operation of a kernel, by its declaration, its name and its parameters' names.

    `optional` lists the parameters that have a default.
    """
    kernel_names = _names_of(target.name, parameters, optional, declaration)
    names = set(kernel_names.parameters)
    if declaration.is_quantised:
        declaration = with_implied_keys(declaration, names)
    if declared := _declared_name(declaration):
        name = declared
    elif convolution := convolution_named_by(names):
        name = convolution
    elif _is_a_product(names, target):
        name = product_named_by(kernel_names, declaration)
    else:
        name = USUAL["conv"]
    if name == SYRK and declaration.triangle is None and names.intersection(TRIANGLE_ROLES):
        declaration = replace(declaration, triangle="lower")
    return operation_for(name, declaration, kernel_names)


def product_op(function: str, parameters: Sequence[str], declaration: Declaration) -> str:
    """Return the `op` of a function that is some matrix product, unless it declares another."""
    names = _names_of(function, parameters, (), declaration)
    return _declared_name(declaration) or product_named_by(names, declaration)


def _declared_name(declaration: Declaration) -> str | None:
    """Return the operation that a declaration names or implies, if it does either."""
    return declaration.op or (GEMM if implies_gemm(declaration) else None)


def _names_of(
    function: str, parameters: Sequence[str], optional: Collection[str], declaration: Declaration
) -> KernelNames:
    """Return a kernel's names. The roles in a declared `args` replace those of its signature."""
    function = re.split(r"[:/]", function)[-1].lower()
    if declaration.args:
        entries = (entry.rpartition("=")[2] for entry in declaration.args)
        roles = (entry.lower() for entry in entries if not _CONSTANT.match(entry))
        return KernelNames(function, tuple(roles), frozenset())
    has_a_value = {*optional, *declaration.keywords}.intersection(parameters)
    required = tuple(name.lower() for name in parameters if name not in has_a_value)
    return KernelNames(function, required, frozenset(name.lower() for name in has_a_value))


def _is_a_product(names: set[str], target: Target) -> bool:
    """Return whether a kernel with these parameters is a matrix product, and not a convolution."""
    geometry, has_a_and_b = names & PLANE.parameters.keys(), names >= set(FACTORS)
    # Both options accept a registered kernel, so for one of those the names say more.
    if target.flag == "gemm":
        return len(geometry) < 2 and not (target.registered and geometry and not has_a_and_b)
    has_scalars = bool({"alpha", "beta"} & names)
    return not geometry and (has_scalars or (target.registered and has_a_and_b))


def flag_of_shape(text: str) -> str:
    """Return the prefix of the options that a shape is for. A product's begins with a digit."""
    return "gemm" if text[:1].isdigit() else "conv"


def usual_spelling(flag: str, text: str) -> str:
    """Return a shape as its operation writes it. Raises `UsageError` if no operation can read it.

    The form of a grouped product or an einsum is left as it is, until the kernel is known.
    """
    sizes, _, form = text.strip().partition(":")
    has_a_letter_for_each_size = len(form) == len(re.findall("[0-9]+", sizes))
    if flag == "gemm" and form and (has_a_letter_for_each_size or form.lower() not in BATCH_FORMS):
        return text.strip()
    return str(operation_for(USUAL[flag], Declaration()).shapes.parse(text))
