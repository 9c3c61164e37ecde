"""Quantised kernels that were model-written from the public keys alone."""

import hashlib
from itertools import pairwise

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import as_strided

from tests.faults.collection import faulty, right

F16, F32, F64 = np.float16, np.float32, np.float64
BF16, E4M3 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn
E2M1, E8M0 = ml_dtypes.float4_e2m1fn, ml_dtypes.float8_e8m0fnu

# fmt: off
NF4 = np.array([
    -1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453,
    -0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0.0,
    0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224,
    0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0,
])
# fmt: on


def _quiet():
    return np.errstate(all="ignore")


def _wide(x):
    with _quiet():
        return np.asarray(x).astype(F64)


def _cast(x, dtype):
    with _quiet():
        return x.astype(dtype)


def _dot(a, b):
    with _quiet():
        return np.asarray(a, F64) @ np.asarray(b, F64)


def _times(x, *factors):
    with _quiet():
        for factor in factors:
            x = x * _wide(factor)
    return x


def _spread(blocks, shape, down, across):
    """One value for each element, from one for each block of `down` by `across`."""
    return _wide(blocks).repeat(down, 0)[: shape[0]].repeat(across, 1)[:, : shape[1]]


def _scaled(codes, scale, down, across):
    return _times(_wide(codes), _spread(scale, codes.shape, down, across))


def _blockwise(a, b, a_scale, b_scale, length):
    return _dot(_scaled(a, a_scale, 1, length), _scaled(b, b_scale, length, 1))


def _nibbles(packed, k, first="low"):
    halves = [packed & 15, packed >> 4][:: 1 if first == "low" else -1]
    return np.stack(halves, axis=1).reshape(2 * len(packed), packed.shape[1])[:k]


def _packed(codes, first="low"):
    low, high = (codes[0::2], codes[1::2])[:: 1 if first == "low" else -1]
    return (low | high << 4).astype(np.uint8)


