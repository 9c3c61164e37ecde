"""The operations that can be checked. Nothing outside this folder asks which one it has."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from pytest_gemm.model.case import FACTORS, FIRST, OUTPUT, SECOND
from pytest_gemm.model.declaration import Declaration
from pytest_gemm.model.errors import UsageError, unknown
from pytest_gemm.model.settings import Target
from pytest_gemm.model.shapes import Shape
from pytest_gemm.ops.conv.forms import PARAMETERS
from pytest_gemm.ops.conv.gradients import OF_FORWARD, OF_TRANSPOSED
from pytest_gemm.ops.conv.passes import PASSES, Forward, InputGradient, Transposed, WeightGradient
from pytest_gemm.ops.gemm import BATCH_FORMS, Gemm
from pytest_gemm.ops.gemm_gradients import AddendGradient, ColumnSums, FactorGradient
from pytest_gemm.ops.gemm_shape import BatchedShape
from pytest_gemm.ops.gradient import BIAS, Gradient
from pytest_gemm.ops.grouped import Grouped
from pytest_gemm.ops.operation import Operation
from pytest_gemm.ops.quantised.product import Quantised, QuantisedGrouped, implied_output_keys

OPERATIONS: dict[str, type[Operation]] = {Gemm.name: Gemm, **PASSES}
# What each family of options, `--gemm-…` and `--conv-…`, means when nothing else is said.
USUAL: dict[str, type[Operation]] = {one.flag: one for one in (Gemm, Forward)}
_GRADIENTS: dict[type[Operation], Mapping[str, type[Gradient]]] = {
    Gemm: {FIRST: FactorGradient, SECOND: FactorGradient, BIAS: ColumnSums, OUTPUT: AddendGradient},
    Forward: OF_FORWARD,
    Transposed: OF_TRANSPOSED,
}


def operation_for(name: str, declaration: Declaration) -> Operation:
    if name not in OPERATIONS:
        raise UsageError(f"op: {unknown('value', name, OPERATIONS)}")
    declaration = replace(declaration, op=name)
    if name == Gemm.name:
        return _product(declaration)
    if declaration.grouped or declaration.is_quantised:
        raise UsageError(
            f"op={name} cannot be combined with the keys of a quantised or grouped product"
        )
    return OPERATIONS[name](declaration)


def _product(declaration: Declaration) -> Operation:
    if declaration.grouped and declaration.batched:
        raise UsageError("grouped and batched cannot be combined: the groups are B's batch")
    if declaration.is_quantised:
        return (QuantisedGrouped if declaration.grouped else Quantised)(declaration)
    for role in set(declaration.transposed or ()) - set(FACTORS):
        raise UsageError(f"transposed names {role}, which is not declared as an array")
    return (Grouped if declaration.grouped else Gemm)(declaration)


def recognise(parameters: Collection[str], declaration: Declaration, target: Target) -> Operation:
    """The operation of a kernel that has parameters of these names."""
    names = {name.rpartition("=")[2].lower() for name in declaration.args or parameters}
    if declaration.is_quantised:
        if not declaration.dtypes:
            raise UsageError("the keys of a quantised product need dtypes, as in dtypes=f16xu4:f16")
        implied = implied_output_keys(names, declaration.dtypes)
        unsaid: Any = {key: one for key, one in implied.items() if not getattr(declaration, key)}
        declaration = replace(declaration, **unsaid)
    if declaration.op or declaration.grouped or declaration.is_quantised:
        return operation_for(declaration.op or Gemm.name, declaration)
    for gradient in (InputGradient, WeightGradient):
        if names & set(gradient.parameter_names["size"]):
            return gradient(declaration)
    if names.intersection(Transposed.parameter_names["output_padding"]):
        return Transposed(declaration)
    geometry, has_a_and_b = names & PARAMETERS.keys(), names >= set(FACTORS)
    # Either flag takes a registered name, so for those the flag says less than the names do.
    if target.flag == Gemm.flag:
        is_product = len(geometry) < 2 and not (target.registered and geometry and not has_a_and_b)
    else:
        has_scalars = bool({"alpha", "beta"} & names)
        is_product = not geometry and (has_scalars or (target.registered and has_a_and_b))
    return Gemm(declaration) if is_product else Forward(declaration)


def has_gradients(forward: Operation) -> bool:
    return type(forward) in _GRADIENTS


def gradient_of(forward: Operation, role: str, passes_output: bool) -> Gradient:
    if isinstance(forward, Grouped):
        raise UsageError("gradients cannot be combined with grouped")
    if not has_gradients(forward):
        raise UsageError(f"gradients: {forward.name} is a gradient already")
    return _GRADIENTS[type(forward)][role](forward, role, passes_output)


def is_a_plain_product(operation: Operation) -> bool:
    """Return whether the operands are matrices of values, with no scales or groups beside them."""
    return type(operation) is Gemm


def batch_form(shape: Shape) -> str:
    """Return the name of a shape's arrangement of batch axes, or "" if it has none."""
    return shape.form if isinstance(shape, BatchedShape) else ""


def simplest_batch_form(form: str) -> str:
    """Return the form with one batch axis, in A alone or in both operands, that a form extends."""
    return "a" if BATCH_FORMS[form](2)[1] == () else "both"


def flag_of_shape(text: str) -> str:
    """MxNxK begins with a digit, and the descriptor of a convolution does not."""
    return (Gemm if text[:1].isdigit() else Forward).flag
