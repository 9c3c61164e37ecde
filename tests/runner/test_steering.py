"""The search for a Python kernel's own paths."""

import numpy as np
import pytest

from pytest_gemm.model.settings import Settings, Target
from pytest_gemm.suite.opening import Suites
from tests.faults.verdicts import ROOT


def narrow_band(a, b):
    (m, k), n = a.shape, b.shape[1]
    is_tall = 3 * m + n > 1700
    if is_tall and k % 29 == 0 and k > 0 and n < 7:
        return a[:, 1:] @ b[1:]
    return a @ b


def needs_a_layout_and_a_size(a, b, c, alpha, beta):
    if beta and b.strides[0] < b.strides[1] and 211 < len(b) * 3 < 229:
        alpha = 1
    c[...] = alpha * (a @ b) + (beta * c if beta else 0)


def behind_numpys_own_truth(a, b):
    if np.isnan(a).any() or len(a) not in range(2**40):
        return a @ b
    return a @ b + (1 if a.shape == (77, 13) else 0)


def right_on_each_path(a, b):
    if a.dtype == np.float64:
        return np.dot(a, b)
    if 300 < len(a) < 305:
        return np.concatenate([a[:7] @ b, a[7:] @ b])
    return a @ b


def steered(name):
    spec = f"{__name__}:{name}"
    suites = Suites(Target(spec, spec, directory=str(ROOT)), Settings())
    try:
        return [suites[0].run(one) for one in suites[0].requirements if one.on_paths]
    finally:
        suites.close()


@pytest.mark.parametrize(
    "name", ["narrow_band", "needs_a_layout_and_a_size", "behind_numpys_own_truth"]
)
def test_a_fault_on_a_rare_path_is_found(name):
    (result,) = steered(name)
    assert result.status == "failed"


def test_a_pass_names_the_lines_that_never_ran():
    (result,) = steered("right_on_each_path")
    assert result.status == "passed"
    assert result.run > 100
    line = right_on_each_path.__code__.co_firstlineno + 2
    assert f"test_steering.py:{line}" in result.unchecked


def straight(a, b):
    return a @ b


def test_a_kernel_with_no_branch_has_no_search():
    assert steered("straight") == []
