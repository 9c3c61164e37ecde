"""Parses sizes as people and spreadsheets write them, such as `2,048`, `197.0` and `6.4e+01`."""

import re
from collections.abc import Sequence
from decimal import Decimal

LARGEST_SIZE = 10**12 - 1

_GROUPED = re.compile(r"[1-9][0-9]{0,2}([,.' _’])[0-9]{3}(\1[0-9]{3})*(?!\1)([.,]0+)?")
_INDIAN = re.compile(r"[1-9][0-9]?(,)([0-9]{2},)+[0-9]{3}(\.0+)?")
_PLAIN = re.compile(r"\+?[0-9]{1,30}([.,][0-9]{0,30})?([eE][+-]?[0-9]{1,2})?")


def read_size(text: str) -> int:
    """Parse one size, or raise `ValueError` with a message that can follow the axis's name."""
    if re.fullmatch(r"[1-9][0-9]{0,2}[.,]000", text):
        digits = text[:-4]
        raise ValueError(f"is {text}, which may mean {digits} or {digits}000; write one of those")
    if grouped := _GROUPED.fullmatch(text) or _INDIAN.fullmatch(text):
        text = text.replace(grouped[1], "")
    if not text:
        raise ValueError("is empty")
    if not _PLAIN.fullmatch(text):
        raise ValueError(f"is {text[:40]!r}, which is not a size")
    size = Decimal(text.replace(",", "."))
    if size > LARGEST_SIZE:
        raise ValueError(f"is {text}, and no size may exceed {LARGEST_SIZE:,}")
    if size != int(size):
        raise ValueError(f"is {text}, which is not an integer")
    return int(size)


def read_sizes(axes: Sequence[str], texts: Sequence[str]) -> dict[str, int]:
    """Parse a size for each axis, or raise `ValueError` with the name of the bad axis."""
    sizes = {}
    for axis, text in zip(axes, texts, strict=True):
        try:
            sizes[axis] = read_size(text)
        except ValueError as reason:
            raise ValueError(f"{axis.upper()} {reason}") from None
    return sizes


def looks_numeric(text: str) -> bool:
    return bool(re.fullmatch(r"[-+]?[0-9][0-9.,' _eE+-]*", text))
