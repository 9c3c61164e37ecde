"""The convolutions of well-known networks. docs/workloads.md gives the source of each.

They are written as benchdnn's descriptors. `ic3ih224oc64kh7sh2ph3` has 3 input channels, an image
of 224×224, 64 output channels, a 7×7 filter, a stride of 2 and a padding of 3. `g` gives the
groups, and `dh` the dilation minus 1.
"""

from collections.abc import Iterator
from functools import cache

from pytest_gemm.model.settings import Level
from pytest_gemm.ops.conv.axes import PLANE
from pytest_gemm.ops.conv.descriptor import parse_descriptor
from pytest_gemm.ops.conv.shape import ConvShape

_BATCH = 19  # a prime above the usual block of 16 images
_BATCHED_LAYERS_PER_LEVEL = 3


def _resnet_50() -> Iterator[str]:
    yield "ic3ih224oc64kh7sh2ph3 ic64ih56oc64kh1"
    for width, side in ((64, 56), (128, 28), (256, 14), (512, 7)):
        block = f"ic{width}ih{side}"
        yield f"{block}oc{width}kh3ph1 {block}oc{4 * width}kh1 ic{4 * width}ih{side}oc{width}kh1"
        if width > 64:
            entry = f"ic{2 * width}ih{2 * side}"
            yield f"{entry}oc{width}kh1 {entry}oc{4 * width}kh1sh2"
            yield f"ic{width}ih{2 * side}oc{width}kh3sh2ph1"


def _mobilenet_v2() -> Iterator[str]:
    """Yield the first and last layers, and the first block of each stage."""
    yield "ic3ih224oc32kh3sh2ph1 g32ic32ih112oc32kh3ph1 ic32ih112oc16kh1 ic320ih7oc1280kh1"
    before, side = 16, 112
    for after, stride in ((24, 2), (32, 2), (64, 2), (96, 1), (160, 2), (320, 1)):
        wide = 6 * before
        yield f"ic{before}ih{side}oc{wide}kh1 g{wide}ic{wide}ih{side}oc{wide}kh3sh{stride}ph1"
        before, side = after, side // stride
        yield f"ic{wide}ih{side}oc{after}kh1"


def _convnext_t() -> Iterator[str]:
    yield "ic3ih224oc96kh4sh4"
    for width, side in ((96, 56), (192, 28), (384, 14), (768, 7)):
        yield f"g{width}ic{width}ih{side}oc{width}kh7ph3"
        if side > 7:
            yield f"ic{width}ih{side}oc{2 * width}kh2sh2"


NETWORKS = {
    "alexnet": "ic3ih224oc64kh11sh4ph2 ic64ih27oc192kh5ph2 ic192ih13oc384kh3ph1"
    " ic384ih13oc256kh3ph1 ic256ih13oc256kh3ph1",
    "resnet-50": " ".join(_resnet_50()),
    "mobilenet-v2": " ".join(_mobilenet_v2()),
    "convnext-t": " ".join(_convnext_t()),
    "vit-b-16": "ic3ih224oc768kh16sh16",
    "deeplab-v3": " ".join(f"ic2048ih65oc256kh3dh{rate - 1}ph{rate}" for rate in (12, 24, 36)),
}


def layers_in(name: str) -> list[ConvShape]:
    """Return the convolutions of a network for one image, or none if the name is unknown."""
    return [parse_descriptor(f"mb1{text}") for text in NETWORKS.get(name, "").split()]


@cache
def sample(level: Level) -> list[ConvShape]:
    """Return the networks' layers and shapes near them. The dilated ones get fewer channels."""
    if level == Level.QUICK:
        return []
    layers = [layer for name in NETWORKS for layer in layers_in(name)]
    if level < Level.THOROUGH:
        layers = [
            layer.resized(c=32, k=16) if layer["dilation_h"] > 1 else layer for layer in layers
        ]
    neighbours = [shape for layer in layers for shape in _neighbours(layer)]
    # A higher level batches more layers. The stem and the layer after it are left out.
    batched = layers_in("resnet-50")[2 : _BATCHED_LAYERS_PER_LEVEL * level + 1]
    batches = [layer.resized(n=_BATCH) for layer in batched]
    return list(dict.fromkeys([*layers, *neighbours, *batches]))


def _neighbours(layer: ConvShape) -> Iterator[ConvShape]:
    """Yield smaller copies of a layer, each with one change that a special path may overlook."""
    c, k = (min(size, 128) for size in (layer.c, layer.k))
    window, padding = layer.directions[0].window, layer["top"]
    pixels = window + (13 if window % 2 else 11)  # This leaves about a dozen outputs in a row.
    small = layer.resized(c=c, k=k, groups=min(layer.groups, c), h=pixels, w=pixels)
    yield small.resized(n=2, h=pixels + 1, w=pixels + 3)
    yield small.resized(stride_h=layer["stride_h"] + 1, stride_w=layer["stride_w"] + 1)
    yield _padded(small, 0 if padding else 1)
    if padding and layer["dilation_h"] == 1:
        yield _padded(small, 2 * padding).resized(dilation_h=2, dilation_w=2)


def _padded(layer: ConvShape, padding: int) -> ConvShape:
    return layer.resized(**dict.fromkeys(PLANE.sides, padding))
