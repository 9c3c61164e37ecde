"""The classes of size by which kernels choose their paths, and draws from them."""

from random import Random
from typing import NamedTuple


class SizeClass(NamedTuple):
    least: int
    most: int

    def draw(self, rng: Random, is_aligned: bool) -> int:
        """Draw a size that is a multiple of a usual tile, or else a ragged one.

        A ragged size may still be a multiple of a vector's width.
        """
        size: float = min(self.least * ((self.most + 1) / self.least) ** rng.random(), self.most)
        power = 1 << (int(size).bit_length() - 1)
        if is_aligned:
            step = min(rng.choice((power, power, max(power // 4, 32), 64, 128, 256)), power)
            aligned = round(size / step) * step
            return aligned if self.least <= aligned else 2 * power
        if power > 32 and rng.random() < 0.25:  # just past a round size
            return int(size) // (power // 2) * (power // 2) + rng.choice((1, 1, 2, 3))
        step = min(rng.choice((1, 1, 1, 1, 2, 8, 16, 32)), max(power // 8, 1))
        return (int(size) // step | 1) * step


ONE = SizeClass(1, 1)
FEW = SizeClass(2, 15)
TILE = SizeClass(16, 127)
HUNDREDS = SizeClass(128, 1023)
WIDTH = SizeClass(1024, 16383)
LONG = SizeClass(2**15, 2**16 + 2**13)
CLASSES = (ONE, FEW, TILE, HUNDREDS, WIDTH, LONG)
