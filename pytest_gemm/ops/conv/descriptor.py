"""Reads the problem descriptors of oneDNN's benchdnn, such as `mb2ic3ih8oc4kh3ph1`."""

import re
from itertools import pairwise
from typing import NamedTuple

from pytest_gemm.model.errors import UsageError, unknown
from pytest_gemm.ops.conv.axes import DIRECTIONS, PLANE, ConvAxes
from pytest_gemm.ops.conv.shape import (
    TRANSPOSED,
    ConvShape,
    Direction,
    crossed,
    with_axes,
)

LONGEST_DESCRIPTOR = 400


class _Keys(NamedTuple):
    """Of one direction. The last two are ours."""

    pixels: str
    outputs: str
    taps: str
    stride: str
    gaps: str
    before: str
    extra: str
    after: str


_DIRECTIONS = [
    _Keys._make([*(key + one.pixels for key in "ioksdpe"), one.after_key]) for one in DIRECTIONS
]
_KEYS = ("g", "mb", "ic", "oc", "ov", *(key for keys in _DIRECTIONS for key in keys))

_ENTRY = r"([a-z]+)(-?[0-9]{1,9})_*"
_NAME = r"(?<=[0-9_])n.*"


def parse_descriptor(text: str, like: ConvAxes = PLANE) -> ConvShape:
    """Its entries give the rank. It is transposed or sparse if it says so, or if `like` is."""
    if len(text) > LONGEST_DESCRIPTOR:
        raise UsageError(f"a descriptor has at most {LONGEST_DESCRIPTOR} characters")
    body = text.strip().lower()
    entries = _entries(text, body.removeprefix(TRANSPOSED))
    rank = next((3 - at for at, keys in enumerate(_DIRECTIONS) if entries.keys() & keys), 2)
    says_transposed = body.startswith(TRANSPOSED) or any(key[0] == "e" for key in entries)
    form = ConvAxes(rank, like.transposed or says_transposed, like.sparse or "ov" in entries)
    entries = _completed(text, entries, _DIRECTIONS[-rank:])

    sizes = {"n": entries.get("mb", 2), "c": entries["ic"], "k": entries["oc"]}
    sizes |= {"groups": entries.get("g", 1), "sharing": entries.get("ov", 1)}
    for axes, keys in zip(form.directions, _DIRECTIONS[-rank:], strict=True):
        values = _of_transposed(entries, keys) if form.transposed else _direction(entries, keys)
        sizes |= dict(zip(axes, values, strict=False))
    shape = with_axes(form, sizes)
    if reason := shape.flaw() or _contradiction(form, shape, entries):
        raise UsageError(f"impossible convolution {text!r}: {reason}")
    return shape


def _entries(text: str, body: str) -> dict[str, int]:
    body = re.sub(_NAME, "", body, flags=re.DOTALL)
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
    """A direction with no entry at all is like the one before. Any other needs its two sizes."""
    given = [keys for keys in directions if keys is directions[0] or entries.keys() & keys]
    required = ["ic", *(keys.pixels for keys in given), "oc", *(keys.taps for keys in given)]
    if missing := [key for key in required if key not in entries]:
        raise UsageError(f"descriptor {text!r} lacks {', '.join(missing)}")
    for earlier, keys in pairwise(directions):
        if keys not in given:
            pairs = zip(earlier, keys, strict=True)
            entries = entries | {
                ours: entries[theirs] for theirs, ours in pairs if theirs in entries
            }
    return entries


def _unpadded(entries: dict[str, int], keys: _Keys) -> Direction:
    stride, dilation = entries.get(keys.stride, 1), entries.get(keys.gaps, 0) + 1
    return Direction(entries[keys.pixels], entries[keys.taps], stride, dilation, 0, 0)


def _direction(entries: dict[str, int], keys: _Keys) -> Direction:
    bare = _unpadded(entries, keys)
    if keys.outputs not in entries:
        near = entries.get(keys.before, 0)
        return bare._replace(before=near, after=entries.get(keys.after, near))
    needed = (entries[keys.outputs] - 1) * bare.stride - bare.travel
    near = entries.get(keys.before, int(needed / 2))
    # benchdnn takes the least padding after the image. No window reaches the next stride - 1
    # places, so as many are added as make the padding more even, which more kernels take.
    least = needed - near
    far = max(least, min(near, least + bare.stride - 1))
    return bare._replace(before=near, after=entries.get(keys.after, far))


def _of_transposed(entries: dict[str, int], keys: _Keys) -> tuple[int, ...]:
    """With its output padding last. An output size sets that, and any padding that is not given."""
    bare = _unpadded(entries, keys)
    if keys.outputs not in entries:
        return *_direction(entries, keys), entries.get(keys.extra, 0)
    turned = entries | {keys.pixels: entries[keys.outputs], keys.outputs: bare.pixels}
    forward = _direction(turned, keys)
    left_over = forward.travel - (bare.pixels - 1) * bare.stride
    return *forward._replace(pixels=bare.pixels), entries.get(keys.extra, left_over)


def _contradiction(form: ConvAxes, shape: ConvShape, entries: dict[str, int]) -> str | None:
    geometry = shape.forward
    sizes = geometry.pixels if form.transposed else geometry.outputs
    pairs = zip(_DIRECTIONS[-form.rank :], sizes, strict=True)
    if all(entries.get(keys.outputs, size) == size for keys, size in pairs):
        return None
    return f"its output is {crossed(sizes)}"
