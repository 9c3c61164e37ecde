"""The emulator gives CUDA's constructs the values that CUDA defines."""

import ml_dtypes
import numpy as np
import pytest

from tests.cuda.operands import integers

pytestmark = pytest.mark.usefixtures("gcc_alone")


def test_indices_cover_the_grid_and_launches_alternate_in_order(probe):
    kernel = probe(
        """__global__ void probe(int* turns, int* next) {
          const int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
          const int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
          __syncthreads();
          turns[block * 42 + thread] = atomicAdd(next, 1);
        }""",
        grid=(2, 3, 4),
        block=(7, 3, 2),
    )
    forward = list(range(24 * 42))
    for expected in (forward, forward[::-1]):
        turns = np.zeros(len(forward), "i")
        kernel(turns=turns, next=np.zeros(1, "i"))
        assert turns.tolist() == expected


def test_shuffles_and_votes(probe):
    expressions = {
        "__shfl_sync(~0u, t, 3)": lambda t: t // 32 * 32 + 3,
        "__shfl_sync(~0u, t, 11, 8)": lambda t: t // 8 * 8 + 3,
        "__shfl_up_sync(~0u, t, 2, 16)": lambda t: t - 2 if t % 16 >= 2 else t,
        "__shfl_down_sync(~0u, t, 5)": lambda t: t + 5 if t % 32 < 27 else t,
        "__shfl_xor_sync(~0u, t, 6)": lambda t: t ^ 6,
        "__shfl_xor_sync(~0u, t, 8, 8)": lambda t: t & ~8,
        "2 * __shfl_xor_sync(~0u, t * 0.5, 1)": lambda t: t ^ 1,
        "t % 32 < 4 ? __shfl_sync(15, t, 2) : -1": lambda t: t // 32 * 32 + 2 if t % 32 < 4 else -1,
        "__ballot_sync(~0u, t % 32 == 1 || t == 2)": lambda t: 6 if t < 32 else 2,
        "__any_sync(~0u, t == 40)": lambda t: t >= 32,
        "__all_sync(~0u, t != 40)": lambda t: t < 32,
        "__syncthreads_count(t % 4 == 0)": lambda t: 16,
        "__syncthreads_and(t != 40) + 2 * __syncthreads_or(t == 40)": lambda t: 2,
        "__dp4a(0x01ff0203, 0x01010101 * t, 1)": lambda t: 5 * t + 1,
    }
    body = "".join(f"out[{i} * 64 + t] = {text};\n" for i, text in enumerate(expressions))
    out = np.zeros((len(expressions), 64), "i")
    probe(f"__global__ void probe(int* out) {{ const int t = threadIdx.x;\n{body} }}")(out=out)
    expected = {text: [rule(t) for t in range(64)] for text, rule in expressions.items()}
    assert dict(zip(expressions, out.tolist(), strict=True)) == expected


@pytest.mark.parametrize(
    ("c_type", "name", "dtype"),
    [("half", "half", np.float16), ("nv_bfloat16", "bfloat16", ml_dtypes.bfloat16)],
)
def test_16_bit_floats_agree_with_numpy_on_every_value_and_tie(probe, c_type, name, dtype):
    kernel = probe(
        f"""#include <cuda_bf16.h>
        __global__ void probe(const {c_type}* x, float* wide, {c_type}* narrow, {c_type}* sum) {{
          const int i = blockIdx.x * 256 + threadIdx.x;
          const {c_type} next = x[(i + 1) % 65536];
          wide[i] = __{name}2float(x[i]);
          narrow[i] = __float2{name}(wide[i] / 2 + float(next) / 2);
          sum[i] = x[i] * next + x[i];
        }}""",
        grid=256,
        block=256,
    )
    x = np.arange(65536, dtype=np.uint16).view(dtype)
    wide, narrow, total = np.zeros(65536, "f"), np.zeros_like(x), np.zeros_like(x)
    kernel(x=x, wide=wide, narrow=narrow, sum=total)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(wide, x.astype("f"))
        ties = (wide / 2 + np.roll(wide, -1) / 2).astype(dtype)
        np.testing.assert_array_equal(narrow.astype("f"), ties.astype("f"))
        np.testing.assert_array_equal(total.astype("f"), (x * np.roll(x, -1) + x).astype("f"))


