"""Correct quantised and grouped kernels, in each of the usual orders of work."""

import ml_dtypes
import numpy as np

from pytest_gemm.model.dtypes import DTYPES
from tests.faults.collection import right
from tests.faults.quantised_parts import (
    DYNAMIC,
    FP8,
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
)

BF16 = ml_dtypes.bfloat16


@right(**W4)
def dequantises_in_f16_first(rng):
    def matmul(a, b, b_scale, b_zero):
        scales, zeros = (blocks.repeat(32, 0)[: a.shape[1]] for blocks in (b_scale, b_zero))
        weights = nibbles(b, a.shape[1]) * scales - zeros * scales
        return (f32(a) @ f32(weights)).astype(np.float16)

    return matmul


@right(**W4)
def takes_zero_points_off_last(rng):
    def matmul(a, b, b_scale, b_zero):
        k = a.shape[1]
        raw = f32(a) @ (f32(nibbles(b, k)) * down(b_scale, 32, k))
        sums = np.add.reduceat(f32(a), range(0, k, 32), axis=1) if k else f32(a)
        return (raw - sums @ (f32(b_zero) * b_scale)).astype(np.float16)

    return matmul


@right(activation="silu", **SIGNED_W4)
def dequantises_in_bf16_and_activates(rng):
    def matmul(x, w, scales, bias=None):
        stored = (nibbles(w, x.shape[1], False) << 4).view(np.int8) >> 4
        weights = stored.astype(BF16) * down(scales, 64, len(stored)).astype(BF16)
        sums = f32(x) @ f32(weights) + (0 if bias is None else f32(bias))
        return (sums / (1 + np.exp(-sums))).astype(BF16)

    return matmul


@right(**W8A8)
def scales_whole_sums_by_vectors(rng):
    def matmul(a, b, a_scale, b_scale, bias):
        sums = f32(a.astype(np.float64) @ b.astype(np.float64))
        return sums * np.einsum("i,j->ij", a_scale, b_scale) + bias

    return matmul


@right(**FP8)
def scales_both_factors_first(rng):
    def matmul(a, b, a_scale, b_scale):
        scales = down(b_scale, 32, len(b)).repeat(32, 1)[:, : b.shape[1]]
        return (f32(a) * down(a_scale.T, 32, len(b)).T @ (f32(b) * scales)).astype(BF16)

    return matmul


@right(dtypes="nvfp4", pack="low", transposed="b,b_scale")
def multiplies_packed_nvfp4(rng):
    def values(stored, scales):
        levels = nibbles(stored.T, 2 * stored.shape[1]).view(ml_dtypes.float4_e2m1fn)
        return f32(levels) * down(scales.T, 16, len(levels))

    return lambda a, b, a_scale, b_scale, alpha=1: (
        alpha * (values(a, a_scale).T @ values(b, b_scale))
    )


@right(dtypes="bf16xmxfp4:f32")
def multiplies_by_unpacked_mxfp4(rng):
    return lambda a, b, b_scale: f32(a) @ (f32(b) * down(b_scale, 32, len(b)))


@right(dtypes="bf16xnf4:bf16", b_scale="f32:64")
def looks_up_nf4(rng):
    table = np.array(DTYPES["nf4"].levels, np.float32)
    return lambda a, b, absmax: (
        f32(a) @ f32((table[b] * down(absmax, 64, len(b))).astype(BF16))
    ).astype(BF16)


@right(dtypes="f32xu3:f32", b_scale="f32:16", b_offset="f32", pack="low")
def reads_three_bits_with_offsets(rng):
    def matmul(a, b, b_scale, b_offset):
        k = a.shape[1]
        bits = np.unpackbits(b, axis=0, bitorder="little")[: 3 * k]
        stored = bits[::3] + 2 * bits[1::3] + 4 * bits[2::3]
        return a @ (stored * down(b_scale, 16, k) + down(b_offset, 16, k))

    return matmul


@right(**REQUANTISED)
def requantises_with_ties_upward(rng):
    def matmul(a, b, a_scale, a_zero, b_scale, out_scale, out_zero):
        sums = (a.astype(np.float64) - a_zero) @ b * (a_scale * b_scale / out_scale)
        return (np.floor(sums + 0.5) + out_zero).clip(0, 255).astype(np.uint8)

    return matmul


@right(**DYNAMIC)
def quantises_by_a_rounded_reciprocal(rng):
    return lambda a, b, b_scale: quantised_by_block(a) @ (f32(b) * down(b_scale, 32, len(b)))


@right(dtypes="f32", grouped="ids")
def gathers_its_experts_and_their_biases(rng):
    return lambda a, b, ids, bias=None: by_ids(a, b, ids) + (0 if bias is None else bias[ids])


@right(dtypes="f16xi8:f32", grouped="offsets", b_scale="f32:row")
def scales_each_expert(rng):
    def matmul(a, b, b_scale, offsets):
        return by_ids(a, f32(b) * b_scale, ids_of(np.diff(offsets, prepend=0)))

    return matmul


@right(**DYNAMIC)
def quantises_only_when_there_are_many_rows(rng):
    def matmul(a, b, b_scale):
        return (quantised_by_block(a) if len(a) > 16 else a) @ (f32(b) * down(b_scale, 32, len(b)))

    return matmul
