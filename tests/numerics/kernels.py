"""Kernels whose arithmetic is known, because every rounding in them is written out.

They work in float64, in which a product of two float32 numbers is exact, and share no code with
the suite. A kernel is `product(adder)`: operands are prepared, and each product goes to the adder.
"""

import ml_dtypes
import numpy as np

BF16 = ml_dtypes.bfloat16
MODES = {
    "nearest_even": np.rint,
    "toward_zero": np.trunc,
    "upward": np.ceil,
    "downward": np.floor,
}


def rounded(values, bits, mode="nearest_even"):
    fraction, exponent = np.frexp(np.asarray(values, np.float64))
    return np.ldexp(MODES[mode](fraction * 2.0**bits), exponent - bits)


def to_bits(bits, mode="nearest_even"):
    return lambda values: rounded(values, bits, mode)


def to_dtype(dtype):
    return lambda values: values.astype(dtype).astype(np.float64)


def flushed(values):
    return np.where(np.abs(values) < 2.0**-126, 0, values)


def unchanged(values):
    return values


single = to_dtype(np.float32)


# Orders. Each takes the products along the first axis, and a function that rounds one sum.


def sequential(terms, rounding):
    total = np.zeros(terms.shape[1:])
    for term in terms:
        total = rounding(total + term)
    return total


def backwards(terms, rounding):
    return sequential(terms[::-1], rounding)


def pairwise(terms, rounding):
    while len(terms) > 1:
        paired = len(terms) // 2 * 2
        terms = np.concatenate([rounding(terms[:paired:2] + terms[1:paired:2]), terms[paired:]])
    return sequential(terms, rounding)


def _in_rows(terms, width):
    padding = np.zeros((-len(terms) % width, *terms.shape[1:]))
    return np.concatenate([terms, padding]).reshape(-1, width, *terms.shape[1:])


def interleaved(ways):
    return lambda terms, rounding: pairwise(sequential(_in_rows(terms, ways), rounding), rounding)


def blocked(size):
    def order(terms, rounding):
        return sequential(sequential(_in_rows(terms, size).swapaxes(0, 1), rounding), rounding)

    return order


def shuffled(seed):
    """Return a random order. It is the same in every call, unless the seed is None."""

    def order(terms, rounding):
        return pairwise(np.random.default_rng(seed).permutation(terms), rounding)

    return order


def scattered(terms, rounding):
    return sequential(np.random.default_rng(1).permutation(terms), rounding)


def kahan(terms, rounding):
    total = lost = np.zeros(terms.shape[1:])
    for term in terms:
        corrected = rounding(term - lost)
        total, before = rounding(total + corrected), total
        lost = rounding(rounding(total - before) - corrected)
    return total


def tensor_core(size, fraction_bits):
    """Aligns a block and the running sum to their largest exponent, truncates, and adds once."""

    def order(terms, _):
        total = np.zeros(terms.shape[1:])
        for block in _in_rows(terms, size):
            block = np.concatenate([block, total[None]])
            exponent = np.frexp(np.abs(block).max(axis=0))[1]
            last_place = np.ldexp(1.0, exponent - 1 - fraction_bits)
            exact = np.trunc(block / last_place).sum(axis=0) * last_place
            total = rounded(exact, min(fraction_bits + 1, 24), "toward_zero")
        return total

    return order


def terms_of(a, b):
    return a.T[:, :, None] * b[:, None, :]


def product(
    order=pairwise, *, operand=unchanged, term=unchanged, sums=single, final=unchanged, output=None
):
    """Return a kernel. By default its products are exact, and are added in pairs in float32."""

    def matmul(a, b):
        with np.errstate(all="ignore"):
            terms = terms_of(operand(a.astype(np.float64)), operand(b.astype(np.float64)))
            return final(order(term(terms), sums)).astype(output or a.dtype)

    return matmul


def three_term(mode="nearest_even", order=pairwise):
    """Return a float32 kernel that adds three TF32 products for each pair of elements."""

    def split(values):
        high = rounded(values, 11, mode)
        return high, rounded(values - high, 11, mode)

    def matmul(a, b):
        with np.errstate(all="ignore"):
            (a_high, a_low), (b_high, b_low) = split(a), split(b)
            parts = [terms_of(a_low, b_high), terms_of(a_high, b_low), terms_of(a_high, b_high)]
            terms = np.stack(parts, axis=1).reshape(-1, a.shape[0], b.shape[1])
            return order(terms, single).astype(np.float32)

    return matmul


def three_multiply(a, b):
    with np.errstate(all="ignore"):
        real, imaginary = a.real @ b.real, a.imag @ b.imag
        both = (a.real + a.imag) @ (b.real + b.imag)
        result = np.empty(real.shape, a.dtype)
        result.real, result.imag = real - imaginary, both - real - imaginary
        return result


def strassen(a, b):
    """Multiply with one level of Strassen's algorithm, on operands padded to even sizes."""
    (m, k), n = a.shape, b.shape[1]
    a, b = np.pad(a, ((0, m % 2), (0, k % 2))), np.pad(b, ((0, k % 2), (0, n % 2)))
    (a11, a12), (a21, a22) = (np.hsplit(half, 2) for half in np.vsplit(a, 2))
    (b11, b12), (b21, b22) = (np.hsplit(half, 2) for half in np.vsplit(b, 2))
    with np.errstate(all="ignore"):
        p1, p2, p3 = (a11 + a22) @ (b11 + b22), (a21 + a22) @ b11, a11 @ (b12 - b22)
        p4, p5 = a22 @ (b21 - b11), (a11 + a12) @ b22
        p6, p7 = (a21 - a11) @ (b11 + b12), (a12 - a22) @ (b21 + b22)
        return np.block([[p1 + p4 - p5 + p7, p3 + p5], [p2 + p4, p1 - p2 + p3 + p6]])[:m, :n]


def fixed_point(bits):
    """Return a kernel that quantises each matrix with a single scale."""

    def quantised(values):
        largest = np.abs(values[np.isfinite(values)]).max(initial=0)
        step = np.ldexp(1.0, np.frexp(largest)[1] - bits)
        return np.rint(values / step) * step

    return product(operand=quantised)


def in_float32(a, b):
    with np.errstate(all="ignore"):
        return a.astype(np.float32) @ b.astype(np.float32)


def twice_rounded(a, b, c, alpha, beta):
    """AB, alpha·AB, beta·C and their sum are each rounded to the output."""
    with np.errstate(all="ignore"):
        scaled = c.dtype.type(alpha) * in_float32(a, b).astype(c.dtype)
        return scaled + c.dtype.type(beta) * c if beta else scaled


def alpha_in_operand(a, b, alpha):
    with np.errstate(all="ignore"):
        return in_float32(a.dtype.type(alpha) * a, b).astype(a.dtype)


def accumulating(final=unchanged):
    def matmul(a, b, c):
        with np.errstate(all="ignore"):
            c[...] = final(in_float32(a, b) + c.astype(np.float32))

    return matmul


def integers_in(accumulator, output=np.int32):
    return lambda a, b: (a.astype(accumulator) @ b.astype(accumulator)).astype(output)


def when(condition, special, usual):
    """Return a kernel that chooses between two others."""
    return lambda a, b: special(a, b) if condition(a, b) else usual(a, b)


def blas(operand=unchanged):
    """NumPy's float32 product, for sizes at which writing out every product would be slow."""
    return lambda a, b: in_float32(operand(a), operand(b))
