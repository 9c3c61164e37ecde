"""The dtypes. A new one is an entry of `DTYPES`, and its other properties come from NumPy."""

import re
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_gemm.model.errors import UsageError, unknown

Array = NDArray[Any]

F32_BITS = 24
F32_INTEGER_LIMIT = 2**F32_BITS  # float32 holds every integer up to this.


def _module_of(type_name: str) -> ModuleType:
    """Return the module that has a type. ml_dtypes is slow to import, so it is imported late."""
    return np if hasattr(np, type_name) else import_module("ml_dtypes")


def numpy_dtype(type_name: str) -> np.dtype[Any]:
    dtype: np.dtype[Any] = np.dtype(getattr(_module_of(type_name), type_name))
    return dtype


@dataclass(frozen=True)
class Precision:
    """How many bits a number keeps, and over which exponents it is normal."""

    bits: int
    min_exponent: int = -1022
    max_exponent: int = 1023
    integer: bool = False

    @property
    def roundoff(self) -> float:
        """The unit roundoff u, which is the largest relative error of one rounding to nearest."""
        return 2.0**-self.bits

    def narrowed_to(self, other: "Precision") -> "Precision":
        return Precision(
            min(self.bits, other.bits),
            max(self.min_exponent, other.min_exponent),
            min(self.max_exponent, other.max_exponent),
            self.integer,
        )


@dataclass(frozen=True)
class DType:
    """A dtype in which arrays are stored."""

    name: str
    type_name: str  # in NumPy or ml_dtypes
    aliases: tuple[str, ...] = ()
    value_bits: int = 0  # the width of a value, if it is narrower than the byte that holds it
    levels: tuple[float, ...] = ()  # the lookup table, if stored values are indices into one
    scale: str = ""  # the scales that the dtype always has, written as in a declaration

    @property
    def is_only_quantised(self) -> bool:
        """Whether only a quantised product uses this dtype, for its values or its scales."""
        return bool(self.value_bits or self.scale) or self.name == "e8m0"

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        return numpy_dtype(self.type_name)

    @cached_property
    def is_integer(self) -> bool:
        return self.type_name.startswith(("int", "uint"))

    @cached_property
    def is_unsigned(self) -> bool:
        return self.type_name.startswith("uint")

    @cached_property
    def is_complex(self) -> bool:
        return self.type_name.startswith("complex")

    @cached_property
    def precision(self) -> Precision:
        if self.is_integer:
            return Precision(self.value_bits or 8 * self.numpy.itemsize, integer=True)
        info = _module_of(self.type_name).finfo(self.numpy)
        return Precision(int(info.nmant) + 1, int(info.minexp), int(info.maxexp) - 1)

    @cached_property
    def bits(self) -> int:
        """The bits of the significand, with the implicit one, or the width of an integer."""
        return self.precision.bits

    @cached_property
    def largest(self) -> float:
        if self.is_integer:
            return (1 << (self.bits if self.is_unsigned else self.bits - 1)) - 1
        return float(_module_of(self.type_name).finfo(self.numpy).max)

    @property
    def least(self) -> float:
        if self.is_unsigned:
            return 0
        return -self.largest - 1 if self.is_integer else -self.largest

    @cached_property
    def has_infinity(self) -> bool:
        return not self.is_integer and bool(np.isinf(np.array(np.inf).astype(self.numpy)))

    def holds(self, other: "DType") -> bool:
        """Return whether this dtype is at least as wide as `other`, in precision and in range."""
        if other.is_complex and not self.is_complex:
            return False
        if self.is_integer or other.is_integer:
            return self.is_integer == other.is_integer and self.bits >= other.bits
        return self.bits >= other.bits and self.largest >= other.largest


# QLoRA's quantiles of the normal distribution (Dettmers et al., 2023), as bitsandbytes has them.
_NF4 = (
    *(-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453),
    *(-0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0.0),
    *(0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224),
    *(0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0),
)

DTYPES = {
    entry.name: entry
    for entry in (
        DType("f32", "float32", ("fp32", "single")),
        DType("f64", "float64", ("fp64", "double")),
        DType("f16", "float16", ("fp16", "half")),
        DType("bf16", "bfloat16"),
        DType("e4m3", "float8_e4m3fn", ("e4m3fn",)),
        DType("e5m2", "float8_e5m2"),
        DType("e4m3fnuz", "float8_e4m3fnuz"),
        DType("e5m2fnuz", "float8_e5m2fnuz"),
        DType("c64", "complex64"),
        DType("c128", "complex128"),
        DType("i8", "int8"),
        DType("u8", "uint8"),
        DType("i16", "int16"),
        DType("i32", "int32"),
        DType("u32", "uint32"),
        DType("i64", "int64"),
        DType("i4", "int8", ("int4",), value_bits=4),
        *(DType(f"u{bits}", "uint8", (f"uint{bits}",), value_bits=bits) for bits in range(2, 7)),
        DType("nf4", "uint8", value_bits=4, levels=_NF4),
        DType("e2m1", "float4_e2m1fn", ("fp4",), value_bits=4),
        DType("e8m0", "float8_e8m0fnu", ("ue8m0",)),
        DType("mxfp8", "float8_e4m3fn", scale="e8m0:32"),
        DType("mxfp4", "float4_e2m1fn", value_bits=4, scale="e8m0:32"),
        DType("nvfp4", "float4_e2m1fn", value_bits=4, scale="e4m3:16"),
    )
}

