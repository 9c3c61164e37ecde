"""Builds plans without a worker. Their kernels are never called."""

from pytest_gemm.cases.plan import Plan
from pytest_gemm.kernels.kernel import as_kernel
from pytest_gemm.model.settings import Settings, Target


def matmul(a, b, out=None, bias=None):
    raise NotImplementedError


def plan_for(function=matmul, settings=None, **declaration):
    kernel = as_kernel(function, Target("kernel", "kernels:kernel", declaration))
    return Plan.of(kernel.description, Settings(**(settings or {})))
