"""Prints each kernel's memory traffic: `python -m reference_kernels.gpu.counts`."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

UP_TO_AMPERE = (
    *("naive", "coalesced", "shared_tiled", "conflict_free", "outer_product", "vectorized"),
    *("warp_tiled", "tensor_core", "mma", "swizzled", "pipelined", "split_k", "triton"),
)
ASYNCHRONOUS = ("wgmma", "tma", "warp_specialized", "persistent", "tcgen05")
RUNGS_BY_SHAPE = {"128x128x512": UP_TO_AMPERE, "256x256x512": ASYNCHRONOUS}
COLUMNS = {
    "global_loads": "global loads",
    "global_load_sectors": "their sectors",
    "shared_loads": "shared loads",
    "shared_stores": "shared stores",
    "bank_conflicts": "bank conflicts",
    "barriers": "barriers",
    "blocks": "blocks",
    "multiply_adds_per_byte": "multiply-adds per byte",
}


def table(shape: str) -> str:
    rungs = RUNGS_BY_SHAPE[shape]
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        options = [f"--gemm-impl=gpu.{name}" for name in rungs]
        options += ["--gemm-device=emulated", "--gemm-layout=row", f"--gemm-shape={shape}"]
        options += ["--gemm-level=quick", "--gemm-bench", f"--gemm-report={report}"]
        subprocess.run([sys.executable, "-m", "pytest", *options], cwd=folder, capture_output=True)
        kernels = json.loads(report.read_text("utf-8"))["kernels"]
    rows = [["kernel", *COLUMNS.values()], ["---", *["---:"] * len(COLUMNS)]]
    for kernel in sorted(kernels, key=lambda row: rungs.index(row["name"].removeprefix("gpu."))):
        for counts in kernel["counts"]:
            rows.append([f"`{kernel['name']}`", *(f"{round(counts[x], 2):,}" for x in COLUMNS)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


if __name__ == "__main__":
    print(*map(table, RUNGS_BY_SHAPE), sep="\n\n")
