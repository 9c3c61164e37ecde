"""A finding's script fills the padding between rows as the suite does."""

import re

import numpy as np
import pytest

from pytest_gemm import check
from tests.diagnosis.running import run_script


def reads_the_gaps(a, b):
    """It adds what follows each row of a padded A, times zero."""
    product = a.astype(np.float32) @ b.astype(np.float32)
    if a.strides[1] == a.itemsize and a.strides[0] > a.shape[1] > 0 and len(a) > 1:
        wider = np.lib.stride_tricks.as_strided(a.view(np.uint8), (1, a.shape[1] + 1), a.strides)
        product += 0 * wider.view(a.dtype)[0, -1].astype(np.float32)
    return product


@pytest.mark.parametrize(("name", "gap"), [("e4m3fnuz", 0x80), ("e4m3", 0xFF)])
def test_a_script_has_the_suites_nan_in_the_gaps(name, gap, tmp_path):
    target = f"{__name__}:reads_the_gaps"
    report = check(target, dtypes=f"{name}:f32", shapes="2x2x2", level="quick", in_process=True)
    script = report.findings[0].script
    assert re.search(rf"^a = place\(.*, {gap}\)$", script, re.MULTILINE)
    assert "AssertionError: nan" in run_script(script, tmp_path).stderr
