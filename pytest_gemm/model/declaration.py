"""What an author says about a kernel. `declaration_syntax` reads it from keys and values."""

import functools
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from pytest_gemm.model.arithmetic import Arithmetic
from pytest_gemm.model.blocks import Blocks
from pytest_gemm.model.formats import Format, Formats, Precision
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
QUANTISING_KEYS = (
    *("a_scale", "b_scale", "a_zero", "b_zero", "b_offset"),
    *("out_scale", "out_zero", "pack", "quantises"),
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
    a_scale: Blocks | None = None
    b_scale: Blocks | None = None
    a_zero: Blocks | int | None = None
    b_zero: Blocks | int | None = None
    b_offset: Blocks | None = None
    scale_vectors: bool | None = None  # an array with one block along K is passed without that axis
    out_scale: Format | None = None
    out_zero: Format | None = None
    pack: str | None = None
    prepare: str | None = None
    quantises: Blocks | None = None
    grouped: str | None = None
    promises: tuple[str, ...] = ()
    xfail: Mapping[str, str] = field(default_factory=dict)

    def layouts_of(self, role: str) -> frozenset[str]:
        return self.layouts.get(role) or self.layouts.get(EVERY_OPERAND, frozenset())

    @property
    def is_quantised(self) -> bool:
        has_a_key = any(getattr(self, key) is not None for key in QUANTISING_KEYS)
        return has_a_key or any(one.is_quantised for one in self.dtypes)

    def arithmetic(self, formats: Formats) -> Arithmetic:
        normwise = self.accuracy == "normwise"
        scales = self.a_scale, self.b_scale, self.out_scale, self.quantises
        is_whole = formats.c.is_integer and not (any(scales) or formats.b.levels)
        return Arithmetic(
            formats,
            self.multiply,
            self.accumulate,
            self.rounding,
            normwise,
            self.activation,
            self.is_quantised and not is_whole,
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
