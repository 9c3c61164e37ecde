"""Decides which argument each parameter of a kernel gets, and where the result is found.

A *role* names something that a call can pass: an operand such as `a` or `bias`, a scalar such as
`alpha`, or a size such as `m`. The `args` key lists the roles in order. Without that key, they are
found from the names of the parameters.
"""

import ast
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from itertools import permutations
from typing import Any

from pytest_gemm.kernels.guesses import other_args
from pytest_gemm.kernels.preparing import prepared
from pytest_gemm.kernels.roles import ADDENDS, SIZES, STREAM, role_named, roles_of
from pytest_gemm.kernels.signatures import Parameter
from pytest_gemm.model.call_options import CallOptions
from pytest_gemm.model.case import FACTORS, OUTPUT
from pytest_gemm.model.errors import Unbound, UsageError, unknown
from pytest_gemm.ops.operation import Operation


class ResultConvention(StrEnum):
    """Where a kernel leaves its result. All but `BLAS` are values of the `result` key."""

    RETURNS = "returns"
    OVERWRITES = "overwrites"
    ACCUMULATES = "accumulates"
    BLAS = "blas"  # It takes alpha or beta. The result is any array that it returns, or else C.


@dataclass(frozen=True)
class Argument:
    """One argument of a call, which is a role, a constant, or a tuple of other arguments."""

    role: str = ""
    keyword: str | None = None  # None passes it by position.
    optional: bool = False  # It is left out of a call that has no value for its role.
    constant: object = None
    parts: tuple["Argument", ...] = ()

    def leaves(self) -> Iterator["Argument"]:
        """Yield the roles and constants, looking inside any tuples."""
        if not self.parts:
            yield self
        for part in self.parts:
            yield from part.leaves()

    def renamed(self, roles: Mapping[str, str]) -> "Argument":
        parts = tuple(part.renamed(roles) for part in self.parts)
        return replace(self, role=roles.get(self.role, self.role), parts=parts)

    def value(self, values: Mapping[str, Any]) -> Any:
        if self.parts:
            return tuple(part.value(values) for part in self.parts)
        return values.get(self.role) if self.role else self.constant

    def text(self, texts: Mapping[str, str]) -> str:
        """Return the argument as Python source, given the source of each role's value."""
        if self.parts:
            inner = ", ".join(part.text(texts) for part in self.parts)
            return f"({inner},)" if len(self.parts) == 1 else f"({inner})"
        return texts.get(self.role, "None") if self.role else repr(self.constant)


