"""Reads prototypes from the DWARF debug information of a library or an object file."""

import os
import pickle
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_gemm.kernels.native import prototype
from pytest_gemm.kernels.native.cache import cached
from pytest_gemm.kernels.native.prototype import (
    CType,
    Number,
    Pointer,
    Prototype,
    Record,
    Row,
    Variable,
    Vector,
)

Entry = Any  # one of pyelftools' DIEs

_RECORDS = ("DW_TAG_structure_type", "DW_TAG_class_type")
_SCOPES = ("DW_TAG_namespace", *_RECORDS)
_QUALIFIERS = tuple(f"DW_TAG_{one}_type" for one in ("const", "volatile", "restrict", "atomic"))
_POINTERS = {
    "DW_TAG_pointer_type": "*",
    "DW_TAG_reference_type": "&",
    "DW_TAG_rvalue_reference_type": "&&",
}
_ENCODINGS = {2: "bool", 3: "complex", 4: "float", 5: "int", 6: "int", 7: "uint", 8: "uint"}
_WIDEST = {"bool": 1, "complex": 16, "float": 8, "int": 8, "uint": 8}
# Formats that C has no word for are known by what people call them.
_NARROW_FLOATS = {
    "bfloat16": (2, re.compile(r"bf(loat)?_?16", re.I)),
    "float16": (2, re.compile(r"half|f(loat|p)?_?16", re.I)),
    "float8_e4m3fn": (1, re.compile("e4m3", re.I)),
    "float8_e5m2": (1, re.compile("e5m2", re.I)),
}
_LIBRARY_SCOPES = ("std", "__gnu_cxx")
_VECTOR = re.compile(r"std::vector<(std::vector<)?([\w ]+|std::complex<\w+>),")
_DEEPEST = 4  # records within records; a linked list has no end


def prototypes_in(file: Path) -> list[Prototype]:
    """Of the functions that it defines. There are none if it has no debug information."""

    def read(kept: Path) -> None:
        kept.write_bytes(pickle.dumps(_read(file)))

    # Reading takes seconds for C++, and a failing kernel is loaded many times.
    inputs = [file, Path(__file__), Path(prototype.__file__)]
    found: list[Prototype] = pickle.loads(cached(inputs, ".prototypes", read).read_bytes())
    return found


def prototype_of(file: Path, name: str, address: int) -> Prototype | None:
    """By address, since a name may be a macro's. Identical functions may share one address."""
    every = prototypes_in(file)
    there = [one for one in every if address in one.addresses]
    named = [one for one in every if one.name == name]
    both = [one for one in there if one in named]
    return next(iter(both or there or named), None)


def narrow_float_named(name: str, size: int) -> str | None:
    return next(
        (one for one, (its, words) in _NARROW_FLOATS.items() if its == size and words.search(name)),
        None,
    )


def _read(file: Path) -> list[Prototype]:
    from elftools.elf.elffile import ELFFile  # most runs never need it

    with file.open("rb") as opened:
        if opened.read(4) != b"\x7fELF":
            return []
        elf = ELFFile(opened)
        if not elf.has_dwarf_info(strict=True):
            return []
        units = elf.get_dwarf_info().iter_CUs()
        return [_prototype(one) for unit in units for one in _functions(unit.get_top_DIE())]


def _functions(scope: Entry) -> Iterator[Entry]:
    for entry in scope.iter_children():
        if entry.tag in _SCOPES and _own(entry, "name") not in _LIBRARY_SCOPES:
            yield from _functions(entry)
        elif entry.tag == "DW_TAG_subprogram" and not _own(entry, "declaration"):
            is_method = _inherited(entry, "object_pointer")
            if not is_method and not _qualified(entry).startswith(("std::", "__gnu_cxx::")):
                yield entry


def _prototype(entry: Entry) -> Prototype:
    # An out-of-line copy of an inlined function may list its parameters in another order.
    written = _linked(entry, "abstract_origin") or entry
    parameters = tuple(
        Variable(_inherited(one, "name") or "", _type_of(one))
        for one in written.iter_children()
        if one.tag == "DW_TAG_formal_parameter"
    )
    addresses = tuple(_addresses(entry))
    return Prototype(_qualified(entry), parameters, _type_of(entry), _file(entry), addresses)


def _addresses(entry: Entry) -> Iterator[int]:
    """Where its parts start. The compiler may move the unlikely ones away."""
    if (start := _own(entry, "low_pc")) is not None:
        yield start
    elif (offset := _own(entry, "ranges")) is not None:
        base = _own(entry.cu.get_top_DIE(), "low_pc") or 0
        for one in entry.dwarfinfo.range_lists().get_range_list_at_offset(offset, entry.cu):
            if hasattr(one, "base_address"):
                base = one.base_address
            else:
                yield one.begin_offset + (0 if one.is_absolute else base)


def _file(entry: Entry) -> str:
    holder = next((one for one in _origins(entry) if _own(one, "decl_file") is not None), None)
    lines = holder and holder.dwarfinfo.line_program_for_CU(holder.cu)
    if not lines:
        return ""
    first = 0 if lines["version"] >= 5 else 1
    file = lines["file_entry"][_own(holder, "decl_file") - first]
    folder = lines["include_directory"][file.dir_index - first] if file.dir_index else b""
    start = _own(entry.cu.get_top_DIE(), "comp_dir") or ""
    return os.path.normpath(os.path.join(start, os.fsdecode(folder), os.fsdecode(file.name)))


def _type_of(entry: Entry, depth: int = 0) -> CType:
    target = next(filter(None, (_linked(one, "type") for one in _origins(entry))), None)
    return _type(target, depth) if target else CType("void")


