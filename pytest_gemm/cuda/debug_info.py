"""Reads the prototypes of kernels from the DWARF sections of PTX that was compiled with -G.

The debug information of the host code would not do, because nvcc renames a template's parameters
there. The sections are read from the PTX text, so that no GPU binary has to be assembled.
"""

import inspect
import io
import re
from pathlib import Path
from typing import Any

from pytest_gemm.kernels.native.debug_info import read_prototypes
from pytest_gemm.kernels.native.prototype import Prototype

_DATA = re.compile(r"^\s*\.b(8|16|32|64)\s+([^/\n]+)", re.MULTILINE)


def read_kernel_prototypes(file: Path) -> list[Prototype]:
    """Return the prototype of each `__global__` function in a PTX file."""
    debug_ptx = file.read_text(errors="replace")
    symbols = re.findall(r"\.entry\s+([\w$]+)", debug_ptx)
    functions = read_prototypes(_dwarf_in(debug_ptx)) if symbols else []
    return [function for function in functions if function.symbol in symbols]


def _dwarf_in(ptx: str) -> Any:
    # pyelftools is slow to import, and a cached result does not need it.
    from elftools.dwarf.dwarfinfo import DebugSectionDescriptor, DwarfConfig, DWARFInfo

    sections: dict[str, Any] = {
        name: None for name in inspect.signature(DWARFInfo).parameters if name != "config"
    }
    for name in ("debug_info", "debug_abbrev"):
        data = _section(ptx, name)
        sections[f"{name}_sec"] = DebugSectionDescriptor(io.BytesIO(data), name, 0, len(data), 0)
    config = DwarfConfig(little_endian=True, machine_arch="CUDA", default_address_size=8)
    return DWARFInfo(config, **sections)


def _section(ptx: str, name: str) -> bytes:
    """Assemble the data directives of a section. Every label becomes zero."""
    bodies = re.findall(rf"\.section\s+\.{name}\s*\{{([^}}]*)\}}", ptx)
    data = bytearray()
    for bits, values in _DATA.findall("\n".join(bodies)):
        for text in map(str.strip, values.split(",")):
            value = int(text, 0) if text.lstrip("-")[:1].isdecimal() else 0
            data += (value % 2 ** int(bits)).to_bytes(int(bits) // 8, "little")
    return bytes(data)
