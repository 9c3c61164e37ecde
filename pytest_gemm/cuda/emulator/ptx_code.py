"""Loads PTX modules and their kernels into the virtual machine."""

import ctypes
import functools
import pickle
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pytest_gemm.cuda.emulator.areas import Area, aligned_bytes
from pytest_gemm.cuda.emulator.records import LaunchRecord, ProgramRecord, Space
from pytest_gemm.cuda.emulator.virtual_machine import virtual_machine
from pytest_gemm.cuda.ptx import addresses
from pytest_gemm.cuda.ptx.lowering import LoweredKernel, lower
from pytest_gemm.cuda.ptx.syntax import MalformedPtx, Module, PtxVariable, bits_of, literal
from pytest_gemm.kernels.native.cache import cached
from pytest_gemm.model.errors import Unsupported

_LANES = 32
# These are the headers and the library code that a kernel's author did not write.
_LIBRARY_FOLDERS = (
    r"nvidia/cu\w+",
    r"cuda[-.\d]*/(bin/\.\./)?include",  # A user's own folder may be named cuda too.
    r"targets/[^/]+/include",
    r"usr/include",
    r"triton/(experimental/gluon/)?language",
    r"include/(cute|cutlass/(arch|pipeline))",
    r"tl_templates",
    r"pytest_gemm",
)
_LIBRARY_FILE = re.compile(f"/({'|'.join(_LIBRARY_FOLDERS)})/")


