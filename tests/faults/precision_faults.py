"""Kernels whose operands, sums or outputs have fewer bits than their dtypes promise."""

import numpy as np

from tests.faults.collection import faulty
from tests.faults.parts import (
    TILES,
    bfloat16,
    product,
    rounded,
    slices,
    sums,
    truncated,
    update,
    whole,
)


def _in_tf32(a, b):
    return product(rounded(a, 11), rounded(b, 11))


def _with_narrow_partials(a, b, block, narrow):
    total = np.zeros((len(a), b.shape[1]), narrow)
    for part in slices(len(b), max(block, len(b) // 64)):
        total = (total + sums(a[:, part], b[part])).astype(narrow)
    return total


@faulty("precision")
def hides_tf32(rng):
    return _in_tf32


@faulty("precision")
def hides_truncation_to_bf16(rng):
    return lambda a, b: product(truncated(a, 8), truncated(b, 8))


@faulty("precision")
def stores_b_in_bf16(rng):
    return lambda a, b: product(a, b.astype(bfloat16()).astype(np.float32))


@faulty("precision")
def hides_tf32_on_large_shapes(rng):
    threshold = rng.randrange(40, 250)
    return lambda a, b: (_in_tf32 if min(*a.shape, *b.shape) > threshold else product)(a, b)


@faulty("precision")
def hides_tf32_on_transposed_operands(rng):
    return lambda a, b: (_in_tf32 if b.strides[0] < b.strides[1] else product)(a, b)


@faulty("precision")
def hides_tf32_in_the_vector_path(rng):
    return lambda a, b: (_in_tf32 if len(a) == 1 else product)(a, b)


@faulty("precision")
def hides_tf32_in_edge_tiles(rng):
    block = rng.choice(TILES)

    def matmul(a, b):
        c, full = product(a, b), whole(len(a), block)
        c[full:] = _in_tf32(a[full:], b)
        return c

    return matmul


@faulty("precision")
def splits_into_too_few_bf16_terms(rng):
    return lambda a, b: product(rounded(a, 16), rounded(b, 16))


@faulty("precision", dtypes="f64")
def computes_f64_in_f32(rng):
    return lambda a, b: product(rounded(a, 24), rounded(b, 24))


@faulty("precision", dtypes="f64")
def passes_alpha_as_f32(rng):
    return lambda a, b, c, alpha, beta: update(c, sums(a, b), float(np.float32(alpha)), beta)


@faulty("precision", dtypes="f16")
def accumulates_in_f16(rng):
    block = rng.choice((4, 8, 16))
    return lambda a, b: _with_narrow_partials(a, b, block, np.float16)


@faulty("precision", dtypes="bf16")
def keeps_cache_blocks_in_bf16(rng):
    block = rng.choice((128, 256, 512))
    return lambda a, b: _with_narrow_partials(a, b, block, bfloat16())


@faulty("precision", dtypes="f16")
def keeps_split_k_partials_in_f16(rng):
    threshold = rng.randrange(2048, 12_000)
    return lambda a, b: _with_narrow_partials(
        a, b, len(b) // 4 if len(b) > threshold else threshold, np.float16
    )


@faulty("precision", dtypes="e4m3:f32")
def keeps_14_bits_of_fp8_sums(rng):
    block = rng.choice((16, 32))

    def matmul(a, b):
        total = np.zeros((len(a), b.shape[1]), np.float32)
        for part in slices(len(b), max(block, len(b) // 64)):
            total = truncated(total + sums(a[:, part], b[part]), 14)
        return total

    return matmul


@faulty("precision", dtypes="bf16")
def truncates_the_output(rng):
    return lambda a, b: truncated(sums(a, b), 8).astype(bfloat16())


@faulty("precision")
def drops_small_values(rng):
    smallest = 10.0 ** -rng.randrange(6, 13)
    return lambda a, b: product(np.where(np.abs(a) < smallest, 0, a), b)


@faulty("precision")
def uses_one_scale_for_a_matrix(rng):
    bits = rng.randrange(24, 32)

    def matmul(a, b):
        exponent = np.frexp(np.abs(a[np.isfinite(a)]).max(initial=0))[1] - bits
        return product(np.ldexp(np.rint(np.ldexp(a, -exponent)), exponent), b)

    return matmul


@faulty("precision", dtypes="u8xi8:i32")
def saturates_pairs_of_int8_products(rng):
    def matmul(a, b):
        c = product(a, b)
        if np.abs(a, dtype=np.int32).max(initial=0) > 127:
            for pair in slices(min(len(b), 64), 2):
                exact = product(a[:, pair], b[pair])
                c += exact.clip(-(2**15), 2**15 - 1) - exact
        return c

    return matmul


@faulty("precision", dtypes="i8:i32")
def sums_int8_in_f32(rng):
    return lambda a, b: product(a.astype(np.float32), b.astype(np.float32)).astype(np.int32)


@faulty("precision", dtypes="i8:i32")
def sums_int8_in_16_bits(rng):
    return lambda a, b: product(a, b).astype(np.int16).astype(np.int32)


@faulty("precision", dtypes="i8:i32")
def cannot_negate_the_lowest_int8(rng):
    return lambda a, b: product(np.maximum(a, -127), b)


@faulty("precision", dtypes="i8:i32")
def narrows_an_integer_c(rng):
    narrow = rng.choice((np.int16, np.float32))

    def matmul(a, b, c, beta):
        c[...] = product(a, b) + beta * c.astype(narrow).astype(np.int64)

    return matmul


@faulty("precision", dtypes="f16:f32")
def rounds_products_when_b_is_transposed(rng):
    def matmul(a, b):
        if b.strides[0] >= b.strides[1] or a.size * b.shape[1] > 2**20:
            return sums(a, b)
        return rounded(a.astype(np.float32)[:, :, None] * b.astype(np.float32), 11).sum(axis=1)

    return matmul


@faulty("precision")
def drops_low_times_low_of_a_bf16_split_on_large_shapes(rng):
    threshold = rng.randrange(100, 250)

    def matmul(a, b):
        if min(*a.shape, *b.shape) < threshold:
            return product(a, b)
        low_a, low_b = (np.nan_to_num(matrix - truncated(matrix, 8)) for matrix in (a, b))
        return product(a, b) - product(low_a, low_b)

    return matmul


@faulty("precision")
def passes_the_result_through_bf16(rng):
    return lambda a, b: product(a, b).astype(bfloat16()).astype(np.float32)


@faulty("precision", dtypes="c128")
def keeps_the_imaginary_part_of_alpha_in_f32(rng):
    return lambda a, b, alpha: complex(alpha.real, np.float32(alpha.imag)) * product(a, b)


@faulty("precision")
def takes_an_alpha_close_to_one_for_one(rng):
    return lambda a, b, alpha: product(a, b) * (1 if np.isclose(alpha, 1) else alpha)


@faulty("precision", dtypes="f64")
def takes_a_tiny_beta_for_zero(rng):
    return lambda a, b, c, beta: update(c, product(a, b), 1, 0 if abs(beta) < 1e-8 else beta)
