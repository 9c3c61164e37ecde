"""bf16 by `ldmatrix` and `mma`, with sums in f32."""

from pathlib import Path

from pytest_gemm import cuda_kernel
from reference_kernels.gpu.tiles import block_per_tile

matmul = cuda_kernel(Path(__file__).with_suffix(".cu"), "mma", grid=block_per_tile(128), block=256)
