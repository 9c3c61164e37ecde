"""Tests the device `cuda` on a GPU if there is one, and otherwise over a fake CuPy."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks.mma_forms import FORMS
from pytest_gemm import Unavailable
from pytest_gemm.cuda import gpu
from pytest_gemm.cuda.nvrtc import compile_for_gpu
from pytest_gemm.kernels.kernel import Backend
from pytest_gemm.model.dtypes import parse_dtypes
from pytest_gemm.timing.roofline import roofline

HERE = Path(__file__).parent
KERNELS = HERE / "kernels" / "on_a_gpu.py"


@pytest.fixture(autouse=True)
def device(monkeypatch, source):
    try:
        compile_for_gpu(source("__global__ void empty() {}"), "empty", "sm_80")
    except Unavailable as reason:
        pytest.skip(str(reason))
    fake_cupy = str(HERE.parent / "fake_cupy") if gpu.why_no_gpu() else None
    path = (fake_cupy, os.environ.get("PYTHONPATH"), str(HERE.parents[1]))
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(filter(None, path)))


@pytest.fixture
def on_cuda(pytester):
    def run(target, *options):
        target = f"{KERNELS}:{target}" if "." not in target else target
        options += f"--gemm-impl={target}", "--gemm-device=cuda", "--gemm-level=quick"
        result = pytester.runpytest_subprocess(*options, "--gemm-report=report.json")
        assert result.ret in (0, 1), result.stderr.str()
        return json.loads((pytester.path / "report.json").read_text())["kernels"][0]

    return run


def in_python(script, **environment):
    command = [sys.executable, "-c", script]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


def test_a_kernel_passes_and_is_timed_by_events_into_an_output_that_it_is_given(on_cuda):
    options = "--gemm-bench", "--gemm-bench-baseline=none", "--benchmark-max-time=0.01"
    report = on_cuda("gpu.pipelined", "--gemm-shape=33x40x24", *options)
    (timing,) = report["timings"]
    assert report["verdict"] == "passed" and timing["device"] == "cuda"
    assert timing["seconds"] == pytest.approx(0.001) if gpu.why_no_gpu() else timing["seconds"] > 0


def test_a_struct_is_passed_by_value_and_nvcc_is_not_needed():
    result = in_python("""if True:
        import cupy, numpy as np
        from pytest_gemm.cuda import nvcc
        from reference_kernels.gpu.conv import conv2d
        nvcc.find_nvcc = lambda: None
        image, weight = (cupy.asarray(np.ones((1, 1, size, size), "f")) for size in (3, 2))
        print(conv2d(image, weight).get().ravel())""")
    assert result.stdout.strip() == "[4. 4. 4. 4.]", result.stderr


def test_tensor_maps_and_clusters_reach_the_driver():
    if not gpu.why_no_gpu() and gpu.capability() != "90":
        pytest.skip("the kernel needs an sm_90 GPU")
    script = """if True:
        import cupy, numpy as np
        from reference_kernels.gpu.persistent import matmul_f16
        a, b = (np.arange(rows * 8).reshape(rows, 8).astype("e") % 7 for rows in (130, 8))
        print((matmul_f16(cupy.asarray(a), cupy.asarray(b)).get() == a @ b).all())"""
    result = in_python(script, FAKE_CAPABILITY="90")
    assert result.stdout.strip() == "True", result.stderr


def test_a_kernel_for_another_gpu_is_skipped(pytester):
    if not gpu.why_no_gpu() and gpu.capability().startswith("10"):
        pytest.skip("this GPU runs the kernel")
    options = "--gemm-impl=gpu.naive", "--gemm-impl=gpu.tcgen*", "--gemm-device=cuda", "-rs"
    result = pytester.runpytest_subprocess(*options, "-k", "first_call or tcgen05")
    assert result.ret == 0 and "the flags ask for sm_100f" in result.stdout.str()


def test_the_run_on_a_gpu_leaves_out_kernels_for_another(tmp_path):
    if not gpu.why_no_gpu():
        pytest.skip("the list depends on the GPU")
    script = f"""if True:
        from pathlib import Path
        from benchmarks.gpu_run.steps import Run
        print(Run(Path("{tmp_path}/results.json"), 1, "gpu.t[cm]*", False)._runnable_kernels())"""
    result = in_python(script, FAKE_CAPABILITY="90")
    assert "gpu.tcgen05 skipped" in result.stdout and "['gpu.tma']" in result.stdout, result.stderr


def test_the_worker_has_ended_before_the_timing(on_cuda):
    options = "--gemm-bench", "--gemm-bench-baseline=none", "--benchmark-max-time=0.01"
    report = on_cuda("wants_the_gpu_to_itself", "--gemm-shape=3x4x5", *options)
    assert (report["verdict"], len(report["timings"])) == ("passed", 1)


def test_a_stream_parameter_gets_a_non_blocking_stream(on_cuda):
    report = on_cuda("wants_a_stream_of_its_own", "--gemm-shape=3x4x5", "-k", "listed")
    assert report["verdict"] == "passed"


def test_canaries_travel_to_the_device_and_back(on_cuda):
    (finding,) = on_cuda("stray_write", "--gemm-shape=3x4x5")["findings"]
    assert finding["kind"] == "memory" and "past the end of C" in finding["message"]


def test_an_error_that_stays_is_a_crash_and_the_run_recovers(on_cuda):
    report = on_cuda("illegal_address", "--gemm-shape=3x4x5", "--gemm-shape=3x4x9", "-k", "listed")
    (finding,) = report["findings"]
    assert finding["kind"] == "crash" and finding["shape"] == [3, 4, 9]
    assert "illegal" in in_python(finding["script"]).stderr.lower()


def test_an_output_that_the_kernel_allocates_is_poisoned(on_cuda):
    (finding,) = on_cuda("leaves_its_output_unset", "--gemm-shape=3x4x5")["findings"]
    assert "got nan" in finding["case"]


def test_the_fixture_has_canaries_too(pytester):
    pytester.makepyfile(
        "import numpy as np\n"
        "def test_it(gemm_kernel): gemm_kernel(np.ones((3, 5), 'f'), np.ones((5, 4), 'f'))"
    )
    options = (
        f"--gemm-impl={KERNELS}:stray_write",
        "--gemm-device=cuda",
        "test_the_fixture_has_canaries_too.py",
    )
    assert "past the end of C" in pytester.runpytest_subprocess(*options).stdout.str()


def test_the_comparison_of_mma_runs():
    rows = [
        json.loads(line)
        for line in in_python(
            "import runpy; runpy.run_module('benchmarks.mma_bits', run_name='__main__')"
        ).stdout.splitlines()
    ]
    assert len(rows) == len(FORMS) and all(row["whole"] == 1 for row in rows)


def test_nvrtc_takes_flags_and_the_headers_of_integer_types(source):
    path = source(
        "#include <cstdint>\n#include <stdint.h>\n#include <cuda_fp16.h>\n#include <mma.h>\n"
        "__global__ void probe(int8_t* x, uint64_t y) { *x = VALUE + y;"
        ' asm volatile("wgmma.fence.sync.aligned;"); }'
    )
    assert (
        "sm_90a"
        in compile_for_gpu(path, "probe", "sm_90", ["-DVALUE=3", "-O3", "-arch=sm_90a"]).ptx
    )


def test_a_jax_array_is_read_without_asking_for_the_cpu():
    pytest.importorskip("jax")
    script = """if True:
        import jax
        from pytest_gemm.kernels.arrays import to_numpy
        array = jax.numpy.ones(2)
        jax.devices = None  # as good as JAX_PLATFORMS=cuda, under which there is no CPU
        print(to_numpy(array))"""
    assert in_python(script).stdout.strip() == str(np.ones(2))


def test_tf32_has_no_peak_in_f32():
    assert roofline(Backend("cupy", "cuda"), parse_dtypes("f32"), multiplied_bits=11) is None


# It falls back to NumPy for host arrays, and its own code names no array library.
WITH_A_FALLBACK = """
import ctypes, sys
import cupy
from reference_kernels.gpu import coalesced

