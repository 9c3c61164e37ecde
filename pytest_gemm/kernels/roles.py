"""Which role each of a callable's parameters has, going by their names."""

import re
from collections.abc import Sequence

from pytest_gemm.kernels.signatures import Parameter
from pytest_gemm.model.case import FACTORS, OUTPUT, SECOND
from pytest_gemm.ops.interface import WEIGHTS
from pytest_gemm.ops.operation import Operation

# As in torch.addmm: a matrix that is added to the product, and left as it was.
ADDENDS = ("input", "self")
STREAM = "stream"
_DECORATION = re.compile(r"^(d|h|dev|g|p)_|^d(?=[A-Z]$)|_(ptr|data|buf|buffer|d|dev|)$")
_SIZES = ("m", "n", "k")


def role_named(name: str, operation: Operation) -> str | None:
    return next((role for role, names in operation.synonyms.items() if name.lower() in names), None)


def roles_of(parameters: Sequence[Parameter], operation: Operation) -> dict[str, str]:
    """By the parameter's name. Those that have no role are left out."""
    roles = _of_arrays_and_synonyms(parameters, operation)
    left = (one for one in parameters if one.name not in roles and not one.optional)
    numbers = [one.name for one in left if not one.is_an_array]
    return roles | operation.interface.roles_of_numbers(numbers, roles.values())


def _of_arrays_and_synonyms(
    parameters: Sequence[Parameter], operation: Operation
) -> dict[str, str]:
    roles, factors = _by_name(parameters, operation), set(operation.operands.factors)
    parameters = [one for one in parameters if not one.is_a_number]
    by_letter = {one.name.lower(): one.name for one in parameters}
    required = [one.name for one in parameters if not one.optional]
    if _b_is_a_bias(list(by_letter), operation):
        roles = {name: role for name, role in roles.items() if role != "bias"}
        roles[by_letter[SECOND]] = "bias"
    elif factors == set(FACTORS) <= by_letter.keys():
        # After an `a`, a `b` is the second operand, and not a convolution's bias.
        others = {name: role for name, role in roles.items() if role not in FACTORS}
        return others | {by_letter[role]: role for role in FACTORS}
    # If there are only as many required parameters as factors, they are those, under any names.
    if len(required) == len(factors) and {roles.get(name) for name in required} != factors:
        roles = {name: role for name, role in roles.items() if name not in required}
        roles = {name: role for name, role in roles.items() if role not in factors}
    unnamed = (one.name for one in parameters if one.name not in roles)
    missing = (role for role in operation.interface.usual_arguments if role in factors)
    open_roles = [role for role in missing if role not in roles.values()]
    return roles | dict(zip(unnamed, open_roles, strict=False))


def _by_name(parameters: Sequence[Parameter], operation: Operation) -> dict[str, str]:
    named = {one.name: _role_of(one, operation) for one in parameters}
    if set(named.values()).issuperset(operation.operands.factors):
        addends = (one.name for one in parameters if one.name in ADDENDS and not one.optional)
        named |= {name: OUTPUT for name in addends if not named[name]}
    first_of_each = {role: name for name, role in reversed(named.items()) if role}
    return {name: role for role, name in first_of_each.items()}


def _role_of(parameter: Parameter, operation: Operation) -> str | None:
    if parameter.name.lower() == STREAM:
        return None if parameter.optional else STREAM
    role = role_named(parameter.name, operation)
    if not role and parameter.is_an_array and not parameter.optional:
        role = role_named(_DECORATION.sub("", parameter.name), operation)
    if (
        parameter.is_a_number
        if role in operation.operands
        else parameter.is_an_array and role in _SIZES
    ):
        return None
    is_a_switch = parameter.optional and parameter.default not in (None, ...)
    return None if is_a_switch and role in operation.operands.optional else role


def _b_is_a_bias(names: list[str], operation: Operation) -> bool:
    """As in `linear(x, w, b)`."""
    earlier = names[: names.index(SECOND)] if SECOND in names else []
    has_both_factors = len(earlier) >= 2 and not set(earlier).isdisjoint(WEIGHTS)
    return has_both_factors and "bias" in operation.operands.optional and "bias" not in names
