"""The kernel and case fixtures serve operations whose operands are not two matrices."""

import pytest

KERNELS = """
def syrk(A):
    return A @ A.T

def gemv(A, x):
    return A @ x
"""
USER_TEST = """
import pytest

@pytest.mark.gemm(op="{op}", device="cpu", dtypes="f32", layouts="row,col,padded", max_shape=5)
def test_product(gemm_kernel, gemm_case):
    result = gemm_kernel(**gemm_case.operands)
    gemm_case.check(result)
    with pytest.raises(AssertionError):
        gemm_case.check(result + 1)
"""


@pytest.mark.parametrize("op", ["syrk", "gemv"])
def test_a_users_test_can_call_the_kernel_on_a_case(project, op):
    project.pytester.makepyfile(blas=KERNELS, test_user=USER_TEST.format(op=op))
    outcomes = project.run("test_user.py", f"--gemm-impl=blas:{op}").parseoutcomes()
    assert outcomes.keys() == {"passed"} and outcomes["passed"] >= 8
