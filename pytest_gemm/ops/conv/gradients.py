"""Which pass each gradient of a convolution is."""

from pytest_gemm.model.case import FIRST, SECOND
from pytest_gemm.model.shapes import Shape
from pytest_gemm.ops.conv.passes import Forward, InputGradient, WeightGradient
from pytest_gemm.ops.gradient import BIAS, BiasGradient, Gradient


class OfImages(Gradient, InputGradient):
    pass


class OfFilters(Gradient, WeightGradient):
    upstream = SECOND


class OfTransposedImages(Gradient, Forward):
    pass


class OfTransposedFilters(Gradient, WeightGradient):
    pass


class ChannelSums(BiasGradient, Forward):
    def probe_shape(self, lanes: int, length: int, rest: int) -> Shape:
        return self._pointwise(n=length, c=lanes, k=lanes, pixels=1)


OF_FORWARD: dict[str, type[Gradient]] = {FIRST: OfImages, SECOND: OfFilters, BIAS: ChannelSums}
OF_TRANSPOSED: dict[str, type[Gradient]] = {
    FIRST: OfTransposedImages,
    SECOND: OfTransposedFilters,
    BIAS: ChannelSums,
}
