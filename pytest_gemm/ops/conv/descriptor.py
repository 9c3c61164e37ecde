"""Reads the problem descriptors of oneDNN's benchdnn, such as `mb2ic3ih8oc4kh3ph1`.

A descriptor is a series of entries, each a key and a number. The key for a spatial axis is a letter
for the quantity, and then `d`, `h` or `w` for the direction.
"""

import re
from itertools import pairwise
from typing import NamedTuple

from pytest_gemm.model.errors import UsageError, unknown
from pytest_gemm.ops.conv.axes import DIRECTIONS, PLANE, ConvAxes
from pytest_gemm.ops.conv.shape import TRANSPOSED, ConvShape, Direction, crossed, with_axes

LONGEST_DESCRIPTOR = 400


class _Keys(NamedTuple):
    """The keys of one direction. The last two are our own additions to benchdnn's."""

    pixels: str
    outputs: str
    taps: str
    stride: str
    gaps: str  # the dilation minus 1
    before: str
    extra: str
    after: str


_DIRECTIONS = [
    _Keys._make([*(key + names.pixels for key in "ioksdpe"), names.after_key])
    for names in DIRECTIONS
]
_KEYS = ("g", "mb", "ic", "oc", "ov", *(key for keys in _DIRECTIONS for key in keys))

_ENTRY = r"([a-z]+)(-?[0-9]{1,9})_*"
_TRAILING_NAME = r"(?<=[0-9_])n.*"


def parse_descriptor(text: str, like: ConvAxes = PLANE) -> ConvShape:
    """Return a descriptor's shape. It is transposed or sparse if the text or `like` is."""
    if len(text) > LONGEST_DESCRIPTOR:
        raise UsageError(f"a descriptor has at most {LONGEST_DESCRIPTOR} characters")
    body = text.strip().lower()
    entries = _entries(text, body.removeprefix(TRANSPOSED))
    rank = next((3 - index for index, keys in enumerate(_DIRECTIONS) if entries.keys() & keys), 2)
    says_transposed = body.startswith(TRANSPOSED) or any(key[0] == "e" for key in entries)
    axes = ConvAxes(rank, like.transposed or says_transposed, like.sparse or "ov" in entries)
    entries = _completed(text, entries, _DIRECTIONS[-rank:])

    sizes = {"n": entries.get("mb", 2), "c": entries["ic"], "k": entries["oc"]}
    sizes |= {"groups": entries.get("g", 1), "sharing": entries.get("ov", 1)}
    for names, keys in zip(axes.directions, _DIRECTIONS[-rank:], strict=True):
        values = (
            _transposed_direction(entries, keys) if axes.transposed else _direction(entries, keys)
        )
        sizes |= dict(zip(names, values, strict=False))
    shape = with_axes(axes, sizes)
    if reason := shape.flaw() or _contradiction(axes, shape, entries):
        raise UsageError(f"impossible convolution {text!r}: {reason}")
    return shape


def _entries(text: str, body: str) -> dict[str, int]:
    body = re.sub(_TRAILING_NAME, "", body, flags=re.DOTALL)
    if not re.fullmatch(f"_*({_ENTRY})+", body):
        raise UsageError(f"a convolution is written as in mb2ic3ih8oc4kh3ph1, not {text!r}")
    entries: dict[str, int] = {}
    for key, size in re.findall(_ENTRY, body):
        if key not in _KEYS:
            raise unknown("descriptor entry", key, _KEYS)
        if key in entries:
            raise UsageError(f"descriptor {text!r} gives {key} twice")
        entries[key] = int(size)
    return entries


def _completed(text: str, entries: dict[str, int], directions: list[_Keys]) -> dict[str, int]:
    """Add the entries of each direction that has none, by copying the direction before it."""
    given = [keys for keys in directions if keys is directions[0] or entries.keys() & keys]
    required = ["ic", *(keys.pixels for keys in given), "oc", *(keys.taps for keys in given)]
    if missing := [key for key in required if key not in entries]:
        raise UsageError(f"descriptor {text!r} lacks {', '.join(missing)}")
    for earlier, keys in pairwise(directions):
        if keys not in given:
            pairs = zip(earlier, keys, strict=True)
            entries = entries | {
                copied_key: entries[earlier_key]
                for earlier_key, copied_key in pairs
                if earlier_key in entries
            }
    return entries


def _unpadded(entries: dict[str, int], keys: _Keys) -> Direction:
    stride, dilation = entries.get(keys.stride, 1), entries.get(keys.gaps, 0) + 1
    return Direction(entries[keys.pixels], entries[keys.taps], stride, dilation, 0, 0)


def _direction(entries: dict[str, int], keys: _Keys) -> Direction:
    """Return one direction. An output size implies any padding that is not given."""
    unpadded = _unpadded(entries, keys)
    if keys.outputs not in entries:
        before = entries.get(keys.before, 0)
        return unpadded._replace(before=before, after=entries.get(keys.after, before))
    needed = (entries[keys.outputs] - 1) * unpadded.stride - unpadded.travel
    before = entries.get(keys.before, int(needed / 2))
    # benchdnn takes the least padding after the image. No window reaches the next stride - 1
    # places, so as many are added as make the padding more even, which more kernels take.
    least = needed - before
    after = max(least, min(before, least + unpadded.stride - 1))
    return unpadded._replace(before=before, after=entries.get(keys.after, after))


def _transposed_direction(entries: dict[str, int], keys: _Keys) -> tuple[int, ...]:
    """Return the sizes of one direction, followed by its output padding."""
    unpadded = _unpadded(entries, keys)
    if keys.outputs not in entries:
        return *_direction(entries, keys), entries.get(keys.extra, 0)
    exchanged = entries | {keys.pixels: entries[keys.outputs], keys.outputs: unpadded.pixels}
    forward = _direction(exchanged, keys)
    left_over = forward.travel - (unpadded.pixels - 1) * unpadded.stride
    return *forward._replace(pixels=unpadded.pixels), entries.get(keys.extra, left_over)


def _contradiction(axes: ConvAxes, shape: ConvShape, entries: dict[str, int]) -> str | None:
    """Return the real output size in words, if the descriptor gives another one."""
    forward = shape.forward
    sizes = forward.pixels if axes.transposed else forward.outputs
    pairs = zip(_DIRECTIONS[-axes.rank :], sizes, strict=True)
    if all(entries.get(keys.outputs, size) == size for keys, size in pairs):
        return None
    return f"its output is {crossed(sizes)}"