def _type(entry: Entry, depth: int) -> CType:
    size = _own(entry, "byte_size") or 0
    if entry.tag in _QUALIFIERS:
        return _type_of(entry, depth)
    if entry.tag == "DW_TAG_typedef":
        return _renamed(_type_of(entry, depth), _qualified(entry))
    if entry.tag in _POINTERS:
        target, sign, to_const = _type_of(entry, depth), _POINTERS[entry.tag], _holds_const(entry)
        spelling = target.spelling
        if to_const:
            spelling = f"{spelling} const" if spelling.endswith("*") else f"const {spelling}"
        return Pointer(
            f"{spelling} {sign}", entry.cu["address_size"], target, to_const, sign != "*"
        )
    if entry.tag == "DW_TAG_array_type":
        return _array(entry, depth)
    if entry.tag == "DW_TAG_enumeration_type":
        constants = tuple((_own(one, "name"), _own(one, "const_value")) for one in _parts(entry))
        return Number(_qualified(entry), size, f"int{8 * size}", constants=constants)
    if entry.tag in _RECORDS:
        return _record(entry, depth)
    name, kind = _qualified(entry), _ENCODINGS.get(_own(entry, "encoding"), "")
    if entry.tag != "DW_TAG_base_type" or size > _WIDEST.get(kind, 0):
        return CType(name, size)
    dtype = "bool" if kind == "bool" else narrow_float_named(name, size) or f"{kind}{8 * size}"
    return Number(name, size, dtype)


def _renamed(of: CType, name: str) -> CType:
    """`typedef uint16_t bf16`, or a structure of that name, is a format."""
    held = of.fields[0].type if isinstance(of, Record) and len(of.fields) == 1 else of
    if isinstance(held, Number) and (dtype := narrow_float_named(name, of.size)):
        if held.is_whole:
            return Number(name, of.size, dtype, in_integer=True)
        return replace(held, spelling=name)
    return replace(of, spelling=name)


def _holds_const(entry: Entry) -> bool:
    inner = _linked(entry, "type")
    if inner is None or inner.tag == "DW_TAG_const_type":
        return inner is not None
    is_transparent = inner.tag in (*_QUALIFIERS, "DW_TAG_typedef", "DW_TAG_array_type")
    return is_transparent and _holds_const(inner)


def _array(entry: Entry, depth: int) -> CType:
    element = _type_of(entry, depth)
    if _own(entry, "GNU_vector"):
        return CType(f"a vector of {element.spelling}")
    for axis in reversed(_parts(entry)):
        bound = axis.attributes.get("DW_AT_count") or axis.attributes.get("DW_AT_upper_bound")
        is_fixed = bound is not None and ("data" in bound.form or "const" in bound.form)
        length = bound.value + (bound.name == "DW_AT_upper_bound") if is_fixed else None
        spelling = f"{element.spelling}[{length or ''}]"
        element = Row(spelling, element.size * (length or 0), element, length)
    return element


def _record(entry: Entry, depth: int) -> CType:
    name, size = _qualified(entry), _own(entry, "byte_size") or 0
    if name in ("std::complex<float>", "std::complex<double>"):
        return Number(name, size, f"complex{8 * size}")
    if vector := _VECTOR.match(name):
        inner = f"std::vector<{vector[2]}>" if vector[1] else vector[2]
        return Vector(f"std::vector<{inner}>", size, vector[2], bool(vector[1]))
    owns_memory = name.startswith("std::") and not re.match(r"std::(span|array|__detail)", name)
    if _own(entry, "declaration") or depth > _DEEPEST or owns_memory:
        return CType(name, size)
    members = [one for one in _parts(entry) if one.tag == "DW_TAG_member"]
    fields = tuple(
        Variable(
            _own(one, "name") or "",
            _type_of(one, depth + 1),
            _own(one, "data_member_location") or 0,
        )
        for one in members
        if not _own(one, "declaration")  # a static one
    )
    is_plain = not any(_needs_cpp(part, entry) for part in _parts(entry))
    return _renamed(Record(name, size, name, fields, is_plain), name)


def _needs_cpp(part: Entry, record: Entry) -> bool:
    """Whether only the compiler knows how to make and pass a record that has this part."""
    if part.tag != "DW_TAG_subprogram":
        return part.tag == "DW_TAG_inheritance" or bool(_own(part, "bit_size"))
    name = _own(part, "name") or ""
    if _own(part, "defaulted") or _own(part, "deleted"):
        return False
    taken = [_linked(one, "type") for one in _parts(part) if not _own(one, "artificial")]
    copies = len(taken) == 1 and getattr(taken[0], "tag", "").endswith("reference_type")
    return name.startswith("~") or (copies and name == (_own(record, "name") or "").split("<")[0])


def _qualified(entry: Entry) -> str:
    declared = [*_origins(entry)][-1]
    name, scope = _inherited(entry, "name") or "", declared.get_parent()
    outer = _qualified(scope) if scope and scope.tag in _SCOPES else ""
    return "::".join(filter(None, (outer, name)))


def _origins(entry: Entry) -> Iterator[Entry]:
    """The entry, and then those that it adds to."""
    while entry is not None:
        yield entry
        entry = _linked(entry, "abstract_origin") or _linked(entry, "specification")


def _parts(entry: Entry) -> list[Entry]:
    return list(entry.iter_children())


def _linked(entry: Entry, attribute: str) -> Entry:
    name = f"DW_AT_{attribute}"
    return entry.get_DIE_from_attribute(name) if name in entry.attributes else None


def _own(entry: Entry, attribute: str) -> Any:
    value = getattr(entry.attributes.get(f"DW_AT_{attribute}"), "value", None)
    return os.fsdecode(value) if isinstance(value, bytes) else value


def _inherited(entry: Entry, attribute: str) -> Any:
    return next(filter(None, (_own(one, attribute) for one in _origins(entry))), None)
