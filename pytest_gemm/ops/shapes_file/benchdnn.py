"""Reads the lines of benchdnn's input files: `10x30:30x20`, `m10n20k30` and convolutions."""

import re
from itertools import product

from pytest_gemm.model.case import FIRST, SECOND
from pytest_gemm.model.shapes import Shape
from pytest_gemm.ops.conv.descriptor import parse_descriptor
from pytest_gemm.ops.product.shape import GemmShape, batched_shape, gemm_shape, mnk, with_batch_axes
from pytest_gemm.ops.shapes_file.modifiers import ListedShape
from pytest_gemm.ops.shapes_file.sizes import read_sizes

_MATRIX = r"[0-9]{1,12}(?:x[0-9]{1,12})+"
_LINE = re.compile(
    rf"""(?P<options>(?:--\S+\s+)*+)
    (?: (?P<matrices>{_MATRIX}(?::{_MATRIX}){{1,2}})
      | (?P<entries>(?:(?:mb|[mnk])[0-9]+_*){{3,4}})
      | (?P<convolution>(?:g|mb|[iok][cdhw])[0-9](?=\S*k[dhw][0-9])[^n\s,;|]+)
    )(?:_*n(?:"[^"]*"|[^\s,;|]+)\S*)?  # a name""",
    re.VERBOSE,
)
_CHANGES_THE_SHAPES = re.compile(r"--(?:mb|batch)=(?=\S)(?!0\b)")
_ONLY_TAGS = re.compile(r"(?:--(?:reset|[swd]tag=\S*)\s*)+")
_TAGGED_ROLES = {"--stag": FIRST, "--wtag": SECOND}


class MemoryTags:
    """The values of `--stag` and `--wtag`, which apply until the next value or `--reset`."""

    def __init__(self) -> None:
        self._tags: dict[str, str] = {}

    def read(self, text: str) -> bool:
        """Store the tags on a line, and return whether the line holds nothing else."""
        for option, _, value in (word.partition("=") for word in text.split()):
            if option == "--reset":
                self._tags.clear()
            elif option in _TAGGED_ROLES:
                self._tags[_TAGGED_ROLES[option]] = value
        return bool(_ONLY_TAGS.fullmatch(text))

    def applied_to(self, shape: Shape) -> list[ListedShape]:
        """Return a GEMM shape once for each combination of tags: an option may list several."""
        if not isinstance(shape, GemmShape):
            return [ListedShape(shape)]
        choices = [
            {frozenset([role] if _is_column_major(tag) else []) for tag in tags.split(",")}
            for role, tags in sorted(self._tags.items())
        ]
        combinations = product(*(sorted(choice, key=len) for choice in choices))
        return [ListedShape(shape, frozenset().union(*roles)) for roles in combinations]


def _is_column_major(tag: str) -> bool:
    """Return whether a tag's innermost axis is the row axis, as in `ba` and `acb`."""
    axes = "abcdefghijkl"[: len(tag)]
    return len(tag) > 1 and sorted(tag) == list(axes) and tag[-1] == axes[-2]


def is_benchdnn(text: str) -> bool:
    return bool(_LINE.fullmatch(text) or _changes_the_shapes(text))


def benchdnn_shape(text: str) -> Shape:
    """Parse a line of benchdnn, or raise `ValueError`. Options such as `--dt=f32` are ignored."""
    line = _LINE.fullmatch(text)
    if not line or _changes_the_shapes(text):
        raise ValueError("benchdnn's --mb and --batch are not supported; list each shape")
    if line["convolution"]:
        return parse_descriptor(line["convolution"])
    return (
        _parse_matrices(line["matrices"]) if line["matrices"] else _parse_entries(line["entries"])
    )


def _changes_the_shapes(text: str) -> bool:
    return text.startswith("--") and bool(_CHANGES_THE_SHAPES.search(text))


def _parse_entries(text: str) -> Shape:
    """Parse labelled sizes, such as `mb8m10n20k30`."""
    axes, texts = zip(*re.findall("([a-z]+)([0-9]+)", text), strict=True)
    if sorted(axes) not in (["k", "m", "n"], ["k", "m", "mb", "n"]):
        raise ValueError(f"{text[:40]!r} must give each of m, n and k once")
    sizes = read_sizes(axes, texts)
    batch = sizes.pop("mb", 0)
    shape = gemm_shape(**sizes)
    return batched_shape(*mnk(shape), batch) if batch else shape


def _parse_matrices(text: str) -> Shape:
    """Parse the sizes of A, of B and perhaps of C, such as `10x30:30x20`."""
    a, b, *c = (tuple(map(int, matrix.split("x"))) for matrix in text.split(":"))
    (m, k), (inner, n) = a[-2:], b[-2:]
    if k != inner or (c and c[0][-2:] != (m, n)):
        raise ValueError(f"the matrices of {text[:40]!r} do not fit together as MxK:KxN")
    if shape := with_batch_axes(m, n, k, a[:-2], b[:-2]):
        return shape
    raise ValueError(f"the batch axes of {text[:40]!r} are not supported; write BxMxK:BxKxN")
