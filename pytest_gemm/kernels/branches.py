"""Rewrites a Python kernel's functions, so that each call tells which branches it took.

Every expression is still evaluated once, and in its turn. A process that has done this is used
to look for cases, and never to judge one.
"""

import ast
import builtins
import dis
import gc
import linecache
import operator
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from itertools import islice
from numbers import Real
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from pytest_gemm.model.trace import Branch, Miss, Place, Trace

_WATCHER = "_pytest_gemm_watcher"
_LIBRARIES = {"pytest_gemm", "numpy", "scipy", "numba", "torch", "jax", "cupy", "triton"}
_MOST_SEEN = 3000  # operands in one call, which may be in its innermost loop
_MOST_ENTRIES = 256
_LARGEST = 1e30
_NUMBERS: Any = (Real, np.bool_)
_RELATIONS: dict[type[ast.cmpop], Callable[[Any, Any], bool]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.eq,
    ast.In: operator.contains,
    ast.NotIn: operator.contains,
}


def files_with_branches(reached: list[object]) -> tuple[str, ...]:
    """The kernel's own, among all that it reaches. None at all if its code never chooses."""
    own = [one for one in reached if isinstance(one, FunctionType) and _is_own(one.__module__)]
    packages = {one.__module__.partition(".")[0] for one in own}
    modules = [one for one in reached if isinstance(one, ModuleType)]
    named = [one for one in modules if one.__name__.partition(".")[0] in packages]
    if not named and not any(_chooses(one.__code__) for one in own):
        return ()
    files = {one.__code__.co_filename for one in own} | {vars(x).get("__file__") for x in named}
    return tuple(sorted(one for one in files if one and one.endswith(".py")))


def _is_own(module: str | None) -> bool:
    package = (module or "builtins").partition(".")[0]
    return package not in _LIBRARIES and package not in sys.stdlib_module_names


def _chooses(code: CodeType) -> bool:
    return any(
        not {"min", "max"}.isdisjoint(one.co_names)
        or any("_IF_" in x.opname or x.opname == "COMPARE_OP" for x in dis.get_instructions(one))
        for one in _with_inner(code)
    )


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _with_inner(inner)


class _Operand(NamedTuple):
    place: Place
    relation: Callable[[Any, Any], bool] | None = None  # to the operand with the number before
    chooses: bool = False


class Watcher:
    """The rewritten code calls `ran` and `saw`."""

    def __init__(self, files: Collection[str]) -> None:
        self.operands: list[_Operand] = []
        self.statements: list[tuple[Place, set[Place]]] = []  # each with all of its function's
        self._ran, self._trace = set[int](), Trace()
        self.ran = self._ran.add
        self._last: dict[int, object] = {}
        self._left = _MOST_SEEN
        setattr(builtins, _WATCHER, self)
        rewritten = {_key(code): code for file in files for code in self._rewritten(file)}
        gc.unfreeze()
        every = gc.get_objects()
        # numba compiles from a function's code, and could not compile what is added to it.
        compiled = (one for one in every if type(one).__module__ == "numba.core.registry")
        spared = {vars(one).get("py_func") for one in compiled}
        for one in every:
            if type(one) is FunctionType and _key(one.__code__) in rewritten and one not in spared:
                one.__code__ = rewritten[_key(one.__code__)]

    def _rewritten(self, file: str) -> list[CodeType]:
        """Without those that cannot be told apart, such as two lambdas on one line."""
        tree = _Rewriter(self, file).visit(ast.parse("".join(linecache.getlines(file))))
        module = compile(ast.fix_missing_locations(tree), file, "exec", dont_inherit=True)
        counts = Counter(map(_key, _with_inner(module)))
        return [code for code in _with_inner(module) if counts[_key(code)] == 1]

    def take(self) -> Trace:
        """All that was seen since the last time."""
        trace, self._trace, self._left = self._trace, Trace(), _MOST_SEEN
        for place, of_its_function in map(self.statements.__getitem__, list(self._ran)):
            trace.ran.add(place)
            trace.statements |= of_its_function
        self._ran.clear()
        self._last.clear()
        return trace

    def saw(self, number: int, value: object) -> object:
        if self._left > 0:
            self._left -= 1
            self._last[number], operand = value, self.operands[number]
            if operand.relation is operator.is_:  # its truth is tested
                self._compare(number, operator.ne, value, 0)
            elif operand.relation:
                self._compare(number, operand.relation, self._last.get(number - 1), value)
        return value

    def _compare(self, number: int, relation: Any, left: Any, right: Any) -> None:
        others = [right]
        if relation is operator.mod:  # a remainder is 0 at the next multiple
            is_whole = type(left) is type(right) is int and right > 0
            relation, others = operator.eq, [left + -left % right] if is_whole else []
        elif relation is operator.contains:
            is_listed = type(right) in (tuple, list, set, frozenset, dict, range)
            relation, others = operator.eq, _entries(right, left) if is_listed else []
        ours, theirs = _numbers(left), map(_numbers, others)
        alike = [one for one in theirs if ours and len(one) == len(ours)]
        if not alike:
            return
        place, _, chooses = self.operands[number]
        branch = Branch(place, number, any(relation(ours, one) for one in alike), chooses)
        miss = min(_miss(tuple(zip(ours, one, strict=True))) for one in alike)
        other, trace = branch._replace(holds=not branch.holds), self._trace
        trace.taken.add(branch)
        trace.missed[other] = min(trace.missed.get(other, miss), miss)


