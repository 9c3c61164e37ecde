"""Values of `args` that are worth a trial, where the parameters' names are not enough."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice, permutations, product

from pytest_gemm.kernels.roles import roles_of
from pytest_gemm.kernels.signatures import Parameter
from pytest_gemm.model.case import BIAS, FACTORS, FIRST, OUTPUT, SECOND
from pytest_gemm.ops.operation import Operation

_MOST = 40
_UNREAD = ("a,b,c", "c,a,b", "a,b,c,m,n,k", "m,n,k,a,b,c", "a,b,bias", "a,b,c,alpha,beta")
_SIZES = ("m", "n", "k")
# What a parameter with such a name, or such a type, is usually given.
_CONSTANTS = {
    r"trans|^t[ab]$|acc|^(use|is|has|with)_|\bbool": ("False", "True"),
    r"block|tile|^b[mnks]$|chunk|panel": ("32", "8"),
    r"thread|worker|job|split|unroll|stage": ("2",),
    r"scale|\bfloat\b": ("1.0",),
    r"handle": ("0",),
    r"act|epilogue|mode|\bstr": ("None", "''", "'none'"),
}


def other_args(parameters: Sequence[Parameter] | None, operation: Operation) -> Iterator[str]:
    """The likeliest first."""
    if parameters is None:
        known = operation.synonyms.keys()
        return (args for args in _UNREAD if known >= set(args.split(",")))
    required = [one for one in parameters if not one.optional]
    written = (
        ",".join(
            _name_of(entry, operation) if one.by_position else f"{one.name}={entry}"
            for one, entry in zip(required, entries, strict=True)
        )
        for entries in _fillings(required, roles_of(parameters, operation), operation)
    )
    return iter(dict.fromkeys(islice(written, _MOST)))


def _name_of(entry: str, operation: Operation) -> str:
    return operation.synonyms.get(entry, [entry])[0]


def _fillings(
    required: Sequence[Parameter], roles: dict[str, str], operation: Operation
) -> Iterator[list[str]]:
    """Roles and constants, one for each parameter."""
    roles = {one.name: roles[one.name] for one in required if one.name in roles}
    open_ = [one for one in required if one.name not in roles]
    numbers = [one for one in open_ if one.is_a_number and not _constants_for(one)]
    knobs = [one for one in open_ if _constants_for(one)]
    others = [one for one in open_ if one not in numbers + knobs]
    usual = (*operation.operands.factors, OUTPUT, BIAS, *operation.operands.required, *_SIZES)
    unused = [role for role in dict.fromkeys(usual) if role not in roles.values()]
    arrays = [role for role in unused if role in operation.operands]
    sizes = [role for role in unused if role in _SIZES and role in operation.synonyms]

    # An untyped parameter is an array, or one of the sizes that follow the arrays.
    count = min(len(others), len(arrays))
    if sizes and not numbers and len(others) >= len(sizes):
        count = min(len(others) - len(sizes), count)
    names = [one.name for one in knobs + others + numbers]
    for first, second in (FACTORS, (SECOND, FIRST))[: len(operation.operands.factors)]:
        for constants, of_arrays, of_numbers in product(
            product(*map(_constants_for, knobs)),
            _array_roles(arrays, count),
            _number_roles(sizes, len(others) - count + len(numbers)),
        ):
            chosen = roles | dict(zip(names, constants + of_arrays + of_numbers, strict=True))
            exchanged = {FIRST: first, SECOND: second}
            yield [exchanged.get(chosen[one.name], chosen[one.name]) for one in required]
        if (
            {SECOND, OUTPUT} <= set(chosen.values())
            and len(required) == 3
            and not roles.keys() & {"c", "out"}
        ):
            yield [OUTPUT, first, second]


def _array_roles(arrays: Sequence[str], count: int) -> list[tuple[str, ...]]:
    needed = set(FACTORS).intersection(arrays)
    orders = [one for one in permutations(arrays, count) if needed <= set(one)] or [("1",) * count]
    return orders + ([("1",), ("None",)] if count == 1 and not needed else [])


def _number_roles(sizes: Sequence[str], count: int) -> list[tuple[str, ...]]:
    """Any that are left over get 1, which suits a batch, and they usually come first."""
    ones = ("1",) * max(count - len(sizes), 0)
    orders = list(permutations(sizes, min(count, len(sizes))))
    return [ones + one for one in orders] + [one + ones for one in orders if ones and one]


def _constants_for(parameter: Parameter) -> tuple[str, ...]:
    if parameter.is_an_array:
        return ()
    words = parameter.name.lower(), parameter.annotation
    patterns = (one for one in _CONSTANTS if any(re.search(one, word) for word in words))
    return _CONSTANTS.get(next(patterns, ""), ())
