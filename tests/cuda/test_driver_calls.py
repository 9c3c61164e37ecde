"""C++ launchers build tensor maps and launch clusters, and are refused as CUDA refuses them."""

import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from pytest_gemm import check
from pytest_gemm.cuda.emulator.gpu import gpu
from pytest_gemm.cuda.emulator.model_choice import emulating, toward_the_named_gpu
from pytest_gemm.cuda.models import DEFAULT_MODEL, MODELS
from pytest_gemm.model.errors import GpuMove, NeedsAnotherGpu, Unsupported
from pytest_gemm.model.settings import Target
from pytest_gemm.runner.opening import open_kernel
from tests.cuda.operands import integers

SOURCE = Path(__file__).with_name("kernels") / "driver_calls.cu"
LAUNCHERS = re.findall(r"case \d+: return (\w+)", SOURCE.read_text())
ENCODE_LINE = SOURCE.read_text().partition("// encode")[0].count("\n") + 1
REASON = r"globalStrides\[0\] is 44 bytes, and it must be a multiple of 16"
REFUSAL = rf"cuTensorMapEncodeTiled failed at \S*driver_calls.cu:{ENCODE_LINE}:\s+{REASON}"


@pytest.fixture(scope="module")
def product_by(emulator):
    keys = {"args": "0,0,a,b,c,m,n,k", "gpu": "h100", "flags": "-lcuda"}
    with emulating(DEFAULT_MODEL):
        function = open_kernel(Target("any", f"{SOURCE}:any", keys), "emulated").function

    def product(name, form=0, k=12, model=MODELS["h100"]):
        a, b, c = (integers(shape, "f") for shape in ((9, k), (k, 10), (9, 10)))
        arguments = LAUNCHERS.index(name), form, a, b, c, 9, 10, k
        with emulating(model):
            gpu.call(lambda: function(*arguments), {"a": a, "b": b, "c": c})
        return c, a @ b

    return product


@pytest.mark.parametrize(
    ("name", "form"),
    [
        *(("finding_the_driver", way) for way in range(4)),
        ("replacing_the_address", 4),
        *(("in_clusters", size) for size in (1, 3, 8)),
        ("in_large_clusters", 16),
        ("pairs_in_a_grid", 6),
        ("pairs_as_clusters", 2),
        ("querying", 0),
    ],
)
def test_correct_launchers(product_by, name, form):
    np.testing.assert_array_equal(*product_by(name, form))


@pytest.mark.parametrize(
    ("name", "form", "ending"),
    [
        ("finding_the_driver", 0, "; then .*assertion `result == CUDA_SUCCESS` failed"),
        ("on_a_refusal", 0, "; then CUDA_ERROR_INVALID_VALUE"),
        ("on_a_refusal", 1, ""),
    ],
)
def test_a_launcher_that_gives_up_shows_why_its_map_was_refused(product_by, name, form, ending):
    with pytest.raises(RuntimeError, match=f"^{REFUSAL}{ending}$"):
        product_by(name, form, k=11)


def test_a_launcher_may_fall_back_when_its_map_is_refused(product_by):
    np.testing.assert_array_equal(*product_by("on_a_refusal", 3, k=11))


@pytest.mark.collection
def test_a_launcher_that_exits_shows_why_its_map_was_refused():
    keys = {"args": "1,2,a,b,c,m,n,k", "level": "quick", "shapes": "9x10x12 9x10x11"}
    report = check(f"{SOURCE}:any", device="emulated", **keys)
    assert "an sm_90 GPU" in str(report)
    assert re.search(REFUSAL, str(report))


def test_a_new_address_must_be_aligned(product_by):
    with pytest.raises(
        RuntimeError, match=r"cuTensorMapReplaceAddress failed .* it is 4 bytes past"
    ):
        product_by("replacing_the_address", 1)


def test_a_driver_function_that_has_no_shim_is_named_when_it_is_called(product_by):
    with pytest.raises(Unsupported, match="cannot run cuTensorMapEncodeIm2col"):
        product_by("with_im2col")


@pytest.mark.parametrize(
    ("name", "form", "message"),
    [
        ("in_clusters", 5, r"grid \(96, 1, 1\) is not a multiple of the cluster size \(5, 1, 1\)"),
        ("in_clusters", 12, "more than 8 blocks, which needs .*NonPortableClusterSizeAllowed"),
        ("in_large_clusters", 32, "a cluster has 1 to 16 blocks"),
        ("pairs_in_a_grid", 3, r"not a multiple of the cluster size \(2, 1, 1\)"),
        ("pairs_as_clusters", 4, r"the kernel requires \(2, 1, 1\)"),
    ],
)
def test_invalid_clusters(product_by, name, form, message):
    with pytest.raises(ValueError, match=message):
        product_by(name, form)


@pytest.mark.parametrize(("name", "form"), [("on_a_refusal", 0), ("in_clusters", 2)])
def test_tensor_maps_and_clusters_need_hopper(product_by, name, form):
    with pytest.raises((RuntimeError, ValueError), match="sm_90 or later, and the GPU is sm_89"):
        product_by(name, form, model=DEFAULT_MODEL)
    with pytest.raises(NeedsAnotherGpu, match="declare gpu=sm_90"):
        product_by(name, form, model=replace(DEFAULT_MODEL, is_provisional=True))


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["_Z4gemmI19MainloopSm90TmaGmmaE", "asm128"], "sm_90"),
        (["_Z4gemmI20MainloopSm100TmaUmma13SM90_TMA_LOADE"], "sm_100"),
    ],
)
def test_a_move_goes_to_the_gpu_for_which_the_kernels_are_named(names, expected):
    need = NeedsAnotherGpu(GpuMove("sm_90", "it builds a tensor map"))
    assert toward_the_named_gpu(need, names).move.gpu == expected


LINK_FOR_A_GPU = """
import sys
from pathlib import Path
from pytest_gemm.cuda.launchers import program
program.gpu.why_no_gpu, program.gpu.capability = lambda: None, lambda: "90"
built = program.CudaProgram(Path("kernel.cu").absolute(), Path.cwd(), [], ["-lcuda"], "cuda")
sys.exit(built.load(built.link(built.host_object(built.host_text()))).handle.initialise())
"""


@pytest.mark.collection
def test_a_gpu_links_to_a_driver_that_has_no_unversioned_name(source):
    folder = source(
        '#include <cuda.h>\nextern "C" [[gnu::visibility("default")]] int initialise() {'
        " return cuInit(0); }"
    ).parent
    build = ["cc", "-shared", "-Wl,-soname,libcuda.so.1", "-o", "libcuda.so.1", "-x", "c", "-"]
    subprocess.run(build, input=b"int cuInit(unsigned f) { return 42; }", cwd=folder, check=True)
    environment = {**os.environ, "LD_LIBRARY_PATH": str(folder)}
    command = [sys.executable, "-c", LINK_FOR_A_GPU]
    assert subprocess.run(command, cwd=folder, env=environment, check=False).returncode == 42
