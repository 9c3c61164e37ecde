"""The load counts in docs/cpu-ladder.md, from running each kernel's source as plain Python."""

from collections import Counter
from importlib import import_module

import numpy as np
import pytest

from reference_kernels.cpu import blocking, cache_tiled, packed, vectorized
from reference_kernels.cpu.register_tiled import V1, V2
from reference_kernels.cpu.tuning import MR


class Counted:
    """A matrix, or a view of one, that tallies the single elements read from it."""

    def __init__(self, array, name, tally):
        self.array, self.name, self.tally = array, name, tally

    def __getattr__(self, attribute):
        return getattr(self.array, attribute)

    def __len__(self):
        return len(self.array)

    def __getitem__(self, index):
        item = self.array[index]
        if isinstance(item, np.ndarray):
            return Counted(item, self.name, self.tally)
        self.tally[self.name] += 1
        return item


def loads(module_name, m, n, k):
    tally = Counter()
    a, b = (Counted(np.ones(shape), name, tally) for name, shape in (("a", (m, k)), ("b", (k, n))))
    import_module(f"reference_kernels.cpu.{module_name}").add_product(a, b, np.zeros((m, n)))
    return tally["a"], tally["b"]


N = 8


@pytest.mark.parametrize(
    ("module_name", "expected"),
    [
        ("python", (N**3, N**3)),
        ("naive", (N**3, N**3)),
        ("reordered", (N**2, N**3)),
        ("unrolled", (N**2, N**3)),
        ("register_tiled", (N**3 // V2, N**3 // V1)),
    ],
)
def test_untiled_and_register_tiled_kernels(module_name, expected):
    assert loads(module_name, N, N, N) == expected


@pytest.mark.parametrize("module_name", ["cache_tiled", "vectorized", "vectorized_nofma"])
def test_cache_tiled_kernels_load_a_once_and_b_once_a_block(monkeypatch, module_name):
    for tile in ("fused_tile", "unfused_tile"):  # machine code that reads only the copies
        monkeypatch.setattr(vectorized, tile, lambda *_: None)
    m, n, k = 3 * cache_tiled.B1, 2 * cache_tiled.B2, 3
    assert loads(module_name, m, n, k) == (m * k, m * n * k // cache_tiled.B1)


def test_the_five_loops_load_a_once_and_b_once_for_each_mc_rows(monkeypatch):
    tally = Counter()
    monkeypatch.setattr(blocking, "A_BLOCK_BYTES", 4 * MR * blocking.KC_32_BIT * 4)
    monkeypatch.setattr(packed, "panels_at", lambda _at, _like, shape, _strides: np.empty(shape))
    monkeypatch.setattr(packed, "pack_a", lambda block, *_: tally.update(a=block.size))
    monkeypatch.setattr(packed, "pack_b", lambda block, *_: tally.update(b=block.size))
    monkeypatch.setattr(packed, "multiply_tile", lambda a, _, c, *__: tally.update(c=c.size))
    m, n, k = 3 * 4 * MR, 700, 2 * blocking.KC_32_BIT
    a, b, c = (np.empty(shape, np.float32) for shape in ((m, k), (k, n), (m, n)))

    packed.five_loops.py_func(a, b, c, 1.0, 0.0, 0, "fma", 1)

    assert tally == {"a": m * k, "b": 3 * k * n, "c": 2 * m * n}
