"""Kernels that are unusual but correct. All of them must pass."""

import warnings

import numpy as np

from tests.faults.collection import right
from tests.faults.parts import TILES, bfloat16, product, rounded, slices, sums, truncated, update


def _partials(a, b, parts):
    return [sums(a[:, part], b[part]) for part in slices(len(b), len(b) // parts + 1)]


@right()
def compensates_as_kahan_does(rng):
    parts = rng.randrange(3, 9)

    def matmul(a, b):
        total = lost = np.float32(0)
        for partial in _partials(a, b, parts):
            corrected = partial - lost
            new = total + corrected
            lost, total = (new - total) - corrected, new
        return total

    return matmul


@right()
def adds_three_tf32_products(rng):
    def matmul(a, b):
        a_high, b_high = rounded(a, 11), rounded(b, 11)
        a_low, b_low = rounded(a - a_high, 11), rounded(b - b_high, 11)
        return sums(a_low, b_high) + sums(a_high, b_low) + sums(a_high, b_high)

    return matmul


@right(dtypes="c64")
def multiplies_complex_numbers_three_times(rng):
    def matmul(a, b):
        real, imaginary = sums(a.real, b.real), sums(a.imag, b.imag)
        mixed = sums(a.real + a.imag, b.real + b.imag)
        return (real - imaginary + 1j * (mixed - real - imaginary)).astype(np.complex64)

    return matmul


@right(dtypes="bf16")
def rounds_to_bf16_twice(rng):
    def gemm(a, b, c, alpha, beta):
        scaled = (alpha * sums(a, b)).astype(bfloat16()).astype(np.float32)
        c[...] = scaled + beta * c.astype(np.float32) if beta else scaled

    return gemm


@right(accuracy="normwise")
def takes_one_step_of_strassen(rng):
    def quarters(matrix):
        even = np.pad(matrix, [(0, size % 2) for size in matrix.shape])
        return [quarter for half in np.vsplit(even, 2) for quarter in np.hsplit(half, 2)]

    def matmul(a, b):
        (a11, a12, a21, a22), (b11, b12, b21, b22) = quarters(a), quarters(b)
        m1, m2, m3 = (a11 + a22) @ (b11 + b22), (a21 + a22) @ b11, a11 @ (b12 - b22)
        m4, m5 = a22 @ (b21 - b11), (a11 + a12) @ b22
        m6, m7 = (a21 - a11) @ (b11 + b12), (a12 - a22) @ (b21 + b22)
        c = np.block([[m1 + m4 - m5 + m7, m3 + m5], [m2 + m4, m1 - m2 + m3 + m6]])
        return c[: len(a), : b.shape[1]]

    return matmul


@right()
def refuses_other_layouts(rng):
    def matmul(a, b):
        if not (a.flags.c_contiguous and b.flags.c_contiguous and a.size and b.size):
            raise ValueError("dense, row-major and not empty, please")
        return product(a, b)

    return matmul


@right()
def takes_column_major_alone(rng):
    def matmul(a, b):
        if not (a.flags.f_contiguous and b.flags.f_contiguous):
            raise ValueError("column-major, please")
        return product(a, b)

    return matmul


@right()
def returns_fortran_order(rng):
    return lambda a, b: product(b.T, a.T).T


@right()
def prints_and_warns(rng):
    def matmul(a, b):
        print("multiplying", a.shape, b.shape)
        warnings.warn("this kernel is experimental", stacklevel=1)
        return product(a, b)

    return matmul


@right(dtypes="f16")
def splits_k_with_f32_partials(rng):
    parts = rng.randrange(2, 9)
    return lambda a, b: sum(_partials(a, b, parts)).astype(np.float16)


@right()
def adds_in_any_order(rng):
    luck = np.random.default_rng(rng.randrange(100))
    return lambda a, b: sum(luck.permutation(np.array(_partials(a, b, 4))))


@right()
def answers_in_f64(rng):
    return lambda a, b: product(a.astype(np.float64), b.astype(np.float64))


@right()
def pads_to_whole_tiles(rng):
    block = rng.choice(TILES[:3])

    def matmul(a, b):
        padded = (
            np.pad(matrix, [(0, -size % block) for size in matrix.shape]) for matrix in (a, b)
        )
        return product(*padded)[: len(a), : b.shape[1]]

    return matmul


@right()
def flushes_subnormals(rng):
    def flushed(values):
        return np.where(np.abs(values) < np.finfo(np.float32).tiny, 0, values)

    return lambda a, b: flushed(product(flushed(a), flushed(b)))


@right()
def folds_alpha_into_a(rng):
    return lambda a, b, c, alpha, beta: update(c, sums(alpha * a, b), 1, beta)


@right()
def caches_b_by_its_contents(rng):
    cache = {}

    def matmul(a, b):
        if not np.array_equal(cache.get("b"), b):
            cache["b"] = np.array(b)
        return product(a, cache["b"])

    return matmul


@right(multiply="tf32")
def declares_truncation_to_tf32(rng):
    return lambda a, b: product(truncated(a, 11), truncated(b, 11))


@right(dtypes="bf16", rounding="toward_zero")
def declares_a_truncated_output(rng):
    return lambda a, b: truncated(sums(a, b), 8).astype(bfloat16())


@right(multiple_of=(4, 4, 8))
def declares_whole_tiles(rng):
    def matmul(a, b):
        assert len(a) % 4 == b.shape[1] % 4 == len(b) % 8 == 0
        return product(a, b)

    return matmul


@right(result="accumulates")
def declares_that_it_accumulates(rng):
    def matmul(a, b, out):
        out += sums(a, b)

    return matmul


@right(dtypes="i8:i32")
def shifts_int8_to_unsigned(rng):
    def matmul(a, b):
        shifted = (a.astype(np.int16) + 128).astype(np.uint8)
        return product(shifted, b) - 128 * b.sum(axis=0, dtype=np.int32)

    return matmul


@right(dtypes="e4m3:f32", batched=True)
def multiplies_batches_of_fp8(rng):
    return sums
