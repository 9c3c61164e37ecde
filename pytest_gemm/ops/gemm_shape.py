"""The sizes of a matrix product."""

from collections.abc import Iterator
from typing import NamedTuple


class GemmShape(NamedTuple):
    """C (M×N) = A (M×K) · B (K×N)."""

    m: int
    n: int
    k: int

    def __str__(self) -> str:
        return f"{self.m}x{self.n}x{self.k}"


class BatchedShape(NamedTuple):
    """A product with leading batch axes. `form` says which operands have them."""

    m: int
    n: int
    k: int
    batch: int
    form: str = "both"

    def __str__(self) -> str:
        form = "" if self.form == "both" else f":{self.form}"
        return f"{self.batch}x{self.m}x{self.n}x{self.k}{form}"


def on_each_axis(size: int, first: int, second: int) -> Iterator[GemmShape]:
    yield GemmShape(size, first, second)
    yield GemmShape(second, size, first)
    yield GemmShape(first, second, size)
