"""Reads prototypes from the DWARF debug information of a library or an object file."""

import os
import pickle
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_gemm.kernels.native import prototype
from pytest_gemm.kernels.native.cache import cached
from pytest_gemm.kernels.native.prototype import (
    CArray,
    CType,
    CVariable,
    Number,
    Pointer,
    Prototype,
    StdVector,
    Struct,
)

Entry = Any  # a debugging information entry (DIE) of pyelftools

_STRUCTS = ("DW_TAG_structure_type", "DW_TAG_class_type")
_SCOPES = ("DW_TAG_namespace", *_STRUCTS)
_QUALIFIERS = tuple(f"DW_TAG_{name}_type" for name in ("const", "volatile", "restrict", "atomic"))
_POINTERS = {
    "DW_TAG_pointer_type": "*",
    "DW_TAG_reference_type": "&",
    "DW_TAG_rvalue_reference_type": "&&",
}
_ENCODINGS = {2: "bool", 3: "complex", 4: "float", 5: "int", 6: "int", 7: "uint", 8: "uint"}
_MAX_SIZES = {"bool": 1, "complex": 16, "float": 8, "int": 8, "uint": 8}
# C has no standard names for these dtypes, so they are recognised by size and by common names.
_NARROW_FLOATS = {
    "bfloat16": (2, re.compile(r"bf(loat)?_?16", re.I)),
    "float16": (2, re.compile(r"half|f(loat|p)?_?16", re.I)),
    "float8_e4m3fn": (1, re.compile("e4m3", re.I)),
    "float8_e5m2": (1, re.compile("e5m2", re.I)),
}
_LIBRARY_SCOPES = ("std", "__gnu_cxx")
_VECTOR = re.compile(r"std::vector<(std::vector<)?([\w ]+|std::complex<\w+>),")
_MAX_DEPTH = 4  # of structs within structs, since a linked list has no end


def prototypes_in(file: Path) -> list[Prototype]:
    """Return the functions that an ELF file defines, or none if it has no debug information."""
    return cached_prototypes(file, _read_elf)


def cached_prototypes(file: Path, read: Callable[[Path], list[Prototype]]) -> list[Prototype]:
    """Return `read(file)`. It takes seconds for C++, and a failing kernel is loaded many times."""

    def build(output: Path) -> None:
        output.write_bytes(pickle.dumps(read(file)))

    readers = [Path(__file__), Path(prototype.__file__), Path(read.__code__.co_filename)]
    pickled = cached([file, *readers], ".prototypes", build).read_bytes()
    prototypes: list[Prototype] = pickle.loads(pickled)
    return prototypes


def prototype_of(file: Path, name: str, address: int) -> Prototype | None:
    """Find a function by its address, since its name may be a macro, and then by its name.

    Both are needed, because the linker may give identical functions the same address.
    """
    prototypes = prototypes_in(file)
    by_address = [function for function in prototypes if address in function.addresses]
    by_name = [function for function in prototypes if function.name == name]
    by_both = [function for function in by_address if function in by_name]
    return next(iter(by_both or by_address or by_name), None)


def read_prototypes(dwarf: Any) -> list[Prototype]:
    """Return the functions that a pyelftools `DWARFInfo` describes, apart from methods."""
    units = dwarf.iter_CUs()
    return [_prototype(entry) for unit in units for entry in _functions(unit.get_top_DIE())]


def _read_elf(file: Path) -> list[Prototype]:
    from elftools.elf.elffile import ELFFile  # It is slow to import, and most runs never need it.

    with file.open("rb") as opened:
        if opened.read(4) != b"\x7fELF":
            return []
        elf = ELFFile(opened)
        return read_prototypes(elf.get_dwarf_info()) if elf.has_dwarf_info(strict=True) else []


def _narrow_float_named(name: str, size: int) -> str | None:
    for dtype, (dtype_size, pattern) in _NARROW_FLOATS.items():
        if size == dtype_size and pattern.search(name):
            return dtype
    return None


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
        CVariable(_inherited(child, "name") or "", _type_of(child))
        for child in written.iter_children()
        if child.tag == "DW_TAG_formal_parameter"
    )
    name, addresses = _qualified(entry), tuple(_addresses(entry))
    symbol = _inherited(entry, "linkage_name") or _inherited(entry, "MIPS_linkage_name") or name
    return Prototype(name, parameters, _type_of(entry), _file(entry), addresses, symbol)


def _addresses(entry: Entry) -> Iterator[int]:
    """Yield where each part of a function starts. The compiler may move its cold code away."""
    if (start := _own(entry, "low_pc")) is not None:
        yield start
    elif (offset := _own(entry, "ranges")) is not None:
        base = _own(entry.cu.get_top_DIE(), "low_pc") or 0
        for part in entry.dwarfinfo.range_lists().get_range_list_at_offset(offset, entry.cu):
            if hasattr(part, "base_address"):
                base = part.base_address
            else:
                yield part.begin_offset + (0 if part.is_absolute else base)