@pytest.mark.parametrize(
    ("element", "operand", "result", "dtypes", "shape"),
    [
        ("half", "half", "half", ("f2", "f2"), (32, 8, 16)),
        ("signed char", "signed char", "int", ("i1", "i4"), (16, 16, 16)),
        ("precision::tf32", "float", "float", ("f4", "f4"), (16, 16, 8)),
        ("double", "double", "double", ("f8", "f8"), (8, 8, 4)),
    ],
)
def test_wmma_with_column_major_matrices(probe, element, operand, result, dtypes, shape):
    m, n, k = shape
    kernel = probe(
        f"""#include <mma.h>
        using namespace nvcuda::wmma;
        __global__ void probe(const {operand}* a, const {operand}* b, {result}* c) {{
          fragment<matrix_a, {m}, {n}, {k}, {element}, row_major> fa;
          fragment<matrix_b, {m}, {n}, {k}, {element}, col_major> fb;
          fragment<accumulator, {m}, {n}, {k}, {result}> fc;
          load_matrix_sync(fa, a, {k});
          load_matrix_sync(fb, b, {k});
          load_matrix_sync(fc, c, {m}, mem_col_major);
          mma_sync(fc, fa, fb, fc);
          for (int i = 0; i < fc.num_elements; ++i) fc.x[i] *= 2;
          store_matrix_sync(c, fc, {m}, mem_col_major);
        }}""",
        block=32,
    )
    a, b, c = integers((m, k), dtypes[0]), integers((n, k), dtypes[0]), integers((n, m), dtypes[1])
    expected = 2 * (a.astype("d") @ b.T + c.T)
    if "tf32" in element:
        a *= 1 + 2**-12  # bits that tensor cores ignore
    kernel(a=a, b=b, c=c)
    np.testing.assert_array_equal(c.T, expected)


def test_counts_match_the_textbook(probe):
    kernel = probe(
        """__global__ void probe(const float* x, int stride) {
          __shared__ float4 quads[1024];
          ((float*)quads)[threadIdx.x * stride] = x[threadIdx.x * stride];
        }""",
        block=32,
    )
    x = integers((2048,), "f")
    counts = {stride: kernel.count(x=x, stride=stride) for stride in (0, 1, 2, 8, 32, 33)}
    assert {s: (c.global_load_sectors, c.bank_conflicts) for s, c in counts.items()} == {
        0: (1, 0),
        1: (4, 0),
        2: (8, 1),
        8: (32, 7),
        32: (32, 31),
        33: (32, 0),
    }
    assert {(c.global_loads, c.shared_stores) for c in counts.values()} == {(1, 1)}


def test_common_idioms_compile_and_raise_no_alarm(probe):
    kernel = probe(
        """#include <algorithm>
        #include <cassert>
        #include <cstdint>
        #include <cuda_fp16.h>
        #include <cuda_runtime.h>
        using namespace std;
        #define FLOAT4(x) (reinterpret_cast<float4*>(&(x))[0])
        extern __shared__ __align__(16) float pool[];
        __shared__ int everyones;
        inline __device__ __forceinline__ int depth(int n) { return n ? depth(n - 1) + 1 : 0; }
        template <class T, int N> __device__ T reversed(T value) {
          static __shared__ alignas(16) T slots[N];
          slots[threadIdx.x] = value;
          __syncthreads();
          return slots[N - 1 - threadIdx.x];
        }
        extern "C" {
        __global__ void probe(float* x) {
          extern __shared__ float rows[][4];
          __shared__ union { float whole; half halves[2]; } either[64];
          const dim3 where = threadIdx;
          const uint t = where.x;
          float local[4];
          FLOAT4(local) = FLOAT4(x[4 * t]);
          FLOAT4(pool[4 * t]) = FLOAT4(local);
          either[t].halves[1] = __float2half(2.f);
          if (t == 0) everyones = min(3, max(1, depth(t + 5)));
          __syncthreads();
        #pragma unroll 2
          for (int i = 0; i < 4; ++i) local[i] = rows[63 - t][i] * float(either[t ^ 1].halves[1]);
          local[0] = reversed<float, 64>(local[0]) + everyones;
          FLOAT4(x[4 * t]) = FLOAT4(local[0]);
        }}""",
        shared_bytes=1024,
    )
    x = integers((64, 4), "f")
    expected = 2 * x[::-1]
    expected[:, 0] = 2 * x[:, 0] + 3
    kernel(x=x)
    np.testing.assert_array_equal(x, expected)
