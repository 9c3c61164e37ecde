"""Reads a callable's parameters from its signature, its torch schema or its docstring."""

import ast
import inspect
import re
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from pytest_gemm.kernels.annotations import signature_of

_F2PY_CALL = re.compile(r"(?:[\w,]+ = )?\w+\(([\w,]*)(?:\[([\w,]*)\])?\)")
_F2PY_DTYPES = {"f": "f32", "d": "f64", "F": "c64", "D": "c128"}
_PLAIN_TYPES = (bool, int, float, str, type(None))


class Parameter(NamedTuple):
    """A kernel's parameter as plain data, which the worker can send to its parent."""

    name: str
    optional: bool = False
    default: object = None  # `...` stands for a default that is not a plain value.
    annotation: str = ""
    by_position: bool = True
    by_keyword: bool = True

    @property
    def is_an_array(self) -> bool:
        return bool(re.search("array|tensor", self.annotation, re.IGNORECASE))

    @property
    def is_a_number(self) -> bool:
        return bool(re.fullmatch(r"(<class ')?(int|float|bool)('>)?", self.annotation))


def parameters_of(function: Callable[..., Any]) -> list[Parameter] | None:
    """Return a callable's named parameters, or None if they cannot be read."""
    function = _unwrapped(function)
    for read in (
        _of_torch_operator,
        _of_autograd_function,
        _of_f2py_routine,
        _of_python,
        _of_decorated_function,
        _of_docstring,
    ):
        if (parameters := read(function)) is not None:
            return parameters
    return None


def implied_keys(function: Callable[..., Any], parameters: Sequence[Parameter]) -> dict[str, str]:
    """Return the declaration keys that a signature implies, and that no trial call could find."""
    keys = {"arrays": "torch"} if _belongs_to_torch(function) else {}
    function = _unwrapped(function)
    by_name = {parameter.name: parameter for parameter in parameters}
    if code := re.search(r"\ba : input rank-2 array\('([fdFD])'\)", _f2py_docstring(function)):
        keys["dtypes"] = _F2PY_DTYPES[code[1]]
    # A sparse convolution takes a table of the input channels that each filter reads.
    if "connections" in by_name and not by_name["connections"].optional:
        keys["connections"] = "true"
    padding, packet = by_name.get("padding", Parameter("")), _torch_packet(function)
    if packet is not None and "padding" in packet.overloads():
        keys["paddings"] = "symmetric,same,valid"
    elif str(padding.default).lower() in ("same", "valid") and "output_padding" not in by_name:
        words = "SAME,VALID" if str(padding.default).isupper() else "same,valid"
        keys["paddings"] = f"symmetric,{words}" if "int" in padding.annotation else words
    return keys


def _belongs_to_torch(function: Callable[..., Any]) -> bool:
    """Return whether a callable is a torch module, an autograd function, or a method of either."""
    while isinstance(function, partial):
        function = function.func
    owner, torch = getattr(function, "__self__", function), sys.modules.get("torch")
    kind = owner if isinstance(owner, type) else type(owner)
    return bool(torch and issubclass(kind, torch.nn.Module | torch.autograd.Function))


def _unwrapped(function: Callable[..., Any]) -> Callable[..., Any]:
    """Remove the empty `partial` that `@kernel` may add, and take a torch module's `forward`."""
    while isinstance(function, partial) and not (function.args or function.keywords):
        function = function.func
    torch = sys.modules.get("torch")
    return function.forward if torch and isinstance(function, torch.nn.Module) else function


def _of_python(function: Callable[..., Any]) -> list[Parameter] | None:
    try:
        return parameters_in(signature_of(function))
    except (TypeError, ValueError):
        return None


def _of_decorated_function(function: Callable[..., Any]) -> list[Parameter] | None:
    """See through a decorator that lacks `functools.wraps`, unless it may supply an argument."""
    if not inspect.isfunction(function):
        return None
    inner = list(filter(inspect.isfunction, inspect.getclosurevars(function).nonlocals.values()))
    parameters = _of_python(inner[0]) if len(inner) == 1 else None
    # With `**kwargs` the wrapper forwards any call. It may supply a third argument itself, so the
    # inner signature is trusted only if that requires just the two factors.
    takes_keywords = function.__code__.co_flags & inspect.CO_VARKEYWORDS
    required = [parameter for parameter in parameters or () if not parameter.optional]
    return parameters if takes_keywords and len(required) == 2 else None


def parameters_in(signature: inspect.Signature) -> list[Parameter] | None:
    """Return the named parameters, or None if the operands would have to go into `*args`."""
    every = signature.parameters.values()
    named = [
        Parameter(
            parameter.name,
            optional=parameter.default is not parameter.empty,
            default=_plain(parameter.default),
            annotation="" if parameter.annotation is parameter.empty else str(parameter.annotation),
            by_position=parameter.kind is not parameter.KEYWORD_ONLY,
            by_keyword=parameter.kind is not parameter.POSITIONAL_ONLY,
        )
        for parameter in every
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]
    takes_any = any(parameter.kind is parameter.VAR_POSITIONAL for parameter in every)
    return None if takes_any and sum(parameter.by_position for parameter in named) < 2 else named


