"""The ladder's speeds beside those of cuBLAS, from the results of a run."""

from collections.abc import Iterator
from typing import Any

from pytest_gemm.model.timing import Timing

SQUARE = "4096x4096x4096"
# cuBLAS on tensor cores, which gpu.cublas in f32 does not use. It is timed outside the suite,
# since it may add up in 16 bits, and a kernel with a finding gets no figure there.
CUBLAS_BF16 = "cuBLAS through torch"
# What is set against what at the square shape, and the share that it should reach.
TARGETS = (
    ("f32", ("gpu.cublas", "f32"), 0.9),
    ("bf16:f32", (CUBLAS_BF16, "bf16"), 0.6),
    ("bf16", (CUBLAS_BF16, "bf16"), 0.9),
)


def rates(results: dict[str, Any]) -> dict[tuple[str, str], float]:
    """GFLOP/s at the square shape, by kernel and format."""
    kernels = (kernel for one in results.get("bench", {}).values() for kernel in one["kernels"])
    timings = (Timing.from_data(data) for kernel in kernels for data in kernel["timings"])
    found = {(one.kernel, one.dtype): one.gflops for one in timings if one.shape == SQUARE}
    if seconds := results.get("bf16_seconds"):
        found[CUBLAS_BF16, "bf16"] = 2 * 4096**3 / seconds / 1e9
    return found


def table(results: dict[str, Any]) -> Iterator[str]:
    """As the manual shows it."""
    measured = rates(results)
    yield f"| on {results['hardware']}, at 4096³ | format | GFLOP/s | of cuBLAS | target |"
    yield "|---|---|--:|--:|--:|"
    for dtype, library, target in TARGETS:
        ours = [key for key in measured if key[1] == dtype and key != library]
        for key in ours:
            share = f"{measured[key] / measured[library]:.0%}" if library in measured else ""
            wanted = f"{target:.0%}" if key == max(ours, key=measured.__getitem__) else ""
            yield f"| `{key[0]}` | {dtype} | {measured[key]:,.0f} | {share} | {wanted} |"
