"""Timing on a GPU, tested against a mock whose work is queued and takes a known time."""

import sys
import time
from types import SimpleNamespace

import pytest

from pytest_gemm.kernels import arrays
from pytest_gemm.kernels.arrays.interface import ArrayLibrary
from pytest_gemm.kernels.kernel import Backend
from pytest_gemm.report.timing_text import table
from pytest_gemm.timing.bench import timing_of
from pytest_gemm.timing.sampling import Effort, timer_for
from pytest_gemm.timing.workload import Workload
from tests.timing.jobs import job_for

KERNEL_MILLISECONDS = 4.0


class MockGpu(ArrayLibrary):
    """Kernels run on a stream of their own, so only a device-wide synchronise waits for them."""

    def __init__(self):
        self.now = self.queued = 0.0
        self.uploads = 0

    def matmul(self, a, b):
        self.queued += KERNEL_MILLISECONDS
        return a @ b

    def synchronise(self):
        self.now, self.queued = self.now + self.queued, 0.0

    def upload(self, memory):
        self.uploads += 1
        return memory.copy()

    def view(self, uploaded, view):
        return view.over(uploaded)

    def to_numpy(self, array):
        return array

    def as_module(self, library):
        gpu = self

        class Event:
            def __init__(self, enable_timing=library == "cupy"):
                assert enable_timing

            def record(self):
                self.recorded = gpu.now

            def synchronize(self):
                self.time = self.recorded

            def elapsed_time(self, end):
                return end.time - self.time

        if library == "torch":
            cuda = {"synchronize": self.synchronise, "get_device_name": lambda: "a GPU"}
        else:
            runtime = SimpleNamespace(
                deviceSynchronize=self.synchronise,
                getDevice=lambda: 0,
                getDeviceProperties=lambda index: {"name": b"a GPU"},
            )
            cuda = {"runtime": runtime, "get_elapsed_time": Event.elapsed_time}
        return SimpleNamespace(cuda=SimpleNamespace(Event=Event, **cuda), get_num_threads=lambda: 1)


@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_kernel_time_comes_from_events_and_transfers_are_apart(library, monkeypatch):
    gpu, job = MockGpu(), job_for(lambda a, b: a @ b, Backend(library, "cuda"))
    monkeypatch.setitem(sys.modules, library, gpu.as_module(library))
    monkeypatch.setattr(arrays, "library", lambda name, device: gpu)
    workload = Workload(gpu.matmul, job)
    uploads = gpu.uploads
    samples = Effort(seconds=0.02).sample(workload.call, workload.clock)
    workload.check()
    assert gpu.uploads == uploads

    timing = timing_of("mock", workload, samples, None)
    assert timing.seconds == pytest.approx(KERNEL_MILLISECONDS / 1e3)
    assert timing.hardware == "a GPU" and library in timing.roofline.method
    assert "with transfers" in table([timing])[0]

    uploads = gpu.uploads
    workload.call_with_transfers()
    assert gpu.uploads == uploads + 2


@pytest.mark.parametrize("backend", [Backend(), Backend("torch", "cpu"), Backend("jax", "cuda")])
def test_the_rest_use_the_hosts_clock(backend):
    assert timer_for(backend) is time.perf_counter
