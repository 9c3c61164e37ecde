"""Runs launches under the sanitizer, raises what it finds, and counts their memory traffic."""

import math
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from functools import partial
from typing import Any

from pytest_gemm.cuda.emulator.areas import Area, aligned_bytes
from pytest_gemm.cuda.emulator.faults import explain, remarks_on
from pytest_gemm.cuda.emulator.footprint import Footprint
from pytest_gemm.cuda.emulator.limits import blocks_per_multiprocessor, check_launch, resources_of
from pytest_gemm.cuda.emulator.ptx_code import PtxKernel
from pytest_gemm.cuda.emulator.records import LaunchRecord, Region, Space, Traffic
from pytest_gemm.cuda.emulator.tensor_cores import tensor_cores
from pytest_gemm.cuda.emulator.virtual_machine import virtual_machine
from pytest_gemm.cuda.launch import Configuration
from pytest_gemm.cuda.models import DEFAULT_MODEL, GpuModel
from pytest_gemm.kernels import arrays
from pytest_gemm.kernels.remarks import remark
from pytest_gemm.kernels.shim_boundary import recorded

_FLOATS = ("float16", "bfloat16", "float32", "float64")
_COUNTS = [field.name for field in fields(Traffic)]
_GRID_BARRIER_BYTES = 8  # Cooperative groups keep a size and a counter there.


class TrafficCounter:
    def __init__(self) -> None:
        self.totals: Counter[str] = Counter()

    @property
    def traffic(self) -> Traffic:
        return Traffic(*(self.totals[name] for name in _COUNTS))


_counters: list[TrafficCounter] = []


@contextmanager
def counting() -> Iterator[TrafficCounter]:
    """Add up the traffic of every launch that is emulated inside the `with` block."""
    _counters.append(counts := TrafficCounter())
    try:
        yield counts
    finally:
        _counters.remove(counts)


class Sanitizer:
    """Checks launches. `overread` is how many bytes a kernel may read past each row."""

    def __init__(
        self, overread: int = 0, model: GpuModel = DEFAULT_MODEL, benign_races: bool = False
    ) -> None:
        self.overread, self.model, self.benign_races = overread, model, benign_races
        self._ran_forward: set[PtxKernel] = set()
        self._unwritten_read: Callable[[], Exception] | None = None

    def call(self, host: Callable[[], Any], arguments: Collection[object]) -> Any:
        """Run host code, and raise if unwritten shared memory has reached one of its arrays.

        Reading such memory is harmless in itself, so the evidence is its NaN in a result.
        """
        if any(map(_has_unwritten_nan, arguments)):
            return host()
        self._unwritten_read = None
        result = host()
        if (fault := self._unwritten_read) and any(map(_has_unwritten_nan, [result, *arguments])):
            raise fault()
        return result

    @recorded
    def run(
        self,
        kernel: PtxKernel,
        configuration: Configuration,
        arguments: Sequence[int],
        memory: Sequence[Area],
        *,
        is_cooperative: bool = False,
        lists_accesses: bool = False,
    ) -> Footprint:
        """Run a launch that may access `memory`. Where areas overlap, the first one applies.

        `arguments` holds the address of each parameter's value.
        """
        grid, block, shared_bytes, cluster = configuration
        check_launch(kernel, configuration, self.model)
        dynamic = Area("dynamic shared memory", Space.SHARED, kernel.dynamic_shared, shared_bytes)
        areas = [*kernel.static_shared, dynamic, *memory, *kernel.variables, kernel.parameters]
        if is_cooperative:
            barrier = aligned_bytes(_GRID_BARRIER_BYTES)
            areas.append(Area.of_array("the grid's barrier", barrier, Space.VARIABLE))
        regions = [area.region(self.overread if area in memory else 0) for area in areas]
        # Whether waiting blocks deadlock depends on the real card, whatever the kernel was told.
        occupancy = blocks_per_multiprocessor(kernel, math.prod(block), shared_bytes, self.model)
        resident_blocks = max(occupancy, 1) * self.model.multiprocessors
        # Launches alternate between the two orders, to expose results that depend on it. But a GPU
        # starts blocks in order, so one that is not resident from the start may rely on that.
        must_be_in_order = kernel.may_wait and math.prod(grid) > resident_blocks
        record = LaunchRecord(
            grid=grid,
            block=block,
            cluster=cluster or kernel.required_cluster or (1, 1, 1),
            regions=(Region * len(regions))(*regions),
            region_count=len(regions),
            tensor_cores=tensor_cores(self.model.capability),
            asynchronous_tensor_cores=tensor_cores(self.model.capability, is_asynchronous=True),
            grid_barrier=areas[-1].begin if is_cooperative else 0,
            resident_blocks=resident_blocks,
            registers=resources_of(kernel).registers,
            cores=len(os.sched_getaffinity(0)),
            backward=kernel in self._ran_forward and not must_be_in_order,
            counting=bool(_counters),
            benign_races=self.benign_races,
            lists_accesses=lists_accesses,
        )
        self._ran_forward ^= {kernel}
        with virtual_machine().lock:
            kernel.run(record, arguments)
            footprint = Footprint.of(record, areas[:-1] if is_cooperative else areas)
        for counts in _counters:
            counts.totals.update({name: getattr(record.traffic, name) for name in _COUNTS})
        if record.fault.code:
            raise explain(record.fault, record, kernel, areas)
        for text in remarks_on(record, kernel):
            remark(text)
        if record.unwritten_read.code and not self._unwritten_read:
            self._unwritten_read = partial(explain, record.unwritten_read, record, kernel, areas)
        return footprint


def _has_unwritten_nan(value: object) -> bool:
    """Look for a NaN that starts with 16 set bits. Arithmetic keeps it, but never produces it."""
    if not arrays.owner_of(value) or (array := arrays.to_numpy(value)).dtype.name not in _FLOATS:
        return False
    bits = array.view(f"u{array.itemsize}")
    return bool((bits >> (8 * array.itemsize - 16) == 0xFFFF).any())
