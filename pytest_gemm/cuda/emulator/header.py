"""Writes C++ for the enums, constants and records that Python and the machine share."""

import ctypes
import json
from collections.abc import Iterable
from typing import Any

from pytest_gemm.cuda.emulator import records
from pytest_gemm.cuda.ptx import addresses, operands
from pytest_gemm.cuda.ptx.tensor_map import TensorMap

# A field with one of these names holds that enum, in a byte.
_FIELD_ENUMS = {
    "space": records.Space,
    "action": records.Action,
    "scope": operands.Scope,
    "code": records.FaultCode,
    "omission": records.Omission,
}
_ADDRESSES = (
    *("SLOT", "SLOT_MARGIN", "SHARED_SLOTS", "LOCAL_SLOTS", "RANK_STEP"),
    *("SHARED_BASE", "LOCAL_BASE", "TENSOR_MEMORY_BASE"),
)
_OTHER_ENUMS = (
    operands.Window,
    operands.Ordering,
    operands.ProductKind,
    operands.Pending,
    records.Remark,
)
_SCALARS = {
    **{getattr(ctypes, f"c_uint{bits}"): f"uint{bits}_t" for bits in (8, 16, 32, 64)},
    **{getattr(ctypes, f"c_{name}"): name for name in ("bool", "char", "float", "double")},
    ctypes.c_int32: "int32_t",
}


def definitions() -> str:
    """Return C++ on a single line, which sanitizer/access.h receives as a macro."""
    specials = (name[1:].replace(".", "_") for name in operands.SPECIALS)
    widths = ", ".join(map(str, operands.ELEMENT_BITS.values()))
    reading_actions = sum(1 << action for action in records.Action if action.reads)
    lines = [
        f"constexpr uint32_t READING_ACTIONS = {reading_actions};",
        _names("REDUCTIONS", operands.REDUCTIONS),
        _names("MAP_ELEMENTS", operands.MAP_ELEMENTS),
        _enum("TensorMemoryShape", (f"of_{shape}" for shape in operands.TENSOR_MEMORY_SHAPES)),
        *(f"constexpr uint64_t {name} = {getattr(addresses, name)}u;" for name in _ADDRESSES),
        f"constexpr int SPECIALS = {len(operands.SPECIALS)}, ELEMENT_BITS[] = {{{widths}}};",
        f"constexpr int MAX_TILE_BITS = {operands.MAX_TILE_BITS};",
        f"constexpr int MAX_INPUT_ELEMENTS = {operands.MAX_INPUT_ELEMENTS};",
        _enum("Special", specials),
        _enum("Element", operands.ELEMENT_BITS),
        *(_enum(enum.__name__, enum.__members__) for enum in _OTHER_ENUMS),
        *(_enum(enum.__name__, enum.__members__, "uint8_t") for enum in _FIELD_ENUMS.values()),
        _struct(TensorMap),
        *(_struct(value) for value in vars(records).values() if hasattr(value, "_fields_")),
    ]
    return " ".join(lines)


def _enum(name: str, members: Iterable[str], type: str = "int32_t") -> str:
    return f"enum class {name} : {type} {{ {', '.join(members).lower()} }};"


def _names(name: str, texts: Iterable[str]) -> str:
    return f"constexpr const char* {name}[] = {{{', '.join(map(json.dumps, texts))}}};"


def _struct(record: Any) -> str:
    members = " ".join(f"{_member(name, type)};" for name, type in record._fields_)
    return f"struct {_spelling(record)} {{ {members} }};"


def _member(name: str, type: Any) -> str:
    if issubclass(type, ctypes.Array):
        return f"{_member(name, type._type_)}[{type._length_}]"
    return f"{_FIELD_ENUMS[name].__name__ if type is ctypes.c_uint8 else _spelling(type)} {name}"


def _spelling(type: Any) -> str:
    if issubclass(type, ctypes._Pointer):
        return f"{_spelling(type._type_)}*"
    return _SCALARS.get(type) or str(type.__name__.removesuffix("Record"))
