"""What an author says about a kernel. `declaration_syntax` reads it from keys and values."""

import functools
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from pytest_gemm.model.arithmetic import Arithmetic
from pytest_gemm.model.formats import Formats, Precision
from pytest_gemm.model.layouts import ORDERS, Layout

EVERY_OPERAND = "*"
DEVICES = ("cpu", "cuda", "emulated")
PROMISES = (
    "deterministic",
    "batch_invariant",
    "fma",
    "alpha_zero",
    "zero_times_nan",
    "subnormals",
    "aliasing",
    "thread_safe",
)
F = TypeVar("F", bound=Callable[..., Any])
_ATTRIBUTE = "__gemm_declaration__"


@dataclass(frozen=True)
class Declaration:
    """One field for each key. Empty and None mean "not declared"."""

    op: str | None = None
    dtypes: tuple[Formats, ...] = ()
    multiply: Precision | None = None
    accumulate: Precision | None = None
    rounding: str = "nearest_even"
    accuracy: str = "componentwise"
    activation: str | None = None
    layouts: Mapping[str, frozenset[str]] = field(default_factory=dict)
    alignment: int = 1
    overread: int = 0
    multiple_of: Mapping[str, int] = field(default_factory=dict)
    min_shape: Mapping[str, int] = field(default_factory=dict)
    max_shape: Mapping[str, int] = field(default_factory=dict)
    shapes: tuple[str, ...] = ()
    square: bool = False
    equal: tuple[str, ...] = ()  # each is dimensions joined by +
    args: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    grid: str | None = None
    block: str | None = None
    shared_bytes: str | None = None
    result: str | None = None
    reads_c: bool = False
    transposed: tuple[str, ...] | None = None  # roles
    batched: bool | str | None = None  # or "only", or "a"
    arrays: str | None = None
    device: str | None = None
    order: str = "NCHW"
    filter_order: str = "OIHW"
    flip: bool = False
    paddings: tuple[str, ...] = ("symmetric",)
    connections: bool = False
    gradients: bool = False
    promises: tuple[str, ...] = ()
    xfail: Mapping[str, str] = field(default_factory=dict)

    def layouts_of(self, role: str) -> frozenset[str]:
        return self.layouts.get(role) or self.layouts.get(EVERY_OPERAND, frozenset())

    def arithmetic(self, formats: Formats) -> Arithmetic:
        normwise = self.accuracy == "normwise"
        return Arithmetic(
            formats, self.multiply, self.accumulate, self.rounding, normwise, self.activation
        )


def includes(names: frozenset[str], layout: Layout) -> bool:
    """Whether a list of layout names covers a layout. One with no order in it means `row`."""
    orders = names & ORDERS.keys() or {"row"}
    return layout.order in orders and layout.spacing_family in {"dense", *names}


def kernel(**declaration: Any) -> Callable[[F], F]:
    """Declare what a kernel supports and promises. The function stays callable as before."""

    def declare(function: F) -> F:
        keys = {**declared_keys(function), **declaration}
        if not _is_already_named(function):
            with suppress(AttributeError, TypeError):  # a bound method takes no attributes
                setattr(function, _ATTRIBUTE, keys)
                return function
        wrapper = functools.update_wrapper(functools.partial(function), function, updated=())
        setattr(wrapper, _ATTRIBUTE, keys)
        return cast(F, wrapper)

    return declare


def _is_already_named(function: object) -> bool:
    """Then others may use it, as with `kernel(...)(numpy.dot)`, and it is left unchanged."""
    module = sys.modules.get(getattr(function, "__module__", None) or "")
    return getattr(module, getattr(function, "__name__", ""), None) is function


def declared_keys(function: object) -> Mapping[str, Any]:
    """The keys that `kernel` attached, as they were written."""
    keys = getattr(function, _ATTRIBUTE, None)
    return keys if isinstance(keys, Mapping) else {}
