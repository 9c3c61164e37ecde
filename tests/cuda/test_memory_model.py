"""Blocks may communicate through fences and flags. Each way of getting that wrong is a finding."""

import re
from pathlib import Path

import numpy as np
import pytest

from pytest_gemm import KernelFault, cuda_kernel
from tests.cuda.conftest import pass_through

SOURCE = Path(__file__).with_name("kernels") / "between_blocks.cu"
FUNCTIONS = ("turns", "semaphore", "volatile_turns", "split_k", "last_block", "staging", "lock")
LINES = {
    line.rpartition("  // ")[2]: rf"\S*between_blocks\.cu:{number}\b"
    for number, line in enumerate(SOURCE.read_text().splitlines(), 1)
}
NARROW_ATOMIC = "an atomic with the scope of a block is not atomic between blocks"
VOLATILE = "volatile accesses are neither ordered nor atomic"

# A message names the lines with these labels in the source.
BUGS = {
    ("turns", 1): "{add}: data race.*which another block",
    ("turns", 2): "{add}: data race.*the fence at {narrow fence}.* has the scope of a block",
    ("turns", 3): "{add}: data race.*no __threadfence comes before the write at {signal}",
    ("turns", 4): "({narrow flag}|{add}): data race.*atomic.* the scope of a block",
    ("turns", 5): "{wait}: deadlock.*waits for a write at byte 0 of flags",
    ("turns", 6): "{add}: data race.*which another block wrote at {add}",
    ("semaphore", 1): "{guarded add}: data race.*no __threadfence",
    ("volatile_turns", 1): f"{{volatile turn}}: data race.*{VOLATILE}; no __threadfence",
    ("split_k", 1): f"{{volatile add}}: data race.*{VOLATILE}(; called|$)",
    ("split_k", 2): f"{{fenced add}}: data race.*{VOLATILE}",
    ("split_k", 3): f"{{narrow add}}: data race.*{NARROW_ATOMIC}",
    ("split_k", 4): f"{{integer add}}: data race.*{VOLATILE}",
    ("split_k", 5): "{late start}: data race.*which another block",
    ("last_block", 1): "{parts}: data race.*variable scratch.*no __threadfence",
    ("staging", 1): "{stage}: data race.*variable scratch, which another block",
    ("lock", 1): "{lock}: deadlock",
}


@pytest.fixture(scope="module")
def kernel():
    return cuda_kernel(SOURCE, "probe", grid=4, block=64, host=pass_through)


def run(kernel, function, bug):
    out, flags = np.zeros(64, np.float32), np.zeros(64, np.int32)
    kernel(which=FUNCTIONS.index(function), bug=bug, out=out, flags=flags)
    return out


@pytest.mark.parametrize("function", FUNCTIONS)
def test_blocks_that_synchronise_correctly_pass_in_both_orders(kernel, function):
    for _order in ("forward", "backward"):
        assert run(kernel, function, bug=0).tolist() == [4] * 64


@pytest.mark.parametrize(("function", "bug"), BUGS)
def test_a_bug_is_reported_with_its_line_and_cause_in_both_orders(kernel, function, bug):
    expected = BUGS[function, bug].format_map(LINES)
    for _order in ("forward", "backward"):
        with pytest.raises(KernelFault) as caught:
            run(kernel, function, bug)
        assert re.match(expected, str(caught.value)), caught.value
        assert caught.value.kind == ("hang" if "deadlock" in expected else "state")


def test_a_missing_barrier_after_a_wait_is_named_once_a_thread_has_waited(kernel):
    messages = []
    for _order in ("forward", "backward"):
        with pytest.raises(KernelFault) as caught:
            run(kernel, "turns", bug=1)
        messages.append(str(caught.value))
    cause = r"thread \(0, 0, 0\) of block \(\d, 0, 0\) waits for a flag, but no __syncthreads"
    assert any(re.search(cause, message) for message in messages)
