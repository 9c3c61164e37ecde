"""Turns a torch module, an autograd function or a callable class into a function of operands."""

import inspect
import sys
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

from pytest_gemm.kernels import module_call
from pytest_gemm.kernels.modules import Layer
from pytest_gemm.kernels.provenance import Provenance, attach, quoted
from pytest_gemm.kernels.roles import role_named
from pytest_gemm.kernels.signatures import Parameter, parameters_of
from pytest_gemm.model.declaration import Declaration, declared_keys, kernel
from pytest_gemm.model.errors import UsageError
from pytest_gemm.ops import operation_for


def as_function(target: Callable[..., Any]) -> Callable[..., Any]:
    """Anything but a class, or a torch module, is returned as it is."""
    torch, is_a_class = sys.modules.get("torch"), isinstance(target, type)
    kind: Any = target if isinstance(target, type) else type(target)
    if torch is None or not issubclass(kind, torch.nn.Module):
        return (_of_another_class(target) if is_a_class else None) or target
    make = target if is_a_class else lambda: target
    layer = Layer(make, parameters_of(target) or [] if is_a_class else [])
    first = layer.builds[0]
    takes = [one for one in parameters_of(first.forward) or () if not one.optional]
    if len(takes) != 1 or not list(first.parameters()):
        if not is_a_class:
            return target
        if unknown := [one.name for one in layer.constructor if not one.optional]:
            raise UsageError(f"it has no weight, so no value is known for {unknown[0]!r}")
        return _of_an_instance(kind, first, "__call__", layer.constructor)
    constructor_flags = _flags_among(layer.unsized)
    flags = constructor_flags + _flags_among(_optional(first.forward), constructor_flags)
    names = [flag.name for flag in constructor_flags]
    arguments = layer.knobs, layer.names, layer.is_turned, layer.may_train, names
    function = module_call.with_weights(make, *arguments)
    _describe(function, layer.signature, flags, kind.forward, kind.__init__)
    maker = "kernel" if is_a_class else "lambda module=kernel: module"
    wrapping = f"kernel = with_weights({maker}, {', '.join(map(repr, arguments))})"
    note = f"its parameter {layer.names['weight']} is given as the weight"
    script = "\n".join(["import threading", *quoted(module_call), wrapping])
    declared = kernel(**(layer.keys | dict(declared_keys(target))))(function)
    unvaried = _names_left([*layer.unsized, *_optional(first.forward)], flags)
    return attach(declared, Provenance(note=note, wrapping=script, unvaried=unvaried))


def _of_another_class(kind: Any) -> Callable[..., Any] | None:
    """An autograd function, or a class whose instances can be made and called."""
    torch, constructor = sys.modules.get("torch"), parameters_of(kind)
    method = next((name for name in ("__call__", "forward") if name in dir(kind)), None)
    if torch and issubclass(kind, torch.autograd.Function):
        declared = kernel(**declared_keys(kind))(partial(kind.apply))
        return attach(declared, Provenance(wrapping="kernel = kernel.apply"))
    if method and constructor is not None and all(one.optional for one in constructor):
        return _of_an_instance(kind, kind(), method, constructor)
    return None


def _of_an_instance(
    kind: Any, instance: Any, method: str, constructor: list[Parameter]
) -> Callable[..., Any]:
    """The flags of the constructor become optional parameters of the function."""
    is_a_module = method == "__call__" and hasattr(instance, "named_parameters")
    own_method = getattr(instance, "forward" if is_a_module else method)
    parameters = parameters_of(own_method)
    flags = [] if parameters is None else _flags_among(constructor, parameters)
    if flags:
        names = [flag.name for flag in flags]
        function = module_call.with_flags(kind, method, names)
        _describe(function, inspect.signature(own_method), flags, own_method, kind.__init__)
        call = f"kernel = with_flags(kernel, {method!r}, {names!r})"
        wrapping = "\n".join([*quoted(module_call), call])
    elif is_a_module:
        function, wrapping = instance, "kernel = kernel()"
    else:
        function, wrapping = partial(own_method), f"kernel = kernel().{method}"
    provenance = Provenance(wrapping=wrapping, unvaried=_names_left(constructor, flags))
    return attach(kernel(**declared_keys(kind))(function), provenance)


def _optional(function: Callable[..., Any]) -> list[Parameter]:
    return [parameter for parameter in parameters_of(function) or () if parameter.optional]


def _flags_among(
    parameters: Sequence[Parameter], taken: Sequence[Parameter] = ()
) -> list[Parameter]:
    """Return those that a call may set. A constructor's `alpha` need not be that of a product."""
    operations = [operation_for(name, Declaration()) for name in ("gemm", "conv_transpose2d")]
    reserved = {"input", "weight", "device", "dtype", *(parameter.name for parameter in taken)}
    return [
        parameter
        for parameter in parameters
        if parameter.default is not ... and parameter.by_keyword and parameter.name not in reserved
        if not any(role_named(parameter.name, operation) for operation in operations)
    ]


def _names_left(parameters: Sequence[Parameter], flags: Sequence[Parameter]) -> tuple[str, ...]:
    names = (parameter.name for parameter in parameters if parameter not in flags)
    return tuple(name for name in names if name not in ("device", "dtype"))


def _describe(
    function: Callable[..., Any],
    signature: inspect.Signature,
    flags: Sequence[Parameter],
    *methods: object,
) -> None:
    """Give an adapter its signature with the flags added, and the code that is to be read."""
    kind = inspect.Parameter.KEYWORD_ONLY
    added = [
        inspect.Parameter(flag.name, kind, default=flag.default, annotation=flag.annotation)
        for flag in flags
    ]
    parameters = sorted([*signature.parameters.values(), *added], key=attrgetter("kind"))
    vars(function).update(__signature__=inspect.Signature(parameters), module_methods=methods)
