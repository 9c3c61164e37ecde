"""Triton and Gluon compile for Hopper and Blackwell, and move to such a GPU if they need one."""

from pathlib import Path

import pytest

from pytest_gemm import check

pytest.importorskip("torch")
pytest.importorskip("triton")
pytestmark = pytest.mark.libraries

FILE = Path(__file__).with_name("kernels") / "newer_triton.py"
BRIEFLY = {"level": "quick", "shapes": "256x128x192", "dtypes": "f16:f32", "layouts": "row"}


def checked(name, **keys):
    keys |= {"alignment": 16, "budget": 100}
    return check(f"{FILE}:{name}", device="emulated", in_process=True, **BRIEFLY | keys)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("host_descriptors", "it uses tensor descriptors"),
        ("device_descriptors", "it uses tensor descriptors"),
        ("in_clusters", "it does not compile for sm_89"),
        ("in_gluon", "it uses wgmma"),
    ],
)
def test_a_kernel_moves_to_hopper(name, reason):
    report = checked(name)
    assert report.passed and f"an sm_90 GPU, because {reason}" in str(report), report


@pytest.mark.parametrize(
    ("name", "gpu"),
    [("host_descriptors", "sm_89"), ("host_descriptors", "sm_100"), ("cooperative", "sm_89")],
)
def test_a_named_gpu_is_kept(name, gpu):
    report = checked(name, gpu=gpu)
    assert report.passed and f"an {gpu} GPU" in str(report), report


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("with_an_invalid_map", "globalStrides[0] is 2,199,023,255,552 bytes"),
        ("with_too_little_scratch", "triton.set_allocator was given has 128 of"),
        ("cooperative_and_too_large", "10,000 blocks of a cooperative launch do not fit"),
    ],
)
def test_invalid_launches(name, message):
    assert message in checked(name).findings[0].message