def _plain(default: object) -> object:
    return default if type(default) in _PLAIN_TYPES else ...


def _of_torch_operator(function: Any) -> list[Parameter] | None:
    """Return the parameters of an operator's default overload, and `out` if it accepts that.

    The schema's `self` is called `input` in Python.
    """
    if (packet := _torch_packet(function)) is None:
        return None
    schemas = {name: getattr(packet, name)._schema for name in packet.overloads()}
    schema = schemas.get(getattr(function, "_overloadname", "") or "default")
    parameters = [
        Parameter(
            "input" if parameter.name == "self" else parameter.name,
            optional=parameter.has_default_value(),
            default=_plain(parameter.default_value),
            annotation=str(parameter.type),
            by_position=not parameter.kwarg_only,
            by_keyword=parameter.name != "self",
        )
        for parameter in (schema or next(iter(schemas.values()))).arguments
    ]
    # A Python function accepts `out` only if its documentation shows it.
    if "out" in schemas and "out=None" in (function.__doc__ or ""):
        parameters.append(Parameter("out", optional=True, annotation="Tensor", by_position=False))
    return parameters


def _torch_packet(function: Any) -> Any:
    """Return the overloads of the torch operator behind a callable, or None if it has none."""
    if (torch := sys.modules.get("torch")) is None:
        return None
    if isinstance(function, torch._ops.OpOverloadPacket | torch._ops.OpOverload):
        return getattr(function, "overloadpacket", function)
    if isinstance(function, torch.library.CustomOpDef):
        return function._opoverload.overloadpacket
    home = str(getattr(getattr(function, "__objclass__", function), "__module__", ""))
    is_compiled = inspect.isbuiltin(function) or inspect.ismethoddescriptor(function)
    if not is_compiled or home.partition(".")[0] != "torch":
        return None
    name = getattr(function, "__name__", "")
    return getattr(torch.ops.aten, name, None) or getattr(torch.ops.aten, f"linalg_{name}", None)


def _of_autograd_function(function: Any) -> list[Parameter] | None:
    """Return the parameters of `apply`: those of `forward`, by position and without `ctx`."""
    torch = sys.modules.get("torch")
    owner: Any = getattr(function, "__self__", None)
    if not (torch and torch.autograd.Function in getattr(owner, "__mro__", ())):
        return None
    # A function that overrides `setup_context` gets `ctx` there, and not in `forward`.
    has_a_context = owner.setup_context is torch.autograd.Function.setup_context
    parameters = _of_python(owner.forward)
    if parameters and has_a_context:
        parameters = parameters[1:]
    return parameters and [parameter._replace(by_keyword=False) for parameter in parameters]


def _f2py_docstring(function: Any) -> str:
    return (function.__doc__ or "") if type(function).__name__ == "fortran" else ""


def _of_f2py_routine(function: Any) -> list[Parameter] | None:
    """Parse an f2py docstring, which begins like `c = sgemm(alpha,a,b,[beta,c])`."""
    if not (call := _F2PY_CALL.match(_f2py_docstring(function))):
        return None
    required, optional = (re.findall(r"\w+", names or "") for names in call.groups())
    arrays = re.findall(r"^(\w+) : in\S* rank-\d+ array", function.__doc__, re.MULTILINE)
    return [
        Parameter(name, optional=name in optional, annotation="ndarray" if name in arrays else "")
        for name in required + optional
    ]


def _of_docstring(function: Any) -> list[Parameter] | None:
    """Parse the signature that pybind11 and nanobind write on a docstring's first line."""
    line = (getattr(function, "__doc__", None) or "").partition("\n")[0]
    if " -> " not in line or inspect.isfunction(function):
        return None
    try:
        (definition,) = ast.parse(f"def {line.partition(' -> ')[0]}: ...").body
    except (SyntaxError, ValueError):
        return None
    assert isinstance(definition, ast.FunctionDef)
    arguments = definition.args
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + [*arguments.defaults]
    if arguments.vararg:  # The function is overloaded.
        return None
    return [
        Parameter(
            parameter.arg,
            optional=default is not None,
            default=default.value if isinstance(default, ast.Constant) else ...,
            annotation=ast.unparse(parameter.annotation) if parameter.annotation else "",
            by_position=parameter in positional,
            by_keyword=parameter not in arguments.posonlyargs,
        )
        for parameter, default in zip(
            positional + arguments.kwonlyargs, defaults + arguments.kw_defaults, strict=True
        )
    ]
