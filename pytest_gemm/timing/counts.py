"""Counts the memory traffic of one call. An emulated kernel gets this instead of a time."""

from dataclasses import asdict
from typing import Any

from pytest_gemm.model.settings import Target
from pytest_gemm.runner.call import call_for
from pytest_gemm.runner.opening import open_kernel
from pytest_gemm.timing.workload import Job

_SECTOR_BYTES = 32


def counts_of(target: Target, job: Job) -> dict[str, Any]:
    from pytest_gemm.cuda.emulator.checks import counting  # Most runs never need it.

    plan, kernel = job.plan, open_kernel(target, "emulated")
    call = call_for(plan, job.problems[0])
    arrays = {
        role: plan.backend.library.array(*operand.in_own_memory())
        for role, operand in call.operands.items()
    }
    kernel.call(plan.binding, call.arguments(arrays))  # An autotuner runs its first call twice.
    with counting() as counts:
        kernel.call(plan.binding, call.arguments(arrays))
    traffic = counts.traffic
    moved = _SECTOR_BYTES * (traffic.global_load_sectors + traffic.global_store_sectors)
    return {
        "dtype": plan.dtypes.name,
        "shape": str(job.shape),
        **asdict(traffic),
        "multiply_adds_per_byte": job.multiply_adds / max(moved, 1),
    }
