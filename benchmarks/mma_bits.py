"""One `mma` of each shape, on the emulator and on a GPU, from the same PTX and the same bits."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from pytest_gemm.cuda.emulator.areas import Area
from pytest_gemm.cuda.emulator.checks import Sanitizer
from pytest_gemm.cuda.emulator.ptx_code import ptx_module
from pytest_gemm.cuda.emulator.records import Space
from pytest_gemm.cuda.launch import Configuration

Array = NDArray[Any]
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
WARPS = 256


class Form(NamedTuple):
    m: int
    k: int
    factors: str
    sums: str

    def __str__(self) -> str:
        types = f"{self.sums}.{self.factors}.{self.factors}.{self.sums}"
        return f"m{self.m}n8k{self.k}.row.col.{types}"

    @property
    def elements(self) -> list[tuple[int, Any]]:
        """How many a lane holds of A, B and C, and their types."""
        counts = self.m * self.k // 32, self.k // 4, self.m // 4
        types = self.factors, self.factors, self.sums
        return [(count, DTYPES[type]) for count, type in zip(counts, types, strict=True)]

    @property
    def ptx(self) -> str:
        """A kernel of one warp a block, whose lanes each read their registers from three arrays."""
        size, lines, vectors = 8 if self.sums == "f64" else 4, [], []
        for name, (count, dtype) in zip("abc", self.elements, strict=True):
            length = count * np.dtype(dtype).itemsize
            registers = [f"%{name}{index}" for index in range(length // size)]
            type = (
                self.sums if name == "c" and self.sums != "f16" else "f64" if size == 8 else "b32"
            )
            lines += [f".reg .{type} %{name}<4>; .reg .u64 %at_{name};"]
            lines += [f"ld.param.u64 %at_{name}, [{name}];"]
            lines += [f"mad.wide.u32 %at_{name}, %lane, {length}, %at_{name};"]
            lines += [
                f"ld.global.b{8 * size} {x}, [%at_{name}+{size * i}];"
                for i, x in enumerate(registers)
            ]
            vectors.append(f"{{{', '.join(registers)}}}")
        lines.append(f"mma.sync.aligned.{self} {vectors[2]}, {', '.join(vectors)};")
        lines += [
            f"st.global.b{8 * size} [%at_c+{size * i}], {x};" for i, x in enumerate(registers)
        ]
        body = "\n".join(lines)
        return f""".version 8.7
.target sm_{89 if self.factors[0] == "e" else 80}
.address_size 64
.visible .entry one(.param .u64 a, .param .u64 b, .param .u64 c) {{
.reg .u32 %lane, %block;
mov.u32 %lane, %tid.x; mov.u32 %block, %ctaid.x; mad.lo.u32 %lane, %block, 32, %lane;
{body}
ret;
}}
"""


FORMS = [
    *(Form(16, k, "f16", sums) for k in (8, 16) for sums in ("f16", "f32")),
    *(Form(16, k, "bf16", "f32") for k in (8, 16)),
    *(Form(16, k, "tf32", "f32") for k in (4, 8)),
    *(Form(16, 32, factors, "f32") for factors in ("e4m3", "e5m2")),
    *(
        Form(m, k, factors, "s32")
        for m, k in ((8, 16), (16, 16), (16, 32))
        for factors in ("s8", "u8")
    ),
    Form(8, 4, "f64", "f64"),
]


def emulated(form: Form, a: Array, b: Array, c: Array) -> Array:
    """Each array has a row for each lane."""
    arrays = [np.ascontiguousarray(a), np.ascontiguousarray(b), c.copy()]
    pointers = np.array([one.ctypes.data for one in arrays], np.uint64)
    areas = [Area.of_array("an operand", one, Space.OUTPUT) for one in arrays]
    launch = Configuration((len(a) // 32, 1, 1), (32, 1, 1), 0)
    arguments = [pointers.ctypes.data + 8 * index for index in range(3)]
    Sanitizer().run(ptx_module(form.ptx).kernel("one"), launch, arguments, areas)
    return arrays[2]


def on_a_gpu(form: Form, a: Array, b: Array, c: Array) -> Array:
    import cupy

    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "one.ptx")).write_text(form.ptx)
        kernel = cupy.RawModule(path=str(path)).get_function("one")
    arrays = [cupy.asarray(one.view(np.uint8)) for one in (a, b, c)]
    kernel((len(a) // 32,), (32,), tuple(np.uint64(one.data.ptr) for one in arrays))
    return np.asarray(arrays[2].get().view(c.dtype))


def comparisons() -> Iterator[dict[str, Any]]:
    """The share of equal results: on whole numbers, which shows the layout, and on normal data."""
    rng = np.random.default_rng(0)
    draws = {"whole": lambda shape: rng.integers(0, 4, shape), "normal": rng.standard_normal}
    for form in FORMS:
        shares = {}
        for name, draw in draws.items():
            operands = [draw((32 * WARPS, count)).astype(dtype) for count, dtype in form.elements]
            shares[name] = float((emulated(form, *operands) == on_a_gpu(form, *operands)).mean())
        yield {"shape": str(form), **shares}


if __name__ == "__main__":
    import json

    for one in comparisons():
        print(json.dumps(one), flush=True)
