"""torch's quantised and grouped products on a CPU, each with its declaration."""

import torch

from pytest_gemm import kernel

BY_ROWS = {"a_scale": "f32:row", "b_scale": "f32:row"}


@kernel(
    dtypes="e4m3:bf16",
    **BY_ROWS,
    layouts={"a": "row", "b": "col", "a_scale": "row", "b_scale": "row"},
)
def scaled_mm(a, b, a_scale, b_scale, bias=None):
    return torch._scaled_mm(a, b, a_scale, b_scale, bias, out_dtype=torch.bfloat16)


int_mm = kernel(dtypes="i8:i32", args="a,b")(torch._int_mm)


@kernel(dtypes="bf16xi8:bf16", b_scale="bf16:row", transposed="b", scale_vectors=True)
def int8pack_mm(a, b, b_scale):
    return torch._weight_int8pack_mm(a, b, b_scale)


def pack_int4(b, b_scale, b_offset):
    packed = torch._convert_weight_to_int4pack_for_cpu(b.int().contiguous(), 1)
    return {"b": packed, "b_scale": torch.stack([b_scale, b_offset], -1).contiguous()}


@kernel(
    dtypes="bf16xu4:bf16",
    b_scale="bf16:32",
    b_zero=8,
    b_offset="bf16",
    transposed="b",
    prepare=pack_int4,
    multiple_of="1,16,32",
    layouts="row",
)
def int4pack_mm(a, b, b_scale):
    return torch._weight_int4pack_mm_for_cpu(a, b, 32, b_scale)


@kernel(dtypes="bf16", grouped="offsets", multiple_of="1,8,8", layouts="row", min_shape=1)
def grouped_mm(a, b, offs):
    return torch.nn.functional.grouped_mm(a, b, offs=offs)


@kernel(dtypes="f32", activation="gelu", transposed="b", layouts="row", min_shape=1)
def fused_linear(x, weight, bias=None):
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "gelu", [], "none")
