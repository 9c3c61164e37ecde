"""Persistent clusters of two blocks, which multicast B and store C by TMA."""

from reference_kernels.gpu.panels import (
    CLUSTER,
    OUTBOX_BYTES,
    QUEUE_BYTES,
    instance_with_tma,
    persistent_grid,
)

matmul, matmul_f16 = (
    instance_with_tma(
        __file__,
        dtype,
        stored_rows=16,
        grid=persistent_grid,
        block=384,
        cluster=CLUSTER,
        shared_bytes=OUTBOX_BYTES + QUEUE_BYTES,
        flags=["-arch=sm_90a"],
    )
    for dtype in ("bf16", "f16")
)