def _key(code: CodeType) -> tuple[object, ...]:
    return code.co_filename, code.co_qualname, code.co_firstlineno, code.co_freevars


def _entries(container: Any, wanted: object) -> list[Any]:
    """Its first ones, and the one that is wanted if it is there."""
    is_there = type(wanted) is int and wanted in container
    return [*islice(container, _MOST_ENTRIES), *[wanted] * is_there]


def _numbers(value: Any) -> tuple[float, ...]:
    """Of a number, or of a tuple of them. Empty for anything else."""
    parts = value if isinstance(value, tuple | list) and len(value) < 9 else (value,)
    are_numbers = all(isinstance(one, _NUMBERS) and -_LARGEST < one < _LARGEST for one in parts)
    return tuple(map(float, parts)) if are_numbers else ()


def _miss(pairs: tuple[tuple[float, float], ...]) -> Miss:
    gaps = [(abs(one - other) + 0.5) / (abs(one) + abs(other) + 1) for one, other in pairs]
    return Miss(sum(gaps) / len(gaps), pairs)


class _Rewriter(ast.NodeTransformer):
    def __init__(self, watcher: Watcher, file: str) -> None:
        self._watcher, self._file = watcher, file
        self._function: set[Place] | None = None  # the statements of the one that is being read

    def visit(self, node: ast.AST) -> Any:
        if self._function is None or not isinstance(node, ast.stmt):
            return super().visit(node)
        if _only_refuses(node) or _does_nothing(node):
            return node
        place, statements = Place(self._file, node.lineno), self._watcher.statements
        self._function.add(place)
        statements.append((place, self._function))
        mark = ast.Expr(_call_of("ran", len(statements) - 1))
        return [ast.copy_location(mark, node), super().visit(node)]

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        outer, self._function = self._function, set()
        self.generic_visit(node)
        self._function = outer
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        node.left = self._seen(node.left)
        relations = (_RELATIONS.get(type(one)) for one in node.ops)
        node.comparators = list(map(self._seen, node.comparators, relations))
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.Mod):
            node.left, node.right = self._seen(node.left), self._seen(node.right, operator.mod)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        is_plain = len(node.args) == 2 and not any(isinstance(x, ast.Starred) for x in node.args)
        if is_plain and getattr(node.func, "id", "") in ("min", "max"):
            node.args = [self._seen(node.args[0]), self._seen(node.args[1], operator.lt, True)]
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        self.generic_visit(node)
        node.values = list(map(self._tested, node.values))
        return node

    def visit_If(self, node: ast.If) -> ast.AST:
        self.generic_visit(node)
        node.test = self._tested(node.test)
        return node

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        self.generic_visit(node)
        node.test = self._seen(node.test, operator.is_, chooses=True)
        return node

    def _tested(self, node: ast.expr) -> ast.expr:
        is_watched = isinstance(node, ast.Compare | ast.BoolOp)
        return node if is_watched else self._seen(node, operator.is_)

    def _seen(self, node: ast.expr, relation: Any = None, chooses: bool = False) -> ast.expr:
        operands = self._watcher.operands
        operands.append(_Operand(Place(self._file, node.lineno), relation, chooses))
        return ast.copy_location(_call_of("saw", len(operands) - 1, node), node)


def _call_of(method: str, number: int, *others: ast.expr) -> ast.Call:
    function = ast.Attribute(ast.Name(_WATCHER, ast.Load()), method, ast.Load())
    return ast.Call(function, [ast.Constant(number), *others], [])


def _only_refuses(node: ast.stmt) -> bool:
    if isinstance(node, ast.If):
        return not node.orelse and _only_refuses(node.body[-1]) and len(node.body) == 1
    return isinstance(node, ast.Raise | ast.Assert)


def _does_nothing(node: ast.stmt) -> bool:
    is_a_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_a_docstring or isinstance(node, ast.Pass)
