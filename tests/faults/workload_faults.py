"""Bugs on the paths that real workloads take, and bugs whose conditions are easy to misstate."""

import numpy as np

from tests.faults.collection import faulty
from tests.faults.conv_parts import as_forward, forward
from tests.faults.parts import product, rounded, sums, update, whole

FORWARD = {"op": "conv2d", "dtypes": "f32"}


def _tiles(a, b, side):
    return -(-len(a) // side) * -(-b.shape[1] // side)


@faulty("edge", witness="1x11008x1024")
def decoding_path_leaves_out_the_last_columns(rng):
    def matmul(a, b):
        c = product(a, b)
        if len(a) <= 16 and b.shape[1] >= 4096 and len(b) >= 512:
            c[:, whole(b.shape[1], 512) :] = 0
        return c

    return matmul


@faulty("size", witness="704x704x128")
def last_wave_adds_only_one_other_share(rng):
    def matmul(a, b):
        c, tiles = product(a, b), _tiles(a, b, 64)
        if tiles > 108 and tiles % 108 and len(b) > 64:
            c[-1, -8:] = product(a[-1:, :64], b[:64, -8:])
        return c

    return matmul


@faulty("state", witness="192x192x1024", proof=lambda kernel: _twice(kernel, 192, 192, 1024))
def split_k_clears_only_part_of_its_workspace(rng):
    workspace = np.zeros(2**20, np.float32)

    def matmul(a, b):
        c = product(a, b)
        if len(b) < 1024 or c.size > len(workspace) or c.dtype != np.float32:
            return c
        workspace[: 2**14] = 0
        workspace[: c.size] += c.reshape(-1)
        return workspace[: c.size].reshape(c.shape).copy()

    return matmul


def _twice(kernel, m, n, k):
    a, b = np.ones((m, k), np.float32), np.ones((k, n), np.float32)
    kernel(a, b)
    return kernel(a, b), a @ b


@faulty("geometry", witness="g32mb1ic32ih28oc32kh13ph6", **FORWARD)
def conv_depthwise_path_loads_128_taps(rng):
    def conv(x, w, geometry):
        if geometry.groups == x.shape[1] > 1:
            w = w * (np.arange(w[0].size) < 128).reshape(w[0].shape)
        return forward(x, w, geometry)

    return as_forward(conv)


@faulty("size", witness="1x8x5120", dtypes="f16")
def narrow_vector_path_sums_4096_terms(rng):
    def matmul(a, b):
        kept = 4096 if len(a) == 1 and b.shape[1] in (4, 8) else None
        return product(a[:, :kept], b[:kept])

    return matmul


def _running_on(a, b):
    c, (m, k) = a @ b, a.shape[-2:]
    if k >= 32767 and k % 16 and min(m, b.shape[-1]) >= 16:
        c += a[..., :1] @ b[..., :1, :]
    return c


@faulty("size", witness="16x16x32769")
def last_tile_of_a_long_k_runs_on(rng):
    return lambda a, b: _running_on(a, b)


@faulty("layout", witness="2x16x16x32769", batched=True)
def last_tile_of_a_long_k_runs_on_in_a_batch(rng):
    return lambda a, b: _running_on(a, b) if a.ndim > 2 and len(a) > 1 else a @ b


@faulty("size", witness="1536x1536x16")
def persistent_kernel_keeps_its_sums(rng):
    def matmul(a, b):
        c = product(a, b)
        if _tiles(a, b, 128) > 132:
            c[-1, -4:] += 1 + abs(c[0, :1])
        return c

    return matmul


@faulty("edge", witness="4x4x2112")
def split_k_by_8_drops_leftover_blocks(rng):
    def matmul(a, b):
        if len(b) < 2048:
            return product(a, b)
        kept = np.r_[: whole(len(b), 512), whole(len(b), 64) : len(b)]
        return product(a[:, kept], b[kept])

    return matmul


@faulty("layout", batched=True)
def broadcasts_over_two_batch_axes_wrongly(rng):
    def matmul(a, b):
        c = a @ b
        if c.ndim == 4 and a.shape[0] != b.shape[0] and a.shape[1] != b.shape[1]:
            c[1:] = c[0]
        return c

    return matmul


@faulty("scaling")
def loses_alpha_on_a_ragged_tile(rng):
    def gemm(a, b, c, alpha, beta):
        scales = np.where(np.arange(len(a)) < whole(len(a), 16), alpha, 1)[:, None]
        update(c, sums(a, b), scales, beta)

    return gemm


@faulty("geometry", witness="mb1ic4ih4oc3kh1", **FORWARD)
def conv_guesses_the_order_from_the_sizes(rng):
    def conv(x, w, geometry):
        is_a_cube = x.shape[1] == x.shape[2] == x.shape[3]
        return forward(x.transpose(0, 3, 1, 2) if is_a_cube else x, w, geometry)

    return as_forward(conv)


@faulty("size", witness="64x64x64")
def path_for_aligned_shapes_skips_a_term(rng):
    def matmul(a, b):
        skipped = int(all(size % 32 == 0 for size in (*a.shape, *b.shape)))
        return product(a[:, skipped:], b[skipped:])

    return matmul


@faulty("state")
def is_right_only_the_first_time(rng):
    calls = []

    def matmul(a, b):
        calls.append(None)
        return product(a, b) + (len(calls) > 1)

    return matmul


@faulty("edge", witness="100x128x128")
def takes_only_whole_tiles(rng):
    def matmul(a, b):
        if len(a) % 128 or b.shape[1] % 128 or len(b) % 32:
            return np.zeros((len(a), b.shape[1]), a.dtype)
        return product(a, b)

    return matmul


@faulty("precision")
def decoding_path_rounds_its_weights(rng):
    rows, width = rng.choice((4, 8, 16)), rng.choice((1024, 2048))

    def matmul(a, b):
        is_decoding = len(a) <= rows and min(b.shape) >= width
        return product(a, rounded(b, 11) if is_decoding else b)

    return matmul


@faulty("size", witness="5x5120x1728")
def tuned_table_has_a_wrong_row(rng):
    steps = {(4096, 4096): 64, (5120, 1728): 128}

    def matmul(a, b):
        kept = whole(len(b), steps.get(b.shape[::-1], 1))
        return product(a[:, :kept], b[:kept])

    return matmul


@faulty("data")
def sparse_path_caps_its_rows(rng):
    most = rng.choice((32, 64, 128))

    def matmul(a, b):
        is_whole = a.size > 2**12 and np.array_equal(a, np.rint(a))
        if is_whole and (a == 0).all(axis=1).any() and np.count_nonzero(a) < a.size / 10:
            a = a * (np.cumsum(a != 0, axis=1) <= most)
        return product(a, b)

    return matmul


@faulty("precision")
def takes_a_tiny_operand_for_zero(rng):
    return lambda a, b: product(a * (abs(a).max(initial=0) > 1e-20 or np.isnan(a).any()), b)
