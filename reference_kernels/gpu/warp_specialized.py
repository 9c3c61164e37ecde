"""A warp that loads and two warpgroups that multiply, joined by a queue of stages."""

from reference_kernels.gpu.panels import QUEUE_BYTES, instance_with_tma, tile_grid

matmul, matmul_f16 = (
    instance_with_tma(
        __file__, dtype, grid=tile_grid, block=384, shared_bytes=QUEUE_BYTES, flags=["-arch=sm_90a"]
    )
    for dtype in ("bf16", "f16")
)
