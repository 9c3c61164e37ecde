"""Convolutions with bugs, in the forward pass and in both gradients."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tests.faults.collection import faulty
from tests.faults.conv_parts import (
    EVERY_PADDING,
    Geometry,
    as_forward,
    as_grad_input,
    as_grad_weight,
    biased,
    cut_or_filled,
    forward,
    grad_input,
    grad_weight,
    grad_weight_by_image,
    only,
    padded,
    span,
)
from tests.faults.parts import rounded, whole

FORWARD = {"op": "conv2d", "dtypes": "f32"}
GRAD_INPUT = {"op": "conv2d_grad_input", "dtypes": "f32"}
GRAD_WEIGHT = {"op": "conv2d_grad_weight", "dtypes": "f32"}


def _walking(mistake):
    """Return a kernel whose output has the correct size, but which indexes the image wrongly.

    `mistake(w, geometry)` gives the weight and the geometry that it uses instead.
    """

    def conv(x, w, geometry):
        wrong = mistake(w, geometry)
        room = [(before, after + 32) for before, after in wrong.sides]
        y = forward(x, w, wrong if wrong == geometry else wrong.but(padding=tuple(room)))
        return y if wrong == geometry else cut_or_filled(y, forward(x, w, geometry).shape)

    return as_forward(conv)


# Geometry


@faulty("geometry", **FORWARD)
def conv_swaps_the_strides(rng):
    return _walking(lambda w, geometry: geometry.but(stride=geometry.stride[::-1]))


@faulty("geometry", **FORWARD)
def conv_dilates_the_width_by_the_height(rng):
    return _walking(lambda w, geometry: geometry.but(dilation=geometry.dilation[:1] * 2))


@faulty("geometry", **FORWARD)
def conv_ignores_dilation_at_a_stride(rng):
    return _walking(
        lambda w, geometry: geometry.but(dilation=(1, 1)) if max(geometry.stride) > 1 else geometry
    )


@faulty("geometry", **FORWARD)
def conv_ignores_dilation_when_depthwise(rng):
    def mistake(w, geometry):
        depthwise = geometry.groups > 1 and w.shape[1] == 1
        return geometry.but(dilation=(1, 1)) if depthwise else geometry

    return _walking(mistake)


@faulty("geometry", **FORWARD)
def conv_pointwise_shortcut_ignores_the_stride(rng):
    return _walking(
        lambda w, geometry: geometry.but(stride=(1, 1)) if w.shape[2:] == (1, 1) else geometry
    )


@faulty("geometry", **FORWARD)
def conv_pointwise_shortcut_ignores_padding(rng):
    return _walking(
        lambda w, geometry: geometry.but(padding=(0, 0)) if w.shape[2:] == (1, 1) else geometry
    )


@faulty("geometry", **FORWARD, paddings=EVERY_PADDING)
def conv_swaps_padding_before_and_after(rng):
    def conv(x, w, geometry):
        return forward(x, w, geometry.but(padding=tuple(both[::-1] for both in geometry.sides)))

    return as_forward(conv)


@faulty("geometry", **FORWARD, paddings=EVERY_PADDING)
def conv_crops_only_at_the_far_side(rng):
    def conv(x, w, geometry):
        sides = tuple((max(before, 0), after + min(before, 0)) for before, after in geometry.sides)
        return forward(x, w, geometry.but(padding=sides))

    return as_forward(conv)


@faulty("geometry", **FORWARD)
def conv_pads_with_the_border_pixels(rng):
    mode = rng.choice(("edge", "wrap"))
    return as_forward(
        lambda x, w, geometry: forward(
            padded(x, geometry.sides, mode), w, geometry.but(padding=(0, 0))
        )
    )


@faulty("geometry", **FORWARD)
def conv_flips_the_filter(rng):
    return as_forward(lambda x, w, geometry: forward(x, w[:, :, ::-1, ::-1], geometry))


@faulty("geometry", **FORWARD)
def conv_gives_every_group_the_first_channels(rng):
    return as_forward(lambda x, w, geometry: forward(x[:, : w.shape[1]], w, geometry.but(groups=1)))


@faulty("geometry", **FORWARD)
def conv_interleaves_the_depthwise_multiplier(rng):
    def conv(x, w, geometry):
        if w.shape[1] > 1:
            return forward(x, w, geometry)
        return forward(x[:, np.arange(len(w)) % x.shape[1]], w, geometry.but(groups=len(w)))

    return as_forward(conv)


@faulty("geometry", **GRAD_INPUT)
def conv_grad_input_forgets_to_flip(rng):
    return as_grad_input(
        lambda size, w, dy, geometry: grad_input(size, w[:, :, ::-1, ::-1], dy, geometry)
    )


@faulty("geometry", **GRAD_INPUT)
def conv_grad_input_leaves_leftover_rows_unset(rng):
    def conv(size, w, dy, geometry):
        dx = grad_input(size, w, dy, geometry)
        reach = (dy.shape[2] - 1) * geometry.stride[0] + span(w.shape[2:], geometry)[0]
        dx[:, :, max(reach - geometry.padding[0], 0) :] = 1
        return dx

    return as_grad_input(conv)


@faulty("geometry", **GRAD_INPUT)
def conv_grad_input_overwrites_where_strided_windows_overlap(rng):
    def conv(size, w, dy, geometry):
        combine = np.add if geometry.stride == (1, 1) else lambda old, new: new
        return grad_input(size, w, dy, geometry, combine)

    return as_grad_input(conv)


@faulty("geometry", **GRAD_WEIGHT)
def conv_grad_weight_ignores_dilation_in_groups(rng):
    def conv(x, size, dy, geometry):
        if geometry.groups == 1:
            return grad_weight(x, size, dy, geometry)
        unread = np.subtract(span(size[2:], geometry), size[2:])
        sides = np.array(geometry.sides) - np.outer(unread, (0, 1))
        dense = geometry.but(dilation=(1, 1), padding=tuple(map(tuple, sides)))
        return grad_weight(x, size, dy, dense)

    return as_grad_weight(conv)


# Edges and sizes


@faulty("edge", **FORWARD)
def conv_drops_channels_past_the_last_full_block(rng):
    block = rng.choice((8, 16))

    def conv(x, w, geometry):
        covered = whole(w.shape[1], block) or w.shape[1]
        return forward(x, only(w, slice(None), slice(covered)), geometry)

    return as_forward(conv)


@faulty("edge", **FORWARD)
def conv_skips_the_ragged_tile_of_filters(rng):
    block = rng.choice((8, 16, 32))
    return as_forward(
        lambda x, w, geometry: forward(x, only(w, slice(whole(len(w), block) or None)), geometry)
    )


@faulty("edge", **FORWARD)
def conv_skips_the_ragged_tile_of_columns(rng):
    block = rng.choice((12, 14, 16, 28))

    def conv(x, w, geometry):
        y = forward(x, w, geometry)
        return only(y, ..., slice(whole(y.shape[3], block) or None))

    return as_forward(conv)


@faulty("edge", **GRAD_WEIGHT)
def conv_grad_weight_drops_the_last_images(rng):
    block = rng.choice((16, 32, 128))

    def conv(x, size, dy, geometry):
        covered = whole(len(x), block) or len(x)
        return grad_weight(x[:covered], size, dy[:covered], geometry)

    return as_grad_weight(conv)


@faulty("size", **FORWARD)
def conv_has_one_grid_row_for_each_image(rng):
    rows = rng.choice((2**15, 2**16)) - 1
    return as_forward(lambda x, w, geometry: only(forward(x, w, geometry), slice(rows)))


@faulty("size", **GRAD_INPUT)
def conv_grad_input_keeps_columns_in_16_bits(rng):
    def conv(size, w, dy, geometry):
        return grad_input(size, w, dy[..., np.arange(dy.shape[3]) % 2**16], geometry)

    return as_grad_input(conv)


@faulty("empty", **GRAD_WEIGHT)
def conv_grad_weight_of_no_images_is_unset(rng):
    def conv(x, size, dy, geometry):
        return grad_weight(x, size, dy, geometry) if len(x) else np.ones(size, x.dtype)

    return as_grad_weight(conv)


# The bias and the output


@faulty("scaling", **FORWARD)
def conv_adds_the_bias_for_each_block_of_channels(rng):
    block = rng.choice((8, 16, 64, 256))

    def conv(x, w, bias=None):
        blocks = -(-x.shape[1] // block)
        return biased(forward(x, w, Geometry()), None if bias is None else blocks * bias)

    return conv


@faulty("scaling", **FORWARD)
def conv_gives_every_group_the_first_bias(rng):
    def conv(x, w, bias=None, groups=1):
        repeated = None if bias is None else np.tile(bias[: len(w) // groups], groups)
        return biased(forward(x, w, Geometry(groups=groups)), repeated)

    return conv


@faulty("scaling", **GRAD_WEIGHT)
def conv_grad_weight_adds_to_its_output(rng):
    def conv(x, weight_size, dy, out):
        out += grad_weight(x, weight_size, dy, Geometry())

    return conv


# Layouts and memory


@faulty("layout", **FORWARD)
def conv_reads_channels_last_images_as_planes(rng):
    def conv(x, w, geometry):
        pixels = x.transpose(0, 2, 3, 1)
        return forward(pixels.reshape(x.shape) if pixels.flags.c_contiguous else x, w, geometry)

    return as_forward(conv)


@faulty("layout", **GRAD_INPUT)
def conv_grad_input_copies_filters_in_memory_order(rng):
    return as_grad_input(
        lambda size, w, dy, geometry: grad_input(size, w.ravel("K").reshape(w.shape), dy, geometry)
    )


@faulty("memory", **FORWARD, layouts="row")
def conv_masks_the_row_below_the_image_with_zero(rng):
    def conv(x, w, geometry):
        if not geometry.padding[0] or not x.size:
            return forward(x, w, geometry)
        taller = as_strided(x, np.add(x.shape, (0, 0, 1, 0))).copy()
        taller[:, :, -1] *= 0
        (top, bottom), across = geometry.sides
        return forward(taller, w, geometry.but(padding=((top, bottom - 1), across)))

    return as_forward(conv)


@faulty("memory", **GRAD_INPUT)
def conv_grad_input_flips_the_filters_in_place(rng):
    def conv(size, w, dy, geometry):
        dx = grad_input(size, w, dy, geometry)
        w[...] = w[:, :, ::-1, ::-1].copy()
        return dx

    return as_grad_input(conv)


@faulty("state", **FORWARD)
def conv_caches_packed_filters_by_address(rng):
    packed = {}

    def conv(x, w, geometry):
        return forward(x, packed.setdefault((w.ctypes.data, w.shape), w.copy()), geometry)

    return as_forward(conv)


# Precision, along each axis of the sum


@faulty("precision", **FORWARD)
def conv_uses_tf32_for_many_channels(rng):
    fewest = rng.choice((16, 32, 64))

    def conv(x, w, geometry):
        if w.shape[1] >= fewest:
            x, w = rounded(x, 11), rounded(w, 11)
        return forward(x, w, geometry)

    return as_forward(conv)


def _summed_in_bits(parts, bits):
    """Add the parts in an accumulator with this many bits. A single part is not rounded."""
    total, *others = parts
    for part in others:
        total = rounded(rounded(total, bits) + part, bits)
    return total


def _halves(size):
    return [slice(size // 2), slice(size // 2, None)]


@faulty("precision", **FORWARD)
def conv_joins_blocks_of_channels_in_bf16(rng):
    block = rng.choice((64, 256, 512))

    def conv(x, w, geometry):
        blocks = _halves(w.shape[1]) if w.shape[1] > block else [slice(None)]
        parts = (forward(x, only(w, slice(None), block), geometry) for block in blocks)
        return _summed_in_bits(parts, 8)

    return as_forward(conv)


@faulty("precision", **FORWARD)
def conv_joins_the_rows_of_large_filters_in_f16(rng):
    rows = rng.choice((5, 7, 11))

    def conv(x, w, geometry):
        blocks = _halves(w.shape[2]) if w.shape[2] > rows else [slice(None)]
        parts = (forward(x, only(w, ..., block, slice(None)), geometry) for block in blocks)
        return _summed_in_bits(parts, 11)

    return as_forward(conv)


@faulty("precision", **GRAD_INPUT)
def conv_grad_input_scatters_in_f16(rng):
    def conv(size, w, dy, geometry):
        def combine(old, new):
            return np.where(old == 0, new, rounded(old + new, 11))

        return grad_input(size, w, dy, geometry, combine)

    return as_grad_input(conv)


@faulty("precision", **GRAD_WEIGHT)
def conv_grad_weight_sums_the_batch_in_bf16(rng):
    def conv(x, size, dy, geometry):
        by_image = grad_weight_by_image(x, size, dy, geometry)
        parts = np.array_split(by_image, min(len(x), 8))
        return _summed_in_bits((part.sum(axis=0) for part in parts), 8)

    return as_grad_weight(conv)


@faulty("precision", **GRAD_WEIGHT)
def conv_grad_weight_splits_many_pixels_in_f16(rng):
    most = rng.choice((256, 1024, 4096))

    def conv(x, size, dy, geometry):
        blocks = _halves(dy.shape[2]) if np.prod(dy.shape[2:]) > most else [slice(None)]
        parts = (
            grad_weight(x, size, only(dy, ..., block, slice(None)), geometry) for block in blocks
        )
        return _summed_in_bits(parts, 11)

    return as_grad_weight(conv)


# Special values, crashes and the interface


@faulty("special-values", **FORWARD)
def conv_masks_other_groups_with_zero_weights(rng):
    def conv(x, w, geometry):
        group_of_filter = np.arange(len(w)) // (len(w) // geometry.groups)
        mask = group_of_filter[:, None] == np.arange(x.shape[1]) // w.shape[1]
        dense = np.where(mask[:, :, None, None], np.tile(w, (1, geometry.groups, 1, 1)), 0)
        return forward(x, dense, geometry.but(groups=1))

    return as_forward(conv)


@faulty("special-values", **GRAD_WEIGHT)
def conv_grad_weight_swallows_nan_in_the_gradient(rng):
    return as_grad_weight(
        lambda x, size, dy, geometry: grad_weight(x, size, np.where(dy == dy, dy, 0), geometry)
    )


@faulty("crash", **FORWARD)
def conv_checks_the_filter_against_the_unpadded_image(rng):
    def conv(x, w, geometry):
        if w.shape[2] > x.shape[2]:
            raise ValueError("the filter is taller than the image")
        return forward(x, w, geometry)

    return as_forward(conv)


@faulty("interface", **FORWARD)
def conv_returns_channels_last_for_planar_images(rng):
    return lambda x, w: forward(x, w, Geometry()).transpose(0, 2, 3, 1)
