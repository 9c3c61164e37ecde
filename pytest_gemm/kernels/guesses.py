"""Guesses values of `args`, for a kernel whose parameters' names do not say how to call it.

Each guess is tried on a small case. One that gives the correct result is suggested to the user.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import islice, permutations, product

from pytest_gemm.kernels.roles import SIZES, roles_of
from pytest_gemm.kernels.signatures import Parameter
from pytest_gemm.model.case import BIAS, FACTORS, FIRST, OUTPUT, SECOND
from pytest_gemm.ops.operation import Operation

_MOST_GUESSES = 40
_WITHOUT_A_SIGNATURE = (
    "a,b,c",
    "c,a,b",
    "a,b,c,m,n,k",
    "m,n,k,a,b,c",
    "a,b,bias",
    "a,b,c,alpha,beta",
)
# The constants to try for a parameter whose name or annotation matches the pattern.
_CONSTANTS = {
    r"trans|^t[ab]$|acc|^(use|is|has|with)_|\bbool": ("False", "True"),
    r"block|tile|^b[mnks]$|chunk|panel": ("32", "8"),
    r"thread|worker|job|split|unroll|stage": ("2",),
    r"scale|\bfloat\b": ("1.0",),
    r"handle": ("0",),
    r"act|epilogue|mode|\bstr": ("None", "''", "'none'"),
}


def other_args(parameters: Sequence[Parameter] | None, operation: Operation) -> Iterator[str]:
    """Return values of `args` to try, the likeliest first."""
    if parameters is None:
        known = operation.synonyms.keys()
        return (args for args in _WITHOUT_A_SIGNATURE if known >= set(args.split(",")))
    required = [parameter for parameter in parameters if not parameter.optional]
    fillings = _fillings(required, roles_of(parameters, operation), operation)
    guesses = (_as_args(required, entries, operation) for entries in fillings)
    return iter(dict.fromkeys(islice(guesses, _MOST_GUESSES)))


def _as_args(parameters: Sequence[Parameter], entries: Sequence[str], operation: Operation) -> str:
    words = []
    for parameter, entry in zip(parameters, entries, strict=True):
        usual_name = operation.synonyms.get(entry, [entry])[0]
        words.append(usual_name if parameter.by_position else f"{parameter.name}={entry}")
    return ",".join(words)


def _fillings(
    required: Sequence[Parameter], roles: dict[str, str], operation: Operation
) -> Iterator[list[str]]:
    """Yield lists that have a role or a constant for each required parameter."""
    roles = {
        parameter.name: roles[parameter.name] for parameter in required if parameter.name in roles
    }
    unknown = [parameter for parameter in required if parameter.name not in roles]
    numbers = [
        parameter
        for parameter in unknown
        if parameter.is_a_number and not _constants_for(parameter)
    ]
    tunables = [parameter for parameter in unknown if _constants_for(parameter)]
    others = [parameter for parameter in unknown if parameter not in numbers + tunables]
    usual = (*operation.operands.factors, OUTPUT, BIAS, *operation.operands.required, *SIZES)
    unused = [role for role in dict.fromkeys(usual) if role not in roles.values()]
    arrays = [role for role in unused if role in operation.operands]
    sizes = [role for role in unused if role in SIZES and role in operation.synonyms]

    # An untyped parameter is an array, or one of the sizes that follow the arrays.
    count = min(len(others), len(arrays))
    if sizes and not numbers and len(others) >= len(sizes):
        count = min(len(others) - len(sizes), count)
    names = [parameter.name for parameter in tunables + others + numbers]
    for first, second in (FACTORS, (SECOND, FIRST))[: len(operation.operands.factors)]:
        for constants, of_arrays, of_numbers in product(
            product(*map(_constants_for, tunables)),
            _array_roles(arrays, count),
            _number_roles(sizes, len(others) - count + len(numbers)),
        ):
            chosen = roles | dict(zip(names, constants + of_arrays + of_numbers, strict=True))
            exchanged = {FIRST: first, SECOND: second}
            yield [
                exchanged.get(chosen[parameter.name], chosen[parameter.name])
                for parameter in required
            ]
        takes_three_arrays = len(required) == 3 and {SECOND, OUTPUT} <= set(chosen.values())
        if takes_three_arrays and not roles.keys() & {"c", "out"}:  # The output may come first.
            yield [OUTPUT, first, second]


def _array_roles(arrays: Sequence[str], count: int) -> list[tuple[str, ...]]:
    """Return the ways to fill `count` untyped parameters, such that every factor is passed."""
    needed = set(FACTORS).intersection(arrays)
    orders = [order for order in permutations(arrays, count) if needed <= set(order)]
    constants = [("1",), ("None",)] if count == 1 and not needed else []
    return [*(orders or [("1",) * count]), *constants]


def _number_roles(sizes: Sequence[str], count: int) -> list[tuple[str, ...]]:
    """Return the ways to fill `count` numeric parameters. Any extra get 1, as a batch would."""
    ones = ("1",) * max(count - len(sizes), 0)
    orders = list(permutations(sizes, min(count, len(sizes))))
    return [ones + order for order in orders] + [order + ones for order in orders if ones and order]


def _constants_for(parameter: Parameter) -> tuple[str, ...]:
    if parameter.is_an_array:
        return ()
    words = parameter.name.lower(), parameter.annotation
    patterns = (
        pattern for pattern in _CONSTANTS if any(re.search(pattern, word) for word in words)
    )
    return _CONSTANTS.get(next(patterns, ""), ())
