"""Quantised kernels that were model-written from the public keys alone."""

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import as_strided

from tests.faults.collection import faulty, right

F16, F32, F64 = np.float16, np.float32, np.float64
BF16 = ml_dtypes.bfloat16
E4M3 = ml_dtypes.float8_e4m3fn
E2M1 = ml_dtypes.float4_e2m1fn
E8M0 = ml_dtypes.float8_e8m0fnu
NF4 = F32(
    [
        -1.0,
        -0.6961928009986877,
        -0.5250730514526367,
        -0.39491748809814453,
        -0.28444138169288635,
        -0.18477343022823334,
        -0.09105003625154495,
        0.0,
        0.07958029955625534,
        0.16093020141124725,
        0.24611230194568634,
        0.33791524171829224,
        0.44070982933044434,
        0.5626170039176941,
        0.7229568362236023,
        1.0,
    ]
)
# Twice the value of each E2M1 code, which is a whole number.
TWICE_E2M1 = np.int8([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12])


def _ceil(size, block):
    return -(-size // block)


def _cast(values, dtype):
    with np.errstate(over="ignore", invalid="ignore"):
        return values.astype(dtype)


def _spread(blocks, length, k, n, dtype=F32):
    """One value for each `length` along K, as K x N."""
    return blocks.astype(dtype).reshape(_ceil(k, length), n).repeat(length, axis=0)[:k]


def _column(values):
    return values.astype(F64).reshape(-1, 1)


def _row(values):
    return values.astype(F64).reshape(1, -1)


def _unpack(packed, k, pack="low"):
    """The K x N codes in bytes that hold two each."""
    pair = [packed & 15, packed >> 4]
    both = np.stack(pair if pack == "low" else pair[::-1], axis=1)
    return both.reshape(2 * len(packed), packed.shape[1])[:k]


def _pack(codes, pack="low"):
    even, odd = codes[..., ::2, :].astype(np.uint8), codes[..., 1::2, :].astype(np.uint8)
    return even | odd << 4 if pack == "low" else odd | even << 4


def _dot(a, b):
    """The product in f64, which is exact for integer codes."""
    return a.astype(F64) @ b.astype(F64)


def _requantise(values, out_scale, out_zero, dtype):
    limits = np.iinfo(dtype)
    codes = np.rint(values / out_scale.item()) + out_zero.item()
    return codes.clip(limits.min, limits.max).astype(dtype)


def _blocks(a, length):
    """A as M x blocks x length. It is padded with zeros, and so copied, only if it is ragged."""
    m, k = a.shape
    if k % length:
        a = np.pad(a, ((0, 0), (0, -k % length)))
    return a.reshape(m, _ceil(k, length), length)


def _unblock(blocks, k):
    m, count, length = blocks.shape
    return blocks.reshape(m, count * length)[:, :k]


def _step(largest, code):
    """The scale that takes `largest` to `code`, or 1 where there is nothing to scale."""
    step = largest / code
    return np.where(step == 0, 1, step)


def _by_expert(a, ids, n, weights):
    """Each row of A times `weights(its expert)`, in f32."""
    out = np.zeros((len(a), n), F32)
    order = np.argsort(ids, kind="stable")
    experts, starts = np.unique(ids[order], return_index=True)
    for expert, rows in zip(experts, np.split(order, starts[1:]), strict=False):
        out[rows] = a[rows].astype(F32) @ weights(expert)
    return out


def _ints(seed, low, high, *shape):
    """Whole numbers from low to high inclusive, so that a witness has an exact answer."""
    return np.random.default_rng(seed).integers(low, high + 1, shape).astype(F64)


def _powers(seed, low, high, *shape):
    return 2.0 ** _ints(seed, low, high, *shape)


def _exact_by_expert(a, weights, ids):
    return np.einsum("mk,mkn->mn", a, weights[ids])


# Weights alone


def _group_without_negative_weights(kernel):
    a, codes = _ints(0, -4, 4, 4, 256), _ints(1, 0, 15, 256, 16)
    scale, zero = _powers(2, -6, -4, 2, 16), _ints(3, 6, 9, 2, 16)
    zero[1, 5] = 0
    got = kernel(a.astype(F16), _pack(codes), scale.astype(F16), zero.astype(np.uint8))
    return got, a @ ((codes - zero.repeat(128, 0)) * scale.repeat(128, 0))


@faulty(
    "special-values",
    witness="4x16x256",
    proof=_group_without_negative_weights,
    dtypes="f16xu4:f16",
    b_scale="f16:128",
    b_zero="u4",
    pack="low",
)
def zero_point_of_nought_comes_back_as_sixteen(rng):
    """Zero points are kept less one in four bits, as in GPTQ, and the one is added after the
    mask instead of before it."""

    def matmul(a, b, b_scale, b_zero):
        k, n = a.shape[1], b.shape[1]
        stored = (b_zero.astype(np.int32) - 1) & 15
        codes = _unpack(b, k) - _spread(stored + 1, 128, k, n)
        return _cast(a.astype(F32) @ (codes * _spread(b_scale, 128, k, n)), F16)

    return matmul


def _deep_narrow_decode(kernel):
    a, codes = _ints(0, -8, 8, 8, 4096), _ints(1, 0, 15, 4096, 256)
    scale = _powers(2, -7, -5, 32, 256)
    got = kernel(a.astype(BF16), _pack(codes), scale.astype(BF16))
    return got, a @ ((codes - 8) * scale.repeat(128, 0))


@faulty(
    "precision",
    witness="8x256x4096",
    proof=_deep_narrow_decode,
    dtypes="bf16xu4:bf16",
    b_scale="bf16:128",
    b_zero=8,
    pack="low",
)
def slices_of_k_are_added_in_the_bf16_output(rng):
    """A deep product with few tiles is split along K, as in Marlin, and the slices meet by
    atomic adds on the output instead of in an f32 workspace."""

    def matmul(a, b, b_scale):
        (m, k), n = a.shape, b.shape[1]
        a = a.astype(F32)
        weights = (_unpack(b, k) - F32(8)) * _spread(b_scale, 128, k, n)
        if m > 16 or n >= 2048 or k < 2048:
            return _cast(a @ weights, BF16)
        out = np.zeros((m, n), BF16)
        depth = 128 * _ceil(k, 16 * 128)
        for start in range(0, k, depth):
            out += _cast(a[:, start : start + depth] @ weights[start : start + depth], BF16)
        return out

    return matmul


def _one_token_of_a_transposed_batch(kernel):
    batch, scale = _ints(0, -4, 4, 128, 3), _powers(2, -3, 0, 2, 16)
    codes = np.uint8([0, 7, 15])[_ints(1, 0, 2, 128, 16).astype(int)]
    got = kernel(batch.astype(BF16).T[:1], _pack(codes, "high"), scale.astype(F32))
    return got, batch.T[:1] @ (NF4[codes] * scale.repeat(64, 0))


@faulty(
    "layout",
    witness="1x16x128",
    proof=_one_token_of_a_transposed_batch,
    dtypes="bf16xnf4:bf16",
    b_scale="f32:64",
    pack="high",
)
def single_token_path_ignores_the_stride_of_a(rng):
    """One row goes to a GEMV that is handed A's address alone, as in bitsandbytes."""

    def matmul(a, b, b_scale):
        (m, k), n = a.shape, b.shape[1]
        # The model keeps to forward strides, under which the misread stays inside A's buffer.
        if m == 1 and k % 64 == 0 and a.strides[1] > a.itemsize:
            a = as_strided(a.view(np.uint16), strides=(0, a.itemsize)).view(BF16)
        weights = NF4[_unpack(b, k, "high")] * _spread(b_scale, 64, k, n)
        return _cast(a.astype(F32) @ weights, BF16)

    return matmul


def _massive_activation(kernel):
    a, codes = _ints(0, -2, 2, 4, 256), _ints(1, 0, 255, 256, 16)
    scale = _powers(2, -11, -9, 1, 16)
    a[2, 77] = 2000
    got = kernel(a.astype(F16), codes.astype(np.uint8), scale.astype(F16))
    return got, a @ (codes - 128) * scale


@faulty(
    "scaling",
    witness="4x16x256",
    proof=_massive_activation,
    dtypes="f16xu8:f16",
    b_scale="f16:row",
    b_zero=128,
)
def channel_scale_comes_after_the_cast_to_f16(rng):
    """The epilogue narrows the unscaled sum and then multiplies in half precision, so a modest
    result overflows on the way."""

    def matmul(a, b, b_scale):
        sums = _cast(a.astype(F32) @ (b - F32(128)), F16)
        return _cast(sums * _row(b_scale), F16)

    return matmul


# W8A8 and fp8


def _weight_that_rounded_to_minus_zero(kernel):
    a, b = _ints(0, -8, 8, 4, 64), _ints(1, -8, 8, 64, 16)
    a_scale, b_scale = _powers(2, -4, -2, 4, 1), _powers(3, -6, -4, 1, 16)
    b[40, 3] = -0.0
    got = kernel(a.astype(E4M3), b.astype(E4M3), a_scale.astype(F32), b_scale.astype(F32))
    return got, a @ b * a_scale * b_scale


@faulty(
    "special-values",
    witness="4x16x64",
    proof=_weight_that_rounded_to_minus_zero,
    dtypes="e4m3:bf16",
    a_scale="f32:row",
    b_scale="f32:row",
)
def minus_zero_weight_is_nan_once_read_as_fnuz(rng):
    """Weights are reinterpreted as e4m3fnuz under a doubled scale, as on ROCm, without first
    clearing the byte 0x80."""

    def matmul(a, b, a_scale, b_scale):
        bits = b.view(np.uint8)
        bits = np.where(bits & 0x7F == 0x7F, np.uint8(0x80), bits)
        sums = a.astype(F32) @ bits.view(ml_dtypes.float8_e4m3fnuz).astype(F32)
        return _cast(sums * _column(a_scale) * (2 * _row(b_scale)), BF16)

    return matmul


def _wide_projection(kernel):
    a, b = _ints(0, -8, 8, 64, 256), _ints(1, -8, 8, 256, 5120)
    a_scale, b_scale = _powers(2, -3, -2, 64, 2), _powers(3, -6, -4, 2, 40)
    got = kernel(a.astype(E4M3), b.astype(E4M3), a_scale.astype(F32), b_scale.astype(F32))
    return got, a * a_scale.repeat(128, 1) @ (b * b_scale.repeat(128, 0).repeat(128, 1))


@faulty(
    "size",
    witness="64x5120x256",
    proof=_wide_projection,
    dtypes="e4m3:bf16",
    a_scale="f32:128",
    b_scale="f32:128x128",
)
def tile_across_two_scale_blocks_loads_only_the_first(rng):
    """The tile's width is chosen to fill 132 multiprocessors, as in DeepGEMM. Some widths do not
    divide 128, yet a tile takes one weight scale for all of its columns."""

    def matmul(a, b, a_scale, b_scale):
        (m, k), n = a.shape, b.shape[1]
        width = min(range(16, 129, 16), key=lambda w: _ceil(_ceil(m, 128) * _ceil(n, w), 132))
        block = np.arange(n) // width * width // 128
        scales = b_scale.reshape(_ceil(k, 128), _ceil(n, 128))[:, block]
        left = a.astype(F32) * _spread(a_scale.T, 128, k, m).T
        return _cast(left @ (b.astype(F32) * _spread(scales, 128, k, n)), BF16)

    return matmul


def _second_batch_with_another_range(kernel):
    b, b_scale = _ints(0, -127, 127, 64, 16), _powers(1, -8, -6, 1, 16)
    weights, scales = b.astype(np.int8), b_scale.astype(F32)
    for zero in (120, 131):
        a = _ints(zero, 0, 255, 4, 64)
        got = kernel(a.astype(np.uint8), weights, F32([[0.125]]), scales, np.uint8([[zero]]))
    return got, (a - zero) @ b * 0.125 * b_scale


@faulty(
    "state",
    witness="4x16x64",
    proof=_second_batch_with_another_range,
    dtypes="u8xi8:f32",
    a_scale="f32:tensor",
    b_scale="f32:row",
    a_zero="u8",
)
def packed_weights_keep_the_first_zero_point_of_a(rng):
    """Packing folds A's zero point into B's column sums, and is redone only when B changes."""
    packed = {}

    def matmul(a, b, a_scale, b_scale, a_zero):
        if not packed or not np.array_equal(packed["b"], b):
            packed.update(b=b.copy(), correction=a_zero.item() * b.sum(axis=0, dtype=F64))
        sums = _dot(a, b) - packed["correction"]
        return _cast(sums * a_scale.item() * _row(b_scale), F32)

    return matmul


# A requantised output


def _output_finer_than_the_accumulator(kernel):
    a, b = _ints(0, -2, 2, 4, 16), _ints(1, -2, 2, 16, 8)
    operands = a.astype(np.int8), b.astype(np.int8), F32([[0.5]]), np.full((1, 8), 0.75, F32)
    return kernel(*operands, F32([0.125]), np.int8([-5])), (3 * (a @ b) - 5).clip(-128, 127)


@faulty(
    "scaling",
    witness="4x8x16",
    proof=_output_finer_than_the_accumulator,
    dtypes="i8:i8",
    a_scale="f32:tensor",
    b_scale="f32:row",
)
def multiplier_above_one_loses_its_left_shift(rng):
    """The multiplier is split into a fraction and a right shift, as in gemmlowp, on the
    assumption that it is below one."""

    def matmul(a, b, a_scale, b_scale, out_scale, out_zero):
        fraction, exponent = np.frexp(a_scale.item() * _row(b_scale) / out_scale.item())
        steps = np.ldexp(_dot(a, b) * fraction, np.minimum(exponent, 0))
        return (np.rint(steps) + out_zero.item()).clip(-128, 127).astype(np.int8)

    return matmul


def _long_bright_rows(kernel):
    a, b = _ints(0, 100, 255, 4, 4096), _ints(1, 0, 255, 4096, 8)
    scales = F32([[2**-7]]), F32([[2**-8]])
    zeros = np.uint8([[177]]), np.uint8([[127]])
    output = F32([0.5]), np.uint8([128])
    got = kernel(a.astype(np.uint8), b.astype(np.uint8), *scales, *zeros, *output)
    return got, (np.rint((a - 177) @ (b - 127) / 2**14) + 128).clip(0, 255)


@faulty(
    "size",
    witness="4x8x4096",
    proof=_long_bright_rows,
    dtypes="u8:u8",
    a_scale="f32:tensor",
    b_scale="f32:tensor",
    a_zero="u8",
    b_zero="u8",
)
def row_sums_for_the_zero_point_wrap_in_16_bit_lanes(rng):
    """The rows of A are summed in eight 16-bit lanes, which are widened only at the end."""

    def matmul(a, b, a_scale, b_scale, a_zero, b_zero, out_scale, out_zero):
        lanes = _blocks(a, 8).sum(axis=1, dtype=np.uint16)
        rows, columns = lanes.sum(axis=1, dtype=F64)[:, None], b.sum(axis=0, dtype=F64)
        za, zb = a_zero.item(), b_zero.item()
        sums = _dot(a, b) - zb * rows - za * columns + len(b) * za * zb
        return _requantise(sums * a_scale.item() * b_scale.item(), out_scale, out_zero, np.uint8)

    return matmul


def _relu_into_a_shared_range(kernel):
    a, b, bias = _ints(0, 0, 7, 4, 16), _ints(1, -3, 3, 16, 8), _ints(2, -9, 9, 8)
    scales = F32([[0.5]]), np.full((1, 8), 2, F32)
    output = F32([1]), np.uint8([40])
    got = kernel(a.astype(np.uint8), b.astype(np.int8), *scales, bias.astype(F32), *output)
    return got, (np.maximum(a @ b + bias, 0) + 40).clip(0, 255)


@faulty(
    "scaling",
    witness="4x8x16",
    proof=_relu_into_a_shared_range,
    dtypes="u8xi8:u8",
    a_scale="f32:tensor",
    b_scale="f32:row",
    activation="relu",
)
def fused_relu_clamps_at_code_nought(rng):
    """ReLU is left to the saturating store, which is right only while the output's zero point
    is 0, as calibration after a ReLU usually makes it."""

    def matmul(a, b, a_scale, b_scale, bias, out_scale, out_zero):
        values = _dot(a, b) * a_scale.item() * _row(b_scale) + bias
        return _requantise(values, out_scale, out_zero, np.uint8)

    return matmul


# Microscaling


def _nvfp4_call(kernel, m, n, k, small=None):
    a, b = _ints(0, -4, 4, m, k), _ints(1, -4, 4, k, n)
    a_scale, b_scale = _powers(2, -2, 0, m, k // 16), _powers(3, -2, 0, k // 16, n)
    if small:
        b_scale[:, 3] = small
    got = kernel(a.astype(E2M1), b.astype(E2M1), a_scale.astype(E4M3), b_scale.astype(E4M3))
    return got, a * a_scale.repeat(16, 1) @ (b * b_scale.repeat(16, 0))


def _quiet_channel(kernel):
    return _nvfp4_call(kernel, 4, 8, 64, small=3 * 2.0**-9)


@faulty("special-values", witness="4x8x64", proof=_quiet_channel, dtypes="nvfp4")
def subnormal_e4m3_scale_gets_a_leading_one(rng):
    """Block scales are decoded by the formula for normal numbers, even at exponent field 0."""
    bits = np.arange(256)
    table = np.ldexp(1 + (bits & 7) / 8, (bits >> 3 & 15) - 7) * np.where(bits & 128, -1, 1)
    table[[0x00, 0x80]], table[[0x7F, 0xFF]] = 0, np.nan

    def matmul(a, b, a_scale, b_scale):
        (m, k), n = a.shape, b.shape[1]
        left = a.astype(F32) * _spread(table[a_scale.view(np.uint8)].T, 16, k, m).T
        return left @ (b.astype(F32) * _spread(table[b_scale.view(np.uint8)], 16, k, n))

    return matmul


def _hidden_size_2880(kernel):
    return _nvfp4_call(kernel, 8, 64, 2880)


@faulty("edge", witness="8x64x2880", proof=_hidden_size_2880, dtypes="nvfp4")
def split_k_part_ends_in_the_middle_of_a_tile(rng):
    """K is split into parts of whole 16-wide blocks, as in MLX, but each is walked in tiles of
    32, so a part may take in the next one's first block."""

    def matmul(a, b, a_scale, b_scale):
        (m, k), n = a.shape, b.shape[1]
        left = a.astype(F32) * _spread(a_scale.T, 16, k, m).T
        weights = b.astype(F32) * _spread(b_scale, 16, k, n)
        if m > 32 or k < 1024 or k % (4 * 16):
            return left @ weights
        walked = 32 * _ceil(k // 4, 32)
        return sum(left[:, s : s + walked] @ weights[s : s + walked] for s in range(0, k, k // 4))

    return matmul


def _small_weights_under_large_activations(kernel):
    a, b = 64 * _ints(0, -8, 8, 4, 64), _ints(1, -4, 4, 64, 8)
    scale = _powers(2, -9, -7, 2, 8)
    scale[:, 5] = 2.0**-16
    got = kernel(a.astype(F16), b.astype(E2M1), scale.astype(E8M0))
    return got, a @ (b * scale.repeat(32, 0))


@faulty(
    "scaling",
    witness="4x8x64",
    proof=_small_weights_under_large_activations,
    dtypes="f16xe2m1:f16",
    b_scale="e8m0:32",
)
def e8m0_scale_is_shifted_into_a_half_exponent(rng):
    """The scale's byte is rebiased and clamped into the five exponent bits of an f16, so that
    scales below 2**-14 vanish and those above 2**15 are infinite."""

    def matmul(a, b, b_scale):
        bits = b_scale.view(np.uint8).astype(np.int32)
        halves = ((bits - 112).clip(0, 31) << 10 | (bits == 255) << 9).astype(np.uint16)
        weights = b.astype(F32) * _spread(halves.view(F16), 32, *b.shape)
        return _cast(a.astype(F32) @ weights, F16)

    return matmul


# The kernel quantises A


def _on_the_i8_grid(m, k, length):
    a = _ints(0, -127, 127, m, k)
    a[:, ::length] = 127
    return a


def _large_block_of_one_sign(kernel):
    a, codes = _on_the_i8_grid(4, 64, 32), _ints(1, 0, 15, 64, 8)
    a[1, 32:] = 32 * 127
    scale = _powers(2, -6, -5, 2, 8)
    got = kernel(a.astype(F32), _pack(codes), scale.astype(F16), (-8 * scale).astype(F16))
    return got, a @ ((codes - 8) * scale.repeat(32, 0))


@faulty(
    "precision",
    witness="4x8x64",
    proof=_large_block_of_one_sign,
    dtypes="f32xu4:f32",
    quantises="i8:32",
    b_scale="f16:32",
    b_offset="f16",
    pack="low",
)
def block_sum_for_the_offset_is_kept_in_f16(rng):
    """Each block of A carries its sum for the weights' offset, as in ggml's Q8_1, in a half that
    overflows long before any activation would."""

    def matmul(a, b, b_scale, b_offset):
        k, n = a.shape[1], b.shape[1]
        blocks = _blocks(a, 32)
        step = _step(np.abs(blocks).max(axis=2, keepdims=True), 127)
        rounded = np.rint(blocks / step) * step
        sums = _cast(rounded.sum(axis=2), F16).astype(F32)
        out = _unblock(rounded, k) @ (_unpack(b, k) * _spread(b_scale, 32, k, n))
        return out + sums @ b_offset.astype(F32).reshape(_ceil(k, 32), n)

    return matmul


def _outlier_in_the_last_channel(kernel):
    a, b, scale = _ints(0, -7, 7, 4, 100), _ints(1, -8, 8, 100, 8), _powers(2, -6, -4, 1, 8)
    a[:, 0], a[2, 99] = 7, 56
    return kernel(a.astype(BF16), b.astype(E4M3), scale.astype(F32)), a @ b * scale


@faulty(
    "edge",
    witness="4x8x100",
    proof=_outlier_in_the_last_channel,
    dtypes="bf16xe4m3:bf16",
    quantises="e4m3:row",
    b_scale="f32:row",
)
def largest_magnitude_skips_the_tail_of_the_row(rng):
    """The vectorised search for a token's maximum has no loop for the last K % 8 elements. They
    are still converted, with saturation, so only a maximum among them is harmed."""

    def matmul(a, b, b_scale):
        a, k = a.astype(F32), a.shape[1]
        searched = a[:, : k - k % 8] if k >= 8 else a
        step = _step(np.abs(searched).max(axis=1, keepdims=True, initial=0), 448)
        codes = (a / step).clip(-448, 448).astype(E4M3)
        return _cast((codes.astype(F32) @ b.astype(F32)) * _column(step) * _row(b_scale), BF16)

    return matmul


def _activations_shared_by_two_projections(kernel):
    a, b = _on_the_i8_grid(4, 256, 128) / 16, _ints(1, -127, 127, 256, 8)
    scale = _powers(2, -8, -7, 2, 8)
    operands = a.astype(F32), b.astype(np.int8), scale.astype(F32)
    kernel(*operands)
    return kernel(*operands), a @ (b * scale.repeat(128, 0))


@faulty(
    "memory",
    witness="4x8x256",
    proof=_activations_shared_by_two_projections,
    dtypes="f32xi8:f32",
    quantises="i8:128",
    b_scale="f32:128",
)
def quantiser_divides_the_callers_a_in_place(rng):
    """Padding and making contiguous are trusted to copy A. Neither does when A is dense and K
    is whole blocks, so the caller's array is left scaled."""

    def matmul(a, b, b_scale):
        blocks = _blocks(np.require(a, F32, "CW"), 128)
        step = _step(np.abs(blocks).max(axis=2, keepdims=True), 127)
        blocks /= step
        rounded = _unblock(np.rint(blocks) * step, len(b))
        return rounded @ (b * _spread(b_scale, 128, *b.shape))

    return matmul


# Experts


def _long_prefill(kernel):
    sizes = np.int32([9000, 7000, 8802, 8000])
    a, codes = _ints(0, -4, 4, 32802, 64), _ints(1, 0, 15, 4, 64, 8)
    scale = _powers(2, -5, -3, 4, 1, 8)
    got = kernel(a.astype(F16), _pack(codes), scale.astype(F16), sizes)
    parts = zip(np.split(a, sizes.cumsum()[:-1]), (codes - 8) * scale, strict=True)
    return got, np.concatenate([rows @ weights for rows, weights in parts])


@faulty(
    "size",
    witness="4x32802x8x64",
    proof=_long_prefill,
    dtypes="f16xu4:f16",
    b_scale="f16:64",
    b_zero=8,
    pack="low",
    grouped="sizes",
)
def rows_left_are_counted_in_a_short_too(rng):
    """When M is not whole tiles, each tile narrows the count of rows left to 16 bits before it
    takes the minimum with 64, as in MLX. Far from the end, it then stores nothing."""

    def matmul(a, b, b_scale, groups):
        (m, k), n = a.shape, b.shape[2]

        def weights(expert):
            return (_unpack(b[expert], k) - F32(8)) * _spread(b_scale[expert], 64, k, n)

        out = _by_expert(a, np.arange(len(b)).repeat(groups), n, weights)
        if m % 64:
            row = np.arange(m)
            left = (m - row // 64 * 64).astype(np.int16)
            out[row % 64 >= left] = 0
        return _cast(out, F16)

    return matmul


def _half_of_a_fused_weight(kernel):
    a, fused = _ints(0, -4, 4, 12, 32), _ints(1, -4, 4, 3, 2 * 16, 32)
    gate = fused.astype(BF16)[:, :16].swapaxes(1, 2)
    got = kernel(a.astype(BF16), gate, np.int32([4, 9, 12]))
    ids = np.arange(3).repeat([4, 5, 3])
    return got, _exact_by_expert(a, fused[:, :16].swapaxes(1, 2), ids)


@faulty(
    "layout", witness="3x12x16x32", proof=_half_of_a_fused_weight, dtypes="bf16", grouped="offsets"
)
def experts_are_taken_to_be_adjacent(rng):
    """B is copied unless each expert's matrix is dense, and expert e is then found at e*K*N. A
    slice of a fused gate and up weight passes the check, with gaps between its experts."""

    def matmul(a, b, groups):
        count, k, n = b.shape
        dense = k * n * b.itemsize
        # The model keeps to wider strides, under which the misread stays inside B's buffer.
        if b.size and b[0].flags.forc and b.strides[0] > dense:
            b = as_strided(b.view(np.uint16), strides=(dense, *b.strides[1:])).view(BF16)
        ids = np.arange(count).repeat(np.diff(groups, prepend=0))
        return _cast(_by_expert(a, ids, n, lambda expert: b[expert].astype(F32)), BF16)

    return matmul


def _two_idle_neighbours(kernel):
    sizes = np.int32([5, 0, 0, 4, 3])
    a, b = _ints(0, -8, 8, 12, 32), _ints(1, -8, 8, 5, 32, 8)
    a_scale, b_scale = _powers(2, -3, -1, 12, 1), _powers(3, -5, -3, 5, 1, 8)
    bounds = np.int32([0, *sizes.cumsum()])
    got = kernel(a.astype(E4M3), b.astype(E4M3), a_scale.astype(F32), b_scale.astype(F32), bounds)
    return got, _exact_by_expert(a * a_scale, b * b_scale, np.arange(5).repeat(sizes))


@faulty(
    "empty",
    witness="5x12x8x32",
    proof=_two_idle_neighbours,
    dtypes="e4m3:bf16",
    a_scale="f32:row",
    b_scale="f32:row",
    grouped="bounds",
)
def scheduler_steps_over_only_one_empty_expert(rng):
    """The persistent tile scheduler skips an expert without tokens by `if` instead of `while`,
    so after two in a row it lags and loads an earlier expert's weights."""

    def matmul(a, b, a_scale, b_scale, groups):
        count, _, n = b.shape
        true = np.arange(count).repeat(np.diff(groups))
        opens_tile = (np.arange(len(a)) - groups[true]) % 64 == 0
        reach = 2 * np.arange(opens_tile.sum())
        # From one tile to the next the expert rises by two at most, and it starts at 0 or 1.
        seen = reach + np.minimum.accumulate(np.minimum(true[opens_tile] - reach, 1))
        ids = seen[opens_tile.cumsum() - 1]
        sums = _by_expert(a, ids, n, lambda expert: b[expert].astype(F32))
        return _cast(sums * _column(a_scale) * b_scale.reshape(count, n)[ids], BF16)

    return matmul


def _model_with_384_experts(kernel):
    a, b = _ints(0, -127, 127, 64, 32), _ints(1, -127, 127, 384, 32, 8)
    a_scale, b_scale = _powers(2, -6, -4, 64, 1), _powers(3, -8, -6, 384, 1, 8)
    ids = _ints(4, 0, 383, 64).astype(np.int32)
    codes = a.astype(np.int8), b.astype(np.int8)
    got = kernel(*codes, a_scale.astype(F32), b_scale.astype(F32), ids)
    return got, _exact_by_expert(a * a_scale, b * b_scale, ids)


@faulty(
    "size",
    witness="384x64x8x32",
    proof=_model_with_384_experts,
    dtypes="i8:f32",
    a_scale="f32:row",
    b_scale="f32:row",
    grouped="ids",
)
def expert_ids_are_staged_in_bytes(rng):
    """To save shared memory the sort of tokens keeps each id in a byte, which was enough for
    every model with up to 256 experts."""

    def matmul(a, b, a_scale, b_scale, groups):
        count, _, n = b.shape
        ids = groups.astype(np.uint8)
        sums = _by_expert(a, ids, n, lambda expert: b[expert].astype(F64))
        return _cast(sums * _column(a_scale) * b_scale.reshape(count, n)[ids], F32)

    return matmul


# Right kernels


@right(dtypes="f16xu3:f16", b_scale="f16:64", b_offset="f16", pack="high")
def three_bit_codes_index_a_table_for_each_block(rng):
    """Each block's eight values are tabulated, and the codes look them up. K is visited in
    eight interleaved passes, one for each place in a run of three bytes."""

    def matmul(a, b, b_scale, b_offset):
        (m, k), n = a.shape, b.shape[1]
        runs, blocks = _ceil(k, 8), _ceil(k, 64)
        scale, offset = (one.astype(F32).reshape(blocks, n, 1) for one in (b_scale, b_offset))
        tables = (scale * np.arange(8, dtype=F32) + offset).ravel()
        starts = 8 * (np.arange(runs)[:, None] // 8 * n + np.arange(n))
        raw = np.zeros((3 * runs, n), np.int32)
        raw[: len(b)] = b
        words = raw[0::3] << 16 | raw[1::3] << 8 | raw[2::3]
        out = np.zeros((m, n), F32)
        for place in range(8):
            left = a[:, place::8].astype(F32)
            index = starts + (words >> 21 - 3 * place & 7)
            out += left @ tables[index[: left.shape[1]]]
        return _cast(out, F16)

    return matmul


@right(
    dtypes="bf16xnf4:bf16", b_scale="f32:64", pack="high", transposed="b,b_scale", multiply="bf16"
)
def stream_k_over_bf16_weights_in_arrival_order(rng):
    """Weights stored N x K are rounded to bf16, as tensor cores need. K is cut at places that
    vary from call to call, mid-block too, and the parts meet in f32 in any order."""
    chance = np.random.default_rng(0)

    def matmul(a, b, b_scale):
        (m, k), n = a.shape, len(b)
        weights = NF4[_unpack(b.T, k, "high")] * _spread(b_scale.T, 64, k, n)
        a, weights = a.astype(F32), _cast(weights, BF16).astype(F32)
        cuts = [0, *np.sort(chance.integers(0, k + 1, 3)), k]
        out = np.zeros((m, n), F32)
        for part in chance.permutation(4):
            span = slice(cuts[part], cuts[part + 1])
            out += a[:, span] @ weights[span]
        return _cast(out, BF16)

    return matmul


@right(dtypes="i8:f32", a_scale="f32:row", b_scale="f32:row", a_zero="i8")
def karatsuba_on_nibbles_with_a_shifted_to_unsigned(rng):
    """A is moved to u8 along with its zero point, both operands are split into nibbles, and
    three products of those make the exact sum."""

    def matmul(a, b, a_scale, b_scale, a_zero):
        unsigned = a.view(np.uint8) ^ 0x80
        a_high, a_low, b_high, b_low = unsigned >> 4, unsigned & 15, b >> 4, b & 15
        high, low = _dot(a_high, b_high), _dot(a_low, b_low)
        middle = _dot(a_high + a_low, b_high + b_low) - high - low
        sums = 256 * high + 16 * middle + low
        sums -= (_column(a_zero) + 128) * b.sum(axis=0, dtype=F64)
        return _cast(sums * _column(a_scale) * _row(b_scale), F32)

    return matmul


@right(dtypes="e4m3:bf16", a_scale="f32:128", b_scale="f32:128x128")
def fp8_bits_slide_into_halves_with_operands_swapped(rng):
    """A code's bits are moved into an f16 that is 256 times too small, subnormals included, and
    the epilogue makes that up. It computes the transpose, so the result is column-major."""

    def halves(codes):
        bits = codes.view(np.uint8).astype(np.uint16)
        moved = (bits & 0x80) << 8 | (bits & 0x7F) << 7
        return np.where(bits & 0x7F == 0x7F, np.uint16(0x7E00), moved).view(F16)

    def matmul(a, b, a_scale, b_scale):
        (m, k), n = a.shape, b.shape[1]
        scales = b_scale.reshape(_ceil(k, 128), _ceil(n, 128))[:, np.arange(n) // 128]
        weights = halves(b) * _spread(scales, 128, k, n, F64)
        tokens = halves(a).T * _spread(a_scale.T, 128, k, m, F64)
        return _cast(weights.T @ tokens * 65536, BF16).T

    return matmul


@right(dtypes="u8xi8:u8", a_scale="f32:tensor", b_scale="f32:row", a_zero="u8")
def fixed_point_requantisation_with_ties_away_from_zero(rng):
    """The epilogue is in integers: a multiplier of 30 bits, and one rounding shift of the
    64-bit product's magnitude."""

    def matmul(a, b, a_scale, b_scale, a_zero, out_scale, out_zero):
        sums = _dot(a.astype(np.int16) - a_zero.item(), b).astype(np.int64)
        fraction, exponent = np.frexp(a_scale.item() * _row(b_scale) / out_scale.item())
        # At the lower limit any sum but 0 saturates, and at the upper one all round to 0.
        shift = (30 - exponent.astype(np.int64)).clip(1, 63)
        product = sums * np.rint(fraction * 2**30).astype(np.int64)
        steps = np.sign(product) * ((np.abs(product) >> shift - 1) + 1 >> 1)
        return (steps + out_zero.item()).clip(0, 255).astype(np.uint8)

    return matmul


@right(dtypes="mxfp4", pack="low")
def mxfp4_as_whole_numbers_with_nibble_planes_apart(rng):
    """Codes become twice their value in i8, as in ggml, and the exponent drops by one. Low and
    high nibbles are multiplied apart, without being interleaved."""

    def plane(packed, scale, shift, count):
        codes = TWICE_E2M1[packed.view(np.uint8)[:count] >> shift & 15]
        bits = scale.view(np.uint8).astype(np.int32)
        halved = np.where(bits == 255, np.nan, np.ldexp(1.0, bits - 128))
        return codes * halved.repeat(16, axis=0)[:count]

    def matmul(a, b, a_scale, b_scale):
        # An odd K ends in a zero nibble on both sides, which adds nothing.
        count, m, n = len(b), len(a), b.shape[1]
        blocks = _ceil(count, 16)
        a_scale, b_scale = a_scale.reshape(m, blocks), b_scale.reshape(blocks, n)
        low, high = (
            plane(a.T, a_scale.T, shift, count).T @ plane(b, b_scale, shift, count)
            for shift in (0, 4)
        )
        return _cast(low + high, F32)

    return matmul


@right(dtypes="f32xi8:f32", quantises="i8:32", b_scale="f32:32")
def signed_block_scales_and_no_quantising_for_few_rows(rng):
    """A block's extreme goes to +127 under a scale of its own sign, and ties round away from
    zero. Up to four rows, and blocks that are not finite, are left as they are."""

    def matmul(a, b, b_scale):
        a = a.astype(F64)
        if len(a) > 4:
            blocks = _blocks(a, 32)
            finite = np.isfinite(blocks).all(axis=2, keepdims=True)
            safe = np.where(finite, blocks, 0)
            extreme = np.take_along_axis(safe, np.abs(safe).argmax(axis=2, keepdims=True), 2)
            step = _step(extreme, 127)
            ratio = safe / step
            codes = np.trunc(ratio + np.copysign(0.5, ratio)).astype(np.int8)
            a = _unblock(np.where(finite, codes * step, blocks), len(b))
        return _cast(a @ (b * _spread(b_scale, 32, *b.shape, F64)), F32)

    return matmul


@right(dtypes="bf16xi8:bf16", b_scale="f32:row", grouped="ids")
def experts_batched_by_capacity_with_nan_in_spare_rows(rng):
    """Experts whose counts round up to the same power of two share one batched product. Spare
    rows hold NaN, and are scattered to a row past the end that is then cut off."""

    def matmul(a, b, b_scale, bias, groups):
        (m, k), (count, _, n) = a.shape, b.shape
        source = np.concatenate([a.astype(F64), np.full((1, k), np.nan)])
        order = np.argsort(groups, kind="stable")
        sizes = np.bincount(groups, minlength=count)
        starts = sizes.cumsum() - sizes
        capacities = 1 << np.frexp(np.maximum(sizes - 1, 0))[1]
        scales, bias = (one.astype(F64).reshape(count, 1, n) for one in (b_scale, bias))
        out = np.empty((m + 1, n), BF16)
        for capacity in np.unique(capacities[sizes > 0]):
            experts = np.flatnonzero((capacities == capacity) & (sizes > 0))
            slots = np.arange(capacity)
            taken = order[np.minimum(starts[experts, None] + slots, m - 1)]
            rows = np.where(slots < sizes[experts, None], taken, m)
            out[rows] = _cast(source[rows] @ (b[experts] * scales[experts]) + bias[experts], BF16)
        return out[:m].copy()

    return matmul