def _in_blocks(x, length):
    """M x blocks x length, with zeros after the last column."""
    m, k = x.shape
    return np.pad(x, ((0, 0), (0, -k % length))).reshape(m, -(-k // length), length)


def _magnitudes(x):
    return np.where(np.isfinite(x), np.abs(x), 0)


def _block_max(x, length):
    """The largest finite magnitude in each element's block along K."""
    return _spread(_in_blocks(_magnitudes(x), length).max(axis=2), x.shape, 1, length)


def _through_i8(x, largest):
    """x after symmetric int8 quantisation. NaN and infinity pass through."""
    with _quiet():
        step = np.where(largest > 0, largest / 127, 1)
        return np.where(np.isfinite(x), np.rint(x / step) * step, x)


def _requantised(x, out_scale, out_zero, dtype):
    limits = np.iinfo(dtype)
    with _quiet():
        codes = np.rint(x / _wide(out_scale).item()) + _wide(out_zero).item()
    return _cast(codes.clip(limits.min, limits.max), dtype)


def _spans(ends):
    """(expert, rows) for each expert that has rows."""
    bounds = pairwise([0, *np.asarray(ends).tolist()])
    return [(expert, slice(*span)) for expert, span in enumerate(bounds) if span[1] > span[0]]


def _whole(seed, low, high, shape, dtype):
    """Whole numbers from low to high, which keep a proof's arithmetic exact."""
    return np.random.default_rng(seed).integers(low, high + 1, shape).astype(F64).astype(dtype)


def _powers(seed, low, high, shape, dtype):
    return (2.0 ** _whole(seed, low, high, shape, F64)).astype(dtype)


def _one(value, dtype=F32):
    return np.full((1, 1), value, dtype)


# Weights alone


def _group_with_no_negative_weight(kernel):
    a, b = _whole(0, -2, 2, (4, 256), F16), _whole(1, 0, 255, (256, 16), np.uint8)
    scale, zero = np.full((2, 16), 2.0**-7, F16), _whole(2, 120, 136, (2, 16), np.uint8)
    zero[1, 5] = 0
    return kernel(a, b, scale, zero), _dot(a, (b - _wide(zero).repeat(128, 0)) / 128)


@faulty(
    "special-values",
    witness="4x16x256",
    proof=_group_with_no_negative_weight,
    dtypes="f16xu8:f16",
    b_scale="f16:128",
    b_zero="u8",
)
def zero_point_stored_less_one_wraps(rng):
    """As in GPTQ's first format, zero points are stored less one, and the kernel adds one back
    in a wider type. A zero point of 0 returns as 256."""

    def matmul(a, b, b_scale, b_zero):
        stored = (b_zero.astype(np.int32) - 1) & 255
        codes = b - _spread(stored + 1, b.shape, 128, 1)
        return _cast(_dot(a, _scaled(codes, b_scale, 128, 1)), F16)

    return matmul


def _slices_that_cancel(kernel):
    a, codes = np.ones((4, 4096), F16), np.full((4096, 64), 8, np.uint8)
    codes[:512], codes[-512:], codes[2000] = 15, 1, 9
    return kernel(a, _packed(codes), np.ones((32, 64), F16)), _dot(a, codes - 8.0)


@faulty(
    "precision",
    witness="4x64x4096",
    proof=_slices_that_cancel,
    dtypes="f16xu4:f16",
    b_scale="f16:128",
    b_zero=8,
    pack="low",
)
def decode_split_k_reduces_in_the_output(rng):
    """As in early Marlin, few rows with a long K are split eight ways, and the slices are added
    up in the f16 output."""

    def matmul(a, b, b_scale):
        m, k = a.shape
        weights = _scaled(_nibbles(b, k) - 8.0, b_scale, 128, 1)
        if m > 16 or k < 2048:
            return _cast(_dot(a, weights), F16)
        out, step = np.zeros((m, b.shape[1]), F16), -(-k // 1024) * 128
        for start in range(0, k, step):
            part = slice(start, start + step)
            with _quiet():
                out += _dot(a[:, part], weights[part]).astype(F16)
        return out

    return matmul


def _outlier_channel(kernel):
    a, b = _whole(0, -2, 2, (4, 128), F16), _whole(1, -127, 127, (128, 32), np.int8)
    a[2, 7] = 1024
    return kernel(a, b, np.full((1, 32), 2.0**-10, F16)), _dot(a, b) / 1024


@faulty(
    "precision", witness="4x32x128", proof=_outlier_channel, dtypes="f16xi8:f16", b_scale="f16:row"
)
def sum_is_narrowed_before_the_channel_scale(rng):
    """As in Marlin's epilogue, the sum becomes f16 and is then scaled. It overflows where the
    scaled result is small."""

    def matmul(a, b, b_scale):
        return _cast(_times(_wide(_cast(_dot(a, b), F16)), b_scale), F16)

    return matmul


def _last_token_of_a_transposed_batch(kernel):
    a = _whole(0, -3, 3, (128, 4), BF16).T[-1:]
    codes = np.array([0, 7, 15], np.uint8)[_whole(1, 0, 2, (128, 32), int)]
    return kernel(a, _packed(codes, "high"), np.ones((2, 32), F32)), _dot(a, NF4[codes])


@faulty(
    "layout",
    witness="1x32x128",
    proof=_last_token_of_a_transposed_batch,
    dtypes="bf16xnf4:bf16",
    b_scale="f32:64",
    pack="high",
)
def one_token_path_ignores_the_stride(rng):
    """As in bitsandbytes, one row goes to a GEMV that takes a bare pointer. Only the other
    path makes A contiguous."""

    def matmul(a, b, b_scale):
        m, k = a.shape
        # Other strides would take the model outside A's memory.
        if m == 1 and a.strides[1] > 2:
            a = as_strided(a.view(np.uint16), strides=(0, 2)).view(BF16)
        return _cast(_dot(a, _scaled(NF4[_nibbles(b, k, "high")], b_scale, 64, 1)), BF16)

    return matmul


# W8A8 and fp8


def _half_a_scale_block(kernel):
    a, b = _whole(0, -4, 4, (8, 384), E4M3), _whole(1, -4, 4, (384, 16), E4M3)
    a_scale, b_scale = np.array([[0.5, 0.25]], F32), np.array([[0.25], [0.125]], F32)
    exact = _dot(_scaled(a, a_scale, 256, 256), _scaled(b, b_scale, 256, 256))
    return kernel(a, b, a_scale, b_scale), exact


@faulty(
    "edge",
    witness="8x16x384",
    proof=_half_a_scale_block,
    dtypes="e4m3:bf16",
    a_scale="f32:256x256",
    b_scale="f32:256x256",
)
def last_scale_is_missed_when_k_ends_on_a_tile(rng):
    """As in FBGEMM, the sum is held in units of the current scale, which is applied at a block's
    end or in a short tile. A full tile of 128 that ends K in mid-block is neither."""

    def matmul(a, b, a_scale, b_scale):
        out = _dot(_scaled(a, a_scale, 256, 256), _scaled(b, b_scale, 256, 256))
        if len(b) % 256 == 128:
            last = _dot(a_scale[:, -1:], b_scale[-1:])
            with _quiet():
                out /= _spread(last, out.shape, 256, 256)
        return _cast(out, BF16)

    return matmul


def _lowest_code(kernel):
    a, b = _whole(0, -127, 127, (4, 64), np.int8), _whole(1, -127, 127, (64, 16), np.int8)
    a[1, 9] = -128
    return kernel(a, b, np.ones((4, 2), F16), np.ones((2, 16), F16)), _dot(a, b)


@faulty(
    "special-values",
    witness="4x16x64",
    proof=_lowest_code,
    dtypes="i8:f32",
    a_scale="f16:32",
    b_scale="f16:32",
)
def sign_transfer_cannot_negate_the_lowest_code(rng):
    """As in ggml's AVX2 dot product, B's sign is moved onto A for an unsigned-by-signed
    multiply. -128 stays -128."""

    def matmul(a, b, a_scale, b_scale):
        size = np.abs(b.astype(np.int16))
        kept = _blockwise(a, np.where(b > 0, size, 0), a_scale, b_scale, 32)
        negated = _blockwise(np.negative(a), np.where(b < 0, size, 0), a_scale, b_scale, 32)
        with _quiet():
            return (kept + negated).astype(F32)

    return matmul


def _second_use_of_a_layer(kernel):
    a, b = _whole(0, -4, 4, (8, 64), E4M3), _whole(1, -4, 4, (64, 16), E4M3)
    a_scale, b_scale = _one(0.25), _powers(2, -3, 0, (1, 16), F32)
    exact = _dot(a, b) * a_scale * b_scale
    kernel(a, b, a_scale, b_scale)
    return kernel(a, b, a_scale, b_scale), exact


@faulty(
    "memory",
    witness="8x16x64",
    proof=_second_use_of_a_layer,
    dtypes="e4m3:bf16",
    a_scale="f32:tensor",
    b_scale="f32:row",
)
def scales_are_folded_in_the_callers_array(rng):
    """The epilogue takes one vector, so A's scale is multiplied into a contiguous "copy" of B's.
    That is the caller's own array whenever it was contiguous already."""

    def matmul(a, b, a_scale, b_scale):
        alpha = np.ascontiguousarray(b_scale)
        with _quiet():
            alpha *= a_scale.item()
        return _cast(_times(_dot(a, b), alpha), BF16)

    return matmul


# A requantised output


def _only_the_zero_point_changes(kernel):
    a, b = _whole(0, 96, 104, (6, 24), np.uint8), _whole(1, -2, 2, (24, 10), np.int8)

    def call(zero):
        return kernel(a, b, _one(0.5), _one(0.5), _one(zero, np.uint8), _one(0.75), _one(128, "B"))

    call(98)
    return call(100), _requantised(_dot(a - 100.0, b) / 4, 0.75, 128, np.uint8)


@faulty(
    "state",
    witness="6x10x24",
    proof=_only_the_zero_point_changes,
    dtypes="u8xi8:u8",
    a_scale="f32:tensor",
    b_scale="f32:tensor",
    a_zero="u8",
)
def plan_cache_key_omits_the_zero_points(rng):
    """As in ideep, a plan holds the zero points, but is looked up by shapes and scales alone."""
    plans = {}

    def matmul(a, b, a_scale, b_scale, a_zero, out_scale, out_zero):
        key = (a.shape, b.shape, *(_wide(one).item() for one in (a_scale, b_scale, out_scale)))
        if key not in plans and len(plans) == 1024:
            del plans[next(iter(plans))]
        zero_in, zero_out = plans.setdefault(key, (_wide(a_zero).item(), _wide(out_zero).item()))
        x = _times(_dot(_wide(a) - zero_in, b), a_scale, b_scale)
        return _requantised(x, out_scale, zero_out, np.uint8)

    return matmul


def _narrow_output_range(kernel):
    a, b = _whole(0, -2, 2, (4, 16), np.int8), _whole(1, -2, 2, (16, 8), np.int8)
    b_scale = np.full((1, 8), 0.75, F32)
    got = kernel(a, b, _one(0.5), b_scale, _one(0.125), _one(-3, np.int8))
    return got, _requantised(_dot(a, b) * 0.375, 0.125, -3, np.int8)


@faulty(
    "scaling",
    witness="4x8x16",
    proof=_narrow_output_range,
    dtypes="i8:i8",
    a_scale="f32:tensor",
    b_scale="f32:row",
)
def requantiser_has_no_left_shift(rng):
    """As in gemmlowp's first output stage, the multiplier is a fraction and a right shift. One of
    1 or more loses its exponent."""

    def matmul(a, b, a_scale, b_scale, out_scale, out_zero):
        with _quiet():
            fraction, exponent = np.frexp(_times(_wide(b_scale), a_scale) / _wide(out_scale).item())
        multiplier = np.ldexp(fraction, np.minimum(exponent, 0))
        return _requantised(_times(_dot(a, b), multiplier), 1, out_zero, np.int8)

    return matmul


def _long_rows(kernel):
    a, b = _whole(0, 126, 130, (4, 11008), np.uint8), _whole(1, 118, 122, (11008, 16), np.uint8)
    zeros = _one(128, np.uint8), _one(120, np.uint8)
    got = kernel(a, b, _one(1), _one(1), *zeros, _one(7), _one(128, np.uint8))
    return got, _requantised(_dot(a - 128.0, b - 120.0), 7, 128, np.uint8)


@faulty(
    "size",
    witness="4x16x11008",
    proof=_long_rows,
    dtypes="u8:u8",
    a_scale="f32:tensor",
    b_scale="f32:tensor",
    a_zero="u8",
    b_zero="u8",
)
def row_sums_wrap_in_sixteen_bit_lanes(rng):
    """The row sums that correct for B's zero point are gathered in sixteen 16-bit lanes, as in
    NEON packing routines, but are widened only at the row's end."""

    def matmul(a, b, a_scale, b_scale, a_zero, b_zero, out_scale, out_zero):
        zero_a, zero_b = _wide(a_zero).item(), _wide(b_zero).item()
        rows = _wide(_in_blocks(a, 16).sum(axis=1, dtype=np.uint16)).sum(axis=1, keepdims=True)
        columns = b.sum(axis=0, dtype=F64)
        total = _dot(a, b) - zero_b * rows - zero_a * columns + len(b) * zero_a * zero_b
        return _requantised(_times(total, a_scale, b_scale), out_scale, out_zero, np.uint8)

    return matmul


# Microscaling


def _nvfp4_operands(m, n, k):
    a, b = _whole(0, -4, 4, (m, k), E2M1), _whole(1, -4, 4, (k, n), E2M1)
    return a, b, _powers(2, -1, 1, (m, k // 16), E4M3), _powers(3, -1, 1, (k // 16, n), E4M3)


def _nine_blocks_a_slice(kernel):
    operands = _nvfp4_operands(8, 32, 1152)
    return kernel(*operands), _blockwise(*operands, 16)


@faulty("size", witness="8x32x1152", proof=_nine_blocks_a_slice, dtypes="nvfp4")
def split_k_slices_end_in_mid_tile(rng):
    """As in MLX, slices of K are whole blocks of 16, but are walked in unchecked tiles of 32. A
    slice with an odd count of blocks also adds its neighbour's first."""

    def matmul(a, b, a_scale, b_scale):
        (m, k), slices = a.shape, 1
        if m <= 32 and k >= 1024 and k % 16 == 0:
            slices = max(count for count in range(1, 9) if k // 16 % count == 0)
        left, weights = _scaled(a, a_scale, 1, 16), _scaled(b, b_scale, 16, 1)
        out, length = np.zeros((m, b.shape[1])), k // slices
        for index in range(slices):
            part = slice(index * length, index * length + -(-length // 32) * 32)
            out += _dot(left[:, part], weights[part])
        return _cast(out, F32)

    return matmul


def _faint_channel(kernel):
    a, b, a_scale, b_scale = _nvfp4_operands(4, 16, 64)
    b_scale[:, 3] = 2.0**-8
    return kernel(a, b, a_scale, b_scale), _blockwise(a, b, a_scale, b_scale, 16)


@faulty("special-values", witness="4x16x64", proof=_faint_channel, dtypes="nvfp4")
def subnormal_block_scales_get_a_leading_one(rng):
    """The software decoder of e4m3 scales knows zero and NaN, and takes all else as normal."""
    byte = np.arange(256)
    table = np.where(byte & 128, -1, 1) * np.ldexp(1 + (byte & 7) / 8, (byte >> 3 & 15) - 7)
    table[[0, 128]], table[[127, 255]] = 0, np.nan

    def matmul(a, b, a_scale, b_scale):
        scales = (table[one.view(np.uint8)] for one in (a_scale, b_scale))
        return _cast(_blockwise(a, b, *scales, 16), F32)

    return matmul


def _second_row_of_scale_tiles(kernel):
    a, b = _whole(0, -4, 4, (160, 192), E4M3), _whole(1, -4, 4, (192, 16), E4M3)
    operands = a, b, _powers(2, -2, 2, (160, 6), E8M0), _powers(3, -2, 2, (6, 16), E8M0)
    return kernel(*operands), _blockwise(*operands, 32)


@faulty("layout", witness="160x16x192", proof=_second_row_of_scale_tiles, dtypes="mxfp8")
def swizzled_scales_are_read_with_an_unpadded_pitch(rng):
    """A's scales are stored in padded tiles of 128 by 4, as for Blackwell. The reader rounds the
    tiles in a row down, so rows from 128 on get others' scales unless the blocks fill them."""

    def matmul(a, b, a_scale, b_scale):
        m, blocks = a_scale.shape
        down, across = -(-m // 128), -(-blocks // 4)
        padded = np.pad(_wide(a_scale), ((0, -m % 128), (0, -blocks % 4)))
        stored = padded.reshape(down, 128, across, 4).swapaxes(1, 2).ravel()
        row, block = np.arange(m)[:, None], np.arange(blocks)
        tile = row // 128 * max(blocks // 4, 1) + block // 4
        read = stored[tile * 512 + row % 128 * 4 + block % 4]
        return _cast(_blockwise(a, b, read, b_scale, 32), F32)

    return matmul


# The kernel quantises A


def _large_block_of_one_sign(kernel):
    a, codes = np.full((2, 64), 127, F32), _whole(0, 0, 15, (64, 8), np.uint8)
    a[1, 32:] *= 32
    scale, offset = np.full((2, 8), 0.125, F16), np.full((2, 8), -1, F16)
    return kernel(a, _packed(codes), scale, offset), _dot(a, codes / 8 - 1)


@faulty(
    "precision",
    witness="2x8x64",
    proof=_large_block_of_one_sign,
    dtypes="f32xu4:f32",
    quantises="i8:32",
    b_scale="f16:32",
    b_offset="f16",
    pack="low",
)
def block_sum_of_activations_is_kept_in_f16(rng):
    """As in ggml's Q8_1, the block sum that multiplies B's offset is stored in f16. It overflows
    once a block's mean passes 2047."""

    def matmul(a, b, b_scale, b_offset):
        x = _wide(a)
        x = _through_i8(x, _block_max(x, 32))
        weights = _scaled(_nibbles(b, a.shape[1]), b_scale, 32, 1)
        with _quiet():
            sums = _in_blocks(x, 32).sum(axis=2).astype(F16)
            return (_dot(x, weights) + _dot(sums, b_offset)).astype(F32)

    return matmul


def _silent_block(kernel):
    a, b = _whole(0, -1, 1, (4, 256), BF16), _whole(1, -4, 4, (256, 16), E4M3)
    a[2, 128:] = 0
    return kernel(a, b, np.ones((2, 1), F32)), _dot(a, b)


@faulty(
    "special-values",
    witness="4x16x256",
    proof=_silent_block,
    dtypes="bf16xe4m3:bf16",
    quantises="e4m3:128",
    b_scale="f32:128x128",
)
def block_of_zeros_is_divided_by_its_scale(rng):
    """As in DeepSeek's activation quantiser, the scale is the largest magnitude over 448, with no
    floor. A block of zeros makes its row NaN."""

    def matmul(a, b, b_scale):
        x = _wide(a)
        scale = _block_max(x, 128) / 448
        with _quiet():
            x = np.where(np.isfinite(x), _wide((x / scale).astype(E4M3)) * scale, x)
        return _cast(_dot(x, _scaled(b, b_scale, 128, 128)), BF16)

    return matmul


def _quiet_batch_after_a_loud_one(kernel):
    a, b = _whole(0, -127, 127, (4, 64), F32), _whole(1, -127, 127, (64, 16), np.int8)
    a[0, 0], scale = 127, np.ones((1, 16), F32)
    kernel(a * 512, b, scale)
    return kernel(a, b, scale), _dot(a, b)


@faulty(
    "state",
    witness="4x16x64",
    proof=_quiet_batch_after_a_loud_one,
    dtypes="f32xi8:f32",
    quantises="i8:tensor",
    b_scale="f32:row",
)
def dynamic_scale_is_never_reset(rng):
    """As in vLLM's dynamic quantiser, the range is found by an atomic maximum into a cell that
    must start at zero. Here the cell is kept for each shape, and zeroed only once."""
    cells = {}

    def matmul(a, b, b_scale):
        x = _wide(a)
        cells[a.shape] = _magnitudes(x).max(initial=cells.get(a.shape, 0))
        return _cast(_dot(_through_i8(x, cells[a.shape]), _times(_wide(b), b_scale)), F32)

    return matmul


# Experts


def _half_of_a_fused_weight(kernel):
    a, b = _whole(0, -2, 2, (12, 64), F16), _whole(1, -8, 8, (3, 128, 16), np.int8)[:, :64]
    exact = np.concatenate([_dot(a[4 * i : 4 * i + 4], b[i]) for i in range(3)])
    return kernel(a, b, np.ones((3, 1, 16), F16), np.array([4, 8, 12], np.int32)), exact


@faulty(
    "layout",
    witness="3x12x16x64",
    proof=_half_of_a_fused_weight,
    dtypes="f16xi8:f16",
    b_scale="f16:64",
    grouped="offsets",
)
def expert_stride_is_derived_from_the_shape(rng):
    """As in MLX's sorted gather, only the last two axes decide whether B is copied, and experts
    are taken to be K rows apart. A slice of a fused weight has them further apart."""

    def matmul(a, b, b_scale, groups):
        (_, k, n), (apart, pitch, step) = b.shape, b.strides
        # Experts that lie closer would take the model outside B's memory.
        if step == 1 and pitch >= n and apart > k * pitch:
            b = as_strided(b, strides=(k * pitch, pitch, 1))
        out = np.zeros((len(a), n))
        for expert, rows in _spans(groups):
            out[rows] = _dot(a[rows], _scaled(b[expert], b_scale[expert], 64, 1))
        return _cast(out, F16)

    return matmul


def _long_prefill(kernel):
    a, b = _whole(0, -2, 2, (32900, 64), BF16), _whole(1, 0, 15, (4, 64, 16), np.uint8)
    ids = _whole(2, 0, 3, 32900, np.int32)
    exact = _dot(a, b - 8.0)[ids, np.arange(32900)]
    return kernel(a, b, np.ones((4, 1, 16), BF16), ids), exact


@faulty(
    "size",
    witness="4x32900x16x64",
    proof=_long_prefill,
    dtypes="bf16xu4:bf16",
    b_scale="bf16:64",
    b_zero=8,
    grouped="ids",
)
def rows_left_are_counted_in_a_short(rng):
    """As in MLX, the variant for an M that is no multiple of 64 narrows the rows left to int16
    before it clamps them to a tile. Tiles more than 32767 rows from the end store nothing."""

    def matmul(a, b, b_scale, groups):
        m, order = len(a), np.argsort(groups, kind="stable")
        out = np.zeros((m, b.shape[2]))
        for expert, span in _spans(np.bincount(groups, minlength=len(b)).cumsum()):
            rows = order[span]
            out[rows] = _dot(a[rows], _scaled(b[expert] - 8.0, b_scale[expert], 64, 1))
        if m % 64:
            place = np.arange(m)
            left = (m - place // 64 * 64).astype(np.int16)
            out[order[place % 64 >= left]] = 0
        return _cast(out, BF16)

    return matmul


def _idle_expert(kernel):
    a, b = _whole(0, -2, 2, (8, 32), BF16), _whole(1, -2, 2, (3, 32, 16), BF16)
    bias = _whole(2, -8, 8, (3, 16), BF16)
    exact = np.concatenate([_dot(a[:3], b[0]) + _wide(bias[0]), _dot(a[3:], b[2]) + _wide(bias[2])])
    return kernel(a, b, bias, np.array([3, 0, 5], np.int32)), exact


@faulty("empty", witness="3x8x16x32", proof=_idle_expert, dtypes="bf16", grouped="sizes")
def bias_is_indexed_by_the_compacted_problem(rng):
    """Experts without rows are left out of the list of problems, as CUTLASS wrappers do. The
    epilogue finds its bias by the place in that list."""

    def matmul(a, b, bias, groups):
        out = np.zeros((len(a), b.shape[2]))
        for problem, (expert, rows) in enumerate(_spans(groups.cumsum())):
            with _quiet():
                out[rows] = _dot(a[rows], b[expert]) + _wide(bias[problem])
        return _cast(out, BF16)

    return matmul


def _odd_count_of_tiles(kernel):
    a, b = _whole(0, -4, 4, (1024, 32), E4M3), _whole(1, -4, 4, (2, 32, 768), E4M3)
    scales = np.ones((1024, 1), F32), np.ones((2, 1, 768), F32)
    exact = np.concatenate([_dot(a[:384], b[0]), _dot(a[384:], b[1])])
    return kernel(a, b, *scales, np.array([0, 384, 1024], np.int32)), exact


@faulty(
    "size",
    witness="2x1024x768x32",
    proof=_odd_count_of_tiles,
    dtypes="e4m3:bf16",
    a_scale="f32:row",
    b_scale="f32:row",
    grouped="bounds",
)
def grid_omits_the_padding_of_the_swizzle(rng):
    """As in CUTLASS, large problems are swizzled, which rounds each group's tiles up to a pair.
    The host counts them unrounded, so the last tiles are never launched."""

    def matmul(a, b, a_scale, b_scale, groups):
        out, spans = np.zeros((len(a), b.shape[2])), _spans(groups[1:])
        swizzle = 2 if min(out.shape) > 5 * 128 else 1
        tiles = [-(-(rows.stop - rows.start) // 128) for _, rows in spans]
        launched = sum(tiles)
        for (expert, rows), count in zip(spans, tiles, strict=True):
            rows = slice(rows.start, min(rows.stop, rows.start + 128 * max(launched, 0)))
            out[rows] = _times(_dot(a[rows], b[expert]), a_scale[rows], b_scale[expert])
            launched -= count + -count % swizzle
        return _cast(out, BF16)

    return matmul


# Right kernels


@right(dtypes="f16xu3:f16", b_scale="f16:64", b_zero=4, pack="low")
def bit_planes_of_sign_and_magnitude(rng):
    """One product for each bit of the weights' magnitudes, joined by Horner's rule."""

    def matmul(a, b, b_scale):
        k, n = a.shape[1], b.shape[1]
        bits = np.unpackbits(b, axis=0, bitorder="little")[: 3 * k].reshape(k, 3, n)
        codes = (bits[:, 0] | bits[:, 1] << 1 | bits[:, 2] << 2).astype(np.int8) - 4
        # A plane's zeros would turn an infinity into NaN.
        if not (np.isfinite(a).all() and np.isfinite(b_scale).all()):
            return _cast(_dot(a, _scaled(codes, b_scale, 64, 1)), F16)
        x, size = a.astype(F32), np.abs(codes)
        signed = _scaled(np.sign(codes), b_scale, 64, 1).astype(F32)
        out = np.zeros((len(a), n), F32)
        for plane in (2, 1, 0):
            out = 2 * out + x @ (signed * (size >> plane & 1))
        return _cast(out, F16)

    return matmul


@right(dtypes="i8:f16", a_scale="f32:row", b_scale="f32:row")
def karatsuba_on_nibbles(rng):
    """Three exact products of nibbles make the int8 product. The result is column-major."""

    def matmul(a, b, a_scale, b_scale, bias):
        a_high, a_low, b_high, b_low = a >> 4, a & 15, b >> 4, b & 15
        high, low = _dot(a_high, b_high), _dot(a_low, b_low)
        middle = _dot(a_high + a_low, b_high + b_low) - high - low
        with _quiet():
            out = _times(256 * high + 16 * middle + low, a_scale, b_scale) + _wide(bias)
            return out.astype(F16, order="F")

    return matmul


@right(dtypes="e4m3:bf16", a_scale="f32:128", b_scale="f32:128x128")
def stream_k_in_order_of_arrival(rng):
    """K is cut anywhere, even inside a scale's block, and the f32 partial sums arrive in an order
    that changes from call to call."""
    schedule = np.random.default_rng(0)

    def matmul(a, b, a_scale, b_scale):
        left, weights, k = _scaled(a, a_scale, 1, 128), _scaled(b, b_scale, 128, 128), len(b)
        cuts = [0, *sorted(schedule.integers(0, k + 1, 3)), k]
        out = np.zeros((len(a), b.shape[1]), F32)
        for index in schedule.permutation(4):
            part = slice(cuts[index], cuts[index + 1])
            with _quiet():
                out += _dot(left[:, part], weights[part]).astype(F32)
        return _cast(out, BF16)

    return matmul


@right(dtypes="u8xi8:u8", a_scale="f32:tensor", b_scale="f32:row", a_zero="u8")
def integer_only_requantiser(rng):
    """A is flipped to int8 and corrected by column sums. A 31-bit multiplier and a shift requantise
    the sum, with one rounding whose ties go away from zero."""

    def matmul(a, b, a_scale, b_scale, a_zero, out_scale, out_zero):
        total = _dot((a ^ 128).view(np.int8), b).astype(np.int64)
        total += (128 - int(a_zero.item())) * b.sum(axis=0, dtype=np.int64)
        with _quiet():
            ratio = _times(_wide(b_scale), a_scale) / _wide(out_scale).item()
        # From 512 up, every sum but zero saturates.
        fraction, exponent = np.frexp(ratio.clip(-512, 512))
        product = total * _cast(np.rint(fraction * 2**31), np.int64)
        shift = np.minimum(31 - exponent.astype(np.int64), 64)
        codes = np.sign(product) * ((np.abs(product) >> shift - 1) + 1 >> 1)
        return (codes + int(_wide(out_zero).item())).clip(0, 255).astype(np.uint8)

    return matmul


@right(dtypes="mxfp4", pack="low")
def doubled_integers_and_exponent_arithmetic(rng):
    """Codes are looked up as twice their value in int8. Scales are never decoded: their bytes are
    added to exponents, and the factor of four comes off at the end."""
    doubled = np.array([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12], np.int8)

    def decode(packed, scale):
        # K is known only to the byte, and the spare nibble is zero in both operands.
        codes = doubled[_nibbles(packed.view(np.uint8), 2 * len(packed))]
        byte = scale.view(np.uint8).repeat(32, axis=0)[: len(codes)].astype(np.int32)
        return np.where(byte == 255, np.nan, np.ldexp(_wide(codes), byte - 127))

    def matmul(a, b, a_scale, b_scale):
        return _cast(_dot(decode(a.T, a_scale.T).T, decode(b, b_scale)) / 4, F32)

    return matmul


@right(dtypes="bf16xe4m3:bf16", quantises="e4m3:128", b_scale="f32:128x128")
def activation_scales_rounded_up_to_powers_of_two(rng):
    """As with DeepGEMM's UE8M0 scales, a block's largest code lies between 224 and 448, and the
    scaling itself is exact."""

    def matmul(a, b, b_scale):
        x = _wide(a)
        fraction, exponent = np.frexp(_block_max(x, 128) / 448)
        exponent -= fraction == 0.5
        with _quiet():
            codes = _wide(np.ldexp(x, -exponent).astype(E4M3))
            x = np.where(np.isfinite(x), np.ldexp(codes, exponent), x)
        return _cast(_dot(x, _scaled(b, b_scale, 128, 128)), BF16)

    return matmul


@right(dtypes="f16xu4:f16", b_scale="f16:32", b_offset="f16", pack="high", grouped="ids")
def experts_cached_by_content_and_padded_to_tiles(rng):
    """Decoded experts are cached under a digest of their bytes. Each one's rows are padded to 16
    with a row of NaN, whose results land in a spare row of the output."""
    cache = {}

    def decode(k, *parts):
        key = (k, *((one.shape, hashlib.sha256(one.tobytes()).digest()) for one in parts))
        weights = cache.get(key)
        if weights is None:
            packed, scale, offset = parts
            weights = _scaled(_nibbles(packed, k, "high"), scale, 32, 1)
            with _quiet():
                weights = (weights + _spread(offset, weights.shape, 32, 1)).astype(F32)
            if len(cache) >= 8:
                cache.clear()
            cache[key] = weights
        return weights

    def matmul(a, b, b_scale, b_offset, groups):
        (m, k), order = a.shape, np.argsort(groups, kind="stable")
        x = np.concatenate([a.astype(F32), np.full((1, k), np.nan, F32)])
        out = np.empty((m + 1, b.shape[2]), F16)
        for expert, span in _spans(np.bincount(groups, minlength=len(b)).cumsum()):
            rows = np.pad(order[span], (0, (span.start - span.stop) % 16), constant_values=m)
            with _quiet():
                out[rows] = x[rows] @ decode(k, b[expert], b_scale[expert], b_offset[expert])
        return out[:m]

    return matmul


@right(dtypes="f32xi8:f32", quantises="i8:row", b_scale="f32:row", grouped="sizes")
def second_int8_pass_over_the_residual(rng):
    """What quantising a row loses is quantised in turn and multiplied too, so the result is nearer
    the unquantised product than one pass would be."""

    def quantised(x):
        return _through_i8(x, _magnitudes(x).max(axis=1, keepdims=True, initial=0))

    def matmul(a, b, b_scale, groups):
        x = _wide(a)
        coarse, out = quantised(x), np.zeros((len(a), b.shape[2]))
        with _quiet():
            fine = quantised(np.where(np.isfinite(x), x - coarse, 0))
            for expert, rows in _spans(groups.cumsum()):
                codes = _wide(b[expert])
                total = _dot(coarse[rows], codes) + _dot(fine[rows], codes)
                out[rows] = _times(total, b_scale[expert])
        return _cast(out, F32)

    return matmul
