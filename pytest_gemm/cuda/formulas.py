"""Evaluates integer arithmetic that is written as text, in a declared grid or a PTX constant."""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any

_MAX_SHIFT = 64


def _shifted(value: int, by: int) -> int:
    return value << min(by, _MAX_SHIFT)


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: Fraction,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.LShift: _shifted,
    ast.RShift: operator.rshift,
    ast.BitOr: operator.or_,
    ast.BitAnd: operator.and_,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "ceil": math.ceil,
    "floor": math.floor,
    "min": min,
    "max": max,
}


def evaluate(text: str, names: Mapping[str, int]) -> tuple[int | Fraction, ...]:
    """Evaluate formulas that are separated by commas, or raise ValueError. Division is exact."""

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.Name(name) if name.lower() in names:
                return names[name.lower()]
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)](value(left), value(right))
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)](value(operand))
            case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
                return _FUNCTIONS[name](*map(value, arguments))
        known = ", ".join([*names, *_FUNCTIONS])
        raise ValueError(f"`{ast.unparse(node)}` is not arithmetic on integers and {known}")

    try:
        tree = ast.parse(text.strip(), mode="eval").body
        return tuple(map(value, tree.elts if isinstance(tree, ast.Tuple) else [tree]))
    except (SyntaxError, TypeError, ZeroDivisionError, RecursionError):
        raise ValueError(f"`{text}` cannot be evaluated") from None
