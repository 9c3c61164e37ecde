"""Runs one `mma` or `wmma` instruction per warp, on stacks of matrices."""

from collections.abc import Callable
from itertools import product
from math import prod
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from pytest_gemm.cuda.emulator.areas import Area
from pytest_gemm.cuda.emulator.checks import Sanitizer
from pytest_gemm.cuda.emulator.ptx_code import ptx_module
from pytest_gemm.cuda.emulator.records import Space
from pytest_gemm.cuda.launch import Configuration
from pytest_gemm.cuda.models import GpuModel

Array = NDArray[Any]
# Runs the kernel `one` of this PTX, with a warp for each row of the arrays. Returns the last array.
Device = Callable[[str, list[Array]], Array]

DTYPES = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "tf32": np.float32,
    "f32": np.float32,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "f64": np.float64,
    "s8": np.int8,
    "u8": np.uint8,
    "s32": np.int32,
}
FP8 = ("e4m3", "e5m2")
_PARTS = "abcd"
_WMMA_ALIGNMENT = 32


class _Fragment(NamedTuple):
    """The PTX for one matrix of an instruction."""

    registers: str
    declarations: str
    transfer: str  # loads A, B or C, and stores D


class Form(NamedTuple):
    """An instruction that computes D = A·B + C, with its shape and the PTX type of each matrix."""

    instruction: str
    m: int
    n: int
    k: int
    a: str
    b: str
    c: str
    d: str

    def __str__(self) -> str:
        name = "mma" if self.instruction == "mma" else "wmma.mma"
        omits_inputs = self.instruction == "wmma" and self.a == "f16"
        types = (self.d, self.c) if omits_inputs else (self.d, self.a, self.b, self.c)
        return f"{name}.sync.aligned.{self._shape}.row.col.{'.'.join(types)}"

    @property
    def capability(self) -> int:
        """The compute capability for which the PTX is written."""
        return 89 if self.a in FP8 else 80

    def shape_of(self, part: str) -> tuple[int, int]:
        return {"a": (self.m, self.k), "b": (self.k, self.n)}.get(part, (self.m, self.n))

    def dtype_of(self, part: str) -> np.dtype[Any]:
        return np.dtype(DTYPES[getattr(self, part)])

    def multiply(self, device: Device, a: Array, b: Array, c: Array) -> Array:
        """Return D for each matrix in these stacks, which are first converted to their dtypes."""
        d = np.zeros(c.shape, self.dtype_of("d"))
        stored = [
            aligned(matrices[:, *self._places(part)], self.dtype_of(part))
            for part, matrices in zip(_PARTS, (a, b, c, d), strict=True)
        ]
        d[:, *self._places("d")] = device(self._ptx, stored)
        return d

    @property
    def _shape(self) -> str:
        return f"m{self.m}n{self.n}k{self.k}"

    def _places(self, part: str) -> tuple[Array, Array]:
        """Return the row and the column of each element of a matrix, in the order of memory.

        For `mma`, memory holds the lanes' fragments in turn, with the layouts of the PTX manual.
        """
        rows, columns = self.shape_of(part)
        index = np.arange(rows * columns)
        if self.instruction == "wmma":
            return (index % rows, index // rows) if part == "b" else np.divmod(index, columns)
        lane, element = np.divmod(index, rows * columns // 32)
        group, thread = np.divmod(lane, 4)
        run_length = max(4 // self.dtype_of(part).itemsize, 1) if part in "ab" else 2
        run, offset = np.divmod(element, run_length)
        along, down = np.divmod(run, 1 if part == "b" else rows // 8)
        line, position = group + 8 * down, (4 * along + thread) * run_length + offset
        return (position, line) if part == "b" else (line, position)

    @property
    def _ptx(self) -> str:
        a, b, c, d = fragments = [self._fragment(part) for part in _PARTS]
        body = "\n".join(
            [
                *(fragment.declarations for fragment in fragments),
                *(fragment.transfer for fragment in (a, b, c)),
                f"{self} {d.registers}, {a.registers}, {b.registers}, {c.registers};",
                d.transfer,
            ]
        )
        return f""".version 8.7
.target sm_{self.capability}
.address_size 64
.visible .entry one(.param .u64 a, .param .u64 b, .param .u64 c, .param .u64 d) {{
.reg .u32 %lane, %warp;
mov.u32 %lane, %tid.x; mov.u32 %warp, %ctaid.x;
{body}
ret;
}}
"""

    def _fragment(self, part: str) -> _Fragment:
        type, address = getattr(self, part), f"%at_{part}"
        matrix_bytes = prod(self.shape_of(part)) * self.dtype_of(part).itemsize
        register_bytes = 8 if type == "f64" else 4
        count = matrix_bytes // 32 // register_bytes
        if self.instruction == "wmma" and type == "f16" and part in "ab":
            count = 8  # The fragment holds each element more than once.
        registers = [f"%{part}{index}" for index in range(count)]
        vector = f"{{{', '.join(registers)}}}"
        declarations = (
            f".reg .{type if type in ('f32', 'f64') else 'b32'} %{part}<{count}>;"
            f" .reg .u64 {address}; ld.param.u64 {address}, [{part}];"
            f" mad.wide.u32 {address}, %warp, {matrix_bytes}, {address};"
        )

        def move(load: str, store: str, data: str, place: str) -> str:
            return f"{store} [{place}], {data};" if part == "d" else f"{load} {data}, [{place}];"

        if self.instruction == "wmma":
            tail = f"{part}.sync.aligned.{'col' if part == 'b' else 'row'}.{self._shape}.{type}"
            moves = [move(f"wmma.load.{tail}", f"wmma.store.{tail}", vector, address)]
        else:
            tail = f"global.b{8 * register_bytes}"
            moves = [f"mad.wide.u32 {address}, %lane, {matrix_bytes // 32}, {address};"]
            moves += [
                move(f"ld.{tail}", f"st.{tail}", register, f"{address}+{register_bytes * index}")
                for index, register in enumerate(registers)
            ]
        return _Fragment(vector, declarations, "\n".join(moves))


def aligned(values: Array, dtype: np.dtype[Any]) -> Array:
    """Return a contiguous copy whose address is aligned as `wmma` requires."""
    size = values.size * dtype.itemsize
    memory = np.empty(size + _WMMA_ALIGNMENT, np.uint8)
    copy = memory[-memory.ctypes.data % _WMMA_ALIGNMENT :][:size].view(dtype).reshape(values.shape)
    copy[...] = values
    return copy


_SUMS = ("f16", "f32")
_WMMA_SHAPES = ((16, 16, 16), (32, 8, 16), (8, 32, 16))
# These are the forms whose sums a tensor core truncates.
TRUNCATING_FORMS = [
    *(Form("mma", 16, 8, k, "f16", "f16", sums, sums) for k in (8, 16) for sums in _SUMS),
    *(Form("mma", 16, 8, k, "bf16", "bf16", "f32", "f32") for k in (8, 16)),
    *(Form("mma", 16, 8, k, "tf32", "tf32", "f32", "f32") for k in (4, 8)),
    *(
        Form("mma", 16, 8, k, a, b, sums, sums)
        for k, a, b, sums in product((16, 32), FP8, FP8, _SUMS)
    ),
    *(
        Form("wmma", *shape, "f16", "f16", c, d)
        for shape, c, d in product(_WMMA_SHAPES, _SUMS, _SUMS)
    ),
    *(Form("wmma", *shape, "bf16", "bf16", "f32", "f32") for shape in _WMMA_SHAPES),
    Form("wmma", 16, 16, 8, "tf32", "tf32", "f32", "f32"),
]
FORMS = [
    *TRUNCATING_FORMS,
    *(
        Form("mma", m, 8, k, inputs, inputs, "s32", "s32")
        for m, k in ((8, 16), (16, 16), (16, 32))
        for inputs in ("s8", "u8")
    ),
    Form("mma", 8, 8, 4, "f64", "f64", "f64", "f64"),
]


def emulator(model: GpuModel) -> Device:
    def run(ptx: str, arrays: list[Array]) -> Array:
        pointers = np.array([array.ctypes.data for array in arrays], np.uint64)
        areas = [Area.of_array("an operand", array, Space.OUTPUT) for array in arrays]
        kernel = ptx_module(ptx).kernel("one")
        launch = Configuration((len(arrays[0]), 1, 1), (kernel.required_threads or 32, 1, 1), 0)
        arguments = [pointers.ctypes.data + 8 * index for index in range(len(arrays))]
        Sanitizer(model=model).run(kernel, launch, arguments, areas)
        return arrays[-1]

    return run


def have_same_bits(first: Array, second: Array) -> Array:
    """Compare each pair of elements. Any two NaNs are equal, and the two zeros are not."""
    unsigned = f"u{first.itemsize}"
    both_nan = (first != first) & (second != second)
    return np.asarray((first.view(unsigned) == second.view(unsigned)) | both_nan)
