"""Builds timing jobs for functions in this process, without running the suite first."""

from pytest_gemm.kernels.kernel import Backend
from pytest_gemm.model.settings import Settings
from pytest_gemm.ops.product.shape import gemm_shape
from pytest_gemm.suite.api import target_for
from pytest_gemm.suite.opening import Suites
from pytest_gemm.timing.workload import Job

SHAPE = gemm_shape(3, 5, 7)


def job_for(function, backend=None, **declaration):
    target = target_for(function, {"dtypes": ["f32"], **declaration})
    suites = Suites(target, Settings(in_process=True))
    try:
        session = suites[0].session
        return Job.of(session.under(session.plan.but(backend=backend or Backend())), SHAPE)
    finally:
        suites.close()
