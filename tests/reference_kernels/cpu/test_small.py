"""Which small products take the fast path, and which are left to the general one."""

import itertools

import numpy as np
import pytest

from reference_kernels.cpu import small
from reference_kernels.cpu.arguments import checked
from reference_kernels.cpu.formats import NATIVE_FORMATS
from reference_kernels.cpu.isa import ISA
from reference_kernels.cpu.tuning import MR

from .operands import LAYOUTS, check_product, small_integers


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_width_up_to_eight_vectors(dtype):
    for m, n in itertools.product([1, MR, 2 * MR + 3], range(1, 8 * ISA.lanes(4) + 2)):
        check_product(small.attempt, dtype, (m, n, 5), alpha=2.0, beta=float(n % 2))


def test_every_layout():
    for layouts in itertools.product(LAYOUTS, repeat=3):
        check_product(small.attempt, "float32", (17, 64, 9), layouts, 2.0, -1.0)


@pytest.mark.parametrize("shape", [(3, 4, 5), (3, 4, 0)])
def test_c_is_made_when_it_is_absent(shape):
    m, n, k = shape
    a, b = small_integers((m, k), "float32"), small_integers((k, n), "float32")
    np.testing.assert_array_equal(small.attempt(a, b, None, 1.0, 0.0), a @ b, strict=True)


@pytest.mark.parametrize("step", [1, -1])
def test_one_shared_element_is_declined_and_a_neighbour_is_not(step):
    memory, other = np.ones(12, "float32")[::step], np.ones((2, 2), "float32")
    operand = memory[4:8].reshape(2, 2)
    for pair in [(operand, other), (other, operand)]:
        for start, declined in [(0, False), (1, True), (7, True), (8, False)]:
            c = memory[start : start + 4].reshape(2, 2)
            assert (small.attempt(*pair, c, 1.0, 0.0) is None) == declined


def test_a_product_that_could_use_threads_is_declined_untouched():
    a, c = np.ones((200, 200), "float32"), np.zeros((200, 200), "float32")
    assert small.attempt(a, a, c, 1.0, 0.0) is None
    assert not c.any()


def test_the_long_way_copies_a_block_of_cs_matrix_only_if_they_overlap():
    whole = np.ones((64, 64))
    beside, across, c = whole[32:, :32], whole[1:33, 1:33], whole[32:, 32:]
    a, b, _, _ = checked(beside, across, c, 1.0, 0.0, NATIVE_FORMATS)
    assert a is beside
    assert not np.shares_memory(b, whole)
