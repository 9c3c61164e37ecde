"""Faulty kernels, each with the kinds of finding that would be true of it."""

from pathlib import Path

from pytest_gemm import cuda_kernel

KINDS = {
    "stray_write": {"memory"},
    "illegal_address": {"crash", "memory"},
    "hang": {"hang"},
    "missing_barrier": {"state", "edge", "size", "memory", "interface"},  # a GPU shows only values
}
stray_write, illegal_address, hang, missing_barrier = (
    cuda_kernel(
        Path(__file__).with_suffix(".cu"),
        name,
        grid=lambda m, n, k: m * n // 256 + 1,
        block=256,
        shapes="2x3x4 20x21x9",
    )
    for name in KINDS
)
