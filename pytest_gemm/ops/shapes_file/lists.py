"""Reads a list of shapes, one per line, and distinguishes titles from mistyped rows."""

import re
from collections.abc import Iterator
from contextlib import suppress

from pytest_gemm.ops.shapes_file.benchdnn import MemoryTags, is_benchdnn
from pytest_gemm.ops.shapes_file.lines import DEFAULT_ORDER, TOTAL, BadLine, Line, order_named_in
from pytest_gemm.ops.shapes_file.modifiers import ListedShape
from pytest_gemm.ops.shapes_file.spellings import shape_in

_TOTALS = re.compile(rf"{TOTAL.pattern}[\s,;|]+[0-9]")
_WORD = re.compile(r"\b[a-z]{2}[^\s,;|]*")
_DATE = re.compile(r"\b[0-9]{1,4}[-./][0-9]{1,2}[-./][0-9]{1,4}(?![0-9])")
_NEARLY_A_PRODUCT = re.compile(r"x\w?[0-9]\w{0,12}x\w|[0-9]x\w?x[0-9]|[0-9]x[0-9]+[a-z][0-9]")
_THREE_SIZES = re.compile(r"(?=(0([^0]{1,10})0[^0]{1,10}0))")
_STRAY_LETTER = r"(?:0[a-z]|(?<![a-z]{2})[a-z](?![a-z]{2}))0?"


def listed_shapes(lines: list[Line]) -> Iterator[ListedShape]:
    """Yield each line's shape. Other text is allowed only as a title above the first shape."""
    order, headings, titles, started = DEFAULT_ORDER, "", list[Line](), False
    tags = MemoryTags()
    for line in lines:
        text, comment = line.split_comment()
        named = order_named_in(comment) or order_named_in(text)
        if named and (named.is_certain or named.axes != order.axes):
            order, headings = named, ""
        if not text or line.is_rule or _TOTALS.match(text) or tags.read(text):
            continue
        try:
            listed = shape_in(text, order, headings)
        except ValueError as reason:
            raise BadLine(line, reason) from None
        if listed:
            for title in titles:
                if _is_nearly_spelled_like(text, title.text):
                    raise _not_a_shape(title)
            titles, started = [], True
            yield from tags.applied_to(listed.shape) if is_benchdnn(text) else [listed]
        elif _is_nearly_a_product(text):
            raise _not_a_shape(line)
        elif not named:
            if started or (text[0].isdigit() and not _DATE.match(text)):
                raise _not_a_shape(line)
            titles.append(line)
            headings = text


def shapes_above_a_table(lines: list[Line]) -> Iterator[ListedShape]:
    """Yield the shapes before a table's headings, where a title may hold anything but a shape."""
    return listed_shapes([line for line in lines if not _is_title_of_a_table(line)])


def _is_title_of_a_table(line: Line) -> bool:
    text, _ = line.split_comment()
    if not text or is_benchdnn(text):
        return False
    words = _WORD.findall(text)
    if len(words) == 1 and _holds_a_shape(text):
        raise BadLine(line, "this may be a title or a shape; put it in the table, or # before it")
    is_title = words or _DATE.search(text) or len(re.findall("[0-9]+", text)) < 3
    return bool(is_title) and not (order_named_in(text) and not _holds_a_shape(text))


def _holds_a_shape(text: str) -> bool:
    with suppress(ValueError):
        return bool(shape_in(text, DEFAULT_ORDER))
    return False


def _not_a_shape(line: Line) -> BadLine:
    advice = "write MxNxK, as in 64x32x16, or put # before it"
    return BadLine(line, f"{line.text.strip()[:40]!r} is not a shape; {advice}")


def _is_nearly_a_product(text: str) -> bool:
    return bool(_NEARLY_A_PRODUCT.search(text))


def _is_nearly_spelled_like(row: str, title: str) -> bool:
    """Return whether a title looks like the row with one stray letter, or one size missing."""
    for sizes, between in _THREE_SIZES.findall(_outline(row)):
        typos = [
            re.escape(sizes[:place]) + _STRAY_LETTER + re.escape(sizes[place + 1 :])
            for place in range(len(sizes))
        ]
        if re.search(r"\b[mnk]\b", between) and len(title.split()) <= len(row.split()):
            typos.append(rf"0{re.escape(between)}0\W*$")
        if re.search("|".join(typos), _outline(title)):
            return True
    return False


def _outline(text: str) -> str:
    """Replace every number with 0, so that rows with different sizes look alike."""
    return re.sub("[0-9]+", "0", " ".join(text[:200].split()))
