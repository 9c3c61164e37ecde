"""The layers of well-known models, which `--gemm-shapes` takes by name."""

from itertools import product
from math import prod

from pytest_gemm.model.shapes import Shape
from pytest_gemm.ops.conv.networks import NETWORKS, layers_in
from pytest_gemm.ops.product.shape import gemm_shape
from pytest_gemm.ops.product.transformers import DEVICES, TRANSFORMERS

_IMAGES = (1, 8)
NAMES = sorted({*TRANSFORMERS, *NETWORKS})


def layers_of(name: str) -> list[Shape]:
    """Return a model's layers. Each convolution also comes as the product that im2col gives."""
    shapes: list[Shape] = []
    if model := TRANSFORMERS.get(name):
        for tokens, devices in product(model.tokens, DEVICES):
            shapes += [gemm_shape(tokens, n, k) for n, k in model.weights(devices)]
    for images, layer in product(_IMAGES, layers_in(name)):
        shapes.append(layer.resized(n=images))
        if layer.groups == 1:
            shapes.append(
                gemm_shape(images * prod(layer.outputs), layer.k, layer.c * prod(layer.taps))
            )
    return list(dict.fromkeys(shapes))
