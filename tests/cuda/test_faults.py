"""The emulator reports each CUDA bug with its kind and line, and accepts similar correct code."""

import re

import numpy as np
import pytest

from pytest_gemm import KernelFault, cuda_kernel
from tests.cuda.conftest import pass_through

# A single kernel holds every case, because compiling takes far longer than running.
PRELUDE = """#include <mma.h>
using namespace nvcuda;
__device__ float4 fours(float x) { return make_float4(x, x, x, x); }
__device__ float total(float4 v) { return v.x + v.y + v.z + v.w; }
__device__ int counter;
__constant__ float table[2] = {1, 2};
// The compiler removes a store or a load whose value is never used, so this function uses them.
template <class T> __device__ void keep(T* array) { asm volatile("" :: "l"(array) : "memory"); }
__global__ void probe(int which, const float* in, float* out) {
  __shared__ float s[64], second[64];
  __shared__ char bytes[64];
  __shared__ half halves[16 * 24];
  extern __shared__ float dynamic[];
  wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> tile;
  const int t = threadIdx.x, own = blockIdx.x * 64 + t;
"""

BUGS = {
    "out[own] = in[own + 1];": ("memory", r"reads 4 bytes, just past the end of in \(128\)"),
    "out[own - 1] = 1;": ("memory", "writes 4 bytes, 4 bytes before the start of out"),
    "out[own] = ((float*)4096)[t];": ("memory", "far from every operand"),
    "out[own] = ((float*)0)[t];": ("state", "traps"),  # nvcc compiles this load to a trap.
    "s[t + 1] = 1;": ("memory", "past the end of shared s$"),
    "second[t - 1] = 1; keep(second);": ("memory", "before the start of shared second"),
    "for (int i = t; i < 9999; i += 64) bytes[i] = 1;": ("memory", "end of shared bytes"),
    "dynamic[t + 1] = 1;": ("memory", "past the end of dynamic shared memory"),
    "((float*)in)[own] = 5;": ("memory", "which is an input"),
    "out[own] = total(*(float4*)(in + 1));": ("memory", "misaligned.*multiple of 16"),
    "if (own == 0) *(float4*)(out + 2) = fours(1);": ("memory", "misaligned.*byte 8 of out"),
    "if (own == 0) *(float4*)(out + 1) = {1, 2, 3, 4};": ("memory", "multiple of 16"),
    "if (t == 0) *(float2*)(s + 1) = make_float2(1, 2);": ("memory", "multiple of 8"),
    "if (t) s[t] = 1; __syncthreads(); out[own] = 0 * s[t] + 1;": (
        "memory",
        r"unwritten shared memory reaches the result.*thread \(0, 0, 0\).*byte 0 of shared s",
    ),
    "out[own] = __float2half(2 * __half2float(halves[t]));": ("memory", "unwritten.*halves"),
    "if (!blockIdx.x) dynamic[t] = 1; out[own] = dynamic[t];": ("memory", r"unwritten.*\(1, 0"),
    "wmma::load_matrix_sync(tile, halves + 8, 16);": ("memory", "multiple of 32"),
    "wmma::load_matrix_sync(tile, halves, 20);": ("memory", "dimension .* is 40 bytes"),
    "wmma::load_matrix_sync(tile, halves, 32);": ("memory", "past the end of shared halves"),
    "s[t] = t; out[own] = s[63 - t];": ("state", "data race.*shared s"),
    "s[t] = t; out[own] = s[t ^ 1];": ("state", "data race"),
    "s[t] = t; __syncwarp(); out[own] = s[t ^ 32];": ("state", "data race"),
    "s[t] = t; __syncwarp(0xffff << (t & 16)); out[own] = s[t ^ 16];": ("state", "data race"),
    "s[t] = 1; __syncthreads(); out[own] = s[0]; if (t == 9) s[0] = 2;": ("state", "data race"),
    "s[0] = t;": ("state", "data race.*wrote"),
    "bytes[t] = t; out[own] = ((int*)bytes)[t / 4];": ("state", "data race"),
    "out[t] += 1;": ("state", "which another block"),
    "if (t == 5) s[0] = 0; atomicAdd(s, 1.f);": ("state", "data race"),
    "halves[t] = 1; wmma::load_matrix_sync(tile, halves, 16);": ("state", "data race"),
    "if (t < 16) __syncthreads();\n else __syncthreads();": ("state", "waits at this barrier"),
    "if (t % 2) __syncwarp(); __syncthreads();": ("state", "never arrive"),
    "__syncwarp(1);": ("state", "leaves out its own lane"),
    "if (t % 2) wmma::load_matrix_sync(tile, halves, 16);": ("state", "all 32 lanes"),
    "wmma::load_matrix_sync(tile, halves + t % 2 * 16, 16);": ("state", "same arguments"),
    "assert(t != 7);": ("state", r"thread \(7, 0, 0\).*assertion"),
}

