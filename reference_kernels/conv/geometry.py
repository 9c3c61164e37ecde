"""The sizes of a 2-D convolution as plain numbers, which compiled code can take."""

from collections.abc import Sequence
from typing import NamedTuple

from reference_kernels.conv.layer import check_size, layer

Shape = tuple[int, int, int, int]
Pair = int | Sequence[int]
Padding = int | Sequence[int | Sequence[int]]


class Geometry(NamedTuple):
    """Images n×c×h×w and filters k×(c/groups)×r×s give outputs n×k×out_h×out_w.

    Output row y meets filter row i at image row `y * stride_h + i * dilation_h - top`.
    Negative padding crops the image.
    """

    n: int
    c: int
    h: int
    w: int
    k: int
    r: int
    s: int
    out_h: int
    out_w: int
    stride_h: int
    stride_w: int
    dilation_h: int
    dilation_w: int
    top: int
    bottom: int
    left: int
    right: int
    groups: int

    @property
    def group_channels(self) -> int:
        return self.c // self.groups

    @property
    def group_filters(self) -> int:
        return self.k // self.groups

    @property
    def input_shape(self) -> Shape:
        return self.n, self.c, self.h, self.w

    @property
    def weight_shape(self) -> Shape:
        return self.k, self.group_channels, self.r, self.s

    @property
    def output_shape(self) -> Shape:
        return self.n, self.k, self.out_h, self.out_w

    @property
    def flops(self) -> int:
        """Multiplications and additions in one pass, those on padding included."""
        return 2 * self.n * self.k * self.out_h * self.out_w * self.group_channels * self.r * self.s


def geometry(
    input_size: Sequence[int],
    weight_size: Sequence[int],
    stride: Pair = 1,
    padding: Padding = 0,
    dilation: Pair = 1,
    groups: int = 1,
    *,
    bias_size: Sequence[int] | None = None,
    grad_output_size: Sequence[int] | None = None,
) -> Geometry:
    """Check PyTorch-style arguments against each other, or raise an error that names the cause.

    Padding is an integer, (height, width), or ((top, bottom), (left, right)).
    """
    found = layer(2, input_size, weight_size, stride, padding, dilation, groups)
    check_size("bias", bias_size, (found.k,))
    check_size("grad_output", grad_output_size, found.output_shape)
    (top, left), (bottom, right) = found.before, found.after
    sizes = found.n, found.c, *found.pixels, found.k, *found.taps, *found.outputs
    steps = *found.stride, *found.dilation
    return Geometry._make((*sizes, *steps, top, bottom, left, right, found.groups))
