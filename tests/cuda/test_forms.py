"""A CUDA launcher or `__global__` function may be a gemv or a syrk."""

from pathlib import Path

import pytest

from pytest_gemm import UsageError, check, cuda_kernel

FORMS = Path(__file__).with_name("kernels") / "forms.cu"
BRIEFLY = {"level": "quick", "device": "emulated", "shapes": "37x37x5 3x3x40", "budget": 100}
BY_ROWS = {"grid": "ceil(m/32)", "block": "32"}


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("launch_gemv", {}),
        ("gemv", BY_ROWS),
        ("strided", BY_ROWS),
        ("syrk", {"grid": "ceil(n*n/32)", "block": "32"}),
    ],
)
def test_a_correct_kernel_passes(name, keys):
    report = check(f"{FORMS}:{name}", **BRIEFLY, **keys)
    assert report.passed, report


def test_a_grid_that_is_too_small_is_caught():
    report = check(f"{FORMS}:drops_the_last_rows", **BRIEFLY)
    assert "37x1x5" in report.findings[0].rerun


def test_cuda_kernel_asks_for_the_host_code_of_a_gemv():
    with pytest.raises(UsageError, match=r"is a gemv, so cuda_kernel\(\) needs `host` code"):
        cuda_kernel(FORMS, "gemv", grid=1, block=32).on_device("emulated")