# Each of these leaves 1 in every element of `out`.
CORRECT = [
    "s[t] = 1; __syncthreads(); out[own] = s[63 - t];",
    "s[t] = 1; __syncwarp(); out[own] = s[t ^ 1];",
    "s[t] = 1; __syncwarp(0xffff << (t & 16)); out[own] = s[t ^ 8];",
    "s[t] = 1; __syncwarp(3 << (t & 30)); __syncwarp(5 << (t & 29)); out[own] = s[t ^ 3];",
    "s[t] = 0; __syncthreads(); bytes[t] = 1; out[own] = bytes[t];",
    "dynamic[t] = 1; __syncthreads(); out[own] = dynamic[63 - t];",
    "out[min(own * 2, 127)] = 1; out[min(own * 2 + 1, 127)] = 1;",
    "atomicAdd(out + t, 0.5f); atomicAdd(out + 127 - t, 0.5f);",
    "out[own] = 1; if (t % 3) return; __syncthreads();",
    # Whole warps may wait at different calls, as they do in warp-specialised kernels.
    "s[t] = 1; if (t < 32) __syncthreads();\n else __syncthreads(); out[own] = s[63 - t];",
    "out[own] = isnan(s[t]); __syncthreads(); s[t] = 0;",
    "atomicAdd(&counter, 1); out[own] = table[t % 2] - t % 2;",
    "if (own < 32) ((float4*)out)[own] = fours(total(((float4*)in)[own]) / 4);",
]

CASES = [*BUGS, *CORRECT]
BRANCHES = "".join(f"if (which == {index}) {{ {case} }}\n" for index, case in enumerate(CASES))
SOURCE = PRELUDE + BRANCHES + "}"


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    path = tmp_path_factory.mktemp("faults") / "cases.cu"
    path.write_text(SOURCE)
    return cuda_kernel(path, "probe", grid=2, block=64, shared_bytes=256, host=pass_through)


def run(kernel, case):
    memory = np.zeros(1024, np.float32)
    operand, out = memory[128:256], memory[512:640]
    operand[:] = 1
    try:
        kernel(which=CASES.index(case), **{"in": operand, "out": out})
        return out.copy()
    finally:
        out[:] = 0
        assert memory.sum() == 128, "the emulator must not make an illegal access"


@pytest.mark.parametrize("case", BUGS)
def test_a_bug_is_reported_with_its_line_in_both_thread_orders(kernel, case):
    kind, message = BUGS[case]
    first = SOURCE[: SOURCE.index(f"{{ {case} }}")].count("\n") + 1
    lines = range(first, first + case.count("\n") + 1)
    for _order in ("forward", "backward"):
        with pytest.raises(KernelFault, match=message) as caught:
            run(kernel, case)
        assert caught.value.kind == kind
        assert int(re.match(r".*?cases\.cu:(\d+): ", str(caught.value))[1]) in lines


@pytest.mark.parametrize("case", CORRECT)
def test_correct_code_is_accepted_in_both_thread_orders(kernel, case):
    for _order in ("forward", "backward"):
        assert run(kernel, case).tolist() == [1] * 128


# These cases need other operands, so they share a second kernel.
WITH_AN_INDEX = """__device__ float get(const float* x, int i) { return x[i]; }
__global__ void probe(const float* x, float* y, int i) {
  __shared__ volatile float unwritten[2];
  y[0] = 2 * get(x, i), y[1] = isnan(unwritten[0]);
}"""


@pytest.fixture(scope="module")
def indexing(tmp_path_factory):
    path = tmp_path_factory.mktemp("faults") / "indexing.cu"
    path.write_text(WITH_AN_INDEX)
    return cuda_kernel(path, "probe", grid=1, block=1, host=pass_through)


@pytest.mark.parametrize("bits", [0x7FC00000, 0xFFC00000, 0xFFFFFFFF])
def test_a_nan_from_an_operand_is_not_blamed_on_unwritten_memory(indexing, bits):
    x, y = np.array([bits], np.uint32).view("f"), np.zeros(2, "f")
    indexing(x=x, y=y, i=0)
    np.testing.assert_array_equal(y, [np.nan, 1])


def test_padding_is_out_of_bounds_unless_overread_is_declared(indexing):
    x, y = np.arange(24, dtype="f").reshape(3, 8)[:, :5], np.zeros(2, "f")
    with pytest.raises(KernelFault, match=r"padding after line 1 of x \(3×5\)"):
        indexing(x=x, y=y, i=13)
    lenient = indexing.declaring(overread=8)
    lenient(x=x, y=y, i=14)
    assert y[0] == 2 * 14
    with pytest.raises(KernelFault, match="padding after line 1"):
        lenient(x=x, y=y, i=15)


def test_a_bug_in_a_device_function_names_its_caller(indexing):
    with pytest.raises(KernelFault, match=r"indexing.cu:1: out of.*called from .*indexing.cu:4"):
        indexing(x=np.zeros(1, "f"), y=np.zeros(2, "f"), i=1)
