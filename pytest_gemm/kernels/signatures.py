"""A callable's parameters: from Python, from torch's operator schemas, or from a wrapper's text."""

import ast
import inspect
import re
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from pytest_gemm.kernels.annotations import signature_of

_F2PY_CALL = re.compile(r"(?:[\w,]+ = )?\w+\(([\w,]*)(?:\[([\w,]*)\])?\)")
_F2PY_FORMATS = {"f": "f32", "d": "f64", "F": "c64", "D": "c128"}
_DEFAULTS_KEPT = (bool, int, float, str, type(None))


class Parameter(NamedTuple):
    """Plain data, so that it can leave the process that imported the kernel."""

    name: str
    optional: bool = False
    default: object = None  # ... for one that is not a plain value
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
    """The named parameters, or None if they cannot be read."""
    function = _undeclared(function)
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
    """What a signature or a library's own description says, where a trial call could not."""
    keys = {"arrays": "torch"} if _belongs_to_torch(function) else {}
    function, by_name = _undeclared(function), {one.name: one for one in parameters}
    if code := re.search(r"\ba : input rank-2 array\('([fdFD])'\)", _f2py_text(function)):
        keys["dtypes"] = _F2PY_FORMATS[code[1]]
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
    """Return whether it is a torch module, an autograd function, or a method of either."""
    while isinstance(function, partial):
        function = function.func
    owner, torch = getattr(function, "__self__", function), sys.modules.get("torch")
    kind = owner if isinstance(owner, type) else type(owner)
    return bool(torch and issubclass(kind, torch.nn.Module | torch.autograd.Function))


def _undeclared(function: Callable[..., Any]) -> Callable[..., Any]:
    """Without the wrapper that `kernel` puts round a function which it may not change.

    A torch module's parameters are those of its `forward`.
    """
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
    takes_keywords = function.__code__.co_flags & inspect.CO_VARKEYWORDS
    required = [parameter for parameter in parameters or () if not parameter.optional]
    return parameters if takes_keywords and len(required) == 2 else None


def parameters_in(signature: inspect.Signature) -> list[Parameter] | None:
    every = signature.parameters.values()
    named = [
        Parameter(
            one.name,
            one.default is not one.empty,
            one.default if type(one.default) in _DEFAULTS_KEPT else ...,
            "" if one.annotation is one.empty else str(one.annotation),
            one.kind is not one.KEYWORD_ONLY,
            one.kind is not one.POSITIONAL_ONLY,
        )
        for one in every
        if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)
    ]
    takes_any = any(one.kind is one.VAR_POSITIONAL for one in every)
    return None if takes_any and sum(one.by_position for one in named) < 2 else named


def _of_torch_operator(function: Any) -> list[Parameter] | None:
    """Of its plainest overload, and the `out` of another. `self` is `input` in Python."""
    if (packet := _torch_packet(function)) is None:
        return None
    schemas = {name: getattr(packet, name)._schema for name in packet.overloads()}
    plainest = schemas.get(getattr(function, "_overloadname", "") or "default")
    parameters = [
        Parameter(
            "input" if one.name == "self" else one.name,
            one.has_default_value(),
            one.default_value if type(one.default_value) in _DEFAULTS_KEPT else ...,
            str(one.type),
            not one.kwarg_only,
            one.name != "self",
        )
        for one in (plainest or next(iter(schemas.values()))).arguments
    ]
    # Only the Python functions that show it in their documentation take it.
    if "out" in schemas and "out=None" in (function.__doc__ or ""):
        parameters.append(Parameter("out", True, None, "Tensor", by_position=False))
    return parameters


def _torch_packet(function: Any) -> Any:
    """All the overloads of the operator that it is."""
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
    """`apply` takes those of `forward`, by position, and without any context."""
    torch = sys.modules.get("torch")
    owner: Any = getattr(function, "__self__", None)
    if not (torch and torch.autograd.Function in getattr(owner, "__mro__", ())):
        return None
    has_a_context = owner.setup_context is torch.autograd.Function.setup_context
    parameters = _of_python(owner.forward)
    return parameters and [one._replace(by_keyword=False) for one in parameters[has_a_context:]]


def _f2py_text(function: Any) -> str:
    return (function.__doc__ or "") if type(function).__name__ == "fortran" else ""


def _of_f2py_routine(function: Any) -> list[Parameter] | None:
    """Its text begins `c = sgemm(alpha,a,b,[beta,c])`."""
    if not (call := _F2PY_CALL.match(_f2py_text(function))):
        return None
    required, optional = (re.findall(r"\w+", names or "") for names in call.groups())
    return [Parameter(name, name in optional, annotation="ndarray") for name in required + optional]


def _of_docstring(function: Any) -> list[Parameter] | None:
    """pybind11 and nanobind write a Python signature on the first line."""
    line = (getattr(function, "__doc__", None) or "").partition("\n")[0]
    if " -> " not in line or inspect.isfunction(function):
        return None
    try:
        (definition,) = ast.parse(f"def {line.partition(' -> ')[0]}: ...").body
    except (SyntaxError, ValueError):
        return None
    assert isinstance(definition, ast.FunctionDef)
    listed = definition.args
    positional = [*listed.posonlyargs, *listed.args]
    defaults = [None] * (len(positional) - len(listed.defaults)) + [*listed.defaults]
    if listed.vararg:  # it has overloads
        return None
    return [
        Parameter(
            one.arg,
            default is not None,
            default.value if isinstance(default, ast.Constant) else ...,
            ast.unparse(one.annotation) if one.annotation else "",
            one in positional,
            one not in listed.posonlyargs,
        )
        for one, default in zip(
            positional + listed.kwonlyargs, defaults + listed.kw_defaults, strict=True
        )
    ]
