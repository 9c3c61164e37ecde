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
    """Its convolutions also come as the products that im2col makes of them."""
    shapes: list[Shape] = []
    if model := TRANSFORMERS.get(name):
        for tokens, devices in product(model.tokens, DEVICES):
            shapes += [gemm_shape(tokens, n, k) for n, k in model.weights(devices)]
    for images, one in product(_IMAGES, layers_in(name)):
        shapes.append(one.resized(n=images))
        if one.groups == 1:
            shapes.append(gemm_shape(images * prod(one.outputs), one.k, one.c * prod(one.taps)))
    return list(dict.fromkeys(shapes))
