"""Kernels with bugs in remainders, corners, later blocks, fast paths and empty shapes."""

import numpy as np

from tests.faults.collection import faulty
from tests.faults.parts import TILES, product, sums, update, whole


def _without_the_tail(block):
    def matmul(a, b):
        kept = whole(len(b), block) or len(b)
        return product(a[:, :kept], b[:kept])

    return matmul


@faulty("edge")
def drops_the_k_remainder(rng):
    return _without_the_tail(rng.choice(TILES))


@faulty("edge", dtypes="bf16")
def drops_the_k_remainder_in_bf16(rng):
    return _without_the_tail(rng.choice((16, 32, 64)))


@faulty("edge", dtypes="i8:i32")
def drops_the_k_remainder_in_int8(rng):
    return _without_the_tail(rng.choice((4, 16, 64)))


@faulty("edge", dtypes="e4m3")
def drops_the_k_remainder_in_fp8(rng):
    return _without_the_tail(rng.choice((16, 32)))


@faulty("edge")
def drops_the_last_cache_block(rng):
    return _without_the_tail(rng.choice((300, 500, 640, 1536, 4800)))


@faulty("edge", dtypes="f16")
def drops_the_last_term_of_long_sums(rng):
    threshold = rng.randrange(300, 3000)
    return lambda a, b: product(a[:, :-1], b[:-1]) if len(b) > threshold else product(a, b)


@faulty("edge")
def overlaps_the_k_remainder(rng):
    """It steps back to load a full vector, and does not mask what it has already added."""
    block = rng.choice((4, 8, 16))

    def matmul(a, b):
        full = whole(len(b), block)
        if full in (0, len(b)):
            return product(a, b)
        return product(a[:, :full], b[:full]) + product(a[:, -block:], b[-block:])

    return matmul


@faulty("edge")
def forgets_one_case_of_the_unrolled_tail(rng):
    block = rng.choice((8, 12, 16))
    left = rng.randrange(2, block)
    return lambda a, b: product(a[:, :-1], b[:-1]) if len(b) % block == left else product(a, b)


@faulty("edge")
def skips_the_remainder_rows(rng):
    block = rng.choice(TILES)

    def matmul(a, b, out):
        rows = whole(len(a), block) or len(a)
        out[:rows] = product(a[:rows], b)

    return matmul


@faulty("edge")
def zeroes_the_remainder_columns(rng):
    block = rng.choice(TILES)

    def matmul(a, b):
        c = product(a, b)
        c[:, whole(c.shape[1], block) or c.shape[1] :] = 0
        return c

    return matmul


@faulty("edge")
def skips_the_corner_tile(rng):
    height, width = rng.choice(TILES), rng.choice(TILES)

    def matmul(a, b):
        c = product(a, b)
        rows, columns = whole(len(c), height), whole(c.shape[1], width)
        if rows and columns:
            c[rows:, columns:] = 0
        return c

    return matmul


@faulty("edge")
def wrong_when_every_axis_is_ragged(rng):
    blocks = [rng.choice(TILES) for _ in range(3)]

    def matmul(a, b):
        c, sizes = product(a, b), (len(a), *b.shape)
        if all(size > block and size % block for size, block in zip(sizes, blocks, strict=True)):
            c[-1, -1] -= a[-1, -1] * b[-1, -1]
        return c

    return matmul


@faulty("edge")
def second_k_block_reuses_the_first_panel(rng):
    block = rng.choice((96, 200, 256, 384, 500))

    def matmul(a, b):
        packed = np.array(b)
        second = packed[block : 2 * block]
        second[...] = b[: len(second)]
        return product(a, packed)

    return matmul


@faulty("edge")
def second_column_block_starts_one_early(rng):
    block = rng.choice((120, 500, 640, 2040, 4800))

    def matmul(a, b):
        c = product(a, b)
        c[:, block:] = c[:, block - 1 : -1].copy()
        return c

    return matmul


@faulty("edge")
def skips_a_row_between_blocks(rng):
    block = rng.choice((72, 144, 168, 500))

    def matmul(a, b):
        c = product(a, b)
        c[block :: block + 1] = 0
        return c

    return matmul


@faulty("size")
def fast_path_for_whole_tiles_loses_a_step(rng):
    block = rng.choice((32, 64, 128))

    def matmul(a, b):
        if any(size % block for size in (len(a), *b.shape)):
            return product(a, b)
        return product(a[:, :-4], b[:-4])

    return matmul


@faulty("edge")
def row_vector_path_drops_its_tail(rng):
    short = _without_the_tail(rng.choice(TILES))
    return lambda a, b: short(a, b) if len(a) == 1 else product(a, b)


@faulty("edge")
def column_vector_path_skips_rows(rng):
    block = rng.choice(TILES)

    def matmul(a, b):
        c = product(a, b)
        if c.shape[1] == 1 and len(c) > block:
            c[whole(len(c), block) :] = 0
        return c

    return matmul


@faulty("edge")
def outer_product_path_repeats_a_row(rng):
    block = rng.choice((2, 4, 8))
    return lambda a, b: product(a[np.arange(len(a)) % block] if len(b) == 1 else a, b)


@faulty("edge", dtypes="c64")
def conjugates_the_remainder_columns(rng):
    block = rng.choice((4, 6, 8))

    def matmul(a, b):
        packed, full = np.array(b), whole(b.shape[1], block) or b.shape[1]
        packed[:, full:] = packed[:, full:].conj()
        return product(a, packed)

    return matmul


@faulty("empty")
def empty_sum_leaves_the_output(rng):
    def matmul(a, b, out):
        if len(b):
            out[...] = product(a, b)

    return matmul


@faulty("empty")
def empty_sum_returns_old_memory(rng):
    old = rng.uniform(1, 9)
    return lambda a, b: product(a, b) if len(b) else np.full((len(a), b.shape[1]), old, a.dtype)


@faulty("empty")
def empty_sum_ignores_beta(rng):
    return lambda a, b, c, alpha, beta: update(c, sums(a, b), alpha, beta if len(b) else 0)


@faulty("empty")
def empty_sum_skips_a_column_major_output(rng):
    def gemm(a, b, c, alpha, beta):
        if len(b) or c.strides[0] >= c.strides[1]:
            update(c, sums(a, b), alpha, beta)

    return gemm


@faulty("empty")
def empty_result_has_the_wrong_shape(rng):
    return lambda a, b: product(a, b) if len(a) else np.empty((0, 0), a.dtype)
