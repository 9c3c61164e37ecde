"""A user's own tests, which use each documented attribute of each fixture."""

import numpy as np
import pytest


def test_gemm_shape(gemm_shape):
    assert tuple(gemm_shape) == (gemm_shape.m, gemm_shape.n, gemm_shape.k)


def test_conv_shape(conv_shape):
    names = "n c k h w r s stride_h stride_w dilation_h dilation_w groups top bottom left right"
    assert list(conv_shape[:16]) == [getattr(conv_shape, name) for name in names.split()]


def test_layouts(gemm_layout, gemm_strides, request):
    assert set(request.node.callspec.id.split("-")) == {gemm_layout, gemm_strides}


@pytest.mark.gemm(dtypes=["bf16:f32"])
def test_dtype(gemm_dtype):
    assert (gemm_dtype.input.name, gemm_dtype.output.name) == ("bfloat16", "float32")


def test_device(gemm_device):
    assert gemm_device.name == "cpu"
    assert gemm_device.to_numpy(gemm_device.asarray(np.eye(2))).tolist() == [[1, 0], [0, 1]]


@pytest.mark.gemm(dtypes="f32", layouts="row")
@pytest.mark.parametrize("gemm_shape", [(2, 3, 4)])
def test_gemm(gemm_kernel, gemm_case):
    assert (gemm_case.a.shape, gemm_case.b.shape) == ((2, 4), (4, 3))
    gemm_case.check(gemm_kernel(gemm_case.a, gemm_case.b))
    with pytest.raises(AssertionError):
        gemm_case.check(gemm_case.expected + 1)


@pytest.mark.gemm(dtypes="f32", layouts="row", shapes="mb1ic2ih4oc2kh3")
def test_conv(conv_kernel, conv_case):
    conv_case.check(conv_kernel(conv_case.a, conv_case.b, bias=None, **conv_case.parameters))
    with pytest.raises(AssertionError):
        conv_case.check(conv_case.expected + 1)


@pytest.mark.gemm(dtypes="i8:i32", layouts="row", shapes="2x3x4", b_zero=1)
def test_quantised(gemm_case):
    assert {"a", "b"} <= gemm_case.operands.keys() & gemm_case.unpacked.keys()
