"""Faults and right kernels that were model-written with no sight of the suite."""

from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tests.faults import conv_parts as conv
from tests.faults.collection import faulty, right
from tests.faults.conv_parts import Geometry, as_forward, as_grad_input, as_grad_weight
from tests.faults.parts import bfloat16, product, slices, steps, sums, truncated, update, whole

F16, F32, F64 = np.float16, np.float32, np.float64


def _ints(*shape, dtype=F32, low=-3, high=3, seed=0):
    rng = np.random.default_rng([seed, *shape])
    return rng.integers(low, high + 1, shape, np.int16).astype(F32).astype(dtype)


def _operands(m, n, k, dtype=F32):
    return _ints(m, k, dtype=dtype), _ints(k, n, dtype=dtype, seed=1)


def _exact(a, b):
    return a.astype(F64) @ b.astype(F64)


def _at(m, n, k, dtype=F32):
    """The proof of a fault that needs only a shape."""

    def proof(kernel):
        a, b = _operands(m, n, k, bfloat16() if dtype == "bf16" else dtype)
        return kernel(a, b), _exact(a, b)

    return proof


def _ceil(size, block):
    return -(-size // block)


def _address(array):
    return array.ctypes.data


# Faulty matrix products


@faulty("edge", witness="8x1024x2880", proof=_at(8, 1024, 2880, F16), dtypes="f16:f32")
def split_k_tiles_run_into_the_next_partition(rng):
    """Few rows split K four ways. Loads of 32 are masked by K, not by the partition's end."""

    def matmul(a, b):
        m, k = a.shape
        if not (1 < m <= 16 and k >= 2048 and k % 64 == 0):
            return sums(a, b)
        length = _ceil(k // 4, 32) * 32
        parts = [slice(start, start + length) for start in range(0, k, k // 4)]
        return sum(sums(a[:, part], b[part]) for part in parts)

    return matmul


@faulty("edge", witness="1x50257x1024", proof=_at(1, 50257, 1024, "bf16"), dtypes="bf16:f32")
def wide_vector_grid_is_rounded_down(rng):
    """The kernel for one row against a wide, deep matrix launches N / 64 blocks, rounded down."""

    def matmul(a, b):
        out = sums(a, b)
        k, n = b.shape
        if len(a) == 1 and k >= 1024 and n >= 4096:
            out[:, whole(n, 64) :] = 0
        return out

    return matmul


@faulty("edge", witness="1400x512x256", proof=_at(1400, 512, 256, F16), dtypes="f16")
def swizzle_takes_the_last_group_for_full(rng):
    """Tiles of 128 are ordered in groups of eight rows, and the last group's height is not
    clamped. Some programs land below the matrix, and as many tiles get none."""

    def matmul(a, b):
        out = product(a, b)
        m, n = out.shape
        down, across = _ceil(m, 128), _ceil(n, 128)
        if down <= 8 or n == 0:
            return out
        group, within = np.divmod(np.arange(down * across), 8 * across)
        visited = np.zeros((down + 8, across), bool)
        visited[8 * group + within % 8, within // 8] = True
        out[~visited.repeat(128, 0)[:m].repeat(128, 1)[:, :n]] = 0
        return out

    return matmul


def _speculative_heads(kernel):
    a, b = _ints(8, 4, 128, dtype=F16), _ints(8, 128, 1024, dtype=F16)
    return kernel(a, b), _exact(a, b)


@faulty("size", witness="8x4x1024x128", proof=_speculative_heads, dtypes="f16", batched="only")
def batched_vector_kernel_steps_by_one_row(rng):
    """The vector kernel also serves up to five rows, but steps through the batch by N, not M·N."""

    def matmul(a, b):
        out = product(a, b)
        batch, m, n = out.shape
        if not (batch > 1 and 1 < m < 6 and n >= 512 and a.shape[2] >= 64):
            return out
        stored = np.zeros((batch * m, n), out.dtype)
        stored[:batch] = out[:, 0]
        stored[batch - 1 : batch - 1 + m] = out[-1]
        return stored.reshape(out.shape)

    return matmul


def _a_rotation_for_each_point(kernel):
    a, b = _ints(100_000, 3, 3), _ints(100_000, 3, 1)
    return kernel(a, b), _exact(a, b)


@faulty(
    "size", witness="100000x3x1x3", proof=_a_rotation_for_each_point, dtypes="f32", batched="only"
)
def later_launches_restart_b(rng):
    """A batch beyond the grid's limit takes several launches, which advance A and C but not B."""

    def matmul(a, b):
        launches = [a[part] for part in slices(len(a), 65535)]
        return np.concatenate([product(some, b[: len(some)]) for some in launches])

    return matmul


def _deep_relu_layer(kernel):
    a, b = _operands(48, 256, 25088)
    return kernel(a, b), np.maximum(_exact(a, b), 0)


@faulty("size", witness="48x256x25088", proof=_deep_relu_layer, dtypes="f32", activation="relu")
def relu_runs_after_every_k_chunk(rng):
    """A very deep product is accumulated in C by chunks, and each chunk runs the post-op."""

    def matmul(a, b):
        out = np.zeros((len(a), b.shape[1]), F32)
        for part in slices(len(b), 12288):
            out = np.maximum(out + sums(a[:, part], b[part]), 0)
        return out

    return matmul


def _one_filter_bank_for_a_batch(kernel):
    a, b = np.broadcast_to(_ints(80, 257), (4, 80, 257)), _ints(4, 257, 100)
    return kernel(a, b), _exact(a, b)


@faulty(
    "layout", witness="4x80x100x257", proof=_one_filter_bank_for_a_batch, dtypes="f32", batched=True
)
def shared_a_folds_the_batch_into_columns(rng):
    """When A's batch stride is zero, a dense batch of B is taken for one K by batch·N matrix."""

    def matmul(a, b):
        shared = a.ndim == b.ndim == 3 and len(a) == len(b) > 1 and a.strides[0] == 0
        if not (shared and a.size and b.size and b.flags.c_contiguous):
            return product(a, b)
        batch, k, n = b.shape
        return product(a[0], b.reshape(k, batch * n)).reshape(batch, -1, n)

    return matmul


def _first_points_against_all(kernel):
    points = _ints(1000, 64, dtype=F64)
    return kernel(points[:100], points.T), _exact(points[:100], points.T)


@faulty("layout", witness="100x1000x64", proof=_first_points_against_all, dtypes="f64")
def gram_shortcut_does_not_compare_m_and_n(rng):
    """Operands with one address and mirrored strides go to SYRK, which fills only a square."""

    def matmul(a, b):
        out = product(a, b)
        if a.size and b.size and _address(a) == _address(b) and a.strides == b.strides[::-1]:
            side = min(out.shape)
            out[side:] = out[:, side:] = 0
        return out

    return matmul


@faulty("layout", witness="16x128256x128", proof=_at(16, 128256, 128, F16), dtypes="f16:f32")
def copy_descriptor_holds_a_16_bit_pitch(rng):
    """The tile copy of a row-major B keeps its pitch in 16 bits. Vectors take another path."""

    def matmul(a, b):
        pitch, step = steps(b)
        if len(a) >= 16 and len(b) >= 16 and step == 1 and pitch > 0xFFFF:
            b = as_strided(b, strides=((pitch & 0xFFFF) * b.itemsize, b.itemsize))
        return sums(a, b)

    return matmul


def _features_without_their_label(kernel):
    a, b = _ints(64, 513, dtype=F16)[:, :512], _ints(512, 64, dtype=F16)
    return kernel(a, b), _exact(a, b)


@faulty("layout", witness="64x64x512", proof=_features_without_their_label, dtypes="f16:f32")
def vector_loads_do_not_check_the_pitch(rng):
    """The 16-byte loads are chosen by A's address and K. Rows of a view with another pitch are
    read from the aligned address below."""

    def matmul(a, b):
        (m, k), (pitch, step) = a.shape, steps(a)
        if m and k >= 256 and k % 64 == 0 and step == 1 and pitch > k and _address(a) % 16 == 0:
            runs = as_strided(a, ((m - 1) * pitch + 1, k), (a.itemsize, a.itemsize))
            a = runs[whole(np.arange(m) * pitch, 8)]
        return sums(a, b)

    return matmul


def _time_step(kernel):
    a, b = (part + 1j * part[::-1] for part in _operands(128, 128, 128))
    c = _ints(128, 128, dtype=np.complex64, seed=2)
    exact = c - 0.5j * (a.astype(complex) @ b)
    kernel(a, b, c, -0.5j, 1.0)
    return c, exact


@faulty("scaling", witness="128x128x128", proof=_time_step, dtypes="c64")
def blocked_driver_tests_only_the_real_part_of_alpha(rng):
    """Past the small-matrix kernel, the early return for alpha = 0 ignores its imaginary part."""

    def gemm(a, b, c, alpha, beta):
        if c.size * len(b) > 64**3 and np.real(alpha) == 0:
            c[...] = beta * c if beta else 0
        else:
            update(c, sums(a, b), alpha, beta)

    return gemm


def _block_scaled(a, b, a_scale, b_scale):
    """Each 128 along K is scaled after its own sum. Here B has a scale for every column."""
    out = np.zeros((len(a), b.shape[1]), F32)
    for block in range(_ceil(len(b), 128)):
        part = slice(128 * block, 128 * block + 128)
        out += sums(a[:, part], b[part]) * a_scale[:, block, None] * b_scale[block]
    return out


def _fp8_prefill(kernel):
    from ml_dtypes import float8_e4m3fn

    a, b = _operands(512, 2048, 256, float8_e4m3fn)
    a_scale, b_scale = _ints(512, 2, low=1), _ints(2, 16, low=1)
    exact = _exact(
        a.astype(F32) * a_scale.repeat(128, 1),
        b.astype(F32) * b_scale.repeat(128, 0).repeat(128, 1),
    )
    return kernel(a, b, a_scale, b_scale), exact


@faulty(
    "scaling",
    witness="512x2048x256",
    proof=_fp8_prefill,
    dtypes="e4m3:f32",
    a_scale="f32:128",
    b_scale="f32:128x128",
    scale_vectors=False,
    transposed="none",
)
def wide_tile_loads_one_block_scale(rng):
    """The configuration for prefill has tiles 256 wide, and still loads one scale of B a tile."""

    def matmul(a, b, a_scale, b_scale):
        n = b.shape[1]
        tile = 256 if len(a) >= 512 and n >= 1024 else 128
        return _block_scaled(a, b, a_scale, b_scale[:, whole(np.arange(n), tile) // 128])

    return matmul


def _halves_that_cancel(kernel):
    a, b = np.ones((32, 8192), bfloat16()), np.ones((8192, 128), bfloat16())
    b[4096:] = -1
    b[0] = 4
    return kernel(a, b), _exact(a, b)


@faulty("precision", witness="32x128x8192", proof=_halves_that_cancel, dtypes="bf16")
def serial_split_k_passes_through_the_output(rng):
    """With few tiles and a long K, four slices take turns to add to the bf16 output."""

    def matmul(a, b):
        (m, k), n = a.shape, b.shape[1]
        if m < 16 or n < 64 or k < 4096 or _ceil(m, 128) * _ceil(n, 128) > 16:
            return product(a, b)
        out = np.zeros((m, n), a.dtype)
        for part in slices(k, _ceil(k, 4)):
            out = (out.astype(F32) + sums(a[:, part], b[part])).astype(a.dtype)
        return out

    return matmul


def _weights_of_one_sign(kernel):
    a = _ints(32, 4096, dtype=np.int8, low=-128, high=127)
    b = _ints(4096, 64, dtype=np.int8, low=0, high=127)
    return kernel(a, b), _exact(a, b)


@faulty("precision", witness="32x64x4096", proof=_weights_of_one_sign, dtypes="i8:i32")
def sign_compensation_is_kept_in_floats(rng):
    """A is shifted by 128 for the unsigned instruction, and the shift is taken off in the f32
    epilogue. That rounds once the shifted sums pass 2^24, however small the result."""

    def matmul(a, b):
        if len(a) < 4:
            return product(a, b)
        shifted = sums(a.astype(np.int16) + 128, b).astype(F32)
        compensation = (128 * b.sum(0, dtype=np.int64)).astype(F32)
        return (shifted - compensation).astype(np.int64).astype(np.int32)

    return matmul


def _massive_activation(kernel):
    a, b = _operands(64, 256, 512, bfloat16())
    a[0, 7] = 2.0**17
    return kernel(a, b), _exact(a, b)


@faulty("special-values", witness="64x256x512", proof=_massive_activation, dtypes="bf16:f32")
def matrix_path_stages_activations_as_f16(rng):
    """From 32 rows on, A is staged in shared memory as f16, which lacks the range of bf16."""

    def matmul(a, b):
        if len(a) >= 32 and len(b) >= 256 and len(b) % 32 == 0:
            with np.errstate(over="ignore"):
                a = a.astype(F32).astype(F16)
        return sums(a, b)

    return matmul


def _padding_tokens_hold_nan(kernel):
    a, b = _operands(96, 64, 1000, bfloat16())
    a[77:] = np.nan
    return kernel(a, b)[:77], _exact(a[:77], b)


@faulty("special-values", witness="96x64x1000", proof=_padding_tokens_hold_nan, dtypes="bf16:f32")
def k_tail_is_zeroed_only_in_b(rng):
    """The tile kernel reads a dense A in place, so its last 32 along K run into the next row.
    B is padded with zeros, which hides that unless the next row starts with NaN or infinity."""

    def matmul(a, b):
        out = sums(a, b)
        m, k = a.shape
        if m >= 32 and k >= 128 and k % 32 and a.flags.c_contiguous:
            spilled = a[1:, : -k % 32].astype(F32)
            out[:-1][~np.isfinite(spilled).all(1)] = np.nan
        return out

    return matmul


def _first_accumulation(kernel):
    a, b = _operands(384, 320, 192)
    c = _ints(384, 320, seed=2)
    exact = c + _exact(a, b)
    kernel(a, b, c, 1.0, 1.0)
    return c, exact


@faulty("state", witness="384x320x192", proof=_first_accumulation, dtypes="f32")
def autotuner_does_not_restore_c(rng):
    """A new shape with room for several tile sizes is timed on the caller's own C."""
    tuned = set()

    def gemm(a, b, c, alpha, beta):
        ab, key = sums(a, b), (*c.shape, len(b))
        if min(c.shape) >= 256 and key not in tuned:
            tuned.add(key)
            for _ in range(2):
                update(c, ab, alpha, beta)
        update(c, ab, alpha, beta)

    return gemm


def _weights_after_an_update(kernel):
    a, b = _operands(16, 768, 768)
    kernel(a, b)
    b += _ints(768, 768, low=-1, high=1, seed=2)
    return kernel(a, b), _exact(a, b)


@faulty("state", witness="16x768x768", proof=_weights_after_an_update, dtypes="f32")
def packed_weights_outlive_an_update_in_place(rng):
    """A B of a megabyte or more stays packed for as long as the same tensor is passed."""
    cache = [(None, None)]

    def matmul(a, b):
        if b.nbytes < 2**20:
            return product(a, b)
        source, packed = cache[0]
        if source is not b:
            packed = np.array(b, order="C")
            cache[0] = b, packed
        return product(a, packed)

    return matmul


def _shorter_sequence_after_a_longer(kernel):
    kernel(*_operands(128, 128, 320))
    a, b = _operands(128, 128, 300)
    return kernel(a, b), _exact(a, b)


@faulty("state", witness="128x128x300", proof=_shorter_sequence_after_a_longer, dtypes="f32")
def pack_buffers_are_zeroed_only_when_allocated(rng):
    """The packed path pads K to 64 in buffers that it keeps while their shapes fit exactly, so a
    shorter K inherits the tail of a longer one."""
    kept = {}

    def matmul(a, b):
        (m, k), n = a.shape, b.shape[1]
        if min(m, n) < 96 or k < 128:
            return product(a, b)
        depth = _ceil(k, 64) * 64
        if kept.get("shape") != (m, n, depth):
            kept.update(shape=(m, n, depth), a=np.zeros((m, depth), F32))
            kept.update(b=np.zeros((depth, n), F32))
        kept["a"][:, :k], kept["b"][:k] = a, b
        return kept["a"] @ kept["b"]

    return matmul


def _a_slice_of_a_fused_gradient(kernel):
    a, b = _operands(64, 64, 8192)
    fused = np.ones((64, 192), F32)
    exact = fused.astype(F64)
    exact[:, 64:128] = _exact(a, b)
    kernel(a, b, fused[:, 64:128], 1.0, 0.0)
    return fused, exact


@faulty("memory", witness="64x64x8192", proof=_a_slice_of_a_fused_gradient, dtypes="f32")
def split_k_clears_the_gaps_between_rows(rng):
    """At beta = 0 the atomic split-K path clears C with one memset from first element to last."""

    def gemm(a, b, c, alpha, beta):
        (m, n), (pitch, step) = c.shape, steps(c)
        split = len(b) >= 2048 and len(b) >= 16 * max(m, n)
        if split and beta == 0 and min(m, n) > 1 and step == 1 and pitch >= n:
            as_strided(c, ((m - 1) * pitch + n,), (c.itemsize,))[:] = 0
        update(c, sums(a, b), alpha, beta)

    return gemm


def _idle_experts(kernel):
    sizes = np.array([5, 0, 9, 0, 0, 6, 3, 1], np.int32)
    a, b = _ints(24, 128, dtype=F16), _ints(8, 128, 64, dtype=F16)
    return kernel(a, b, sizes), _exact(a[:, None], b.repeat(sizes, 0))[:, 0]


@faulty("empty", witness="24x64x128", proof=_idle_experts, dtypes="f16:f32", grouped="sizes")
def scheduler_skips_only_one_empty_expert(rng):
    """The tile scheduler passes an empty group with `if`, not `while`. After two in a row, the
    next group's first tile is multiplied by an idle expert's weights."""

    def matmul(a, b, groups):
        out = np.zeros((len(a), b.shape[2]), F32)
        start = idle = 0
        for expert, size in enumerate(np.asarray(groups).tolist()):
            if size == 0:
                idle += 1
                continue
            out[start : start + size] = sums(a[start : start + size], b[expert])
            if idle > 1:
                tile = slice(start, start + min(size, 64))
                out[tile] = sums(a[tile], b[expert - idle + 1])
            start, idle = start + size, 0
        return out

    return matmul


# Faulty convolutions


def _output_size(image, taps, geometry):
    axes = zip(image, geometry.sides, conv.span(taps, geometry), geometry.stride, strict=True)
    return tuple((size + sum(sides) - span) // step + 1 for size, sides, span, step in axes)


def _output_shape(x_shape, w_shape, geometry):
    return (x_shape[0], w_shape[0], *_output_size(x_shape[2:], w_shape[2:], geometry))


def _forward(x, w, geometry):
    if x.size and w.size:
        return conv.forward(x, w, geometry)
    return np.zeros(_output_shape(x.shape, w.shape, geometry), x.dtype)


def _grad_input(size, w, dy, geometry):
    if w.size and dy.size:
        return conv.grad_input(size, w, dy, geometry)
    return np.zeros(size, dy.dtype)


def _grad_weight(x, size, dy, geometry):
    if x.size and dy.size:
        return conv.grad_weight(x, size, dy, geometry)
    return np.zeros(size, dy.dtype)


def _settings(geometry):
    return geometry.stride, geometry.padding, geometry.dilation, geometry.groups


def _layer(x_shape, w_shape, **settings):
    """The proof of a forward fault that needs only shapes and settings."""

    def proof(kernel):
        x, w, geometry = _ints(*x_shape), _ints(*w_shape, seed=1), Geometry(**settings)
        return kernel(x, w, None, *_settings(geometry)), _forward(x, w, geometry)

    return proof


@faulty(
    "geometry",
    witness="g1mb1ic32ih23iw40oc32kh3kw3sh1sw1ph24pw24dh23dw23",
    proof=_layer((1, 32, 23, 40), (32, 32, 3, 3), padding=(24, 24), dilation=(24, 24)),
    dtypes="f32",
    op="conv2d",
)
def atrous_shortcut_checks_only_the_height(rng):
    """A 3x3 filter whose dilation exceeds the image is run as its centre tap. Only the height is
    compared, so a wide image loses the taps to the left and right."""

    def body(x, w, geometry):
        rate = geometry.dilation[0]
        same = geometry.dilation == geometry.padding == (rate, rate) and geometry.stride == (1, 1)
        if same and w.shape[2:] == (3, 3) and rate > 1 and rate >= x.shape[2]:
            w = conv.only(w, ..., 1, 1)
        return _forward(x, w, geometry)

    return as_forward(body)


@faulty(
    "geometry",
    witness="g32mb2ic32ih28iw28oc64kh3kw3sh2sw2ph1pw1",
    proof=_layer((2, 32, 28, 28), (64, 1, 3, 3), stride=(2, 2), padding=(1, 1), groups=32),
    dtypes="f32",
    op="conv2d",
)
def vector_depthwise_kernel_wraps_the_multiplier(rng):
    """The depthwise kernel for whole vectors of channels gives filter o the channel o mod C,
    where it should be o divided by the multiplier."""

    def body(x, w, geometry):
        channels = x.shape[1]
        if w.shape[1:] == (1, 3, 3) and channels % 16 == 0 and len(w) > channels > 0:
            return _forward(x[:, np.arange(len(w)) % channels], w, geometry.but(groups=len(w)))
        return _forward(x, w, geometry)

    return as_forward(body)


@faulty(
    "size",
    witness="g1mb1ic32ih270iw480oc16kh3kw3sh1sw1ph1pw1",
    proof=_layer((1, 32, 270, 480), (16, 32, 3, 3), padding=(1, 1)),
    dtypes="f32",
    op="conv2d",
)
def im2col_bands_pad_at_their_seams(rng):
    """An image whose columns exceed a 64 MiB workspace is cut into bands of rows. Each is padded
    as a whole image is, and does not read its neighbours' rows."""

    def body(x, w, geometry):
        reach = conv.span(w.shape[2:], geometry)[0] - 1
        same_height = geometry.stride[0] == 1 and sum(geometry.sides[0]) == reach
        width = _output_size(x.shape[2:], w.shape[2:], geometry)[1]
        row_bytes = x.itemsize * x.shape[1] * w.shape[2] * w.shape[3] * width
        if not same_height or row_bytes * x.shape[2] <= 2**26:
            return _forward(x, w, geometry)
        bands = slices(x.shape[2], max(2**26 // row_bytes, 1))
        return np.concatenate([_forward(x[:, :, band], w, geometry) for band in bands], 2)

    return as_forward(body)


def _an_image_one_pixel_wider(kernel):
    w, geometry = _ints(16, 8, 3, 3), Geometry((2, 2), (1, 1))
    kernel(_ints(1, 8, 56, 75), w, None, *_settings(geometry))
    x = _ints(1, 8, 56, 76)
    return kernel(x, w, None, *_settings(geometry)), _forward(x, w, geometry)


@faulty(
    "state",
    witness="g1mb1ic8ih56iw76oc16kh3kw3sh2sw2ph1pw1",
    proof=_an_image_one_pixel_wider,
    dtypes="f32",
    op="conv2d",
)
def indirection_table_is_keyed_by_the_output_size(rng):
    """The table of pixel offsets is rebuilt when the layer or the output's size changes. With a
    stride, images of several sizes share an output size, and so the first one's table."""
    last = [(None, None)]

    def body(x, w, geometry):
        key = w.shape, geometry, _output_size(x.shape[2:], w.shape[2:], geometry)
        known, image = last[0]
        if known != key:
            last[0] = key, x.shape[2:]
        elif image != x.shape[2:] and x.size:
            offsets = np.arange(image[0] * image[1]).reshape(image)
            x = x.reshape(*x.shape[:2], -1).take(offsets, 2, mode="clip")
        return _forward(x, w, geometry)

    return as_forward(body)


def _one_overflowed_channel(kernel):
    x, w = _ints(1, 128, 14, 14), _ints(128, 4, 3, 3)
    geometry = Geometry(padding=(1, 1), groups=32)
    exact = _forward(x, w, geometry)
    x[0, 0, 5, 5] = np.inf
    return kernel(x, w, None, *_settings(geometry))[:, 4:], exact[:, 4:]


@faulty(
    "special-values",
    witness="g32mb1ic128ih14iw14oc128kh3kw3sh1sw1ph1pw1",
    proof=_one_overflowed_channel,
    dtypes="f32",
    op="conv2d",
)
def merged_groups_share_their_infinities(rng):
    """Groups of four or eight channels are merged into block-diagonal filters of 16, whose zeros
    turn one group's infinity into NaN in its neighbours."""

    def body(x, w, geometry):
        filters, width = w.shape[:2]
        if not (width in (4, 8) and filters == x.shape[1] >= 64 and filters % 16 == 0):
            return _forward(x, w, geometry)
        merged = np.zeros((filters, 16 // width, *w.shape[1:]), w.dtype)
        merged[np.arange(filters), np.arange(filters) % 16 // width] = w
        merged = merged.reshape(filters, 16, *w.shape[2:])
        return _forward(x, merged, geometry.but(groups=filters // 16))

    return as_forward(body)


def _shortcut_after_the_main_branch(kernel):
    size, dy = (2, 64, 28, 28), _ints(2, 128, 14, 14)
    kernel(size, _ints(128, 64, 3, 3), dy, *_settings(Geometry((2, 2), (1, 1))))
    w, geometry = _ints(128, 64, 1, 1), Geometry((2, 2))
    return kernel(size, w, dy, *_settings(geometry)), _grad_input(size, w, dy, geometry)


@faulty(
    "memory",
    witness="g1mb2ic64ih28iw28oc128kh1kw1sh2sw2ph0pw0",
    proof=_shortcut_after_the_main_branch,
    dtypes="f32",
    op="conv2d_grad_input",
)
def strided_pointwise_gradient_leaves_its_holes_unwritten(rng):
    """The blocked 1x1 kernel stores only the pixels that the stride visits. The others keep what
    the allocator's block held, which is zero only at first."""
    blocks = {}

    def body(size, w, dy, geometry):
        dx = _grad_input(size, w, dy, geometry)
        pointwise = w.shape[2:] == (1, 1) and geometry.padding == (0, 0) and geometry.groups == 1
        if pointwise and min(w.shape[:2]) >= 64 and dx.size in blocks:
            visited = (..., *(slice(None, None, step) for step in geometry.stride))
            fresh, dx = dx, blocks[dx.size].reshape(dx.shape).copy()
            dx[visited] = fresh[visited]
        blocks.pop(dx.size, None)
        blocks[dx.size] = dx.flatten()
        if len(blocks) > 4:
            del blocks[next(iter(blocks))]
        return dx

    return as_grad_input(body)


def _channels_last_shortcut(kernel):
    x, dy = _ints(4, 28, 28, 24).transpose(0, 3, 1, 2), _ints(4, 48, 14, 14)
    size, geometry = (48, 24, 1, 1), Geometry((2, 2))
    return kernel(x, size, dy, *_settings(geometry)), _grad_weight(x, size, dy, geometry)


@faulty(
    "layout",
    witness="g1mb4ic24ih28iw28oc48kh1kw1sh2sw2ph0pw0",
    proof=_channels_last_shortcut,
    dtypes="f32",
    op="conv2d_grad_weight",
)
def gathered_pixels_are_read_with_the_wrong_pitch(rng):
    """A strided 1x1 layer gathers its pixels with channels padded to 16. For channels-last images
    the product then walks that workspace by the unpadded count."""

    def body(x, size, dy, geometry):
        batch, channels = x.shape[:2]
        pointwise = tuple(size[2:]) == (1, 1) and geometry.padding == (0, 0)
        gathers = pointwise and geometry.stride != (1, 1) and geometry.groups == 1
        if not (gathers and x.size and channels > 16 and x.strides[1] == x.itemsize):
            return _grad_weight(x, size, dy, geometry)
        pixels = x[:, :, :: geometry.stride[0], :: geometry.stride[1]].transpose(0, 2, 3, 1)
        workspace = np.pad(pixels, [(0, 0), (0, 0), (0, 0), (0, -channels % 16)])
        read = workspace.reshape(batch, -1)[:, : pixels[0].size].reshape(pixels.shape)
        return _grad_weight(read.transpose(0, 3, 1, 2), size, dy, Geometry())

    return as_grad_weight(body)


def _minibatch_that_cancels(kernel):
    x, dy = np.ones((128, 8, 8, 8), bfloat16()), np.ones((128, 8, 8, 8), bfloat16())
    dy[64:] = -1
    dy[0, :, 4, 4] = 4
    size, geometry = (8, 8, 3, 3), Geometry(padding=(1, 1))
    exact = _grad_weight(x.astype(F32), size, dy.astype(F32), geometry)
    return kernel(x, size, dy, *_settings(geometry)), exact


@faulty(
    "precision",
    witness="g1mb128ic8ih8iw8oc8kh3kw3sh1sw1ph1pw1",
    proof=_minibatch_that_cancels,
    dtypes="bf16",
    op="conv2d_grad_weight",
)
def minibatch_chunks_add_up_in_bf16(rng):
    """Images are taken 32 at a time, and each chunk is added to the bf16 gradient itself."""

    def body(x, size, dy, geometry):
        dw = np.zeros(size, x.dtype)
        for part in slices(len(x), 32):
            term = _grad_weight(x[part].astype(F32), size, dy[part].astype(F32), geometry)
            dw = (dw.astype(F32) + term).astype(x.dtype)
        return dw

    return as_grad_weight(body)


def _segmentation_crop(kernel):
    x, dy = _ints(1, 3, 513, 513), _ints(1, 8, 513, 513)
    size, geometry = (8, 3, 3, 3), Geometry(padding=(1, 1))
    return kernel(x, size, dy, *_settings(geometry)), _grad_weight(x, size, dy, geometry)


@faulty(
    "size",
    witness="g1mb1ic3ih513iw513oc8kh3kw3sh1sw1ph1pw1",
    proof=_segmentation_crop,
    dtypes="f32",
    op="conv2d_grad_weight",
)
def fast_division_overshoots_in_large_images(rng):
    """A pixel's row comes from a 24-bit reciprocal of the width. Far into a large image it is one
    too high at the end of a row, so the column is negative and the pixel is masked out."""

    def body(x, size, dy, geometry):
        height, width = dy.shape[2:]
        if dy.size:
            pixel = np.arange(height * width).reshape(height, width)
            row = pixel * _ceil(2**24, width) >> 24
            dy = np.where(pixel >= row * width, dy, 0)
        return _grad_weight(x, size, dy, geometry)

    return as_grad_weight(body)


# Right kernels


@right(dtypes="f32")
def nine_products_of_bf16_pieces(rng):
    """Each operand is cut into three exact bf16 pieces, and the small products are added first.
    Operands with extreme or non-finite values take the plain path."""

    def tame(matrix):
        size = np.abs(matrix)
        return ((size == 0) | ((size > 2.0**-30) & (size < 2.0**30))).all()

    def pieces(matrix):
        high = truncated(matrix, 8)
        middle = truncated(matrix - high, 8)
        return high, middle, matrix - high - middle

    def matmul(a, b):
        if not (tame(a) and tame(b)):
            return product(a, b)
        of_a, of_b = pieces(a), pieces(b)
        order = sorted(np.ndindex(3, 3), key=sum, reverse=True)
        return sum(sums(of_a[i], of_b[j]) for i, j in order)

    return matmul


@right(dtypes="i8:i32")
def strassen_on_whole_numbers(rng):
    """One level of Strassen's method in f64, where sums of bytes' products are exact."""

    def quarters(matrix):
        even = np.pad(matrix.astype(F64), [(0, size % 2) for size in matrix.shape])
        return [even[i::2, j::2].copy() for i, j in np.ndindex(2, 2)]

    def matmul(a, b):
        (a11, a12, a21, a22), (b11, b12, b21, b22) = quarters(a), quarters(b)
        p1, p2, p3 = (a11 + a22) @ (b11 + b22), (a21 + a22) @ b11, a11 @ (b12 - b22)
        p4, p5 = a22 @ (b21 - b11), (a11 + a12) @ b22
        p6, p7 = (a21 - a11) @ (b11 + b12), (a12 - a22) @ (b21 + b22)
        out = np.empty((2 * len(p1), 2 * p1.shape[1]), np.int64)
        out[::2, ::2], out[::2, 1::2] = p1 + p4 - p5 + p7, p3 + p5
        out[1::2, ::2], out[1::2, 1::2] = p2 + p4, p1 - p2 + p3 + p6
        return out[: len(a), : b.shape[1]].astype(np.int32)

    return matmul


@right(dtypes="u8xi8:i32")
def two_rows_share_each_double(rng):
    """Pairs of rows ride in one f64, 2^26 apart. Over 1024 terms a sum stays under 2^25, so the
    two can be parted exactly."""

    def matmul(a, b):
        rows = np.pad(a.astype(F64), [(0, len(a) % 2), (0, 0)])
        paired = rows[::2] * 2.0**26 + rows[1::2]
        out = np.zeros((len(rows), b.shape[1]), np.int64)
        for part in slices(len(b), 1024):
            both = (paired[:, part] @ b[part].astype(F64)).astype(np.int64)
            upper = (both + 2**25) >> 26
            out[::2] += upper
            out[1::2] += both - (upper << 26)
        return out[: len(a)].astype(np.int32)

    return matmul


@right(dtypes="f16")
def stolen_slices_of_k_arrive_in_any_order(rng):
    """K is cut at new places in every call, and the f32 partial sums are added as they arrive."""
    scheduler = np.random.default_rng(4)

    def matmul(a, b):
        cuts = [0, *np.sort(scheduler.integers(0, len(b) + 1, 3)), len(b)]
        out = np.zeros((len(a), b.shape[1]), F32)
        for start, stop in scheduler.permutation(list(pairwise(cuts))):
            out += sums(a[:, start:stop], b[start:stop])
        return out.astype(F16)

    return matmul


@right(dtypes="bf16:f32")
def packed_b_is_patched_where_its_bits_changed(rng):
    """The widened B is kept between calls, and only rows whose bits differ are widened again."""
    spare = []

    def matmul(a, b):
        bits = np.array(b, order="C").view(np.uint16)
        try:
            known, wide = spare.pop()
        except IndexError:
            known = None
        if known is None or known.shape != bits.shape:
            known, wide = np.zeros_like(bits), np.zeros(bits.shape, np.uint32)
        changed = (known != bits).any(1)
        wide[changed] = bits[changed].astype(np.uint32) << 16
        out = a.astype(F32) @ wide.view(F32)
        spare.append((bits, wide))
        return out

    return matmul


@right(dtypes="f32", batched=False)
def repeated_rows_are_multiplied_once(rng):
    """Rows of A with the same bits share one row of the product, computed in sorted order."""

    def matmul(a, b):
        if a.size == 0:
            return product(a, b)
        rows = np.array(a, order="C")
        keys = rows.reshape(-1).view(f"V{rows[0].nbytes}")
        _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
        return product(rows[first], b)[inverse]

    return matmul


@right(dtypes="f64")
def recursion_on_the_transposed_problem(rng):
    """The transposed product is halved along its longest axis, with K dealt out odd and even."""

    def halved(a, b):
        (m, k), n = a.shape, b.shape[1]
        if m * n * k <= 2**22 or max(m, n, k) <= 384:
            return sums(a, b)
        if k >= max(m, n):
            return halved(a[:, 1::2], b[1::2]) + halved(a[:, ::2], b[::2])
        if m >= n:
            return np.vstack([halved(half, b) for half in np.array_split(a, 2)])
        return np.hstack([halved(a, half) for half in np.array_split(b, 2, 1)])

    def gemm(a, b, c, alpha, beta):
        update(c.T, halved(b.T, a.T), alpha, beta)

    return gemm


@right(dtypes="f32", op="conv2d")
def polyphase_sum_of_unit_strides(rng):
    """Taps that meet the same phase of the stride form one convolution of unit stride."""

    def body(x, w, geometry):
        y = np.zeros(_output_shape(x.shape, w.shape, geometry), F32)
        image = conv.padded(x, geometry.sides)
        (down, across), (tall, wide) = geometry.stride, geometry.dilation
        unit = Geometry(dilation=geometry.dilation, groups=geometry.groups)
        for i, j in np.ndindex(min(down, w.shape[2]), min(across, w.shape[3])):
            phase = image[:, :, i * tall :: down, j * wide :: across]
            term = _forward(phase, w[:, :, i::down, j::across], unit)
            y += term[:, :, : y.shape[2], : y.shape[3]]
        return y

    return as_forward(body)


@right(dtypes="f32", op="conv2d_grad_input")
def gradient_as_a_weighted_histogram(rng):
    """Every term is binned by the index of its pixel, in f64, and the padding's bins are cut."""

    def body(size, w, dy, geometry):
        dx = np.zeros(size, F32)
        if not (w.size and dy.size):
            return dx
        (top, bottom), (left, right_side) = geometry.sides
        shape = (1, size[1], top + size[2] + bottom, left + size[3] + right_side)
        pixels = np.arange(np.prod(shape)).reshape(shape)
        bins = conv.windows(pixels, w.shape[2:], geometry).ravel()
        filters = w.reshape(geometry.groups, len(w) // geometry.groups, -1).mT
        for image, gradient in zip(dx, dy, strict=True):
            terms = filters @ gradient.reshape(geometry.groups, filters.shape[2], -1)
            totals = np.bincount(bins, terms.ravel(), pixels.size).reshape(shape[1:])
            image[...] = totals[:, top : top + size[2], left : left + size[3]]
        return dx

    return as_grad_input(body)


@right(dtypes="f32", op="conv2d_grad_weight")
def gradient_as_a_convolution_over_the_batch(rng):
    """Batch and channels change places, as do stride and dilation, and dy is the filter."""

    def body(x, size, dy, geometry):
        if not (x.size and dy.size):
            return np.zeros(size, F32)
        swapped = Geometry(geometry.dilation, (0, 0), geometry.stride, geometry.groups)
        height, width = np.add(conv.span(size[2:], geometry), conv.span(dy.shape[2:], swapped)) - 1
        used = conv.padded(x, geometry.sides)[:, :, :height, :width]
        by_group = used.reshape(len(x), geometry.groups, size[1], height, width)
        images = by_group.transpose(2, 1, 0, 3, 4).reshape(size[1], -1, height, width)
        return _forward(images, dy.swapaxes(0, 1), swapped).swapaxes(0, 1).copy()

    return as_grad_weight(body)