class PtxModule:
    """Holds the text of a PTX module, and the memory of its global variables."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._storage: dict[str, NDArray[np.uint8]] = {}
        self.kernel = functools.cache(self._kernel)

    @functools.cached_property
    def syntax(self) -> Module:
        return Module(self.text)

    def _kernel(self, name: str) -> "PtxKernel":
        def build(output: Path) -> None:
            output.write_bytes(pickle.dumps(lower(self.syntax, name, virtual_machine().opcodes)))

        pickled = cached([virtual_machine().key, self.text, name], ".program", build)
        return PtxKernel(self, name, pickle.loads(pickled.read_bytes()))

    def storage(self, variable: PtxVariable) -> NDArray[np.uint8]:
        if variable.name not in self._storage:
            memory = self._storage[variable.name] = aligned_bytes(variable.size)
            size = max(bits_of(variable.type) // 8, 1)
            try:
                values = [
                    self._initial(text, variable.type) % 2 ** (8 * size)
                    for text in re.findall(r"[^\s,{}][^,{}]*", variable.initial)
                ]
                memory.view(f"u{size}")[: len(values)] = values
            except (ValueError, TypeError, OverflowError) as error:
                raise MalformedPtx(f"cannot read the value of {variable.name}: {error}") from None
        return self._storage[variable.name]

    def _initial(self, text: str, type: str) -> int:
        if (text[0].isdecimal() and "(" not in text) or text[0] == "-":
            return literal(text.strip(), type)
        found = re.fullmatch(r"(?:generic\()?([\w$%]+)\)?\s*(\+\s*\d+)?\s*", text)
        if not found or found[1] not in self.syntax.variables:
            return 0  # This is a function's address, and indirect calls are not emulated.
        return self.storage(self.syntax.variables[found[1]]).ctypes.data + int(found[2] or 0)

    @property
    def areas(self) -> list[Area]:
        return [
            Area(
                f"the variable {_source_name(name)}",
                Space.VARIABLE,
                memory.ctypes.data,
                memory.size,
            )
            for name, memory in self._storage.items()
        ]


ptx_module = functools.cache(PtxModule)


class PtxKernel:
    """A kernel that is lowered for the virtual machine, with an address for each variable."""

    def __init__(self, module: PtxModule, name: str, program: LoweredKernel) -> None:
        self.module, self.name = module, name
        self._program = program
        self.max_threads, self.required_threads = program.max_threads, program.required_threads
        self.required_cluster = program.required_cluster
        self.is_asynchronous = program.is_asynchronous
        self.may_wait, self.not_emulated = program.may_wait, program.not_emulated
        self.parameter_sizes = [size for _, size in program.parameters]
        self._parameters = aligned_bytes(max(map(sum, program.parameters), default=0))

        shared = [variable for variable in program.variables if variable.space == "shared"]
        offsets = addresses.shared_offsets(shared, program.dynamic_alignment)
        if len(shared) >= addresses.SHARED_SLOTS or offsets[-1] > addresses.MAX_VARIABLE_BYTES:
            raise Unsupported("the kernel has more shared variables than the emulator can hold")
        starts = addresses.shared_addresses(offsets, program.is_asynchronous)
        names = [*(variable.name for variable in shared), addresses.DYNAMIC_SHARED]
        symbols = {"": 0, **dict(zip(names, starts, strict=True))}
        *static, self.dynamic_shared = (addresses.SHARED_BASE + start for start in starts)
        self.static_shared = [
            Area(f"shared {_source_name(variable.name)}", Space.SHARED, begin, variable.size)
            for variable, begin in zip(shared, static, strict=True)
        ]
        symbols[addresses.PARAMETERS] = start = self._parameters.ctypes.data
        for variable in program.variables:
            if variable.space != "shared":
                symbols[variable.name] = module.storage(variable).ctypes.data
        self.parameters = Area("the parameters", Space.CONSTANT, start, self._parameters.size)
        self.variables = module.areas

        rows = []  # A constant is a register that has the same value in every lane.
        for rank in range(addresses.MAX_CLUSTER if program.is_asynchronous else 1):
            for value, is_wide, symbol in program.constants:
                size = 8 if is_wide else 4
                value += symbols[symbol] + (rank * addresses.RANK_STEP if symbol in names else 0)
                rows.append((value % 256**size).to_bytes(size, "little") * _LANES)
        constants, encoded, sizes = b"".join(rows), program.encoded, program.local_sizes
        self._record = ProgramRecord(
            code=(ctypes.c_int32 * (len(encoded.code) // 4)).from_buffer_copy(encoded.code),
            constants=ctypes.create_string_buffer(constants),
            constant_bytes=sum(map(len, rows[: len(program.constants)])),
            lasting_bytes=encoded.lasting_bytes,
            own_bytes=encoded.own_bytes,
            common_bytes=encoded.common_bytes,
            local_sizes=(ctypes.c_uint32 * len(sizes))(*sizes),
            local_count=len(sizes),
            pending_count=program.pending_count,
            is_asynchronous=program.is_asynchronous,
            cancels_clusters=program.cancels_clusters,
        )

    def run(self, launch: LaunchRecord, arguments: Sequence[int]) -> None:
        """Run a launch, given the address of each argument. The caller holds the machine's lock."""
        start = self._parameters.ctypes.data
        for (offset, size), address in zip(self._program.parameters, arguments, strict=False):
            ctypes.memmove(start + offset, address, size)
        virtual_machine().handle.machine_run(ctypes.byref(self._record), ctypes.byref(launch))

    def lines(self, site: int) -> list[str]:
        """Return the `file:line` of an instruction in the user's source, and of its callers."""
        lines = self._program.sites[site] or ["the kernel"]
        users_lines = (line for line in lines if not _LIBRARY_FILE.search(line))
        return list(dict.fromkeys(users_lines)) or lines


def _source_name(symbol: str) -> str:
    """Return a variable's own name. A mangled name ends with it, after its length."""
    symbol = symbol.partition(" ")[0]
    if not symbol.startswith("_Z"):
        return symbol
    endings = re.finditer(r"(?=[E_\w](\d+)([A-Za-z_]\w*?)(?:_\d)?$)", symbol)
    return next((ending[2] for ending in endings if int(ending[1]) == len(ending[2])), symbol)
