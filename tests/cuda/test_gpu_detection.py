"""vLLM and TileLang find the emulated GPU, and their kernels get a verdict."""

from importlib.util import find_spec

import pytest

from pytest_gemm import UsageError, check
from tests.cuda.variants import Example

pytestmark = pytest.mark.libraries
needs_vllm = pytest.mark.skipif(not find_spec("vllm"), reason="vLLM is not installed")

FROM_VLLM = """
from vllm.platforms import current_platform
from vllm.triton_utils import HAS_TRITON, tl, triton
assert HAS_TRITON and current_platform.is_cuda() and current_platform.device_count() == 1
assert current_platform.get_device_capability() == (8, 0)
"""
TRITON_IMPORTS = "import triton\nimport triton.language as tl\n"
IN_TILELANG = """
import tilelang
import tilelang.language as T

@tilelang.jit(out_idx=[-1])
def product(m, n, k):
    @T.prim_func
    def main(
        a: T.Tensor((m, k), "float16"),
        b: T.Tensor((k, n), "float16"),
        c: T.Tensor((m, n), "float16"),
    ):
        with T.Kernel(T.ceildiv(n, 64), T.ceildiv(m, 64), threads=128) as (x, y):
            a_tile = T.alloc_shared((64, 32), "float16")
            b_tile = T.alloc_shared((32, 64), "float16")
            sums = T.alloc_fragment((64, 64), "float32")
            T.clear(sums)
            for step in T.Pipelined({steps}, num_stages=2):
                T.copy(a[y * 64, step * 32], a_tile)
                T.copy(b[step * 32, x * 64], b_tile)
                T.gemm(a_tile, b_tile, sums)
            T.copy(sums, c[y * 64, x * 64])
    return main

kernel = product(64, 64, 96)

def matmul(a, b):
    return kernel(a, b)
"""


@pytest.fixture
def in_triton(tmp_path, monkeypatch):
    example = Example("triton_kernel.py", tmp_path, monkeypatch)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")  # With that, vLLM skips its check of the driver.
    return example


@needs_vllm
def test_a_triton_kernel_that_imports_vllm_passes(in_triton):
    changes = {TRITON_IMPORTS: FROM_VLLM}
    assert in_triton.check(changes, in_process=False, shapes="2x3x4", gpu="a100").passed


@needs_vllm
def test_a_compiled_operator_of_vllm_is_a_usage_error(in_triton):
    changes = {TRITON_IMPORTS: f"{FROM_VLLM}torch.ops._C.cutlass_scaled_mm\n"}
    with pytest.raises(UsageError, match="vLLM's compiled operator cutlass_scaled_mm"):
        in_triton.check(changes, in_process=False, gpu="a100")


@pytest.mark.skipif(not find_spec("pynvml"), reason="nvidia-ml-py is not installed")
def test_nvml_reports_the_emulated_gpu_and_refuses_other_queries(in_triton):
    queries = (
        "import pynvml as n; n.nvmlInit(); handle = n.nvmlDeviceGetHandleByIndex(0)\n"
        "assert n.nvmlDeviceGetCudaComputeCapability(handle) == (8, 9)\n"
        "n.nvmlDeviceGetPowerUsage(handle)\n"
    )
    with pytest.raises(UsageError, match="no shim for nvmlDeviceGetPowerUsage"):
        in_triton.check({TRITON_IMPORTS: TRITON_IMPORTS + queries})


@pytest.mark.skipif(not find_spec("tilelang"), reason="TileLang is not installed")
@pytest.mark.parametrize(("steps", "is_correct"), [("k // 32", True), ("k // 32 - 1", False)])
def test_a_tilelang_kernel_gets_a_verdict(tmp_path, steps, is_correct):
    (tmp_path / "kernel.py").write_text(IN_TILELANG.format(steps=steps))
    keys = {"shapes": "64x64x96", "dtypes": "f16", "alignment": 16}
    report = check(f"{tmp_path}/kernel.py:matmul", level="quick", **keys)
    assert report.passed == is_correct
    assert bool(report.findings) != is_correct


@pytest.mark.skipif(not find_spec("tilelang"), reason="TileLang is not installed")
def test_a_tilelang_kernel_runs_on_hopper_with_flags_that_only_nvcc_takes(tmp_path):
    text = IN_TILELANG.format(steps="k // 32").replace("[-1])", '[-1], compile_flags=["-O3"])')
    (tmp_path / "kernel.py").write_text(text)
    keys = {"shapes": "64x64x96", "dtypes": "f16", "alignment": 16, "gpu": "h100"}
    assert check(f"{tmp_path}/kernel.py:matmul", level="quick", **keys).passed