@dataclass(frozen=True)
class Binding:
    """The calling convention of one kernel."""

    arguments: tuple[Argument, ...]
    result: ResultConvention
    guessed: bool = False  # The signature could not be read.
    untried: tuple[str, ...] = ()  # parameters that every call leaves at their defaults
    names: tuple[tuple[str, str], ...] = ()  # (role, parameter name), where the name is known
    prepare: str | None = None  # the user's function that rearranges the operands
    operands: tuple[str, ...] = ()  # the roles that `prepare` is offered

    @cached_property
    def roles(self) -> frozenset[str]:
        return _roles_in(self.arguments).union(self.operands)

    def prepared(self, values: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return the values for `call`, after any `prepare` function has rearranged them."""
        if self.prepare is None:
            return values
        offered = {role: values[role] for role in self.operands if role in values}
        return {**values, **prepared(self.prepare, offered)}

    @cached_property
    def required(self) -> frozenset[str]:
        """The roles that every call passes."""
        return _roles_in(argument for argument in self.arguments if not argument.optional)

    @property
    def needs_output(self) -> bool:
        return self.result == ResultConvention.ACCUMULATES or OUTPUT in self.required

    def with_sizes_exchanged(self) -> Iterator[tuple[str, "Binding"]]:
        """Yield each other assignment of m, n and k, with the value of `args` that declares it."""
        if not self.roles.issuperset(SIZES):
            return
        for order in list(permutations(SIZES))[1:]:
            renamed = dict(zip(SIZES, order, strict=True))
            arguments = tuple(argument.renamed(renamed) for argument in self.arguments)
            yield _as_args(arguments), replace(self, arguments=arguments)

    def name_of(self, role: str) -> str:
        """Return the name of a role's parameter in lower case, or "" if it is unknown."""
        return dict(self.names).get(role, "").lower()

    @cached_property
    def may_return(self) -> bool:
        """Whether a returned array is the result, even if the kernel was passed an output."""
        return self.result == ResultConvention.BLAS or self.name_of(OUTPUT) in ADDENDS

    def leaves_result_in(self, output: object, returned: object) -> bool:
        """Return whether a call's result is in the output that was passed, which may be None."""
        if output is None:
            return False
        if self.may_return:
            return returned is output or getattr(returned, "ndim", 0) == 0
        return self.result != ResultConvention.RETURNS or returned is output

    def call(
        self, function: Callable[..., Any], values: Mapping[str, Any], options: CallOptions
    ) -> Any:
        positional, keywords = self.passed(values)
        return self.unwrapped(function(*positional, **keywords))

    def passed(self, values: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Return the positional and the keyword arguments of a call."""
        positional = [argument.value(values) for argument in self._positional]
        return positional, {name: argument.value(values) for name, argument in self._named(values)}

    def unwrapped(self, returned: Any) -> Any:
        return returned[0] if self._takes_lists else returned

    @cached_property
    def _takes_lists(self) -> bool:
        """Whether the kernel takes and returns lists of matrices, as under `args=(a,),(b,)`."""
        alone = {argument.parts[0].role for argument in self.arguments if len(argument.parts) == 1}
        return alone >= set(FACTORS) and self.result == ResultConvention.RETURNS

    def source(self, name: str, texts: Mapping[str, str]) -> str:
        """Return the call as Python source, given the source of each role's value."""
        positional = (argument.text(texts) for argument in self._positional)
        named = (f"{keyword}={argument.text(texts)}" for keyword, argument in self._named(texts))
        call = f"{name}({', '.join([*positional, *named])})"
        return f"{call}[0]" if self._takes_lists else call

    @cached_property
    def _positional(self) -> list[Argument]:
        return [argument for argument in self.arguments if argument.keyword is None]

    def _named(self, given: Mapping[str, Any]) -> Iterator[tuple[str, Argument]]:
        for argument in self.arguments:
            if argument.keyword and (argument.role in given or not argument.optional):
                yield argument.keyword, argument


def bind(parameters: Sequence[Parameter] | None, operation: Operation) -> Binding:
    """Return a kernel's calling convention. `parameters` is None if its signature is unreadable."""
    declaration, operands = operation.declaration, operation.operands
    arguments = _arguments(parameters, operation)
    roles, by_name = _roles_in(arguments), _by_parameter(parameters or (), arguments)
    result = _result_convention(declaration.result, roles, by_name)
    offered: tuple[str, ...] = ()
    if declaration.prepare:
        offered = (*operands.required, *roles.intersection(operands.optional))
    elif unbound := {*operands.fixed, *operands.scales} - roles:
        raise UsageError(f"{min(unbound)} is declared, but no parameter has that name; see `args`")
    # Without an output, beta has nothing to scale, and so is never varied.
    varied = {
        name for name, argument in by_name.items() if argument.role != "beta" or OUTPUT in roles
    }
    all_names = (parameter.name for parameter in parameters or ())
    return Binding(
        arguments,
        result,
        guessed=parameters is None and not declaration.args,
        untried=tuple(name for name in all_names if name not in varied),
        names=tuple((argument.role, name) for name, argument in by_name.items() if argument.role),
        prepare=declaration.prepare,
        operands=offered,
    )


def _arguments(
    parameters: Sequence[Parameter] | None, operation: Operation
) -> tuple[Argument, ...]:
    """Return the arguments of a call, including the constants of the `keywords` key."""
    declaration = operation.declaration
    if declaration.args:
        arguments = _from_args(declaration.args, operation)
    elif parameters is None:
        arguments = tuple(Argument(role) for role in operation.interface.usual_arguments)
    else:
        arguments = _from_names(parameters, operation)
    passed = _by_parameter(parameters or (), arguments)
    constants = (
        Argument(keyword=name, constant=value)
        for name, value in declaration.keywords.items()
        if name not in passed
    )
    return (*arguments, *constants)


def _result_convention(
    declared: str | None, roles: frozenset[str], by_name: Mapping[str, Argument]
) -> ResultConvention:
    if OUTPUT not in roles:
        if declared not in (None, ResultConvention.RETURNS):
            raise UsageError(f"result={declared} needs an output parameter; see `args`")
        return ResultConvention.RETURNS
    is_an_addend = any(by_name[name].role == OUTPUT for name in by_name.keys() & ADDENDS)
    implied = ResultConvention.ACCUMULATES if is_an_addend else ResultConvention.OVERWRITES
    result = ResultConvention(declared or implied)
    if "beta" in roles or ("alpha" in roles and result != ResultConvention.ACCUMULATES):
        return ResultConvention.BLAS
    return result


def _as_args(arguments: Sequence[Argument]) -> str:
    """Return the value of the `args` key that declares these arguments."""
    names = {role: role for role in _roles_in(arguments)}
    entries = (
        f"{argument.keyword}={argument.text(names)}" if argument.keyword else argument.text(names)
        for argument in arguments
    )
    return ",".join(entries).replace(" ", "")


def _roles_in(arguments: Iterable[Argument]) -> frozenset[str]:
    return frozenset(leaf.role for argument in arguments for leaf in argument.leaves() if leaf.role)


def _by_parameter(
    parameters: Sequence[Parameter], arguments: Iterable[Argument]
) -> dict[str, Argument]:
    """Return each argument under the name of the parameter that receives it."""
    by_position = (parameter.name for parameter in parameters if parameter.by_position)
    return {argument.keyword or next(by_position, ""): argument for argument in arguments}


def _from_args(args: tuple[str, ...], operation: Operation) -> tuple[Argument, ...]:
    """Parse the `args` key. An entry is passed by position, unless it is written `keyword=…`."""
    arguments = []
    for entry in args:
        keyword, equals, text = entry.partition("=")
        if not (equals and keyword.isidentifier()):
            keyword, text = "", entry
        try:
            arguments.append(_argument(ast.parse(text, mode="eval").body, keyword, operation))
        except UsageError:
            raise
        except (SyntaxError, ValueError, TypeError):
            raise UsageError(f"args: {entry!r} is not a role, a constant or a tuple") from None
    roles = [leaf.role for argument in arguments for leaf in argument.leaves()]
    for role in operation.operands.factors:
        if roles.count(role) != 1:
            mistake = "given twice" if role in roles else "missing"
            raise UsageError(f"args: {operation.synonyms[role][0]!r} is {mistake}")
    return tuple(arguments)


def _argument(node: ast.expr, keyword: str, operation: Operation) -> Argument:
    if isinstance(node, ast.Tuple) and node.elts:
        parts = tuple(_argument(part, "", operation) for part in node.elts)
        return Argument(keyword=keyword or None, parts=parts)
    if not isinstance(node, ast.Name):
        return Argument(keyword=keyword or None, constant=ast.literal_eval(node))
    role = STREAM if node.id == STREAM else role_named(node.id, operation)
    if role:
        return Argument(role, keyword or None)
    known = (names[0] for role, names in operation.synonyms.items() if role != "route")
    raise UsageError(f"args: {unknown('argument', node.id, [*known, STREAM])}")


def _from_names(parameters: Sequence[Parameter], operation: Operation) -> tuple[Argument, ...]:
    """Return the arguments that the parameters' names call for. Raises `Unbound`."""
    keywords = operation.declaration.keywords
    roles = roles_of(
        [parameter for parameter in parameters if parameter.name not in keywords], operation
    )
    # A constant for a positional-only parameter needs a value in every place before it.
    places = (
        place
        for place, parameter in enumerate(parameters)
        if parameter.name in keywords and not parameter.by_keyword
    )
    last_filled = max(places, default=-1)
    arguments: list[Argument] = []
    by_position = True
    for place, parameter in enumerate(parameters):
        role = roles.get(parameter.name)
        if role is None and not parameter.optional and parameter.name not in keywords:
            raise Unbound(
                f"no value is known for parameter {parameter.name!r}",
                f"give it a default, or declare the order, as in args={_example(operation)}",
                list(other_args(parameters, operation)),
            )
        if role is None and place <= last_filled:
            arguments.append(Argument(constant=keywords.get(parameter.name, parameter.default)))
            continue
        # Once one parameter is skipped or optional, the later ones must be passed by keyword.
        by_position &= role is not None and parameter.by_position
        by_position &= not (parameter.by_keyword and parameter.optional)
        if role is not None and (by_position or parameter.by_keyword):
            arguments.append(
                Argument(role, None if by_position else parameter.name, parameter.optional)
            )
    if not _roles_in(arguments).issuperset(operation.operands.factors):
        names = ", ".join(parameter.name for parameter in parameters)
        raise UsageError(f"its parameters ({names}) do not hold two operands")
    return tuple(arguments)


def _example(operation: Operation) -> str:
    names = (operation.synonyms[role][0] for role in operation.interface.usual_arguments)
    return operation.interface.example_arguments or ",".join(names)
