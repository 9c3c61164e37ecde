"""Hopper's asynchronous tensor cores, on tiles that ordinary code loads."""

from reference_kernels.gpu.panels import STAGE_BYTES, instance, tile_grid

matmul, matmul_f16 = (
    instance(
        __file__,
        dtype,
        grid=tile_grid,
        block=256,
        shared_bytes=2 * STAGE_BYTES,
        flags=["-arch=sm_90a"],
    )
    for dtype in ("bf16", "f16")
)
