"""Helpers from which the quantised and grouped kernels of the collection are built."""

import numpy as np

W4 = {"dtypes": "f16xu4:f16", "b_scale": "f16:32", "b_zero": "u8", "pack": "low"}
SIGNED_W4 = {"dtypes": "bf16xi4:bf16", "b_scale": "f32:64", "pack": "high"}
W8A8 = {"dtypes": "i8:f32", "a_scale": "f32:row", "b_scale": "f32:row"}
FP8 = {"dtypes": "e4m3:bf16", "a_scale": "f32:32", "b_scale": "f32:32x32"}
REQUANTISED = {"dtypes": "u8xi8:u8", "a_scale": "f32:tensor", "a_zero": "u8", "b_scale": "f32:row"}
DYNAMIC = {"dtypes": "f32xi8:f32", "quantises": "i8:32", "b_scale": "f32:32"}
GROUPED = {"dtypes": "f32", "grouped": "sizes"}


def f32(values):
    return values.astype(np.float32)


def nibbles(packed, length, low_first=True):
    halves = [packed & 15, packed >> 4][:: 1 if low_first else -1]
    return np.stack(halves, 1).reshape(2 * len(packed), packed.shape[1])[:length]


def down(by_block, size, length):
    """Repeat each block's row, so that there is a row for each index along K."""
    return f32(by_block).repeat(size, 0)[:length]


def w4(a, b, b_scale, b_zero):
    k = a.shape[1]
    return f32(a) @ ((f32(nibbles(b, k)) - down(b_zero, 32, k)) * down(b_scale, 32, k))


def quantised_by_block(a, nonzero=lambda scales: np.where(scales == 0, 1, scales)):
    """Quantise A to i8 in blocks of 32 along K, and return those values and their scales."""
    padded = np.pad(a, [(0, 0), (0, -a.shape[1] % 32)])
    blocks = padded.reshape(len(a), padded.shape[1] // 32, 32)
    scales = abs(blocks).max(2, keepdims=True) * np.float32(1 / 127)
    return (np.rint(blocks / nonzero(scales)) * scales).reshape(padded.shape)[:, : a.shape[1]]


def by_ids(a, b, ids):
    c = np.zeros((len(a), b.shape[2]), np.float32)
    for group in np.unique(ids):
        c[ids == group] = f32(a[ids == group]) @ b[group]
    return c


def ids_of(sizes):
    return np.repeat(np.arange(len(sizes)), sizes)
