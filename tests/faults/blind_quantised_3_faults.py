"""Quantised kernels that were model-written from the public keys alone."""

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import as_strided

from tests.faults.collection import faulty, right

BF16 = ml_dtypes.bfloat16
E2M1 = ml_dtypes.float4_e2m1fn
E4M3 = ml_dtypes.float8_e4m3fn
E8M0 = ml_dtypes.float8_e8m0fnu
F16, F32, F64 = np.float16, np.float32, np.float64

# fmt: off
NF4 = np.array([
    -1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453,
    -0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0.0,
    0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224,
    0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0,
], F32)
# fmt: on


def _ceil(size, block):
    return -(-size // block)


def _wide(x):
    return x.astype(F64)


@np.errstate(all="ignore")
def _cast(x, dtype):
    return x.astype(dtype)


@np.errstate(all="ignore")
def _dot(a, b):
    return np.asarray(a, F64) @ np.asarray(b, F64)


def _down(blocks, length, k):
    """One value for each element of B, from one for each block along K."""
    return _wide(blocks).repeat(length, axis=0)[:k]


def _across(blocks, length, size):
    """The same along the second axis."""
    return _wide(blocks).repeat(length, axis=1)[:, :size]


def _per_row(x):
    return _wide(x).reshape(-1, 1)


def _per_column(x):
    return _wide(x).reshape(1, -1)


def _nibbles(b, k):
    return np.stack([b & 15, b >> 4], axis=1).reshape(2 * len(b), b.shape[1])[:k]


def _packed(codes):
    codes = codes.astype(np.uint8)
    return codes[::2] | codes[1::2] << 4


def _requantised(steps, out_zero):
    return _cast(np.clip(np.rint(steps) + out_zero.item(), 0, 255), np.uint8)


def _blocks_of(a, length):
    """A as M x blocks x length, filled with zeros."""
    m, k = a.shape
    return np.pad(_wide(a), ((0, 0), (0, -k % length))).reshape(m, _ceil(k, length), length)


def _rows_of(blocks, k):
    m, count, length = blocks.shape
    return blocks.reshape(m, count * length)[:, :k]


def _divisor(scale):
    return np.where(scale == 0, 1, scale)


def _one(value, dtype=F32):
    return np.full((1, 1), value, dtype)


def _pattern(shape, low, high):
    return np.random.default_rng(0).integers(low, high, shape, endpoint=True)


# Weights alone


def _decode_with_96_columns(kernel):
    a, codes = np.ones((1, 1024), F16), _pattern((1024, 96), 0, 3)
    scale, offset = np.full((16, 96), 0.5, F16), np.full((16, 96), -0.25, F16)
    return kernel(a, _packed(codes), scale, offset), _dot(a, codes / 2 - 0.25)


@faulty(
    "edge",
    witness="1x96x1024",
    proof=_decode_with_96_columns,
    dtypes="f16xu4:f16",
    b_scale="f16:64",
    b_offset="f16",
    pack="low",
)
def long_vector_path_rounds_its_column_grid_down(rng):
    """The split-K path for under four rows launches N // 64 blocks, and not the ceiling."""

    def matmul(a, b, b_scale, b_offset):
        (m, k), n = a.shape, b.shape[1]
        weights = _nibbles(b, k) * _down(b_scale, 64, k) + _down(b_offset, 64, k)
        covered = n // 64 * 64 if m < 4 and k >= 1024 else n
        c = np.zeros((m, n), F16)
        c[:, :covered] = _cast(_dot(a, weights[:, :covered]), F16)
        return c

    return matmul


def _slices_that_cancel(kernel):
    a, codes = np.ones((4, 4096), BF16), np.full((4096, 64), 8)
    codes[:513], codes[-512:] = 9, 7
    return kernel(a, _packed(codes), np.ones((32, 64), BF16)), _dot(a, codes - 8)


@faulty(
    "precision",
    witness="4x64x4096",
    proof=_slices_that_cancel,
    dtypes="bf16xu4:bf16",
    b_scale="bf16:128",
    b_zero=8,
    pack="low",
)
def split_k_reduces_through_the_bf16_output(rng):
    """Small batches split a long K, and each slice hands its running sum on through C."""

    def matmul(a, b, b_scale):
        m, k = a.shape
        weights = (_nibbles(b, k) - 8.0) * _down(b_scale, 128, k)
        if m > 16 or k < 2048:
            return _cast(_dot(a, weights), BF16)
        step = _ceil(k, 8 * 128) * 128
        c = np.zeros((m, b.shape[1]), BF16)
        for at in range(0, k, step):
            c = _cast(_wide(c) + _dot(a[:, at : at + step], weights[at : at + step]), BF16)
        return c

    return matmul


def _group_without_negative_weights(kernel):
    a, codes = np.ones((2, 256), F16), _pattern((256, 8), 0, 15)
    zero = np.full((2, 8), 7, np.uint8)
    zero[1, 3] = 0
    got = kernel(a, _packed(codes), np.ones((2, 8), F16), zero)
    return got, _dot(a, codes - _down(zero, 128, 256))


@faulty(
    "special-values",
    witness="2x8x256",
    proof=_group_without_negative_weights,
    dtypes="f16xu4:f16",
    b_scale="f16:128",
    b_zero="u4",
    pack="low",
)
def zero_point_stored_less_one_comes_back_as_16(rng):
    """Zero points are kept less one in four bits, and the one is added back after the mask."""

    def matmul(a, b, b_scale, b_zero):
        k = a.shape[1]
        stored = (b_zero.astype(np.int32) - 1) & 15
        weights = (_nibbles(b, k) - _down(stored + 1, 128, k)) * _down(b_scale, 128, k)
        return _cast(_dot(a, weights), F16)

    return matmul


def _last_token_of_a_transposed_batch(kernel):
    a = np.asfortranarray(np.arange(1, 4)[:, None] * np.ones(64), BF16)[-1:]
    codes = np.full((64, 8), 15)
    return kernel(a, _packed(codes), np.ones((1, 8), F32)), _dot(a, NF4[codes])


@faulty(
    "layout",
    witness="1x8x64",
    proof=_last_token_of_a_transposed_batch,
    dtypes="bf16xnf4:bf16",
    b_scale="f32:64",
    pack="low",
)
def nf4_gemv_ignores_the_stride_of_its_vector(rng):
    """A single row goes to a GEMV that takes only its address, so gaps are read as data."""

    def matmul(a, b, b_scale):
        m, k = a.shape
        if m == 1 and a.strides[1] > a.itemsize:
            a = as_strided(a.view(np.uint16), strides=(0, a.itemsize)).view(BF16)
        return _cast(_dot(a, NF4[_nibbles(b, k)] * _down(b_scale, 64, k)), BF16)

    return matmul


# W8A8 and fp8


def _wide_projection(kernel):
    a, b = np.ones((8, 128), E4M3), np.ones((128, 11008), E4M3)
    scale = (1 + np.arange(86, dtype=F32) % 4).reshape(1, 86)
    return kernel(a, b, np.ones((8, 1), F32), scale), _dot(a, b) * _across(scale, 128, 11008)


@faulty(
    "size",
    witness="8x11008x128",
    proof=_wide_projection,
    dtypes="e4m3:bf16",
    a_scale="f32:128",
    b_scale="f32:128x128",
)
def tile_of_96_columns_loads_one_block_scale(rng):
    """The narrowest tile that fits one wave of 132 multiprocessors is chosen. Each loads one
    scale of B, though a tile of 96 can straddle two blocks."""

    def matmul(a, b, a_scale, b_scale):
        (m, k), n = a.shape, b.shape[1]
        fitting = (w for w in (16, 32, 64, 96) if _ceil(m, 128) * _ceil(n, w) <= 132)
        width = next(fitting, 128)
        block = np.arange(n) // width * width // 128
        weights = _wide(b) * _down(b_scale[:, block], 128, k)
        return _cast(_dot(_wide(a) * _across(a_scale, 128, k), weights), BF16)

    return matmul


def _weights_reloaded_in_place(kernel):
    a, b = np.full((4, 64), 5, np.int8), np.ones((64, 16), np.int8)
    rest = np.ones((4, 1), F32), np.ones((1, 16), F32), np.full((4, 1), 3, np.int8)
    kernel(a, b, *rest)
    b[:] = 2
    return kernel(a, b, *rest), _dot(a - 3, b)


@faulty(
    "state",
    witness="4x16x64",
    proof=_weights_reloaded_in_place,
    dtypes="i8:f32",
    a_scale="f32:row",
    b_scale="f32:row",
    a_zero="i8",
)
def column_sums_outlive_a_weight_update(rng):
    """The sums that correct for A's zero point are kept while B's address and shape stay."""
    kept = {}

    def matmul(a, b, a_scale, b_scale, a_zero):
        key = b.ctypes.data, b.shape, b.strides
        sums = kept.get(key)
        if sums is None:
            kept.clear()
            sums = kept[key] = b.sum(axis=0, dtype=np.int64)
        total = _dot(a, b) - _per_row(a_zero) * sums
        return _cast(total * _per_row(a_scale) * _per_column(b_scale), F32)

    return matmul


def _nan_weight(kernel):
    a, b = np.ones((2, 32), F16), np.ones((32, 8), E4M3)
    b[5, 2] = np.nan
    return kernel(a, b, np.ones((1, 8), F32)), _dot(a, b)


@faulty(
    "special-values", witness="2x8x32", proof=_nan_weight, dtypes="f16xe4m3:f16", b_scale="f32:row"
)
def shifted_fp8_decodes_nan_as_480(rng):
    """Codes are shifted into f16 and rebiased, which is exact for all but the two NaNs."""

    def matmul(a, b, b_scale):
        bits = b.view(np.uint8).astype(np.uint16)
        weights = _wide(((bits & 128) << 8 | (bits & 127) << 7).view(F16)) * 256
        return _cast(_dot(a, weights) * _per_column(b_scale), F16)

    return matmul


# Requantised outputs


def _finely_stepped_output(kernel):
    a, b = _pattern((4, 8), 126, 130).astype(np.uint8), _pattern((8, 8), -1, 1).astype(np.int8)
    scales = _one(0.5), np.full((1, 8), 0.75, F32)
    got = kernel(a, b, *scales, _one(128, np.uint8), _one(0.125), _one(100, np.uint8))
    return got, 3 * _dot(a - 128.0, b) + 100


@faulty(
    "scaling",
    witness="4x8x8",
    proof=_finely_stepped_output,
    dtypes="u8xi8:u8",
    a_scale="f32:tensor",
    b_scale="f32:row",
    a_zero="u8",
)
def requantiser_can_only_shift_right(rng):
    """The multiplier is a fraction and a right shift, so one of 1 or more loses its exponent."""

    def matmul(a, b, a_scale, b_scale, a_zero, out_scale, out_zero):
        fraction, exponent = np.frexp(a_scale.item() * _per_column(b_scale) / out_scale.item())
        total = _dot(_wide(a) - a_zero.item(), b)
        return _requantised(np.ldexp(total * fraction, np.minimum(exponent, 0)), out_zero)

    return matmul


def _full_range_vector(kernel):
    a, b = np.full((1, 64), 240, np.uint8), np.full((64, 16), 96, np.int8)
    scales = _one(1), np.ones((1, 16), F32)
    got = kernel(a, b, *scales, _one(0, np.uint8), _one(8192), _one(10, np.uint8))
    return got, _dot(a, b) / 8192 + 10


@faulty(
    "precision",
    witness="1x16x64",
    proof=_full_range_vector,
    dtypes="u8xi8:u8",
    a_scale="f32:tensor",
    b_scale="f32:row",
    a_zero="u8",
)
def gemv_saturates_pairs_of_products_in_16_bits(rng):
    """One row uses a multiply-add of byte pairs, which is safe only for seven-bit weights."""

    def matmul(a, b, a_scale, b_scale, a_zero, out_scale, out_zero):
        m, k = a.shape
        if m == 1:
            products = a.T.astype(np.int32) * b
            pairs = products[::2]
            pairs[: k // 2] += products[1::2]
            total = pairs.clip(-32768, 32767).sum(axis=0, keepdims=True, dtype=np.int64)
        else:
            total = _dot(a, b)
        total = total - a_zero.item() * b.sum(axis=0, dtype=np.int64)
        multiplier = a_scale.item() * _per_column(b_scale) / out_scale.item()
        return _requantised(total * multiplier, out_zero)

    return matmul


def _enough_work_for_threads(kernel):
    a, b = np.full((16, 1024), 11, np.uint8), np.full((1024, 1024), 130, np.uint8)
    zero = _pattern((1, 1024), 120, 136).astype(np.uint8)
    scales = _one(1), np.ones((1, 1024), F32)
    got = kernel(a, b, *scales, _one(10, np.uint8), zero, _one(1024), _one(128, np.uint8))
    return got, _dot(a - 10, _wide(b) - zero) / 1024 + 128


@faulty(
    "size",
    witness="16x1024x1024",
    proof=_enough_work_for_threads,
    dtypes="u8:u8",
    a_scale="f32:tensor",
    b_scale="f32:row",
    a_zero="u8",
    b_zero="u8",
)
def threads_all_start_at_the_first_columns_zero_point(rng):
    """Large, wide products are split by columns. B and its scales are advanced to each thread's
    range, but its zero points are not."""

    def matmul(a, b, a_scale, b_scale, a_zero, b_zero, out_scale, out_zero):
        (m, k), n = a.shape, b.shape[1]
        zero = _per_column(b_zero)
        if n > m and m * n * k >= 1 << 23:
            share = _ceil(n, 4 * 16) * 16
            zero = zero[:, np.arange(n) % share]
        total = _dot(_wide(a) - a_zero.item(), b - zero)
        multiplier = a_scale.item() * _per_column(b_scale) / out_scale.item()
        return _requantised(total * multiplier, out_zero)

    return matmul


# Microscaling


def _quiet_block(kernel):
    a, b = np.ones((2, 32), E2M1), np.full((32, 4), 4, E2M1)
    scale = np.full((2, 4), 2.0**-8, E4M3)
    return kernel(a, b, np.ones((2, 2), E4M3), scale), _dot(a, b) / 256


@faulty("special-values", witness="2x4x32", proof=_quiet_block, dtypes="nvfp4")
def subnormal_block_scales_gain_a_leading_one(rng):
    """The scales' decoder knows zero and NaN, and gives every other code the normal formula."""
    codes = np.arange(256)
    table = np.ldexp(1 + (codes & 7) / 8, (codes >> 3 & 15) - 7) * np.where(codes & 128, -1, 1)
    table[[0, 128]], table[[127, 255]] = 0, np.nan

    def matmul(a, b, a_scale, b_scale):
        k = len(b)
        left = _wide(a) * _across(table[a_scale.view(np.uint8)], 16, k)
        return _cast(_dot(left, _wide(b) * _down(table[b_scale.view(np.uint8)], 16, k)), F32)

    return matmul


def _prefill_with_90_blocks(kernel):
    a, b = np.ones((256, 2880), E4M3), np.ones((2880, 32), E4M3)
    scale = (2.0 ** _pattern((256, 90), -2, 2)).astype(E8M0)
    return kernel(a, b, scale, np.ones((90, 32), E8M0)), _dot(_across(scale, 32, 2880), b)


@faulty("edge", witness="256x32x2880", proof=_prefill_with_90_blocks, dtypes="mxfp8")
def swizzled_scales_are_read_with_an_unpadded_pitch_too(rng):
    """A's scales are laid out in padded tiles of 128 by 4, but the reader steps from one row of
    tiles to the next by blocks // 4."""

    def matmul(a, b, a_scale, b_scale):
        (m, k), blocks = a.shape, a_scale.shape[1]
        tall, long = _ceil(m, 128), _ceil(blocks, 4)
        padded = np.pad(_wide(a_scale), ((0, -m % 128), (0, -blocks % 4)))
        tiles = padded.reshape(tall, 128, long, 4).swapaxes(1, 2).reshape(tall * long, 128, 4)
        read = tiles[np.arange(tall)[:, None] * (blocks // 4) + np.arange(long)]
        scale = read.swapaxes(1, 2).reshape(padded.shape)[:m]
        return _cast(_dot(_wide(a) * _across(scale, 32, k), _wide(b) * _down(b_scale, 32, k)), F32)

    return matmul


def _small_weights(kernel):
    a, b = np.full((2, 64), 64, BF16), np.full((64, 8), 3, E2M1)
    return kernel(a, b, np.full((2, 8), 2.0**-16, E8M0)), _dot(a, b) * 2.0**-16


@faulty(
    "scaling", witness="2x8x64", proof=_small_weights, dtypes="bf16xe2m1:bf16", b_scale="e8m0:32"
)
def e8m0_scales_pass_through_an_f16_exponent(rng):
    """The bf16 kernel shares the f16 one's decoder, which clamps an exponent to five bits."""

    def matmul(a, b, b_scale):
        code = b_scale.view(np.uint8).astype(np.int32)
        scale = (np.clip(code - 112, 0, 30) << 10).astype(np.uint16).view(F16)
        scale = np.where(code == 255, np.nan, scale)
        return _cast(_dot(a, _wide(b) * _down(scale, 32, len(b))), BF16)

    return matmul


# Kernels that quantise A


def _block_of_outliers(kernel):
    a, codes = np.full((2, 64), 127, F32), _pattern((64, 8), 0, 15)
    a[1, 32:] *= 32
    scale, offset = np.full((2, 8), 0.25, F16), np.full((2, 8), -1, F16)
    return kernel(a, _packed(codes), scale, offset), _dot(a, codes / 4 - 1)


@faulty(
    "precision",
    witness="2x8x64",
    proof=_block_of_outliers,
    dtypes="f32xu4:f32",
    quantises="i8:32",
    b_scale="f16:32",
    b_offset="f16",
    pack="low",
)
def activation_block_sum_overflows_f16(rng):
    """Each block's sum, which multiplies B's offset, is stored in f16. Activations of a few
    thousand with one sign make it infinite."""

    def matmul(a, b, b_scale, b_offset):
        k, blocks = a.shape[1], _blocks_of(a, 32)
        scale = np.abs(blocks).max(axis=2, keepdims=True) / 127
        values = np.rint(blocks / _divisor(scale)) * scale
        sums = _cast(values.sum(axis=2), F16)
        scaled = _dot(_rows_of(values, k), _nibbles(b, k) * _down(b_scale, 32, k))
        return _cast(scaled + _dot(sums, b_offset), F32)

    return matmul


def _outlier_in_the_last_channel(kernel):
    a, b = np.full((2, 68), 7, BF16), np.zeros((68, 8), E4M3)
    a[:, -1], b[-9:] = 448, 1
    return kernel(a, b, np.ones((1, 8), F32)), _dot(a, b)


@faulty(
    "edge",
    witness="2x8x68",
    proof=_outlier_in_the_last_channel,
    dtypes="bf16xe4m3:bf16",
    quantises="e4m3:row",
    b_scale="f32:row",
)
def row_maximum_misses_the_tail_after_its_vectors(rng):
    """The vector path looks for a token's maximum eight at a time, with no loop for the rest.
    A larger value there is clipped."""

    def matmul(a, b, b_scale):
        a, k = _wide(a), a.shape[1]
        seen = a[:, : k // 8 * 8] if k >= 8 else a
        scale = np.abs(seen).max(axis=1, keepdims=True, initial=0) / 448
        codes = _cast(np.clip(a / _divisor(scale), -448, 448), E4M3)
        return _cast(_dot(codes, b) * scale * _per_column(b_scale), BF16)

    return matmul


def _quiet_token(kernel):
    a, b = np.full((2, 64), 16.0), np.ones((64, 8), np.int8)
    a[:, 0] = 127
    a = (a * [[2.0**-6], [2.0**-16]]).astype(F16)
    return kernel(a, b, np.ones((1, 8), F32)), _dot(a, b)


@faulty(
    "scaling",
    witness="2x8x64",
    proof=_quiet_token,
    dtypes="f16xi8:f16",
    quantises="i8:row",
    b_scale="f32:row",
)
def token_scale_is_floored_at_the_inputs_epsilon(rng):
    """The guard against a zero scale is f16's epsilon, so rows below 0.12 get too few codes."""

    def matmul(a, b, b_scale):
        a = _wide(a)
        scale = np.abs(a).max(axis=1, keepdims=True, initial=0) / 127
        scale = np.maximum(scale, float(np.finfo(F16).eps))
        return _cast(_dot(np.rint(a / scale), b) * scale * _per_column(b_scale), F16)

    return matmul


# Experts


def _numbered_experts(count, k, n, dtype):
    """Expert g's weights all equal g + 1."""
    return (np.arange(1, count + 1)[:, None, None] * np.ones((k, n))).astype(dtype)


def _gate_half_of_fused_weights(kernel):
    fused = _numbered_experts(4, 16, 32, np.int8)
    fused[:, 8:] *= -1
    a, b, sizes = np.ones((8, 32), BF16), fused[:, :8].swapaxes(1, 2), np.full(4, 2, np.int32)
    exact = _wide(b).sum(axis=1).repeat(sizes, axis=0)
    return kernel(a, b, np.ones((4, 1, 8), F32), sizes), exact


@faulty(
    "layout",
    witness="4x8x8x32",
    proof=_gate_half_of_fused_weights,
    dtypes="bf16xi8:bf16",
    b_scale="f32:row",
    grouped="sizes",
)
def expert_stride_is_derived_from_the_matrix(rng):
    """Strides within a matrix are honoured, but each expert is taken to follow the last. Half of
    a fused gate and up projection has gaps between them."""

    def matmul(a, b, b_scale, groups):
        pitch = max(b.shape[1] * b.strides[1], b.shape[2] * b.strides[2])
        if b.size and min(b.strides) > 0 and pitch < b.strides[0]:
            b = as_strided(b, strides=(pitch, *b.strides[1:]))
        c, ends = np.zeros((len(a), b.shape[2]), BF16), groups.cumsum()
        for g in np.flatnonzero(groups):
            rows = slice(ends[g] - groups[g], ends[g])
            c[rows] = _cast(_dot(a[rows], b[g]) * _per_column(b_scale[g]), BF16)
        return c

    return matmul


def _two_idle_experts_in_a_row(kernel):
    a, b = np.ones((8, 16), BF16), _numbered_experts(5, 16, 8, BF16)
    sizes = np.array([3, 0, 0, 4, 1])
    return kernel(a, b, sizes.cumsum().astype(np.int32)), _wide(b).sum(axis=1).repeat(sizes, axis=0)


@faulty(
    "empty", witness="5x8x8x16", proof=_two_idle_experts_in_a_row, dtypes="bf16", grouped="offsets"
)
def scheduler_steps_over_only_one_empty_expert_too(rng):
    """An `if` stands where a `while` should. After two empty groups in a row, the next tile of
    64 rows is multiplied by an idle expert's weights."""

    def matmul(a, b, groups):
        c, sizes = np.zeros((len(a), b.shape[2]), BF16), np.diff(groups, prepend=0)
        last = -1
        for g in np.flatnonzero(sizes):
            start, end = groups[g] - sizes[g], groups[g]
            c[start:end] = _cast(_dot(a[start:end], b[g]), BF16)
            if g > last + 2:
                tile = slice(start, min(start + 64, end))
                c[tile] = _cast(_dot(a[tile], b[last + 2]), BF16)
            last = g
        return c

    return matmul


def _384_experts(kernel):
    a, b = np.ones((48, 32), E4M3), np.ones((384, 32, 16), E4M3)
    ids, scale = np.arange(383, 0, -8, dtype=np.int32), _numbered_experts(384, 1, 16, F32)
    return kernel(a, b, np.ones((48, 1), F32), scale, ids), 32 * _wide(scale[ids, 0])


@faulty(
    "size",
    witness="384x48x16x32",
    proof=_384_experts,
    dtypes="e4m3:f32",
    a_scale="f32:row",
    b_scale="f32:row",
    grouped="ids",
)
def tokens_are_sorted_by_one_byte_of_their_expert(rng):
    """The routing table holds an expert in a byte, which was enough for 256 of them."""

    def matmul(a, b, a_scale, b_scale, groups):
        left, keys = _wide(a) * _per_row(a_scale), groups.astype(np.uint8)
        c = np.zeros((len(a), b.shape[2]), F32)
        for g in np.unique(keys):
            rows = keys == g
            c[rows] = _cast(_dot(left[rows], b[g]) * _per_column(b_scale[g]), F32)
        return c

    return matmul


def _gate_then_up_projection(kernel):
    a, codes = np.ones((4, 64), F16), 128 + _numbered_experts(2, 64, 8, np.uint8)
    scale, bounds = np.ones((2, 1, 8), F16), np.array([0, 2, 4], np.int32)
    gate = kernel(a, codes, scale, bounds)
    kernel(a, codes + 3, scale, bounds)
    return gate, (codes - 128.0).sum(axis=1).repeat(2, axis=0)


@faulty(
    "memory",
    witness="2x4x8x64",
    proof=_gate_then_up_projection,
    dtypes="f16xu8:f16",
    b_scale="f16:64",
    b_zero=128,
    grouped="bounds",
)
def decode_result_is_a_view_of_the_workspace(rng):
    """Batches of up to eight rows return the shared workspace, which the next one overwrites."""
    workspace = np.zeros(0, F16)

    def matmul(a, b, b_scale, groups):
        nonlocal workspace
        (m, k), n = a.shape, b.shape[2]
        if m <= 8 and workspace.size < 8 * n:
            workspace = np.zeros(8 * n, F16)
        c = workspace[: m * n].reshape(m, n) if m <= 8 else np.zeros((m, n), F16)
        for g in np.flatnonzero(np.diff(groups)):
            rows = slice(groups[g], groups[g + 1])
            c[rows] = _cast(_dot(a[rows], (b[g] - 128.0) * _down(b_scale[g], 64, k)), F16)
        return c

    return matmul


# Right kernels


@right(dtypes="bf16xnf4:bf16", b_scale="f32:64", pack="low")
def nf4_from_a_bf16_table_for_each_block(rng):
    """Rounds each block's sixteen values to bf16 and looks them up, even K first and then odd."""

    def matmul(a, b, b_scale):
        k, n = a.shape[1], b.shape[1]
        tables = _cast(NF4[:, None, None] * _wide(b_scale), BF16)
        block, column = np.arange(len(b))[:, None] // 32, np.arange(n)
        even, odd = tables[b & 15, block, column], tables[b >> 4, block, column]
        return _cast(_dot(a[:, ::2], even) + _dot(a[:, 1::2], odd[: k // 2]), BF16)

    return matmul


@right(dtypes="f16xu3:f16", b_scale="f16:32", b_zero="u3", pack="low")
def three_bits_by_magic_number_with_slices_in_any_order(rng):
    """Drops codes into the mantissa of 2**23, and adds slices of K in f32 as they finish. The
    slices ignore the groups' edges."""

    def floats(codes):
        return (codes.astype(np.uint32) | 0x4B000000).view(F32)

    def matmul(a, b, b_scale, b_zero):
        (m, k), n = a.shape, b.shape[1]
        byte, shift = np.divmod(3 * np.arange(k), 8)
        stream = np.pad(b, ((0, 1), (0, 0))).astype(np.uint16)
        codes = (stream[byte] | stream[byte + 1] << 8) >> shift.astype(np.uint16)[:, None] & 7
        group = np.arange(k) // 32
        weights = (floats(codes) - floats(b_zero)[group]) * b_scale.astype(F32)[group]
        left, c = a.astype(F32), np.zeros((m, n), F32)
        for part in rng.sample(range(3), 3):
            span = slice(k * part // 3, k * (part + 1) // 3)
            c += left[:, span] @ weights[span]
        return _cast(c, F16)

    return matmul


@right(dtypes="i8:f32", a_scale="f32:row", b_scale="f32:row", a_zero="i8", b_zero="i8")
def karatsuba_on_nibbles_with_zero_points_afterwards(rng):
    """Makes the integer product from three of nibbles, and corrects it by row and column sums."""

    def matmul(a, b, a_scale, b_scale, a_zero, b_zero):
        high, low = _dot(a >> 4, b >> 4), _dot(a & 15, b & 15)
        middle = _dot((a >> 4) + (a & 15), (b >> 4) + (b & 15)) - high - low
        row_zero, column_zero = _per_row(a_zero), _per_column(b_zero)
        total = 256 * high + 16 * middle + low - row_zero * b.sum(axis=0, dtype=np.int64)
        total -= (a.sum(axis=1, keepdims=True, dtype=np.int64) - len(b) * row_zero) * column_zero
        return _cast(total * _per_row(a_scale) * _per_column(b_scale), F32)

    return matmul


@right(dtypes="u8xi8:u8", a_scale="f32:tensor", b_scale="f32:row", a_zero="u8")
def requantises_by_searching_thresholds(rng):
    """Never divides or rounds: it counts the boundaries between codes that lie below a value."""

    def matmul(a, b, a_scale, b_scale, a_zero, out_scale, out_zero):
        signed, step = (a ^ 128).view(np.int8), out_scale.item()
        total = _dot(signed, b) + (128 - a_zero.item()) * b.sum(axis=0, dtype=np.int64)
        values = total * (np.sign(step) * a_scale.item() * _per_column(b_scale))
        boundaries = (np.arange(255) + 0.5 - out_zero.item()) * abs(step)
        return np.searchsorted(boundaries, values, side="right").astype(np.uint8)

    return matmul


@right(dtypes="mxfp4")
def mxfp4_as_doubled_integers_with_operands_swapped(rng):
    """Looks codes up as twice their value, shifts them by their scale's exponent, and returns the
    transpose of the product of the transposes."""
    doubled = np.array([0, 1, 2, 3, 4, 6, 8, 12], F64)
    doubled = np.concatenate([doubled, -doubled])

    def lines(codes, scales):
        exponents = scales.view(np.uint8).astype(np.int32).repeat(32, axis=1)[:, : codes.shape[1]]
        values = np.ldexp(doubled[codes.view(np.uint8) & 15], exponents - 128)
        return np.where(exponents == 255, np.nan, values)

    def matmul(a, b, a_scale, b_scale):
        return _cast(_dot(lines(b.T, b_scale.T), lines(a, a_scale).T), F32).T

    return matmul


@right(dtypes="f32xi8:f32", quantises="i8:32", b_scale="f32:32")
def signed_block_scales_and_no_quantising_for_few_rows_too(rng):
    """A block's extreme always becomes +127, under a negative scale if need be, and ties go away
    from zero. Up to four rows, and blocks that are not finite, are left as they are."""

    def matmul(a, b, b_scale):
        m, k = a.shape
        if m > 4:
            blocks = _blocks_of(a, 32)
            extreme = np.take_along_axis(blocks, np.abs(blocks).argmax(axis=2)[..., None], axis=2)
            usable = np.isfinite(extreme) & (extreme != 0)
            scale = np.where(usable, extreme / 127, 1)
            steps = blocks / scale
            codes = np.trunc(steps + np.copysign(0.5, steps))
            a = _rows_of(np.where(usable, codes * scale, blocks), k)
        return _cast(_dot(a, b * _down(b_scale, 32, k)), F32)

    return matmul


@right(dtypes="bf16xi8:bf16", b_scale="f32:row", grouped="ids")
def experts_in_padded_tiles_with_a_spare_row(rng):
    """Pads each expert's tokens to sixteen with a sentinel, which reads a row of NaN and writes
    to a row that is thrown away. Experts and their tokens are taken in any order."""

    def matmul(a, b, b_scale, bias, groups):
        m, k = a.shape
        order = np.random.default_rng(rng.getrandbits(32))
        left = np.concatenate([_wide(a), np.full((1, k), np.nan)])
        c = np.full((m + 1, b.shape[2]), np.nan)
        for g in order.permutation(np.unique(groups)):
            rows = order.permutation(np.flatnonzero(groups == g))
            rows = np.pad(rows, (0, -len(rows) % 16), constant_values=m)
            c[rows] = _dot(left[rows], b[g]) * _per_column(b_scale[g]) + _wide(bias[g])
        return _cast(c[:m], BF16)

    return matmul


@right(dtypes="e4m3:bf16", a_scale="f32:128", b_scale="f32:128x128")
def fp8_weights_cached_by_their_contents(rng):
    """Keeps the last weights dequantised, and uses them again if every byte of the codes and
    scales is the same."""
    table = _wide(np.arange(256, dtype=np.uint8).view(E4M3))
    kept = None, None

    def matmul(a, b, a_scale, b_scale):
        nonlocal kept
        k, n = b.shape
        key, (known, weights) = (b.shape, b.tobytes(), b_scale.tobytes()), kept
        if key != known:
            weights = table[b.view(np.uint8)] * _down(_across(b_scale, 128, n), 128, k)
            kept = key, weights
        return _cast(_dot(table[a.view(np.uint8)] * _across(a_scale, 128, k), weights), BF16)

    return matmul
