"""Every path through the packed kernel, in every dtype."""

import itertools
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from reference_kernels.cpu import tuning
from reference_kernels.cpu.blocking import choose_blocking
from reference_kernels.cpu.packed import matmul
from reference_kernels.cpu.tuning import MR, NR_BYTES, STAGE

from .operands import BF16, DTYPES, LAYOUTS, check_product, small_integers

NR = NR_BYTES // 4
every_format = pytest.mark.parametrize("dtype", DTYPES)
sixteen_bits = pytest.mark.parametrize("dtype", ["bfloat16", "float16"])


@every_format
def test_every_edge_tile(dtype):
    for m, n in itertools.product(range(1, MR + 2), range(1, NR + 2)):
        check_product(matmul, dtype, (m, n, 3), ("row", "row", "padded"), beta=(m + n) % 2)


@every_format
def test_every_layout_of_every_operand(dtype):
    for index, layouts in enumerate(itertools.product(LAYOUTS, repeat=3)):
        for shape in [(19, 53, 21), (1, 35, 37), (35, 1, 37)]:
            check_product(matmul, dtype, shape, layouts, at_end=index % 2 == 0)


@every_format
@pytest.mark.parametrize(
    "shape", [(21, 600, 1100), (3, 700, 300), (3300, 5, 530), (STAGE + 3, STAGE + 5, 2)]
)
def test_several_blocks(dtype, shape):
    for layouts in [("row", "row", "row"), ("col", "col", "row"), ("row", "col", "stepped")]:
        check_product(matmul, dtype, shape, layouts)


@every_format
def test_a_vector_times_a_wide_matrix(dtype):
    for n, k in itertools.product([NR + 1, 2 * tuning.ROW_OF_SUMS + 3], [0, 1, 8, 21]):
        for layouts in [("row", "row", "row"), ("stepped", "padded", "stepped")]:
            check_product(matmul, dtype, (1, n, k), layouts)


@every_format
def test_a_small_ragged_b_under_many_rows(dtype):
    for n in range(1, NR + 2):
        check_product(matmul, dtype, (MR * tuning.RAGGED_TILES + 1, n, 5))


def test_one_very_long_axis():
    for shape in set(itertools.permutations([2**21 + 1, 2, 2])):
        check_product(matmul, "float32", shape)


def test_broadcast_and_misaligned_operands():
    a = np.broadcast_to(small_integers((1, 300), "float32"), (70, 300))
    b = np.ndarray((300, 90), "float32", np.zeros(300 * 90 * 4 + 1, np.uint8), offset=1)
    b[...] = small_integers(b.shape, "float32")
    assert np.array_equal(matmul(a, b), a @ b)


@sixteen_bits
def test_every_16_bit_value_survives_widening_and_narrowing(dtype):
    values = np.arange(2**16, dtype=np.uint16).view(dtype).reshape(1, -1)
    result = matmul(np.ones((1, 1), dtype), values)
    assert np.array_equal(result.astype("float32"), values.astype("float32"), equal_nan=True)


@sixteen_bits
def test_16_bit_results_round_to_nearest_even_and_overflow(dtype):
    values = np.arange(2**16, dtype=np.uint16).view(dtype).reshape(1, -1)
    with np.errstate(all="ignore"):
        expected = (values.astype("float32") * 1.5).astype(dtype).astype("float32")
    result = matmul(np.full((1, 1), 1.5, dtype), values).astype("float32")
    assert np.array_equal(result, expected, equal_nan=True)


def test_a_nan_with_a_full_payload_stays_nan_in_bf16():
    alpha = np.uint64(0x7FFF_FFFF_FFFF_FFFF).view(np.float64)
    assert np.isnan(matmul(np.ones((1, 1), BF16), np.ones((1, 1), BF16), alpha=alpha))


@sixteen_bits
def test_16_bit_sums_are_not_rounded_between_blocks(dtype):
    b = np.zeros((3000, 2), dtype)
    b[[0, 1, -1]] = [[4096], [1], [-4096]]
    assert (matmul(np.ones((2, 3000), dtype), b) == 1).all()


@pytest.mark.parametrize("k", [1024, 5001, 140_000])
def test_int8_is_exact_past_24_bits_and_wraps_past_32(k):
    a = np.full((2, k), -128, np.int8)
    a[1] = 127
    expected = (a.astype(np.int64) @ a.T.astype(np.int64)).astype(np.int32)
    assert np.array_equal(matmul(a, a.T), expected)


def test_int8_takes_only_integer_scalars():
    a = np.ones((1, 1), np.int8)
    with pytest.raises(ValueError, match="alpha must be a 32-bit integer"):
        matmul(a, a, alpha=0.5)


@pytest.mark.parametrize("itemsize", [1, 2, 4, 8])
def test_packed_blocks_fit_their_buffers(itemsize):
    size, sides = max(itemsize, 4), [1, 7, 17, 255, 513, 1025, 4097, 2**21 + 1]
    for m, n, k in itertools.product(sides, repeat=3):
        blocking = choose_blocking(m, n, k, itemsize, False, False)
        assert blocking.mc * blocking.kc * size <= tuning.A_BLOCK_BYTES
        assert blocking.nc * blocking.kc * size <= tuning.B_BLOCK_BYTES
        assert blocking.kc * 128 * 128 <= 2**24


def test_a_new_thread_needs_under_64_mb():
    a = np.broadcast_to(np.ones(1, BF16), (6000, 6000))
    c = np.empty((6000, 8), BF16)
    matmul(a[:1], a[:, :1])
    tracemalloc.start()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(matmul, a, a[:, :8], c).result()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert tuning.A_BLOCK_BYTES < peak < 64 * tuning.MB
