"""How a callable is called: by its declared `args`, or else by its parameters' names."""

import ast
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations
from typing import Any

from pytest_gemm.kernels.guesses import other_args
from pytest_gemm.kernels.preparing import prepared
from pytest_gemm.kernels.roles import ADDENDS, STREAM, role_named, roles_of
from pytest_gemm.kernels.signatures import Parameter
from pytest_gemm.model.call_options import CallOptions
from pytest_gemm.model.case import FACTORS, OUTPUT
from pytest_gemm.model.errors import Unbound, UsageError, unknown
from pytest_gemm.ops.operation import Operation


@dataclass(frozen=True)
class Argument:
    """A role, a constant, or a tuple of those."""

    role: str = ""
    keyword: str | None = None  # None passes it by position
    optional: bool = False
    constant: object = None
    parts: tuple["Argument", ...] = ()

    def leaves(self) -> Iterator["Argument"]:
        yield from (leaf for part in self.parts for leaf in part.leaves()) if self.parts else [self]

    def renamed(self, roles: Mapping[str, str]) -> "Argument":
        parts = tuple(part.renamed(roles) for part in self.parts)
        return replace(self, role=roles.get(self.role, self.role), parts=parts)

    def value(self, values: Mapping[str, Any]) -> Any:
        if self.parts:
            return tuple(part.value(values) for part in self.parts)
        return values.get(self.role) if self.role else self.constant

    def text(self, texts: Mapping[str, str]) -> str:
        if self.parts:
            inner = ", ".join(part.text(texts) for part in self.parts)
            return f"({inner}{',' * (len(self.parts) == 1)})"
        return texts.get(self.role, "None") if self.role else repr(self.constant)


