"""Compiling: what is refused and how, what is absent, and the cache."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from pytest_gemm import KernelFault, Unavailable, UsageError
from pytest_gemm.cuda import gpu
from pytest_gemm.model.declaration import declared_keys

pytestmark = pytest.mark.usefixtures("gcc_alone")

SET_ONE = "__global__ void probe(int* x) { *x = 1; }"


@pytest.mark.parametrize(
    ("body", "rest", "reason"),
    [
        ("*x = missing;", "", r"does not compile(?s:.*)kernel.cu:1:\d+: error: 'missing'"),
        ('asm("mov.u32 %0, %%laneid;" : "=r"(*x));', "", "cannot run inline PTX"),
        ('float y; asm("mov.f32 %0, 1.0;" : "=f"(y)); *x = y;', "", "cannot run inline PTX"),
        ("__threadfence();", "", "cannot run memory fences"),
        ("", "#include <cooperative_groups.h>", "cannot run cooperative groups"),
        ("", "void go() { probe<<<1, 1>>>(0); }", "cannot run host code"),
        ("__shared__ int s[12289]; s[*x] = 1; *x = s[0];", "", "49,156 bytes of shared memory"),
    ],
)
def test_what_cannot_run_is_named(probe, body, rest, reason):
    kernel = probe(f"__global__ void probe(int* x) {{ {body} }}\n{rest}\n")
    with pytest.raises(UsageError, match=reason):
        kernel.on_device("emulated")


def test_missing_compiler_is_named(probe, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Unavailable, match=r"needs g\+\+"):
        probe(SET_ONE).on_device("emulated")


def test_without_a_gpu_cuda_is_unavailable_and_the_default_is_emulated(probe):
    if gpu.why_absent() is None:
        pytest.skip("this machine has a GPU")
    kernel = probe(SET_ONE)
    with pytest.raises(Unavailable, match=r"no GPU was found|needs CuPy"):
        kernel.on_device("cuda")
    assert declared_keys(kernel.on_device(None))["device"] == "emulated"


def test_a_changed_header_is_compiled_again(probe, tmp_path):
    kernel = probe('#include "value.h"\n__global__ void probe(int* x) { *x = VALUE; }')
    x = np.zeros(1, "i")
    for value in (1, 2):
        (tmp_path / "value.h").write_text(f"#define VALUE {value}\n")
        kernel.on_device("emulated")(x=x)
        assert x[0] == value


def test_threads_may_share_a_kernel(probe):
    kernel = probe(
        """__global__ void probe(int* x) {
          __shared__ int s[64];
          s[threadIdx.x] = x[blockIdx.x * 64 + threadIdx.x];
          __syncthreads();
          x[blockIdx.x * 64 + threadIdx.x] = s[63 - threadIdx.x];
        }""",
        grid=1000,
    ).on_device("emulated")
    before = np.arange(4 * 64000, dtype="i").reshape(4, 1000, 64)
    after = before.copy()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda x: kernel(x=x), after))
    np.testing.assert_array_equal(after, before[..., ::-1])


def test_importing_the_package_does_not_load_the_adapter():
    code = "import sys, pytest_gemm; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_refusal_names_only_what_the_kernel_has(probe):
    kernel = probe("__global__ void probe(int* x) { *x = missing; /* cudaMalloc, asm, cublas */ }")
    with pytest.raises(UsageError, match="does not compile under the emulator"):
        kernel.on_device("emulated")


def test_the_limits_of_a_launch_hold(probe):
    bounded = "#define MOST 16\n__global__ void __launch_bounds__(2 * MOST) probe(int* x) {}"
    with pytest.raises(ValueError, match="its launch bound is 32"):
        probe(bounded)(x=np.zeros(1, "i"))
    roomy = "__global__ void probe(int* x) { __shared__ int s[9000]; s[*x] = 1; *x = s[0]; }"
    with pytest.raises(ValueError, match="static and dynamic shared memory are 236,000 bytes"):
        probe(roomy, shared_bytes=200_000)(x=np.zeros(1, "i"))


def test_a_struct_may_be_named_by_typedef_and_dp4a_may_be_unsigned(probe):
    text = """typedef struct { uint32_t* x; unsigned y; } param_t;
        __global__ void probe(param_t p) { *p.x = __dp4a(p.y, p.y, SOME); }"""
    probe(text, block=1, flags="-DSOME=1u")(x=(x := np.zeros(1, "u4")), y=0xFF)
    assert x[0] == 255 * 255 + 1


def test_an_overrun_of_a_local_array_is_named(probe):
    text = """__global__ void probe(int* x) {
        int own[4]; for (int i = 0; i < *x; ++i) own[i] = i; x[1] = own[x[1]]; }"""
    with pytest.raises(KernelFault, match="outside a local array"):
        probe(text, block=1)(x=np.array([5, 0], "i"))
