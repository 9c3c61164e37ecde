"""Runs CUDA and Triton kernels, either on a GPU or on the CPU under an emulator."""

from pytest_gemm.cuda.kernel import cuda_kernel

__all__ = ["cuda_kernel"]
