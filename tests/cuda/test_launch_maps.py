"""Host code passes tensor maps to a `cuda_kernel`, which may be launched in clusters."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from pytest_gemm import KernelFault, UsageError, cuda_kernel
from tests.cuda.conftest import pass_through
from tests.cuda.operands import integers

SOURCE = Path(__file__).parent / "kernels" / "mapped.cu"
BOX = (1, 2, 16)


def host(launch, source, target, box=BOX, swizzle=0, writable=True):
    maps = {
        "from": launch.tensor_map(source, box, swizzle=swizzle),
        "to": launch.tensor_map(target, box, swizzle=swizzle, writable=writable),
    }
    launch((), **maps, bytes=np.prod(box) * source.itemsize)


copy_box = cuda_kernel(SOURCE, "copy_box", grid=1, block=1, host=host, gpu="sm_90")


@pytest.mark.parametrize(
    ("dtype", "swizzle"), [(np.float32, 64), (np.int16, 32), (ml_dtypes.float8_e4m3fn, 0)]
)
def test_a_box_follows_the_axes_of_its_array(dtype, swizzle):
    source, target = integers((3, 4, 48), dtype)[:, :, :32], np.zeros((3, 4, 32), dtype)
    expected = target.copy()
    expected[:1, :2, :16] = source[:1, :2, :16]
    copy_box(source, target, swizzle=swizzle)
    np.testing.assert_array_equal(target, expected)


def test_the_stride_of_an_axis_of_size_one_is_ignored():
    source, target = integers((1, 1, 3), "f"), integers((1, 1, 4), "f")
    copy_box(source, target)
    assert target.ravel().tolist() == [*source.ravel(), 0]


def test_a_mapped_array_is_an_input_unless_it_is_writable():
    with pytest.raises(KernelFault, match=r"mapped\.cu:\d+: .*to \(1×2×16\)") as caught:
        copy_box(integers(BOX, "f"), integers(BOX, "f"), writable=False)
    assert caught.value.kind == "memory"


@pytest.mark.parametrize(
    ("source", "keys", "reason"),
    [
        (integers((1, 2, 5), "f"), {}, "20 bytes, and it must be a multiple of 16"),
        (integers(BOX, "f", offset=1), {}, "aligned to 16 bytes"),
        (integers((1, 0, 16), "f"), {}, r"globalDim\[1\] is 0"),
        (integers(BOX, "f")[:, :, ::2], {}, "contiguous last axis"),
        (integers(BOX, "D"), {}, "elements of complex128"),
        (integers(BOX, "f"), {"box": (2, 16)}, "does not fit an array"),
        (integers(BOX, "f"), {"swizzle": 32}, "allows up to 32"),
        (integers(BOX, "f"), {"swizzle": 3}, "0, 32, 64 or 128 bytes"),
    ],
)
def test_a_refused_map_says_why(source, keys, reason):
    with pytest.raises(ValueError, match=reason):
        copy_box(source, integers(BOX, "f"), **keys)


def test_a_map_parameter_needs_host_code_that_makes_a_map():
    array, launch = integers(BOX, "f"), {"grid": 1, "block": 1, "gpu": "sm_90"}
    with pytest.raises(UsageError, match="takes a CUtensorMap, so cuda_kernel"):
        cuda_kernel(SOURCE, "copy_box", **launch)(array, array)
    with pytest.raises(ValueError, match=r"from is a CUtensorMap, so pass it launch\.tensor_map"):
        cuda_kernel(SOURCE, "copy_box", **launch, host=pass_through)(
            **{"from": array, "to": array, "bytes": 0}
        )


def test_blocks_are_grouped_into_clusters_and_the_grid_may_fill_the_gpu():
    def fill_the_gpu(launch):
        out = launch.zeros((launch.multiprocessors,), "int32")
        launch((launch.multiprocessors,), out=out)
        return out

    ranks = cuda_kernel(
        SOURCE, "ranks", grid=int, block=1, cluster=4, host=fill_the_gpu, gpu="h100"
    )
    assert ranks().tolist() == [0, 1, 2, 3] * 4
