"""Deleting a barrier, a wait, a fence or an edge guard is caught, in both thread orders."""

import shutil
from copy import copy

import pytest

from pytest_gemm import KernelFault
from tests.reference_kernels.gpu.ladder import ASYNCHRONOUS, LADDER, aligned_operands, operands

FOLDER = LADDER["naive"].path.parent
BARRIER = "__syncthreads();"
WITH_BARRIERS = {
    "shared_product.cuh": "conflict_free",
    "fragments.cuh": "mma",
    "pipeline.cuh": "pipelined",
    **{f"{name}.cu": name for name in LADDER},
}
BARRIERS = [
    (name, file, BARRIER, occurrence, "", "state")
    for file, name in WITH_BARRIERS.items()
    for occurrence in range((FOLDER / file).read_text().count(BARRIER))
]
WAITS = [
    ("pipelined", "pipeline.cuh", '"n"(STAGES - 2)', 0, '"n"(STAGES - 1)', "state"),
    ("split_k", "split_k.cu", "    __threadfence();  // other", 0, "//", "state"),
]
GUARDS = [
    (name, file, guard, 0, replacement, "memory")
    for name, file, guard, replacement in [
        ("naive", "naive.cu", "!C.contains(row, col)", "col >= n"),
        ("coalesced", "coalesced.cu", "!C.contains(row, col)", "row >= m"),
        ("shared_tiled", "shared_product.cuh", "A.or_zero(row, p)", "*A.at(row, p)"),
        ("conflict_free", "shared_product.cuh", "if (inside) update", "update"),
        ("outer_product", "outer_product.cu", "if (C.contains(row, col))", ""),
        ("vectorized", "tiles.cuh", "&& (size_t)at(row, col) % 16 == 0", ""),
        ("warp_tiled", "quads.cuh", "if (C.contains(row, col + j))", ""),
        ("tensor_core", "tiles.cuh", " + int(16 / sizeof(T)) - 1", ""),
    ]
]

# By a pattern of the cause: the kernel, the file, the text that is replaced, and its replacement.
ASYNCHRONOUS_BUGS = {
    "missing proxy fence": [
        ("wgmma", "wgmma.cu", "fence_async_proxy();", ""),
        ("persistent", "tma_store.cuh", "fence_async_proxy();", ""),
    ],
    "before its wait": [
        ("wgmma", "wgmma.cu", "own.wait_for_all();\n  own.write", "own.write"),
        ("warp_specialized", "queue.cuh", "ring.wait_until_full(turn);", ""),
    ],
    "before its wait|missing wait": [
        ("tcgen05", "tcgen05.cu", "shared.accumulators.wait_until_full(tiles);", "")
    ],
    "while it is still (read|written)": [
        ("wgmma", "wgmma.cu", "    own.wait_for_all();", ""),
        ("tma", "tma.cu", "__syncthreads();  // both", "//"),
        ("tma", "tma.cu", "own.wait_for_previous();", ""),
        ("warp_specialized", "roles.cuh", "own.wait_for_previous();", ""),
        ("persistent", "queue.cuh", "arrive_in(lane())", "arrive_in(blockIdx.x % BLOCKS)"),
        ("persistent", "tma_store.cuh", "wait_group.read 1", "wait_group.read 2"),
        ("tcgen05", "tcgen05.cu", "shared.accumulators.wait_until_empty(tiles);", ""),
        ("tcgen05", "tcgen05.cu", BARRIER, "__syncwarp();"),
    ],
    "half-written": [
        ("wgmma", "wgmma.cu", BARRIER, ""),
        ("tcgen05", "tma_store.cuh", "__syncwarp();  // the panel", "//"),
    ],
    "data race|never initialised": [("tma", "tma.cu", "__syncthreads();  // the", "//")],
    "wrong phase": [
        ("tma", "tma.cu", "wait(step / STAGES)", "wait(0)"),
        ("warp_specialized", "queue.cuh", "ring.wait_until_empty(turn);", ""),
    ],
    "wrong byte count": [
        ("tma", "tma_load.cuh", "sizeof(Stage)", "sizeof(stage.b)"),
        ("tma", "tma_load.cuh", "sizeof(Stage)", "sizeof(Stage) + 16"),
    ],
    "wrong arrival count": [
        ("warp_specialized", "warp_specialized.cu", "init(MULTIPLYING_WARPS)", "init(4)"),
        ("warp_specialized", "warp_specialized.cu", "init(MULTIPLYING_WARPS)", "init(9)"),
    ],
    "swizzle mismatch": [("tma", "panels.cuh", "1ull << 62", "2ull << 62")],
    "deadlock": [("warp_specialized", "warp_specialized.cu", "give_up_registers();", "")],
    "may not have started": [("persistent", "persistent.cu", "sync_cluster();", BARRIER)],
    "exits while its cluster": [
        (name, "cluster.cuh", "queue.ring.drain(turn);", "") for name in ("persistent", "tcgen05")
    ],
    "not valid for tcgen05": [("tcgen05", "tensor_memory.cuh", "1ull << 46", "3ull << 46")],
    "without tcgen05.dealloc": [("tcgen05", "tcgen05.cu", "(warp == MULTIPLIER) free", "(0) free")],
}


def mutated(kernel, folder, file, text, occurrence, replacement):
    for path in FOLDER.glob("*.cu*"):
        shutil.copy(path, folder)
    pieces = (folder / file).read_text().split(text)
    assert len(pieces) > occurrence + 1, f"{file} no longer holds {text}"
    before, after = pieces[: occurrence + 1], pieces[occurrence + 1 :]
    (folder / file).write_text(text.join(before) + replacement + text.join(after))
    mutant = copy(kernel)
    mutant.path = folder / kernel.path.name
    return mutant


@pytest.mark.parametrize(
    ("name", "file", "text", "occurrence", "replacement", "kind"), BARRIERS + WAITS + GUARDS
)
def test_mutant_is_caught(tmp_path, name, file, text, occurrence, replacement, kind):
    mutant = mutated(LADDER[name], tmp_path, file, text, occurrence, replacement)
    shape, padding = ((35, 40, 520), 0) if name in ("pipelined", "split_k") else ((35, 37, 69), 2)
    for _order in ("forward", "backward"):
        with pytest.raises(KernelFault, match=r"\.cuh?:\d+: ") as caught:
            mutant(*operands(name, *shape, padding))
        assert caught.value.kind == kind


@pytest.mark.parametrize(
    ("cause", "name", "file", "text", "replacement"),
    [(cause, *bug) for cause, bugs in ASYNCHRONOUS_BUGS.items() for bug in bugs],
)
def test_asynchronous_mutant_is_named(tmp_path, cause, name, file, text, replacement):
    mutant = mutated(ASYNCHRONOUS[name].matmul, tmp_path, file, text, 0, replacement)
    # Tensor memory is reused only by a cluster's third piece.
    shape = (4200, 8, 8) if "accumulators" in text else (130, 256, 400)
    for _order in ("forward", "backward"):
        with pytest.raises(KernelFault, match=rf"\.cuh?:\d+: .*({cause})"):
            mutant(*aligned_operands(*shape))
