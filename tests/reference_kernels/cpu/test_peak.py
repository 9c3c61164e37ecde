import itertools
from types import SimpleNamespace

import numpy as np
import pytest

from reference_kernels.cpu import peak
from reference_kernels.cpu.instructions import BF16_DOT, FMA


@pytest.mark.parametrize("threads", [1, 2])
def test_the_rate_counts_exactly_the_operations_that_ran(monkeypatch, threads):
    additions, fma_loop = [], peak.fma_loop

    def counting_loop(form):
        def spin(state, steps):
            before = state.sum()
            fma_loop(form)(state, steps)
            additions.append(state.sum() - before)

        return spin

    monkeypatch.setattr(peak, "fma_loop", counting_loop)
    monkeypatch.setattr(peak, "STEPS", 101)
    monkeypatch.setattr(peak, "time", SimpleNamespace(perf_counter=itertools.count().__next__))
    rate = peak.fma_peak_gflops(np.float32, threads)
    assert rate * 1e9 == pytest.approx(2 * sum(additions) / peak.REPEATS)


@pytest.mark.parametrize(
    ("dtype", "threads", "message"), [("int8", 1, "not int8"), ("float32", 0, "at least 1")]
)
def test_bad_arguments(dtype, threads, message):
    with pytest.raises(ValueError, match=message):
        peak.fma_peak_gflops(dtype, threads)


@pytest.mark.parametrize(("instruction", "ones"), [(FMA, 0x3F80_0000), (BF16_DOT, 0x3F80_3F80)])
def test_an_instructions_loop_does_the_operations_that_are_counted(instruction, ones):
    spin = peak.instruction_loop(instruction)
    [state] = spin.args
    state[-1] = np.uint32(ones).view(np.float32)
    spin(7)
    assert 2 * state[:-1].sum() == peak.operations_in(instruction, 7)
