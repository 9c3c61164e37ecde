"""Runs launches under the watcher, and raises what it finds."""

import ctypes
import math
import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from pytest_gemm.cuda.emulator.areas import Area
from pytest_gemm.cuda.emulator.code import Code
from pytest_gemm.cuda.emulator.faults import explain
from pytest_gemm.cuda.emulator.records import LaunchRecord, Region, Space, Traffic
from pytest_gemm.cuda.launch import MAX_SHARED, Configuration
from pytest_gemm.kernels import arrays
from pytest_gemm.kernels.shim_boundary import recorded

_FLOATS = ("float16", "bfloat16", "float32", "float64")


class Counts:
    def __init__(self) -> None:
        self.totals = LaunchRecord().traffic

    @property
    def traffic(self) -> Traffic:
        return Traffic(*self.totals)


_counting: list[Counts] = []


@contextmanager
def counting() -> Iterator[Counts]:
    """Of every launch that is emulated meanwhile."""
    _counting.append(counts := Counts())
    try:
        yield counts
    finally:
        _counting.remove(counts)


class Watch:
    def __init__(self, overread: int = 0) -> None:
        self.overread = overread
        self._ran_forward: set[Code] = set()
        self._unwritten_read: Callable[[], Exception] | None = None

    def call(self, host: Callable[[], Any], arguments: Collection[object]) -> Any:
        """Reading unwritten shared memory is harmless until its NaN is in a result."""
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
        code: Code,
        configuration: Configuration,
        arguments: Sequence[int],
        memory: Sequence[Area],
    ) -> None:
        """`arguments` are the addresses of the values. Of areas that overlap, the first counts."""
        grid, block, shared_bytes = configuration
        _check_limits(code, configuration)
        areas = list(code.static_shared)
        if code.dynamic_shared is not None:
            dynamic = Area("dynamic shared memory", Space.SHARED, code.dynamic_shared, shared_bytes)
            areas.append(dynamic)
        areas += [*memory, *code.variables]
        regions = [area.region(self.overread if area in memory else 0) for area in areas]
        record = LaunchRecord(
            grid=grid,
            block=block,
            arguments=(ctypes.c_void_p * len(arguments))(*arguments),
            regions=(Region * len(regions))(*regions),
            region_count=len(regions),
            backward=code in self._ran_forward and not code.may_wait,
            counting=bool(_counting),
        )
        # Launches alternate between the two orders, so a result that depends on it shows.
        self._ran_forward ^= {code}
        code.run(record)
        for counts in _counting:
            counts.totals[:] = list(map(operator.add, counts.totals, record.traffic))
        if record.fault.problem:
            raise explain(record.fault, code, areas, block)
        if record.unwritten_read.problem and not self._unwritten_read:
            self._unwritten_read = partial(explain, record.unwritten_read, code, areas, block)


def _check_limits(code: Code, configuration: Configuration) -> None:
    threads = math.prod(configuration.block)
    if code.most_threads and threads > code.most_threads:
        raise ValueError(
            f"a block has {threads} threads, and its launch bound is {code.most_threads}"
        )
    if code.required_threads not in (None, threads):
        raise ValueError(f"a block has {threads} threads, and it requires {code.required_threads}")
    shared = configuration.shared_bytes + sum(area.size for area in code.static_shared)
    if shared > MAX_SHARED:
        raise ValueError(
            f"static and dynamic shared memory are {shared:,} bytes; a block has {MAX_SHARED:,}"
        )


def _has_unwritten_nan(value: object) -> bool:
    """It starts with 16 set bits, which arithmetic hands on and does not itself produce."""
    if not arrays.owner_of(value) or (array := arrays.to_numpy(value)).dtype.name not in _FLOATS:
        return False
    bits = array.view(f"u{array.itemsize}")
    return bool((bits >> (8 * array.itemsize - 16) == 0xFFFF).any())
