"""Blackwell's tensor cores, with two tiles of sums in tensor memory."""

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
        stored_rows=32,
        grid=persistent_grid,
        block=192,
        cluster=CLUSTER,
        shared_bytes=OUTBOX_BYTES + QUEUE_BYTES + 1024,
        flags=["-arch=sm_100f"],
    )
    for dtype in ("bf16", "f16")
)
