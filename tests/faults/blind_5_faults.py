"""Faults and right kernels that were model-written with no sight of the suite."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tests.faults import conv_parts as conv
from tests.faults.collection import faulty, right
from tests.faults.parts import (
    bfloat16,
    product,
    slices,
    steps,
    sums,
    truncated,
    update,
    whole,
    with_strides,
)

F16, F32, F64 = np.float16, np.float32, np.float64


def _ceil(size, block):
    return -(-size // block)


def _draw(shape, dtype=F32, low=-3, high=3, seed=0):
    return np.random.default_rng([seed, *shape]).integers(low, high + 1, shape).astype(dtype)


def _operands(m, n, k, dtype=F32):
    return _draw((m, k), dtype), _draw((k, n), dtype, seed=1)


def _powers(shape, dtype=F32):
    return (2.0 ** _draw(shape, F64, -3, 0, seed=2)).astype(dtype)


def _exact(a, b):
    return a.astype(F64) @ b.astype(F64)


def _at(m, n, k, dtype=F32):
    """The proof of a fault that its shape alone brings out."""

    def proof(kernel):
        a, b = _operands(m, n, k, dtype)
        return kernel(a, b), _exact(a, b)

    return proof


def _spread(blocks, size, axis=0, block=128):
    """One value for each element of an axis, from one for each block."""
    return np.take(blocks.astype(F32), np.arange(size) // block, axis)


# Products: sizes and edges


@faulty("size", witness="12x50257x256", proof=_at(12, 50257, 256, F16), dtypes="f16")
def distance_to_the_edge_is_cast_to_short(rng):
    """The variant for ragged M and N clips tiles by min(64, short(N - column)), so tiles far from
    the edge of a large vocabulary get a negative width. Up to 8 rows go to a vector kernel."""

    def matmul(a, b):
        out = product(a, b)
        m, n = out.shape
        if m > 8 and m % 32 and n % 64:
            column = np.arange(n)
            width = (n - whole(column, 64)).astype(np.int16)
            out[whole(m, 32) :, column % 64 >= width] = 0
        return out

    return matmul


@faulty("size", witness="64x512x2880", proof=_at(64, 512, 2880, F16), dtypes="f16:f32")
def stream_k_cuts_are_aligned_to_the_wrong_origin(rng):
    """A step takes two blocks of 64. Cuts are made even in the global block count rather than in
    the tile's, so with an odd number of blocks in K the block at a cut is summed twice."""

    def matmul(a, b):
        out = sums(a, b)
        (m, k), n = a.shape, b.shape[1]
        across, blocks = _ceil(n, 128), _ceil(k, 64)
        total = _ceil(m, 128) * across * blocks
        if k >= 1024 and total:
            for cut in sorted({whole(worker * total // 108, 2) for worker in range(108)}):
                tile, block = divmod(cut, blocks)
                if block % 2:
                    rows, columns = (slice(128 * i, 128 * i + 128) for i in divmod(tile, across))
                    depth = slice(64 * block, 64 * block + 64)
                    out[rows, columns] += sums(a[rows, depth], b[depth, columns])
        return out

    return matmul


@faulty("edge", witness="200x256x8192", proof=_at(200, 256, 8192), dtypes="f32")
def split_k_workspace_has_no_room_for_the_padded_tile(rng):
    """The splits' regions lie M rows apart, but whole tiles of 128 rows are stored, so one
    split's padding wipes the first rows of the next. Only the one-tile variant masks its rows."""

    def matmul(a, b):
        (m, k), n = a.shape, b.shape[1]
        if k < 4096 or m <= 128 or _ceil(m, 128) * _ceil(n, 128) > 32:
            return product(a, b)
        stored = 128 * _ceil(m, 128)
        workspace = np.zeros((3 * m + stored, n), F32)
        for split, depth in reversed(list(enumerate(slices(k, _ceil(k, 4))))):
            region = workspace[split * m : split * m + stored]
            region[:m], region[m:] = sums(a[:, depth], b[depth]), 0
        return workspace[: 4 * m].reshape(4, m, n).sum(axis=0)

    return matmul


@faulty("size", witness="1024x4096x16", proof=_at(1024, 4096, 16, F16), dtypes="f16")
def persistent_accumulator_is_cleared_in_a_loop_that_never_runs(rng):
    """The last K step is peeled, and only the main loop clears the accumulator. With one step,
    as in a low-rank update, each of 132 workers adds its next tile onto its previous one."""

    def matmul(a, b):
        out = sums(a, b)
        (m, k), n = a.shape, b.shape[1]
        down, across = _ceil(m, 128), _ceil(n, 128)
        if k <= 64 and down * across > 132:
            held = np.zeros((132, min(m, 128), min(n, 128)), F32)
            for index, (i, j) in enumerate(np.ndindex(down, across)):
                tile = out[128 * i : 128 * i + 128, 128 * j : 128 * j + 128]
                accumulator = held[index % 132, : tile.shape[0], : tile.shape[1]]
                accumulator += tile
                tile[...] = accumulator
        return out.astype(F16)

    return matmul


# Products: precision and special values


def _massive_activation(kernel):
    a, b = _operands(48, 256, 512, bfloat16())
    a[0, 77] = 2.0**17
    return kernel(a, b), _exact(a, b)


@faulty("precision", witness="48x256x512", proof=_massive_activation, dtypes="bf16:f32")
def prefill_path_stages_activations_in_half(rng):
    """From 32 rows on, A's tiles are held as f16, which lacks bf16's range."""

    def matmul(a, b):
        return sums(a.astype(F32).astype(F16) if len(a) >= 32 else a, b)

    return matmul


def _cancelling_halves(kernel):
    a, b = np.ones((4, 8192), F16), np.zeros((8192, 1024), F16)
    b[:1024], b[-1024:], b[2000] = 4, -4, 1
    return kernel(a, b), _exact(a, b)


@faulty("precision", witness="4x1024x8192", proof=_cancelling_halves, dtypes="f16")
def decode_splits_meet_by_atomic_add_in_half(rng):
    """With few rows, a long K and a narrow N, eight splits add straight into the f16 output."""

    def matmul(a, b):
        (m, k), n = a.shape, b.shape[1]
        if m > 16 or k < 2048 or n >= 2048:
            return product(a, b)
        out = np.zeros((m, n), F16)
        for depth in slices(k, 64 * _ceil(k, 8 * 64)):
            out += product(a[:, depth], b[depth])
        return out

    return matmul


def _weights_with_a_mean(kernel):
    a, b = _draw((16, 4096), np.int8, -20, 20), _draw((4096, 64), np.int8, 20, 127)
    return kernel(a, b), _exact(a, b)


@faulty("precision", witness="16x64x4096", proof=_weights_with_a_mean, dtypes="i8:i32")
def sign_compensation_is_applied_in_float(rng):
    """A is shifted by 128 for the u8 by s8 instruction, and the shift is taken out after the
    conversion to f32, which has lost the low bits of any shifted sum beyond 2**24."""

    def matmul(a, b):
        shifted = sums(a.astype(np.int16) + 128, b).astype(F32)
        compensation = (128 * b.sum(axis=0, dtype=np.int64)).astype(F32)
        return (shifted - compensation).astype(np.int64).astype(np.int32)

    return matmul


def _overflowed_gradient(kernel):
    a, b = (np.ones(shape, bfloat16()) for shape in [(128, 64), (64, 256)])
    a[5, 9] = np.nan
    return kernel(a, b), _exact(a, b)


@faulty("special-values", witness="128x256x64", proof=_overflowed_gradient, dtypes="bf16")
def vector_store_rounds_nan_into_minus_zero(rng):
    """Full 128 by 128 tiles round to bf16 by integer addition with no test for NaN. The device's
    NaN is 0x7fffffff, which carries into the sign. Edge tiles use the library's conversion."""

    def matmul(a, b):
        wide = sums(a, b)
        out = wide.astype(a.dtype)
        full = tuple(slice(whole(size, 128)) for size in out.shape)
        bits = np.where(np.isnan(wide[full]), np.uint32(0x7FFFFFFF), wide[full].view(np.uint32))
        out.view(np.uint16)[full] = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
        return out

    return matmul


def _fresh_output_row(kernel):
    a, b = _operands(1, 768, 768, F64)
    c = np.full((1, 768), np.nan)
    kernel(a, b, c, 1.0, 0.0)
    return c, _exact(a, b)


@faulty("special-values", witness="1x768x768", proof=_fresh_output_row, dtypes="f64")
def forwarding_to_gemv_multiplies_c_by_zero(rng):
    """One row or column is forwarded to GEMV. Its small-size kernel is right, but once the work
    is worth threads, y is first put through SCAL, which keeps NaN at beta = 0."""

    def gemm(a, b, c, alpha, beta):
        if 1 in c.shape and c.size * len(b) >= 9216:
            c[...] = beta * c + alpha * sums(a, b)
        else:
            update(c, sums(a, b), alpha, beta)

    return gemm


# Products: scaling


def _imaginary_beta(kernel):
    a, b = _operands(96, 160, 80, np.complex64)
    c = _draw((96, 160), np.complex64)
    exact = a @ b + 1j * c
    kernel(a, b, c, 1.0, 1j)
    return c, exact


@faulty("scaling", witness="96x160x80", proof=_imaginary_beta, dtypes="c64")
def blocked_driver_tests_only_the_real_part_of_beta(rng):
    """Past the small-matrix kernels, a beta whose real part is zero clears C."""

    def gemm(a, b, c, alpha, beta):
        if c.size * len(b) > 64**3 and complex(beta).real == 0:
            beta = 0
        update(c, sums(a, b), alpha, beta)

    return gemm


def _down_projection(kernel):
    a, b = _draw((2, 11008), F16), _draw((11008, 128), np.int8)
    scale = _powers((86, 128), F16)
    return kernel(a, b, scale), _exact(a, b * _spread(scale, 11008))


@faulty(
    "scaling",
    witness="2x128x11008",
    proof=_down_projection,
    dtypes="f16xi8:f32",
    b_scale="f16:128",
    transposed="none",
)
def split_starting_inside_a_group_changes_scale_late(rng):
    """Each of four splits, aligned to 64, finds its first group and then moves on every 128 of
    its own steps. That is out of phase when it starts in the middle of a group."""

    def matmul(a, b, b_scale):
        m, k = a.shape
        depth = np.arange(k)
        length = 64 * _ceil(k, 4 * 64) if m <= 16 and k > 4096 else max(k, 1)
        start = whole(depth, length)
        group = start // 128 + (depth - start) // 128
        return sums(a, b.astype(F32) * b_scale.astype(F32)[group])

    return matmul


def _long_prompt(kernel):
    a, b = _operands(9000, 64, 64, np.int8)
    a_scale, b_scale = _powers((9000, 1)), _powers((1, 64))
    return kernel(a, b, a_scale, b_scale), _exact(a, b) * a_scale * b_scale


@faulty(
    "scaling",
    witness="9000x64x64",
    proof=_long_prompt,
    dtypes="i8:f32",
    a_scale="f32:row",
    b_scale="f32:row",
    transposed="none",
)
def token_scales_do_not_advance_with_the_chunk(rng):
    """Tokens are launched 8192 at a time. A and the output move on, but A's scales do not."""

    def matmul(a, b, a_scale, b_scale):
        by_token = np.reshape(a_scale, (-1, 1))[np.arange(len(a)) % 8192]
        return (sums(a, b) * by_token.astype(F64) * np.reshape(b_scale, (1, -1))).astype(F32)

    return matmul


def _latent_projection(kernel):
    from ml_dtypes import float8_e4m3fn

    a, b = _operands(16, 576, 512, float8_e4m3fn)
    a_scale, b_scale = _powers((16, 4)), _powers((4, 5))
    weights = b.astype(F32) * _spread(_spread(b_scale, 512), 576, 1)
    return kernel(a, b, a_scale, b_scale), _exact(a.astype(F32) * _spread(a_scale, 512, 1), weights)


@faulty(
    "scaling",
    witness="16x576x512",
    proof=_latent_projection,
    dtypes="e4m3:f32",
    a_scale="f32:128",
    b_scale="f32:128x128",
    transposed="none",
)
def block_width_is_inferred_from_the_count_of_scales(rng):
    """The width of a block of columns is taken as N over the number of scales. That is 128 only
    when the last block is nearly full."""

    def matmul(a, b, a_scale, b_scale):
        k, n = b.shape
        width = _ceil(n, b_scale.shape[1]) if n else 128
        weights = b.astype(F32) * _spread(_spread(b_scale, k), n, 1, width)
        return sums(a.astype(F32) * _spread(a_scale, k, 1), weights)

    return matmul


def _group_with_no_negative_weight(kernel):
    a, b = _draw((8, 256), F16), _draw((256, 64), np.uint8, 0, 15)
    scale, zero = _powers((2, 64), F16), _draw((2, 64), np.uint8, 6, 9)
    zero[1, 20] = 0
    return kernel(a, b, scale, zero), _exact(a, (b - _spread(zero, 256)) * _spread(scale, 256))


@faulty(
    "scaling",
    witness="8x64x256",
    proof=_group_with_no_negative_weight,
    dtypes="f16xu4:f32",
    b_scale="f16:128",
    b_zero="u4",
    transposed="none",
)
def zero_point_stored_less_one_wraps_too(rng):
    """Zero points are repacked as z - 1 in four bits and read back plus one, so 0 becomes 16."""

    def matmul(a, b, b_scale, b_zero):
        zero = ((b_zero.astype(np.int32) - 1) & 15) + 1
        return sums(a, (b.astype(F32) - _spread(zero, len(b))) * _spread(b_scale, len(b)))

    return matmul


# Products: layout, memory, state and empty groups


def _partly_filled_cache(kernel):
    a, cache = _draw((8, 1, 100), F16), _draw((8, 256, 64), F16)
    return kernel(a, cache[:, :100]), _exact(a, cache[:, :100])


@faulty("layout", witness="8x1x64x100", proof=_partly_filled_cache, dtypes="f16", batched="only")
def batched_gemv_assumes_the_heads_are_adjacent(rng):
    """The one-row path checks that each matrix of B is dense, then takes K times N for the batch
    stride. The filled part of a preallocated cache has a longer one."""

    def matmul(a, b):
        _, k, n = b.shape
        if a.shape[1] == 1 and b.size and b[0].flags.c_contiguous and b.strides[0] > b[0].nbytes:
            b = as_strided(b, strides=(k * n * b.itemsize, *b.strides[1:]))
        return product(a, b)

    return matmul


def _matrix_squared(kernel):
    a = _draw((192, 192), F64)
    return kernel(a, a), _exact(a, a)


@faulty("layout", witness="192x192x192", proof=_matrix_squared, dtypes="f64")
def same_pointer_is_taken_for_a_gram_matrix(rng):
    """Operands at one address with mirrored shapes go to SYRK, which computes one triangle and
    copies it. The strides are not compared, so a matrix times itself goes there too."""

    def matmul(a, b):
        out = product(a, b)
        if a.ctypes.data == b.ctypes.data and a.shape == b.shape[::-1]:
            return np.triu(out) + np.triu(out, 1).T
        return out

    return matmul


def _columns_of_a_fused_projection(kernel):
    a, b = _operands(64, 96, 128, F16)
    store = np.zeros(64 * 132 + 8, F16)
    first = -store.ctypes.data % 16 // 2
    view = store[first : first + 64 * 132].reshape(64, 132)[:, :128]
    view[...] = a
    return kernel(view, b), _exact(a, b)


@faulty("layout", witness="64x96x128", proof=_columns_of_a_fused_projection, dtypes="f16")
def vector_loads_check_k_but_not_the_leading_dimension(rng):
    """Loads of 16 bytes are chosen from A's address, K and N. The row stride is then counted in
    whole vectors, which drops its remainder."""

    def matmul(a, b):
        (row, column), (k, n) = steps(a), b.shape
        if a.size and column == 1 and row > k and k % 8 == n % 8 == a.ctypes.data % 16 == 0:
            a = with_strides(a, whole(row, 8), 1)
        return product(a, b)

    return matmul


def _panel_of_a_larger_matrix(kernel):
    a, b = _operands(256, 108, 128)
    parent, exact = np.ones((256, 256), F32), np.ones((256, 256))
    exact[:, :108] = _exact(a, b)
    kernel(a, b, parent[:, :108], 1.0, 0.0)
    return parent, exact


@faulty("memory", witness="256x108x128", proof=_panel_of_a_larger_matrix, dtypes="f32")
def clearing_c_spills_into_the_leading_dimension(rng):
    """The blocked driver clears C at beta = 0 with vectors of 16, unmasked wherever the row
    stride has room, as if it were padding. It may be the neighbouring panel."""

    def gemm(a, b, c, alpha, beta):
        ab = sums(a, b)
        (m, n), (row, column) = c.shape, steps(c)
        cleared = 16 * _ceil(n, 16)
        if beta == 0 and m * n * len(b) > 100**3 and column == 1 and row >= cleared:
            as_strided(c, (m - 1, cleared))[...] = 0
        update(c, ab, alpha, beta)

    return gemm


def _first_accumulation(kernel):
    a, b = _operands(512, 768, 256)
    c = _draw((512, 768))
    exact = _exact(a, b) + c
    kernel(a, b, c, 1.0, 1.0)
    return c, exact


@faulty("state", witness="512x768x256", proof=_first_accumulation, dtypes="f32")
def autotuner_does_not_restore_c_too(rng):
    """The first call at a shape large enough to have a second candidate times it on the caller's
    own C. That is harmless at beta = 0, and on every later call."""
    tuned = set()

    def gemm(a, b, c, alpha, beta):
        ab, key = sums(a, b), (*c.shape, len(b))
        if min(c.shape) >= 256 and len(b) >= 128 and key not in tuned:
            tuned.add(key)
            update(c, ab, alpha, beta)
        update(c, ab, alpha, beta)

    return gemm


def _step_after_an_overflow(kernel):
    a, b = _operands(64, 64, 256, F16)
    a[3] = np.inf
    kernel(a, b)
    return _at(64, 64, 77, F16)(kernel)


@faulty("state", witness="64x64x77", proof=_step_after_an_overflow, dtypes="f16")
def pooled_panel_keeps_an_earlier_infinity_in_its_padding(rng):
    """K is padded to 32 with zeros in B alone. A's padding is whatever the pooled buffer last
    held, which does no harm until some call has brought an infinity or NaN."""
    pool = np.zeros(0, F32)

    def matmul(a, b):
        nonlocal pool
        m, k = a.shape
        depth = 32 * _ceil(k, 32)
        if pool.size < m * depth:
            pool = np.zeros(m * depth, F32)
        panel = pool[: m * depth].reshape(m, depth)
        panel[:, :k] = a
        return sums(panel, np.pad(b, [(0, depth - k), (0, 0)])).astype(F16)

    return matmul


def _two_idle_experts(kernel):
    sizes = np.array([5, 3, 0, 0, 9, 2, 4, 1], np.int32)
    a, b = _draw((24, 128), bfloat16()), _draw((8, 128, 64), bfloat16())
    return kernel(a, b, sizes), _exact(a[:, None], b[np.repeat(np.arange(8), sizes)])[:, 0]


@faulty("empty", witness="24x64x128", proof=_two_idle_experts, dtypes="bf16:f32", grouped="sizes")
def scheduler_steps_over_only_one_idle_expert(rng):
    """An `if` in place of a `while` skips experts with no tokens. After two in a row, the next
    tile of 64 tokens is multiplied by an idle expert's weights."""

    def matmul(a, b, groups):
        out = np.zeros((len(a), b.shape[2]), F32)
        start, expected = 0, 0
        for expert in np.flatnonzero(groups):
            end = start + int(groups[expert])
            out[start:end] = sums(a[start:end], b[expert])
            if expert > expected + 1:
                tile = slice(start, min(start + 64, end))
                out[tile] = sums(a[tile], b[expected + 1])
            start, expected = end, expert + 1
        return out

    return matmul


# Convolutions


def _wide(tensor):
    return tensor.astype(F64 if tensor.dtype.kind in "iu" or tensor.itemsize == 8 else F32)


def _out_shape(x_shape, w_shape, geometry):
    axes = zip(
        x_shape[2:], geometry.sides, conv.span(w_shape[2:], geometry), geometry.stride, strict=False
    )
    pixels = ((size + sum(pad) - span) // step + 1 for size, pad, span, step in axes)
    return x_shape[0], w_shape[0], *pixels


def _forward(x, w, geometry):
    x, w = _wide(x), _wide(w)
    if not (x.size and w.size):
        return np.zeros(_out_shape(x.shape, w.shape, geometry), x.dtype)
    return conv.forward(x, w, geometry)


def _grad_input(size, w, dy, geometry):
    w, dy = _wide(w), _wide(dy)
    if not (w.size and dy.size):
        return np.zeros(size, dy.dtype)
    return conv.grad_input(size, w, dy, geometry)


def _grad_weight(x, size, dy, geometry):
    x, dy = _wide(x), _wide(dy)
    if not (x.size and dy.size):
        return np.zeros(size, dy.dtype)
    return conv.grad_weight(x, size, dy, geometry)


def _layer(x_shape, w_shape, op="conv2d", dtype=F32, **settings):
    """The proof of a fault that one layer's shape brings out."""
    geometry = conv.Geometry(**settings)
    rest = geometry.stride, geometry.padding, geometry.dilation, geometry.groups

    def proof(kernel):
        x, w = _draw(x_shape, dtype), _draw(w_shape, dtype, seed=1)
        if op == "conv2d":
            return kernel(x, w, None, *rest), _forward(x, w, geometry)
        dy = _draw(_out_shape(x_shape, w_shape, geometry), dtype, seed=2)
        if op == "conv2d_grad_input":
            return kernel(x_shape, w, dy, *rest), _grad_input(x_shape, w, dy, geometry)
        return kernel(x, w_shape, dy, *rest), _grad_weight(x, w_shape, dy, geometry)

    return proof


@faulty(
    "edge",
    witness="g1mb48ic16ih14iw14oc32kh3kw3sh1sw1ph1pw1",
    proof=_layer((48, 16, 14, 14), (32, 16, 3, 3), "conv2d_grad_weight", padding=(1, 1)),
    dtypes="f32",
    op="conv2d_grad_weight",
)
def images_after_the_last_full_warp_are_left_out(rng):
    """The loop over the batch runs max(1, N / 32) times, with a mask that serves only N < 32."""

    def body(x, size, dy, geometry):
        taken = max(32, whole(len(x), 32))
        return _grad_weight(x[:taken], size, dy[:taken], geometry)

    return conv.as_grad_weight(body)


@faulty(
    "geometry",
    witness="g4mb2ic64ih28iw28oc64kh3kw3sh2sw2ph1pw1",
    proof=_layer(
        (2, 64, 28, 28),
        (64, 16, 3, 3),
        "conv2d_grad_input",
        stride=(2, 2),
        padding=(1, 1),
        groups=4,
    ),
    dtypes="f32",
    op="conv2d_grad_input",
)
def strided_gradient_falls_through_to_a_kernel_without_groups(rng):
    """With a stride and channels in multiples of 16, the dispatcher picks a kernel that never
    offsets the filters by group. Other channel counts take the explicit path."""

    def body(size, w, dy, geometry):
        filters = len(w) // geometry.groups
        if max(geometry.stride) > 1 and filters % 16 == w.shape[1] % 16 == 0:
            w = np.tile(w[:filters], (geometry.groups, 1, 1, 1))
        return _grad_input(size, w, dy, geometry)

    return conv.as_grad_input(body)


@faulty(
    "edge",
    witness="g1mb1ic3ih96iw96oc32kh7kw7sh2sw2ph3pw3",
    proof=_layer((1, 3, 96, 96), (32, 3, 7, 7), dtype=np.int8, stride=(2, 2), padding=(3, 3)),
    dtypes="i8:i32",
    op="conv2d",
)
def stem_lowering_leaves_side_padding_unshifted(rng):
    """Wide images with few channels are copied row by row with 128 added. The left and right
    padding is written as plain zero, which after compensation stands for -128."""

    def body(x, w, geometry):
        stem = geometry.groups == 1 and x.shape[1] <= 4 and len(w) >= 16 and x.shape[3] >= 64
        if stem and w.shape[3] > 1:
            rows, columns = geometry.sides
            x = np.pad(x, [(0, 0), (0, 0), (0, 0), columns], constant_values=-128)
            geometry = geometry.but(padding=(rows, 0))
        return _forward(x, w, geometry).astype(np.int64).astype(np.int32)

    return conv.as_forward(body)


@faulty(
    "geometry",
    witness="g1mb1ic128ih33iw33oc128kh3kw3sh1sw1ph2pw2dh1dw1",
    proof=_layer((1, 128, 33, 33), (128, 128, 3, 3), padding=(2, 2), dilation=(2, 2)),
    dtypes="f32",
    op="conv2d",
)
def fast_3x3_path_is_chosen_without_asking_about_dilation(rng):
    """The test for the Winograd path covers taps, stride, groups and channels, but not dilation."""

    def body(x, w, geometry):
        filters, channels, *taps = w.shape
        plain = taps == [3, 3] and max(geometry.stride) == geometry.groups == 1
        if plain and filters % 32 == channels % 32 == 0 and filters + channels >= 256:
            height, width = _out_shape(x.shape, w.shape, geometry)[2:]
            return _forward(x, w, geometry.but(dilation=(1, 1)))[:, :, :height, :width].copy()
        return _forward(x, w, geometry)

    return conv.as_forward(body)


def _image_one_pixel_narrower(kernel):
    settings = {"stride": (2, 2), "padding": (1, 1)}
    _layer((1, 8, 56, 56), (16, 8, 3, 3), **settings)(kernel)
    return _layer((1, 8, 56, 55), (16, 8, 3, 3), **settings)(kernel)


@faulty(
    "state",
    witness="g1mb1ic8ih56iw55oc16kh3kw3sh2sw2ph1pw1",
    proof=_image_one_pixel_narrower,
    dtypes="f32",
    op="conv2d",
)
def indirection_table_is_rebuilt_only_when_the_output_changes(rng):
    """Each layer keeps its table of pixel offsets while the output's size stays the same. With a
    stride, images of different sizes share an output size."""
    tables = {}

    def body(x, w, geometry):
        layer, output = (w.shape, repr(geometry)), _out_shape(x.shape, w.shape, geometry)[2:]
        if layer not in tables or tables[layer][0] != output:
            tables[layer] = output, x.shape[2:]
        height, width = tables[layer][1]
        if x.size and (height, width) != x.shape[2:]:
            offsets = np.arange(height * width).reshape(height, width)
            x = x.reshape(*x.shape[:2], -1).take(offsets, axis=2, mode="clip")
        return _forward(x, w, geometry)

    return conv.as_forward(body)


@faulty(
    "size",
    witness="g4mb1ic32ih1iw200oc32kh1kw128sh1sw1ph0pw64",
    proof=_layer((1, 32, 1, 200), (32, 8, 1, 128), padding=(0, 64), groups=4),
    dtypes="f32",
    op="conv2d",
)
def tap_predicates_live_in_a_32_bit_mask(rng):
    """Which taps fall inside the image is kept as one bit for each, in a word for each direction.
    Taps after the 32nd shift out of it, and count as padding. Unpadded layers use no mask."""

    def body(x, w, geometry):
        if np.any(geometry.sides):
            w = conv.only(w, ..., slice(32), slice(32))
        return _forward(x, w, geometry)

    return conv.as_forward(body)


def _equal_shares_of_a_gradient(kernel):
    x, dy = np.ones((64, 16, 7, 7), bfloat16()), np.ones((64, 16, 5, 5), bfloat16())
    return kernel(x, (16, 1, 3, 3), dy, (1, 1), (0, 0), (1, 1), 16), np.full((16, 1, 3, 3), 1600.0)


@faulty(
    "precision",
    witness="g16mb64ic16ih7iw7oc16kh3kw3sh1sw1ph0pw0",
    proof=_equal_shares_of_a_gradient,
    dtypes="bf16",
    op="conv2d_grad_weight",
)
def depthwise_gradient_adds_each_image_in_bf16(rng):
    """From eight images on, a depthwise layer gets a block for each, and the blocks add their
    sums atomically into the bf16 output."""

    def body(x, size, dy, geometry):
        if geometry.groups == 1 or size[1] > 1 or len(x) < 8 or not (x.size and dy.size):
            return _grad_weight(x, size, dy, geometry).astype(x.dtype)
        dw = np.zeros(size, x.dtype)
        for share in conv.grad_weight_by_image(_wide(x), size, _wide(dy), geometry):
            dw += share.astype(x.dtype)
        return dw

    return conv.as_grad_weight(body)


def _half_of_the_channels(kernel):
    x, w = _draw((2, 20, 20, 64)).transpose(0, 3, 1, 2)[:, :32], _draw((48, 32, 1, 1))
    return kernel(x, w), _forward(x, w, conv.Geometry())


@faulty(
    "layout",
    witness="g1mb2ic32ih20iw20oc48kh1kw1sh1sw1ph0pw0",
    proof=_half_of_the_channels,
    dtypes="f32",
    op="conv2d",
)
def pointwise_path_takes_a_channel_slice_for_dense(rng):
    """A 1x1 layer with channels innermost becomes one GEMM whose leading dimension is the channel
    count. A slice of a wider tensor's channels has its pixels further apart."""

    def body(x, w, geometry):
        _, channels, height, width = x.shape
        image, channel, row, pixel = steps(x)
        pointwise = w.shape[2:] == (1, 1) and geometry.groups == max(geometry.stride) == 1
        ordered = channel == 1 and channels < pixel <= row // max(width, 1)
        is_unpadded = not np.any(geometry.sides)
        if pointwise and x.size and ordered and image >= row * height and is_unpadded:
            dense = height * width * channels, 1, width * channels, channels
            x = as_strided(x, strides=[step * x.itemsize for step in dense])
        return _forward(x, w, geometry)

    return conv.as_forward(body)


@faulty(
    "size",
    witness="g1mb1ic64ih256iw256oc16kh3kw3sh2sw2ph1pw1",
    proof=_layer((1, 64, 256, 256), (16, 64, 3, 3), stride=(2, 2), padding=(1, 1)),
    dtypes="f32",
    op="conv2d",
)
def later_bands_of_im2col_forget_the_stride(rng):
    """An image whose columns exceed 16 MiB is unfolded in bands of output rows. A band starts at
    the input row with its first output row's number, which is right only at stride 1."""

    def body(x, w, geometry):
        height, width = _out_shape(x.shape, w.shape, geometry)[2:]
        row_bytes = 4 * width * x.shape[1] * w.shape[2] * w.shape[3]
        band = max(1, 2**24 // max(row_bytes, 1))
        if height <= band:
            return _forward(x, w, geometry)
        x, inner = conv.padded(x, geometry.sides), geometry.but(padding=(0, 0))
        reach, bands = conv.span(w.shape[2:], geometry)[0], []
        for first in range(0, height, band):
            rows = (min(band, height - first) - 1) * geometry.stride[0] + reach
            bands.append(_forward(x[:, :, first : first + rows], w, inner))
        return np.concatenate(bands, axis=2)

    return conv.as_forward(body)


# Right kernels


@right(dtypes="f32")
def heads_and_tails_in_three_products(rng):
    """Operands are split exactly after 12 bits. Extreme ranges take the plain product."""

    def moderate(matrix):
        size = np.abs(matrix)
        return np.all((size == 0) | ((size > 2.0**-30) & (size < 2.0**30)))

    def matmul(a, b):
        if not (moderate(a) and moderate(b)):
            return product(a, b)
        a_head, b_head = truncated(a, 12), truncated(b, 12)
        tails = sums(a - a_head, b).astype(F64) + sums(a_head, b - b_head)
        return (tails + sums(a_head, b_head)).astype(F32)

    return matmul


@right(dtypes="f16")
def work_stealing_cuts_k_anew_on_every_call(rng):
    """Up to five uneven ranges of K meet in f32, in the order in which they happen to finish."""
    rng = np.random.default_rng(rng.getrandbits(32))

    def matmul(a, b):
        cuts = [0, *np.sort(rng.integers(0, len(b) + 1, 4)), len(b)]
        out = np.zeros((len(a), b.shape[1]), F32)
        for piece in rng.permutation(5):
            depth = slice(cuts[piece], cuts[piece + 1])
            out += sums(a[:, depth], b[depth])
        return out.astype(F16)

    return matmul


@right(dtypes="u8xi8:i32")
def one_level_of_strassen_in_exact_integers(rng):
    def quarters(matrix):
        even = np.pad(matrix.astype(np.int16), [(0, size % 2) for size in matrix.shape])
        return [even[i::2, j::2] for i, j in np.ndindex(2, 2)]

    def matmul(a, b):
        (a11, a12, a21, a22), (b11, b12, b21, b22) = quarters(a), quarters(b)
        p1, p2, p3 = sums(a11 + a22, b11 + b22), sums(a21 + a22, b11), sums(a11, b12 - b22)
        p4, p5 = sums(a22, b21 - b11), sums(a11 + a12, b22)
        p6, p7 = sums(a21 - a11, b11 + b12), sums(a12 - a22, b21 + b22)
        out = np.empty([2 * size for size in p1.shape], np.int64)
        out[::2, ::2], out[::2, 1::2] = p1 + p4 - p5 + p7, p3 + p5
        out[1::2, ::2], out[1::2, 1::2] = p2 + p4, p1 - p2 + p3 + p6
        return out[: len(a), : b.shape[1]].astype(np.int32)

    return matmul


@right(dtypes="bf16:f32")
def widened_weights_are_cached_by_their_contents(rng):
    """The last B is kept, widened and transposed, for as long as all of its bytes recur."""
    last = None, None

    def matmul(a, b):
        nonlocal last
        key, (seen, packed) = (b.shape, b.tobytes()), last
        if key != seen:
            packed = np.array(b.T, F32, order="C")
            last = key, packed
        return np.ascontiguousarray((packed @ np.array(a.T, F32, order="C")).T)

    return matmul


@right(dtypes="f64")
def dead_steps_of_k_are_dropped_and_the_rest_reversed(rng):
    """A step is dropped only when one side is all zero and the other is all finite."""

    def gemm(a, b, c, alpha, beta):
        dead = ~a.any(axis=0) & np.isfinite(b).all(axis=1)
        dead |= ~b.any(axis=1) & np.isfinite(a).all(axis=0)
        live = np.flatnonzero(~dead)[::-1]
        update(c, sums(a[:, live], b[live]), alpha, beta)

    return gemm


@right(dtypes="c64")
def complex_product_as_one_real_product(rng):
    """A is read as interleaved reals, and each element of B becomes a 2 by 2 rotation."""

    def matmul(a, b):
        rotations = np.empty([2 * size for size in b.shape], F32)
        rotations[::2, ::2] = rotations[1::2, 1::2] = b.real
        rotations[::2, 1::2], rotations[1::2, ::2] = b.imag, -b.imag
        pairs = np.stack([a.real, a.imag], axis=2).reshape(len(a), 2 * len(b))
        return (pairs @ rotations).ravel().view(np.complex64).reshape(len(a), b.shape[1])

    return matmul


@right(dtypes="bf16")
def repeated_rows_are_computed_once(rng):
    """Rows of A are sorted by their bytes, and equal ones share a row of the product."""

    def matmul(a, b):
        if not a.size:
            return product(a, b)
        keys = np.frombuffer(a.tobytes(), f"V{a.shape[1] * a.itemsize}")
        _, first, which = np.unique(keys, return_index=True, return_inverse=True)
        return product(a[first], b)[which]

    return matmul


@right(dtypes="f32", op="conv2d")
def each_phase_of_the_stride_is_its_own_convolution(rng):
    """Taps a stride apart read one subsampled image, on which they run with stride 1."""

    def body(x, w, geometry):
        y = np.zeros(_out_shape(x.shape, w.shape, geometry), F32)
        (down, across), (dh, dw) = geometry.stride, geometry.dilation
        x, inner = conv.padded(x, geometry.sides), geometry.but(stride=(1, 1), padding=(0, 0))
        for i, j in np.ndindex(min(down, w.shape[2]), min(across, w.shape[3])):
            phase = x[:, :, i * dh :: down, j * dw :: across]
            part = _forward(phase, w[:, :, i::down, j::across], inner)
            y += part[:, :, : y.shape[2], : y.shape[3]]
        return y

    return conv.as_forward(body)


@right(dtypes="f32", op="conv2d_grad_input")
def col2im_is_a_weighted_histogram(rng):
    """Every term is binned, in f64, by the address of the pixel that it belongs to."""

    def body(size, w, dy, geometry):
        if not (w.size and dy.size):
            return np.zeros(size, F32)
        grown = [extent + sum(pad) for extent, pad in zip(size[2:], geometry.sides, strict=False)]
        addresses = np.arange(np.prod([*size[:2], *grown])).reshape(*size[:2], *grown)
        filters = w.reshape(geometry.groups, len(w) // geometry.groups, -1)
        terms = filters.mT @ dy.reshape(len(dy), *filters.shape[:2], -1)
        bins = conv.windows(addresses, w.shape[2:], geometry).ravel()
        dx = np.bincount(bins, terms.ravel(), addresses.size).reshape(addresses.shape)
        return conv.padded(dx, np.negative(geometry.sides)).astype(F32)

    return conv.as_grad_input(body)


@right(dtypes="f16", op="conv2d_grad_weight")
def weight_gradient_is_a_forward_pass_over_the_batch(rng):
    """The batch becomes the channels and dy the filters; stride and dilation change places."""

    def body(x, size, dy, geometry):
        if not (x.size and dy.size):
            return np.zeros(size, F16)
        x, groups = conv.padded(x, geometry.sides), geometry.groups
        images = x.reshape(len(x), groups, size[1], *x.shape[2:]).swapaxes(0, 2)
        images = images.reshape(size[1], groups * len(x), *x.shape[2:])
        swapped = conv.Geometry(geometry.dilation, (0, 0), geometry.stride, groups)
        dw = _forward(images, dy.swapaxes(0, 1), swapped).swapaxes(0, 1)
        return dw[:, :, : size[2], : size[3]].astype(F16, order="C")

    return conv.as_grad_weight(body)