def _file(entry: Entry) -> str:
    declared = (origin for origin in _origins(entry) if _own(origin, "decl_file") is not None)
    holder = next(declared, None)
    lines = (
        holder
        and holder.dwarfinfo.debug_line_sec
        and holder.dwarfinfo.line_program_for_CU(holder.cu)
    )
    if not lines:
        return ""
    first = 0 if lines["version"] >= 5 else 1
    file = lines["file_entry"][_own(holder, "decl_file") - first]
    folder = lines["include_directory"][file.dir_index - first] if file.dir_index else b""
    start = _own(entry.cu.get_top_DIE(), "comp_dir") or ""
    return os.path.normpath(os.path.join(start, os.fsdecode(folder), os.fsdecode(file.name)))


def _type_of(entry: Entry, depth: int = 0) -> CType:
    target = next(filter(None, (_linked(origin, "type") for origin in _origins(entry))), None)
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
        return Number(_qualified(entry), size, f"int{8 * size}")
    if entry.tag in _STRUCTS:
        return _struct(entry, depth)
    name, kind = _qualified(entry), _ENCODINGS.get(_own(entry, "encoding"), "")
    if entry.tag != "DW_TAG_base_type" or size > _MAX_SIZES.get(kind, 0):
        return CType(name, size)
    dtype = "bool" if kind == "bool" else _narrow_float_named(name, size) or f"{kind}{8 * size}"
    return Number(name, size, dtype)


def _renamed(type: CType, name: str) -> CType:
    """Give a type another spelling. `typedef uint16_t bf16`, or such a struct, becomes a float."""
    held = type.fields[0].type if isinstance(type, Struct) and len(type.fields) == 1 else type
    if isinstance(held, Number) and (dtype := _narrow_float_named(name, type.size)):
        if held.is_integer:
            return Number(name, type.size, dtype, is_stored_as_integer=True)
        return replace(held, spelling=name)
    return replace(type, spelling=name)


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
    for axis in reversed(_children(entry)):
        bound = axis.attributes.get("DW_AT_count") or axis.attributes.get("DW_AT_upper_bound")
        is_fixed = bound is not None and ("data" in bound.form or "const" in bound.form)
        length = bound.value + (bound.name == "DW_AT_upper_bound") if is_fixed else None
        spelling = f"{element.spelling}[{length or ''}]"
        element = CArray(spelling, element.size * (length or 0), element, length)
    return element


def _struct(entry: Entry, depth: int) -> CType:
    name, size = _qualified(entry), _own(entry, "byte_size") or 0
    if name in ("std::complex<float>", "std::complex<double>"):
        return Number(name, size, f"complex{8 * size}")
    if vector := _VECTOR.match(name):
        inner = f"std::vector<{vector[2]}>" if vector[1] else vector[2]
        return StdVector(f"std::vector<{inner}>", size, vector[2], bool(vector[1]))
    owns_memory = name.startswith("std::") and not re.match(r"std::(span|array|__detail)", name)
    if _own(entry, "declaration") or depth > _MAX_DEPTH or owns_memory:
        return CType(name, size)
    fields = tuple(
        CVariable(_own(member, "name") or "", _type_of(member, depth + 1))
        for member in _children(entry)
        if member.tag == "DW_TAG_member" and not _own(member, "declaration")  # It is not static.
    )
    is_plain = not any(_needs_cpp(part, entry) for part in _children(entry))
    return _renamed(Struct(name, size, fields, is_plain), name)


def _needs_cpp(part: Entry, struct: Entry) -> bool:
    """Return whether a member, such as a destructor, keeps ctypes from passing its struct."""
    if part.tag != "DW_TAG_subprogram":
        return part.tag == "DW_TAG_inheritance" or bool(_own(part, "bit_size"))
    name = _own(part, "name") or ""
    if _own(part, "defaulted") or _own(part, "deleted"):
        return False
    taken = [_linked(child, "type") for child in _children(part) if not _own(child, "artificial")]
    copies = len(taken) == 1 and getattr(taken[0], "tag", "").endswith("reference_type")
    return name.startswith("~") or (copies and name == (_own(struct, "name") or "").split("<")[0])


def _qualified(entry: Entry) -> str:
    declared = [*_origins(entry)][-1]
    name, scope = _inherited(entry, "name") or "", declared.get_parent()
    outer = _qualified(scope) if scope and scope.tag in _SCOPES else ""
    return "::".join(filter(None, (outer, name)))


def _origins(entry: Entry) -> Iterator[Entry]:
    """Yield an entry, and then the declarations that it completes."""
    while entry is not None:
        yield entry
        entry = _linked(entry, "abstract_origin") or _linked(entry, "specification")


def _children(entry: Entry) -> list[Entry]:
    return list(entry.iter_children())


def _linked(entry: Entry, attribute: str) -> Entry:
    name = f"DW_AT_{attribute}"
    return entry.get_DIE_from_attribute(name) if name in entry.attributes else None


def _own(entry: Entry, attribute: str) -> Any:
    value = getattr(entry.attributes.get(f"DW_AT_{attribute}"), "value", None)
    return os.fsdecode(value) if isinstance(value, bytes) else value


def _inherited(entry: Entry, attribute: str) -> Any:
    return next(filter(None, (_own(origin, attribute) for origin in _origins(entry))), None)
