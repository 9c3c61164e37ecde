"""Deleting a barrier or an edge guard from a kernel is caught, in both thread orders."""

import shutil
from copy import copy

import pytest

from pytest_gemm import KernelFault
from tests.reference_kernels.gpu.ladder import LADDER, operands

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


@pytest.mark.parametrize(
    ("name", "file", "text", "occurrence", "replacement", "kind"), BARRIERS + WAITS + GUARDS
)
def test_mutant_is_caught(tmp_path, name, file, text, occurrence, replacement, kind):
    for path in FOLDER.glob("*.cu*"):
        shutil.copy(path, tmp_path)
    pieces = (tmp_path / file).read_text().split(text)
    assert len(pieces) > occurrence + 1, f"{file} no longer holds {text}"
    before, after = pieces[: occurrence + 1], pieces[occurrence + 1 :]
    (tmp_path / file).write_text(text.join(before) + replacement + text.join(after))

    mutant = copy(LADDER[name])
    mutant.path = tmp_path / f"{name}.cu"
    shape, padding = ((35, 40, 520), 0) if name in ("pipelined", "split_k") else ((35, 37, 69), 2)
    for _order in ("forward", "backward"):
        with pytest.raises(KernelFault, match=r"\.cuh?:\d+: ") as caught:
            mutant(*operands(name, *shape, padding))
        assert caught.value.kind == kind
