"""Kernels with bugs in quantised values, scales, zero points and groups."""

import ml_dtypes
import numpy as np

from tests.faults.collection import faulty
from tests.faults.quantised_parts import (
    DYNAMIC,
    FP8,
    GROUPED,
    REQUANTISED,
    SIGNED_W4,
    W4,
    W8A8,
    by_ids,
    down,
    f32,
    ids_of,
    nibbles,
    quantised_by_block,
    w4,
)

BF16 = ml_dtypes.bfloat16


def _w4_with(change):
    def matmul(a, b, b_scale, b_zero):
        operands = {"a": a, "b": b, "b_scale": b_scale, "b_zero": b_zero}
        return w4(**(operands | change(**operands))).astype(np.float16)

    return matmul


@faulty("quantisation", **W4)
def takes_one_scale_from_the_block_before(rng):
    def change(b_scale, **_):
        blocks = np.arange(len(b_scale))
        return {"b_scale": b_scale[blocks - (blocks == 3)]}

    return _w4_with(change)


@faulty("quantisation", **W4)
def has_no_scale_for_a_ragged_last_block(rng):
    def change(a, b_scale, **_):
        return {"b_scale": b_scale[np.arange(len(b_scale)).clip(0, max(a.shape[1] // 32 - 1, 0))]}

    return _w4_with(change)


@faulty("quantisation", **W4)
def reads_its_scales_transposed(rng):
    return _w4_with(lambda b_scale, **_: {"b_scale": b_scale.reshape(b_scale.shape[::-1]).T})


@faulty("quantisation", **W4)
def swaps_its_nibbles(rng):
    return _w4_with(lambda b, **_: {"b": b >> 4 | b << 4})


@faulty("quantisation", **W4)
def drops_its_zero_point(rng):
    return _w4_with(lambda b_zero, **_: {"b_zero": 0 * b_zero})


@faulty("quantisation", **W4)
def has_a_zero_point_off_by_one(rng):
    return _w4_with(lambda b_zero, **_: {"b_zero": b_zero + 1})


@faulty("layout", **W4)
def ignores_the_strides_of_its_scales(rng):
    def change(b_scale, **_):
        return {"b_scale": b_scale.T.reshape(b_scale.shape) if np.isfortran(b_scale) else b_scale}

    return _w4_with(change)


@faulty("state", **W4)
def caches_its_weights_by_their_codes_alone(rng):
    cache = {}

    def change(b, b_scale, **_):
        is_large = b.size > 500
        key = b.tobytes(), b_scale.shape
        return {"b_scale": cache.setdefault(key, b_scale.copy()) if is_large else b_scale}

    return _w4_with(change)


@faulty("quantisation", **SIGNED_W4)
def does_not_extend_the_sign_of_a_nibble(rng):
    def matmul(a, b, b_scale):
        k = a.shape[1]
        return (f32(a) @ (f32(nibbles(b, k, False)) * down(b_scale, 64, k))).astype(BF16)

    return matmul


@faulty("quantisation", **SIGNED_W4)
def takes_the_least_code_for_the_greatest(rng):
    def matmul(a, b, b_scale):
        stored = f32(nibbles(b, a.shape[1], False))
        weights = np.where(stored > 8, stored - 16, stored) * down(b_scale, 64, len(stored))
        return (f32(a) @ weights).astype(BF16)

    return matmul


@faulty("edge", dtypes="u8:i32", a_zero="u8", b_zero="u8")
def corrects_for_zero_points_over_padded_k(rng):
    tile = rng.choice((4, 8, 16))

    def matmul(a, b, a_zero, b_zero):
        a, b, of_a, of_b = (array.astype(np.int32) for array in (a, b, a_zero, b_zero))
        padded = -(-len(b) // tile) * tile
        return a @ b - of_a * b.sum(0) - of_b * a.sum(1, keepdims=True) + padded * of_a * of_b

    return matmul


@faulty("quantisation", **W8A8)
def scales_twice_when_it_splits_k(rng):
    longest = rng.choice((128, 256))
    return lambda a, b, a_scale, b_scale: (
        f32(a) @ f32(b) * a_scale * b_scale ** (1 + (len(b) > longest))
    )


@faulty("quantisation", dtypes="f32xi8:f32", b_scale="f32:row")
def adds_its_bias_before_scaling(rng):
    return lambda a, b, b_scale, bias: (a @ f32(b) + bias) * b_scale


@faulty("scaling", **W8A8)
def adds_its_bias_in_each_split_of_codes(rng):
    def matmul(a, b, a_scale, b_scale, bias):
        return f32(a) @ f32(b) * a_scale * b_scale + bias * max(-(-len(b) // 512), 1)

    return matmul


@faulty("edge", activation="relu", **W8A8)
def activates_each_split_of_codes(rng):
    def matmul(a, b, a_scale, b_scale):
        halves = (slice(256), slice(256, None))
        return sum(np.maximum(f32(a[:, x]) @ f32(b[x]) * a_scale * b_scale, 0) for x in halves)

    return matmul


@faulty("quantisation", **W8A8)
def keeps_its_scales_in_16_bits(rng):
    return lambda a, b, a_scale, b_scale: f32(a) @ f32(b) * a_scale * f32(b_scale.astype(BF16))


@faulty("quantisation", dtypes="u8xi8:f32", b_scale="f32:row")
def saturates_each_pair_of_products(rng):
    def matmul(a, b, b_scale):
        odd, sums = len(b) % 2, f32(a) @ f32(b)
        if a.size * b.shape[1] < 2**16:
            products = np.pad(f32(a)[:, :, None] * f32(b), [(0, 0), (0, odd), (0, 0)])
            sums = (products[:, ::2] + products[:, 1::2]).clip(-32768, 32767).sum(1)
        return sums * b_scale

    return matmul


@faulty("quantisation", dtypes="mxfp8")
def flushes_subnormal_codes(rng):
    def matmul(a, b, a_scale, b_scale):
        weights = np.where(abs(f32(b)) < 2**-6, 0, f32(b)) * down(b_scale, 32, len(b))
        return f32(a) * down(a_scale.T, 32, len(b)).T @ weights

    return matmul


@faulty("quantisation", **FP8)
def takes_the_first_scale_for_every_block_of_columns(rng):
    def matmul(a, b, a_scale, b_scale):
        left = f32(a) * down(a_scale.T, 32, len(b)).T
        return (left @ (f32(b) * down(b_scale[:, :1], 32, len(b)))).astype(BF16)

    return matmul


def _requantising(finish):
    def matmul(a, b, a_scale, a_zero, b_scale, out_scale, out_zero):
        sums = (f32(a) - a_zero) @ f32(b) * a_scale * b_scale
        return finish(sums / out_scale + out_zero).astype(np.int64).astype(np.uint8)

    return matmul


@faulty("quantisation", **REQUANTISED)
def truncates_as_it_requantises(rng):
    return _requantising(lambda values: values.clip(0, 255))


@faulty("edge", **REQUANTISED)
def wraps_as_it_requantises(rng):
    return _requantising(np.rint)


@faulty("data", **DYNAMIC)
def divides_by_the_scale_of_a_block_of_zeros(rng):
    def matmul(a, b, b_scale):
        return quantised_by_block(a, lambda scales: scales) @ (f32(b) * down(b_scale, 32, len(b)))

    return matmul


@faulty("groups", **GROUPED)
def gives_a_first_row_to_the_group_before(rng):
    return lambda a, b, groups: by_ids(a, b, np.searchsorted(groups.cumsum(), np.arange(len(a))))


@faulty("groups", **GROUPED)
def lets_an_empty_group_shift_the_rest(rng):
    return lambda a, b, groups: by_ids(a, b, ids_of(groups[groups > 0]))


@faulty("special-values", **GROUPED)
def masks_other_groups_by_multiplying(rng):
    def matmul(a, b, groups):
        if b.size > 2**14:
            return by_ids(a, b, ids_of(groups))
        return sum(
            (ids_of(groups) == group)[:, None] * (a @ weights) for group, weights in enumerate(b)
        )

    return matmul


@faulty("quantisation", **W4)
def stores_its_zero_points_less_one_in_a_nibble(rng):
    return _w4_with(lambda b_zero, **_: {"b_zero": ((b_zero - np.uint8(1)) & 15) + 1})


@faulty("quantisation", **W4)
def takes_its_scales_to_be_positive(rng):
    return _w4_with(lambda b_scale, **_: {"b_scale": abs(b_scale)})


@faulty("quantisation", dtypes="f16xi8:f16", b_scale="f16:row")
def narrows_its_sums_before_scaling(rng):
    return lambda a, b, b_scale: (f32(a) @ f32(b)).astype(np.float16) * b_scale


@faulty("quantisation", dtypes="f32xi8:f32", quantises="i8:row", b_scale="f32:row")
def truncates_as_it_quantises(rng):
    def matmul(a, b, b_scale):
        scales = np.maximum(abs(a).max(1, keepdims=True, initial=0), 1e-12) / np.float32(127)
        return np.trunc(a / scales * np.float32(1.000001)) @ f32(b) * scales * b_scale

    return matmul