ctypes.CDLL("./extension.so")

def matmul(a, b):
    if a.ndim != 2 or a.dtype != "float32":
        raise ValueError("it takes f32 matrices")
    if type(a).__module__ == "numpy":
        return a @ b
    %s
"""


@pytest.mark.parametrize(
    ("on_the_gpu", "exit_code", "words"),
    [
        ("return coalesced.matmul(a, b)", 0, "called with cupy arrays on cuda"),
        ("return sys.modules['cupy'].zeros((a.shape[0], b.shape[1]), a.dtype)", 1, "on cuda"),
        ("raise TypeError('it takes host arrays')", 0, "the GPU (it refuses arrays there)"),
    ],
)
def test_a_kernel_with_device_code_is_judged_on_the_gpu(pytester, on_the_gpu, exit_code, words):
    pytester.makefile(".c", extension='[[gnu::section(".nv_fatbin")]] char device_code = 1;')
    subprocess.run(["cc", "-std=c2x", "-shared", "extension.c", "-o", "extension.so"], check=True)
    pytester.makepyfile(theirs=WITH_A_FALLBACK % on_the_gpu)
    result = pytester.runpytest_subprocess("--gemm-impl=theirs:matmul", "-k", "first_call")
    assert result.ret == exit_code and words in result.stdout.str()