@dataclass(frozen=True)
class Binding:
    arguments: tuple[Argument, ...]
    result: str  # returns, overwrites, accumulates, or blas: what is returned, else c
    guessed: bool = False  # the signature could not be read
    untried: tuple[str, ...] = ()  # parameters that every call leaves at their defaults
    names: tuple[tuple[str, str], ...] = ()  # each role, with that of its parameter if known
    prepare: str | None = None
    operands: tuple[str, ...] = ()  # the roles that `prepare` is offered

    @cached_property
    def roles(self) -> frozenset[str]:
        return _roles_in(self.arguments).union(self.operands)

    def prepared(self, values: Mapping[str, Any]) -> Mapping[str, Any]:
        """What `call` is to be given."""
        if self.prepare is None:
            return values
        offered = {role: values[role] for role in self.operands if role in values}
        return {**values, **prepared(self.prepare, offered)}

    @cached_property
    def required(self) -> frozenset[str]:
        return _roles_in(one for one in self.arguments if not one.optional)

    @property
    def needs_output(self) -> bool:
        return self.result == "accumulates" or OUTPUT in self.required

    def with_sizes_exchanged(self) -> Iterator[tuple[str, "Binding"]]:
        """Each other meaning of m, n and k, with the `args` that say so."""
        sizes = "mnk" if self.roles >= set("mnk") else ""
        for order in list(permutations(sizes))[1:]:
            renamed = dict(zip(sizes, order, strict=True))
            arguments = tuple(one.renamed(renamed) for one in self.arguments)
            entries = (
                f"{one.keyword}=" * bool(one.keyword)
                + one.text({role: role for role in self.roles})
                for one in arguments
            )
            yield ",".join(entries).replace(" ", ""), replace(self, arguments=arguments)

    def name_of(self, role: str) -> str:
        return dict(self.names).get(role, "").lower()

    @cached_property
    def may_return(self) -> bool:
        """Whether an array that it returns is the result, although it was passed an output."""
        return self.result == "blas" or self.name_of(OUTPUT) in ADDENDS

    def leaves_result_in(self, output: object, returned: object) -> bool:
        """Whether the result of a call is in the output that it was passed, which may be None."""
        if output is None:
            return False
        if self.may_return:
            return returned is output or getattr(returned, "ndim", 0) == 0
        return self.result != "returns" or returned is output

    def call(
        self, function: Callable[..., Any], values: Mapping[str, Any], options: CallOptions
    ) -> Any:
        positional, keywords = self.passed(values)
        return self.unwrapped(function(*positional, **keywords))

    def passed(self, values: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        positional = [one.value(values) for one in self.arguments if one.keyword is None]
        return positional, {name: one.value(values) for name, one in self._named(values)}

    def unwrapped(self, returned: Any) -> Any:
        return returned[0] if self._takes_lists else returned

    @cached_property
    def _takes_lists(self) -> bool:
        """`args=(a,),(b,)` passes a list of one product, and a list of one comes back."""
        alone = {one.parts[0].role for one in self.arguments if len(one.parts) == 1}
        return alone >= set(FACTORS) and self.result == "returns"

    def source(self, name: str, texts: Mapping[str, str]) -> str:
        """The call as Python text, given the text of each value."""
        positional = (one.text(texts) for one in self.arguments if one.keyword is None)
        named = (f"{keyword}={one.text(texts)}" for keyword, one in self._named(texts))
        return f"{name}({', '.join([*positional, *named])})" + "[0]" * self._takes_lists

    def _named(self, given: Mapping[str, Any]) -> Iterator[tuple[str, Argument]]:
        for one in self.arguments:
            if one.keyword and (one.role in given or not one.optional):
                yield one.keyword, one


def bind(parameters: Sequence[Parameter] | None, operation: Operation) -> Binding:
    declaration, keywords = operation.declaration, operation.declaration.keywords
    if declaration.args:
        arguments = _from_args(declaration.args, operation)
    elif parameters is None:
        arguments = tuple(Argument(role) for role in operation.interface.usual_arguments)
    else:
        arguments = _from_names(parameters, operation)
    passed = _by_parameter(parameters or (), arguments)
    arguments += tuple(
        Argument(keyword=name, constant=value)
        for name, value in keywords.items()
        if name not in passed
    )
    roles, by_name = _roles_in(arguments), _by_parameter(parameters or (), arguments)
    is_added = any(one.role == OUTPUT and name in ADDENDS for name, one in by_name.items())
    if OUTPUT not in roles:
        if declaration.result not in (None, "returns"):
            raise UsageError(f"result={declaration.result} needs an output parameter; see `args`")
        result = "returns"
    elif "beta" in roles or "alpha" in roles:
        is_said = declaration.result == "accumulates" or (is_added and not declaration.result)
        accumulates = is_said and "beta" not in roles
        result = "accumulates" if accumulates else "blas"
    else:
        result = declaration.result or ("accumulates" if is_added else "overwrites")
    offered = (
        *operation.operands.required,
        *roles.intersection(operation.operands.optional),
    )
    for role in (
        ()
        if declaration.prepare
        else {*operation.operands.fixed, *operation.operands.scales} - roles
    ):
        raise UsageError(f"{role} is declared, but no parameter has that name; see `args`")
    idle = {name for name, one in by_name.items() if one.role == "beta" and OUTPUT not in roles}
    return Binding(
        arguments,
        result,
        guessed=parameters is None and not declaration.args,
        untried=tuple(
            one.name for one in parameters or () if one.name not in by_name.keys() - idle
        ),
        names=tuple((one.role, name) for name, one in by_name.items() if one.role),
        prepare=declaration.prepare,
        operands=offered if declaration.prepare else (),
    )


def _roles_in(arguments: Iterable[Argument]) -> frozenset[str]:
    return frozenset(leaf.role for one in arguments for leaf in one.leaves() if leaf.role)


def _by_parameter(
    parameters: Sequence[Parameter], arguments: Iterable[Argument]
) -> dict[str, Argument]:
    by_position = (one.name for one in parameters if one.by_position)
    return {one.keyword or next(by_position, ""): one for one in arguments}


def _from_args(args: tuple[str, ...], operation: Operation) -> tuple[Argument, ...]:
    """Each entry is passed by position, unless it is written `keyword=…`."""
    arguments = []
    for entry in args:
        keyword, equals, text = entry.partition("=")
        if not (equals and keyword.isidentifier()):
            keyword, text = "", entry
        try:
            arguments.append(_argument(ast.parse(text, mode="eval").body, keyword, operation))
        except (SyntaxError, ValueError, TypeError) as error:
            if isinstance(error, UsageError):
                raise
            raise UsageError(f"args: {entry!r} is not a role, a constant or a tuple") from None
    roles = [leaf.role for one in arguments for leaf in one.leaves()]
    for role in operation.operands.factors:
        if roles.count(role) != 1:
            fault = "given twice" if role in roles else "missing"
            raise UsageError(f"args: {operation.synonyms[role][0]!r} is {fault}")
    return tuple(arguments)


def _argument(node: ast.expr, keyword: str, operation: Operation) -> Argument:
    if isinstance(node, ast.Tuple) and node.elts:
        parts = tuple(_argument(part, "", operation) for part in node.elts)
        return Argument(keyword=keyword or None, parts=parts)
    if not isinstance(node, ast.Name):
        return Argument(keyword=keyword or None, constant=ast.literal_eval(node))
    if role := STREAM if node.id == STREAM else role_named(node.id, operation):
        return Argument(role, keyword or None)
    known = (names[0] for role, names in operation.synonyms.items() if role != "route")
    raise UsageError(f"args: {unknown('argument', node.id, [*known, STREAM])}")


def _from_names(parameters: Sequence[Parameter], operation: Operation) -> tuple[Argument, ...]:
    keywords = operation.declaration.keywords
    roles = roles_of([one for one in parameters if one.name not in keywords], operation)
    # A constant for a positional-only parameter needs a value in every place before it.
    places = (
        at for at, one in enumerate(parameters) if one.name in keywords and not one.by_keyword
    )
    last_filled = max(places, default=-1)
    arguments: list[Argument] = []
    by_position = True
    for place, one in enumerate(parameters):
        role = roles.get(one.name)
        if role is None and not one.optional and one.name not in keywords:
            raise Unbound(
                f"no value is known for parameter {one.name!r}",
                f"give it a default, or declare the order, as in args={_example(operation)}",
                list(other_args(parameters, operation)),
            )
        if role is None and place <= last_filled:
            arguments.append(Argument(constant=keywords.get(one.name, one.default)))
            continue
        by_position &= role is not None and one.by_position
        by_position &= not (one.by_keyword and one.optional)
        if role is not None and (by_position or one.by_keyword):
            arguments.append(Argument(role, None if by_position else one.name, one.optional))
    if not _roles_in(arguments).issuperset(operation.operands.factors):
        names = ", ".join(one.name for one in parameters)
        raise UsageError(f"its parameters ({names}) do not hold two operands")
    return tuple(arguments)


def _example(operation: Operation) -> str:
    names = (operation.synonyms[role][0] for role in operation.interface.usual_arguments)
    return operation.interface.example_arguments or ",".join(names)
