"""The example in docs/cuda.md has the bug that the page says, and no other."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

from pytest_gemm import KernelFault
from tests.cuda.operands import integers

PAGE = Path(__file__).parents[2] / "docs" / "cuda.md"


def listing(language):
    return re.search(rf"```{language}\n(.*?)```", PAGE.read_text(), re.DOTALL)[1]


def test_example_races_until_it_has_a_second_barrier(tmp_path):
    source, plan = tmp_path / "sgemm.cu", tmp_path / "sgemm.py"
    source.write_text(listing("cuda"))
    plan.write_text(listing("python"))
    a, b = integers((20, 40), "f"), integers((40, 18), "f")
    with pytest.raises(KernelFault) as caught:
        runpy.run_path(str(plan))["matmul"](a, b)
    assert str(caught.value).replace(f"{tmp_path}/", "").split() == listing("text").split()

    source.write_text(listing("cuda").replace("Bs[p][x];", "Bs[p][x]; __syncthreads();"))
    np.testing.assert_array_equal(runpy.run_path(str(plan))["matmul"](a, b), a @ b)
