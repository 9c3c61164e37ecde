"""A kernel in PTX, loaded: its program, its variables and its line numbers."""

import ctypes
import functools
import pickle
import re
import threading
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pytest_gemm.cuda import ptx
from pytest_gemm.cuda.emulator.areas import Area, aligned_bytes
from pytest_gemm.cuda.emulator.build import build_machine
from pytest_gemm.cuda.emulator.code import Code
from pytest_gemm.cuda.emulator.records import LaunchRecord, Space
from pytest_gemm.cuda.emulator.toolchain import find_toolchain
from pytest_gemm.cuda.launch import CAPABILITY
from pytest_gemm.cuda.ptx import addresses
from pytest_gemm.cuda.ptx.lowering import Program, lower
from pytest_gemm.cuda.ptx.syntax import Malformed, Module, Variable, bits_of, literal
from pytest_gemm.kernels.native.cache import cached, key_of
from pytest_gemm.model.errors import MachineError, Unsupported

_LANES = 32
# The headers and the library code that a kernel's author did not write.
_NOT_THEIRS = re.compile(r"/(nvidia/cu\w+|cuda[-.\d]*|targets/[^/]+|triton/language|pytest_gemm)/")


class _ProgramRecord(ctypes.Structure):
    _fields_ = (
        ("code", ctypes.c_void_p),
        ("constants", ctypes.c_void_p),
        ("constant_bytes", ctypes.c_uint64),
        ("register_bytes", ctypes.c_uint64),
        ("local_sizes", ctypes.c_void_p),
        ("local_count", ctypes.c_uint64),
    )


class Machine:
    def __init__(self) -> None:
        self.handle = ctypes.CDLL(str(build_machine(find_toolchain())))
        self.lock = threading.Lock()  # its state and shared memory are static
        self.handle.machine_open.restype = ctypes.c_char_p
        window = ctypes.c_uint64()
        names = self.handle.machine_open(ctypes.byref(window)).decode().split()
        if not window.value:
            raise MachineError("the system refuses the addresses that shared memory needs")
        self.shared_base = window.value
        self.codes = {name: code for code, name in enumerate(names)}
        lowering = sorted(Path(ptx.__file__).parent.rglob("*.py"))
        self.key = key_of([*names, *lowering])


machine = functools.cache(Machine)


class PtxModule:
    """Its variables last as long as it does."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._storage: dict[str, NDArray[np.uint8]] = {}
        self.kernel = functools.cache(self._kernel)

    @functools.cached_property
    def syntax(self) -> Module:
        return Module(self._text)

    @functools.cached_property
    def capability(self) -> int:
        """The compute capability that the PTX was compiled for, such as 90."""
        target = re.search(r"^\s*\.target\s+sm_(\d+)", self._text, re.MULTILINE)
        return int(target[1]) if target else CAPABILITY

    def _kernel(self, name: str) -> "PtxKernel":
        def build(kept: Path) -> None:
            kept.write_bytes(pickle.dumps(lower(self.syntax, name, machine().codes)))

        kept = cached([machine().key, self._text, name], ".program", build)
        return PtxKernel(self, pickle.loads(kept.read_bytes()))

    def storage(self, variable: Variable) -> NDArray[np.uint8]:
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
                raise Malformed(f"cannot read the value of {variable.name}: {error}") from None
        return self._storage[variable.name]

    def _initial(self, text: str, type: str) -> int:
        if (text[0].isdecimal() and "(" not in text) or text[0] == "-":
            return literal(text.strip(), type)
        found = re.fullmatch(r"(?:generic\()?([\w$%]+)\)?\s*(\+\s*\d+)?\s*", text)
        if not found or found[1] not in self.syntax.variables:
            return 0  # a function's address, through which no call can be made
        return self.storage(self.syntax.variables[found[1]]).ctypes.data + int(found[2] or 0)

    @property
    def areas(self) -> list[Area]:
        return [
            Area(name, Space.VARIABLE, memory.ctypes.data, memory.size)
            for name, memory in self._storage.items()
        ]


ptx_module = functools.cache(PtxModule)


class PtxKernel(Code):
    def __init__(self, module: PtxModule, program: Program) -> None:
        self._program, base = program, machine().shared_base
        self.most_threads, self.required_threads = program.most_threads, program.required_threads
        self.may_wait, self.lacking = program.may_wait, program.lacking
        self.parameter_sizes = [size for _, size in program.parameters]
        self._parameters = aligned_bytes(max(map(sum, program.parameters), default=0))

        shared = [one for one in program.variables if one.space == "shared"]
        if len(shared) >= addresses.SHARED_SLOTS or any(
            x.size > addresses.SLOT // 2 for x in shared
        ):
            raise Unsupported("the kernel has more shared variables than the emulator can hold")
        places = {one.name: addresses.in_slot(slot) for slot, one in enumerate(shared)}
        places[addresses.DYNAMIC_SHARED] = addresses.in_slot(len(shared))
        self.static_shared = [
            Area(f"shared {_as_written(one.name)}", Space.SHARED, base + places[one.name], one.size)
            for one in shared
        ]
        self.dynamic_shared = base + places[addresses.DYNAMIC_SHARED]
        places |= {"": 0, addresses.SHARED_BASE: base}
        places[addresses.PARAMETERS] = start = self._parameters.ctypes.data
        for one in program.variables:
            if one.space != "shared":
                places[one.name] = module.storage(one).ctypes.data
        self.variables = [
            Area("parameters", Space.VARIABLE, start, self._parameters.size),
            *module.areas,
        ]

        rows = (
            ((value + places[symbol]) % 2 ** (64 if is_wide else 32)).to_bytes(
                8 if is_wide else 4, "little"
            )
            for value, is_wide, symbol in program.constants
        )
        self._constants = np.frombuffer(b"".join(row * _LANES for row in rows), np.uint8)
        self._code = np.frombuffer(program.code, np.int32).copy()  # the machine keeps hints in it
        self._local_sizes = np.array(program.local_sizes, np.uint32)

    def run(self, launch: LaunchRecord) -> None:
        record = _ProgramRecord(
            self._code.ctypes.data,
            self._constants.ctypes.data,
            self._constants.size,
            self._program.register_bytes,
            self._local_sizes.ctypes.data,
            self._local_sizes.size,
        )
        with machine().lock:
            start = self._parameters.ctypes.data
            for index, (offset, size) in enumerate(self._program.parameters):
                ctypes.memmove(start + offset, launch.arguments[index], size)
            machine().handle.machine_run(ctypes.byref(record), ctypes.byref(launch))

    def lines(self, site: int) -> list[str]:
        lines = self._program.sites[site] or ["the kernel"]
        return list(dict.fromkeys(one for one in lines if not _NOT_THEIRS.search(one))) or lines


def _as_written(symbol: str) -> str:
    """A function's variable is mangled with its own name last, after that name's length."""
    endings = (
        re.finditer(r"(?=[E_\w](\d+)([A-Za-z_]\w*?)(?:_\d)?$)", symbol)
        if symbol[:2] == "_Z"
        else ()
    )
    return next((one[2] for one in endings if int(one[1]) == len(one[2])), symbol)
