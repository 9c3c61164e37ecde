"""Tensor maps are built and refused by the documented rules of cuTensorMapEncodeTiled."""

import pytest

from pytest_gemm.cuda.emulator.tensor_maps import DataType, encode_tiled, rejection_of

VALID = {
    "data_type": DataType.BFLOAT16,
    "address": 4096,
    "sizes": [256, 100],
    "strides": [512],
    "box": [64, 8],
    "steps": [1, 1],
    "swizzle": 3,
}
PADDED = {"data_type": DataType.U4_ALIGN16B, "box": [128, 8]}
THREE_AXES = {"sizes": [8, 8, 8], "strides": [32, 256], "box": [8, 8, 8], "steps": [1, 1, 1]}


def test_a_map_holds_the_codes_of_ptx():
    tensor_map = encode_tiled(**VALID | {"swizzle": 4, "steps": [2, 3], "oob_fill": 1})
    assert (tensor_map.element, tensor_map.swizzle, tensor_map.atomicity) == (10, 3, 1)
    assert (tensor_map.address, tensor_map.last_axis, tensor_map.fills_with_nan) == (4096, 1, 1)
    assert (tensor_map.sizes[:2], tensor_map.strides[0]) == ([256, 100], 512)
    assert (tensor_map.box[:2], tensor_map.steps[:2]) == ([64, 8], [1, 3])


@pytest.mark.parametrize(
    "changes",
    [
        {"strides": [0]},
        {"strides": [16]},
        {"sizes": [2**32, 1]},
        {"sizes": [8, 2]},
        {"box": [256, 256], "swizzle": 0},
        {"box": [8, 8]},
        {"data_type": DataType.U4_ALIGN8B, "box": [256, 8]},
        PADDED,
        THREE_AXES | {"strides": [4096, 16]},
        THREE_AXES | {"interleave": 2, "swizzle": 1},
    ],
    ids=str,
)
def test_accepted_maps(changes):
    assert rejection_of(encode_tiled(**VALID | changes)) is None


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"data_type": 16}, "tensorDataType is 16"),
        ({"swizzle": 7}, "swizzle is 7"),
        ({"sizes": [8] * 6}, "tensorRank is 6"),
        ({"interleave": 1}, "an interleaved layout needs at least 3"),
        ({"address": 4104}, "aligned to 16 bytes, and it is 8 bytes past"),
        ({"sizes": [256, 0]}, "globalDim[1] is 0"),
        ({"strides": [520]}, "globalStrides[0] is 520 bytes, and it must be a multiple of 16"),
        ({"strides": [2**64 - 512]}, "globalStrides[0] is -512 bytes"),
        ({"strides": [2**40]}, "it must be 0 to 2^40 - 1"),
        ({"box": [64, 257]}, "boxDim[1] is 257"),
        ({"box": [4, 8]}, "has 8 bytes (boxDim[0] is 4), and it must have a multiple of 16"),
        ({"box": [128, 8]}, "CU_TENSOR_MAP_SWIZZLE_128B allows up to 128"),
        ({"steps": [1, 9]}, "elementStrides[1] is 9"),
        ({"data_type": DataType.UINT16, "oob_fill": 1}, "oobFill asks for NaN"),
        ({"data_type": DataType.U4_ALIGN8B, "sizes": [255, 8]}, "needs a multiple of 2"),
        (PADDED | {"address": 4112}, "aligned to 32 bytes"),
        (PADDED | {"sizes": [192, 8]}, "16U4_ALIGN16B needs a multiple of 128"),
        (PADDED | {"box": [64, 8]}, "boxDim[0] is 64"),
        (PADDED | {"swizzle": 6}, "does not allow CU_TENSOR_MAP_SWIZZLE_128B_ATOM_64B"),
        (THREE_AXES | {"interleave": 2}, "needs CU_TENSOR_MAP_SWIZZLE_32B"),
    ],
    ids=str,
)
def test_refused_maps(changes, reason):
    assert reason in rejection_of(encode_tiled(**VALID | changes))
