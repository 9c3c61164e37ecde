"""The weights of well-known transformers. docs/workloads.md gives the source of each."""

from functools import cache
from itertools import cycle
from typing import NamedTuple

from pytest_gemm.model.settings import Level
from pytest_gemm.model.shapes import Shape, ceil_div
from pytest_gemm.ops.product.shape import gemm_shape

DEVICES = (1, 2, 4, 8)
_MOST_WEIGHTS = 2**27  # Only the tensor-parallel shards of a larger layer are run.


class Transformer(NamedTuple):
    width: int
    hidden: int  # of the feed-forward layer
    outputs: int  # the size of the vocabulary, or the number of classes
    queries: int = 0  # the width of all heads together, where it is not the model's
    keys: int = 0  # the same for the keys, and for the values
    is_gated: bool = True
    tokens: tuple[int, ...] = (1, 16, 512)  # decoding, a small batch, and prefill

    def weights(self, devices: int) -> list[tuple[int, int]]:
        """Return N and K of each layer's shard on one of several devices.

        A layer whose output has the model's width is split along K, and the others along N.
        """
        queries = self.queries or self.width
        widening = (queries + 2 * (self.keys or queries), self.hidden, self.outputs)
        fused = (2 * self.hidden,) if self.is_gated else ()
        layers = [(ceil_div(n, devices), self.width) for n in (*widening, *fused)]
        layers += [(self.width, k // devices) for k in (queries, self.hidden)]
        return [(n, k) for n, k in layers if n * k <= _MOST_WEIGHTS]


TRANSFORMERS = {
    "gpt-2": Transformer(768, 3072, 50257, is_gated=False),
    "bert-base": Transformer(768, 3072, 30522, is_gated=False, tokens=(128, 512, 4096)),
    "vit-b-16": Transformer(768, 3072, 1000, is_gated=False, tokens=(197, 1576)),
    "llama-2-7b": Transformer(4096, 11008, 32000),
    "llama-2-13b": Transformer(5120, 13824, 32000),
    "llama-3-8b": Transformer(4096, 14336, 128256, keys=1024),
    "llama-3-70b": Transformer(8192, 28672, 128256, keys=1024),
    "llama-3.2-1b": Transformer(2048, 8192, 128256, keys=512),
    "mistral-7b": Transformer(4096, 14336, 32000, keys=1024),
    "qwen2.5-0.5b": Transformer(896, 4864, 151936, keys=128),
    "qwen2.5-7b": Transformer(3584, 18944, 152064, keys=512),
    "gemma-2-2b": Transformer(2304, 9216, 256000, queries=2048, keys=1024),
    "phi-3-mini": Transformer(3072, 8192, 32064),
}


# The most common layers are too large for the sample, so each is run once.
_COMMON_LAYERS = (
    *((tokens, 4096, 4096) for tokens in (1, 16)),
    (4, 11008, 4096),
    (1, 50257, 768),
    *((512, n, k) for n, k in TRANSFORMERS["gpt-2"].weights(1) if n < 4096),
)


@cache
def products(level: Level) -> list[Shape]:
    """Return a sample of the transformers' layers. Every second one is resized to be ragged."""
    if level == Level.QUICK:
        return []
    is_thorough = level == Level.THOROUGH
    by_model = (model.weights(devices) for model in TRANSFORMERS.values() for devices in DEVICES)
    most = 2**26 if is_thorough else 2**22
    weights = sorted({(n, k) for layers in by_model for n, k in layers if n * k <= most})
    tokens = cycle((1, 16, 3, 197, 1, 8, 32, 2, 65, 4, 128))
    offsets = cycle(((0, 0), (1, 0), (0, 0), (0, 8), (0, 0), (-8, 0), (0, 0), (0, -1)))
    chosen = zip(weights[:: 1 if is_thorough else 2], tokens, offsets, strict=False)
    sample = [gemm_shape(m, n + more_n, k + more_k) for (n, k), m, (more_n, more_k) in chosen]
    return [*sample, *(gemm_shape(*sizes) for sizes in _COMMON_LAYERS)]
