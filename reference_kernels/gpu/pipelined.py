"""Three stages of tiles, filled by `cp.async`."""

from pathlib import Path

from pytest_gemm import cuda_kernel
from reference_kernels.gpu.tiles import block_per_tile

matmul = cuda_kernel(
    Path(__file__).with_suffix(".cu"), "pipelined", grid=block_per_tile(128), block=256
)