# What a kernel may compute in. Spelled out, so that naming one does not import ml_dtypes.
INNER_PRECISIONS = {
    "tf32": Precision(11, -126, 127),
    "f32": Precision(24, -126, 127),
    "f16": Precision(11, -14, 15),
    "bf16": Precision(8, -126, 127),
    "e4m3": Precision(4, -6, 8),
    "e5m2": Precision(3, -14, 15),
}

_BY_NAME = {  # Where several dtypes share a NumPy type, its name means the first.
    name: entry
    for entry in reversed(DTYPES.values())
    for name in (entry.name, entry.type_name, *entry.aliases)
}


@dataclass(frozen=True)
class DTypes:
    """The dtypes of A, B and the output, written `f32`, `bf16:f32` or `u8xi8:i32`."""

    a: DType
    b: DType
    named_output: DType | None = None

    @cached_property
    def c(self) -> DType:
        return self.named_output or (DTYPES["f32"] if self.a.scale else self.a)

    @cached_property
    def is_quantised(self) -> bool:
        """Whether these dtypes make the product quantised, whatever else is declared."""
        is_mixed = len({dtype.is_integer for dtype in (self.a, self.b, self.c)}) > 1
        return is_mixed or self.a.is_only_quantised or self.b.is_only_quantised

    @cached_property
    def input(self) -> np.dtype[Any]:
        return self.a.numpy

    @cached_property
    def output(self) -> np.dtype[Any]:
        return self.c.numpy

    @property
    def name(self) -> str:
        inputs = self.a.name if self.a == self.b else f"{self.a.name}x{self.b.name}"
        return f"{inputs}:{self.named_output.name}" if self.named_output else inputs

    def __str__(self) -> str:
        return self.name


@cache
def dtype_of(dtype: np.dtype[Any]) -> DType | None:
    entry = _BY_NAME.get(dtype.name)
    return entry if entry and entry.numpy == dtype else None


def parse_dtype(value: object) -> DType:
    name = _name_of(value)
    if name not in _BY_NAME:
        raise unknown("dtype", name, _BY_NAME)
    return _BY_NAME[name]


def parse_dtypes(value: object) -> DTypes:
    if isinstance(value, DTypes):
        return value
    inputs, colon, output = _name_of(value).partition(":")
    # The x of "complex64" is followed by a digit; that of "mxfp4" follows an m.
    names = re.split(r"(?<!m)x(?=[a-z])", inputs, maxsplit=1)
    first, *second = map(parse_dtype, names)
    dtypes = DTypes(first, second[0] if second else first, parse_dtype(output) if colon else None)
    if len({entry.is_complex for entry in (dtypes.a, dtypes.b, dtypes.c)}) > 1:
        raise UsageError(f"dtype {dtypes.name!r} mixes real and complex numbers")
    if dtypes.c.is_only_quantised or (dtypes.a != dtypes.b and not (colon or dtypes.a.scale)):
        raise UsageError(f"dtype {dtypes.name!r} needs an output dtype, as in u8xi8:i32")
    if "e8m0" in (dtypes.a.name, dtypes.b.name):
        raise UsageError("e8m0 is a dtype for scales, as in b_scale=e8m0:32")
    return dtypes


def parse_precision(value: object) -> Precision:
    """Read the name of a dtype, `tf32`, or a count of bits."""
    name = str(value) if isinstance(value, int) else _name_of(value)
    if re.fullmatch(r"-?[0-9]{1,9}", name):
        if not 2 <= int(name) <= 64:
            raise UsageError(f"a count of bits must be between 2 and 64, not {name}")
        return Precision(int(name))
    if name in INNER_PRECISIONS:
        return INNER_PRECISIONS[name]
    if name not in _BY_NAME:
        raise unknown("dtype", name, [*_BY_NAME, "tf32"])
    return _BY_NAME[name].precision


def _name_of(value: object) -> str:
    if isinstance(value, np.dtype):
        return value.name
    if isinstance(value, type):
        return value.__name__
    return str(value).strip().lower().removeprefix("torch.")


_MIXED = "f16:f32 bf16:f32 e4m3:f32 e5m2:f32 e4m3fnuz:f32 e5m2fnuz:f32 i8:i32 u8xi8:i32"

# What `--gemm-dtype=all` and an undeclared kernel are tried with, in this order.
_PLAIN = [name for name, entry in DTYPES.items() if not entry.is_only_quantised]
ALL_DTYPES = tuple(parse_dtypes(name) for name in (*_PLAIN, *_MIXED.split()))
