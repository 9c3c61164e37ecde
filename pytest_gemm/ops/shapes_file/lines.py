"""Splits a line of a shapes file into cells and a comment, and finds any axis order it names."""

import csv
import re
from typing import NamedTuple

DELIMITERS = "\t;|, "
TOTAL = re.compile(r"(?:sub|grand )?totals?:?")

_RULE = re.compile(r"[-=+|:;,\"\s()\[\]]*|```\w*")
_NUMBERED_ROW = r"#[0-9]+\b(?:[^0-9#]+[0-9]++){3}"
_SPREADSHEET_ERROR = r"#(?:n/?[adv]|[^\s,;|]+[!?]|#+)\"?[,;|\t].*[0-9#]"
_COMMENTED = re.compile(rf"\s*\"?(?!{_NUMBERED_ROW}|{_SPREADSHEET_ERROR})(?:#|//)")
_THREE_NUMBERS = re.compile(r"(?:[^0-9]*+[0-9]++){3}")
_AXIS = re.compile(r"(?<![a-z0-9])[mnk](?![a-z0-9])")
_PRODUCT = re.compile(r"\b([mnk]) ?[x*] ?([mnk]) ?[x*] ?([mnk])\b")
_AXES_AS_A_WORD = re.compile(r"[^0-9]*?(?<![a-z])([mnk]{3})(?![a-z])[^0-9]*")
_GIVEN_A_SIZE = re.compile(r"\b[mnk][\"']?\s*[=:,;|]?\s*[0-9]")
_BARE_LIST = re.compile(r"[mnk](?:(?:\W|and|by|then)+[mnk]){2}")
_LEGEND = re.compile(r"(?:[mnk] ?[=:(].*){2}[mnk]")
_NAMED = r"\b(?:dim|size|[a-z]+_)?([mnk])\b(?: [a-z]+){0,2}"
_AXES_IN_PROSE = re.compile(rf"\b([mnk]{{3}})\b|{_NAMED}, ?{_NAMED}, ?{_NAMED}")
_PLAIN_WORDS = re.compile(
    r"(?:column|col|row|line|field|shape|size|dim|dimension|order|format|layout|name|layer|gemm"
    r"|matmul|problem)s?|inner|the|in|of|as|is|are|each|one|per|and|by|then|[mnkx]"
)


class Line(NamedTuple):
    number: int
    text: str  # in lower case

    @property
    def is_comment(self) -> bool:
        return bool(_COMMENTED.match(self.text))

    @property
    def is_rule(self) -> bool:
        """Whether the line is only empty cells, or a border such as `|---|---|`."""
        return bool(_RULE.fullmatch(self.text))

    def split_comment(self) -> tuple[str, str]:
        """Return the line's content and its comment.

        Before the sizes, a `#` with no space after it is part of a name, as in `layer #2`.
        """
        if self.is_comment:
            return "", self.text
        sizes = _THREE_NUMBERS.match(self.text)
        for mark in re.finditer(r"#(\s|$)?", self.text):
            if mark[1] is not None or (sizes and mark.start() >= sizes.end()):
                return self.text[: mark.start()].strip(), self.text[mark.start() :]
        return self.text.strip(), ""


class BadLine(Exception):
    """A line is mistyped or ambiguous. The message starts with its number."""

    def __init__(self, line: Line, reason: object) -> None:
        super().__init__(f"line {line.number}: {reason}")


def evenly_spaced(text: str, delimiter: str) -> str:
    return " ".join(text.split()) if delimiter == " " else text


def cells_of(text: str, delimiter: str) -> list[str]:
    text = evenly_spaced(text, delimiter)[: csv.field_size_limit()]
    row = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in row]


class AxisOrder(NamedTuple):
    """The order in which a line lists its three sizes."""

    axes: str  # such as "mkn"
    is_certain: bool  # `sorted by K, M, N` may not describe the columns.


DEFAULT_ORDER = AxisOrder("mnk", is_certain=True)


def order_named_in(text: str) -> AxisOrder | None:
    """Return the order of M, N and K that a title or a comment gives, as `MxKxN` does."""
    if not set("mnk").issubset(text):
        return None
    if product := _PRODUCT.search(text):
        return _order("".join(product.groups()), is_certain=True)
    if word := _AXES_AS_A_WORD.fullmatch(text[:200]):
        return _order(word[1], is_certain=False)  # `kmn` may also be a loop order.
    axes = list(_AXIS.finditer(text))
    if len(axes) != 3:
        return _order_in_prose(text)
    listing = text[axes[0].start() : axes[-1].end()]
    if _GIVEN_A_SIZE.search(listing):
        return None
    cells = " ".join(cell for cell in re.split(r"[,;|\t]", text) if _AXIS.search(cell))
    is_plain = all(map(_PLAIN_WORDS.fullmatch, re.findall("[a-z]+", cells)))
    if is_plain or _BARE_LIST.fullmatch(listing) or _LEGEND.fullmatch(listing):
        return _order("".join(axis[0] for axis in axes), is_plain)
    return _order_in_prose(text)


def _order_in_prose(text: str) -> AxisOrder | None:
    """Find an order among other words, as in `(M, K, N), sorted by K` or `M in, K mid, N out`."""
    found = None if _THREE_NUMBERS.match(text) else _AXES_IN_PROSE.search(text[:200])
    return found and _order("".join(filter(None, found.groups())), is_certain=False)


def _order(axes: str, is_certain: bool) -> AxisOrder | None:
    return AxisOrder(axes, is_certain) if len(set(axes)) == 3 else None
