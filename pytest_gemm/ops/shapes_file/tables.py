"""Reads a table of shapes that has the headings M, N and K."""

import csv
import re
from collections.abc import Iterator

from pytest_gemm.ops.product.shape import gemm_shape
from pytest_gemm.ops.shapes_file.lines import (
    DELIMITERS,
    TOTAL,
    BadLine,
    Line,
    cells_of,
    evenly_spaced,
    order_named_in,
)
from pytest_gemm.ops.shapes_file.modifiers import ListedShape, modified, modifiers_named
from pytest_gemm.ops.shapes_file.sizes import looks_numeric, read_sizes

_Row = tuple[Line, list[str]]

_HEADING = re.compile(
    r"(?:(?:dim|size)[ _])?([mnk])(?:[ _](?:dim|size))?(?: ?[(\[].*[)\]])?(?:\s+#.*)?"
)


def find_headings(lines: list[Line]) -> tuple[int, str] | None:
    """Return the index of the first row of headings, and its delimiter.

    A comment can be that row, as NumPy writes it, if the sizes below stand in its columns.
    """
    commented = None
    for index, line in enumerate(lines):
        if delimiter := _delimiter_of_headings(line):
            if not line.is_comment:
                return index, delimiter
            commented = index, delimiter
        elif commented and not (line.is_comment or line.is_rule):
            if _is_aligned_with(line, lines[commented[0]], commented[1]):
                return commented
            commented = None
    return None


def table_shapes(lines: list[Line], delimiter: str) -> Iterator[ListedShape]:
    """Yield a table's shapes. Its first line holds headings, which a later line may replace."""
    axes, modifiers, has_rows = list[str](), list[str](), False
    lines = [lines[0]._replace(text=lines[0].text.lstrip("# ")), *lines[1:]]
    for line, cells in _without_commented_rows(list(_rows(lines, delimiter))):
        try:
            if headings := _axes_of(cells):
                _reject_duplicate_axes(headings)
                axes, modifiers, has_rows = headings, modifiers_named(cells), False
            elif line.is_comment and has_rows:
                _reject_another_order(line.text, "".join(axes))
            elif shape := _shape_under(axes, modifiers, cells, delimiter):
                has_rows = True
                yield shape
        except ValueError as reason:
            raise BadLine(line, reason) from None


def _axes_of(cells: list[str]) -> list[str]:
    """Return the axis that each heading names, or "". Any other row gives an empty list."""
    axes = [match[1] if (match := _HEADING.fullmatch(cell)) else "" for cell in cells]
    return axes if set("mnk") <= set(axes) and not any(map(looks_numeric, cells)) else []


def _delimiter_of_headings(line: Line) -> str | None:
    text = line.text.lstrip("# ")
    if not set("mnk").issubset(text):
        return None
    return next((mark for mark in DELIMITERS if _axes_of(cells_of(text, mark))), None)


def _is_aligned_with(line: Line, headings: Line, delimiter: str) -> bool:
    axes = _axes_of(cells_of(headings.text.lstrip("# "), delimiter))
    cells = [cell.partition("#")[0].strip() for cell in cells_of(line.text, delimiter)]
    sizes = [cell for axis, cell in zip(axes, cells, strict=False) if axis]
    return len(sizes) == len("".join(axes)) and sum(map(looks_numeric, sizes)) >= 2


def _rows(lines: list[Line], delimiter: str) -> Iterator[_Row]:
    """Yield each row with the line that it starts on, since a quoted cell may span lines."""

    def content(line: Line) -> str:
        is_blank = line.is_comment or (line.is_rule and '"' not in line.text)
        return "\n" if is_blank else f"{evenly_spaced(line.text, delimiter)}\n"

    reader = csv.reader(map(content, lines), delimiter=delimiter, skipinitialspace=True)
    start = 0
    try:
        for cells in reader:
            if reader.line_num > start + 1 and any(_holds_rows(cell, delimiter) for cell in cells):
                raise BadLine(lines[start], "a quotation mark is never closed")
            yield lines[start], [cell.strip() for cell in cells]
            start = reader.line_num
    except csv.Error as error:
        raise BadLine(lines[start], error) from None


def _without_commented_rows(rows: list[_Row]) -> list[_Row]:
    """Drop rows such as `#2,3,4` if other rows start with a number. Otherwise `#2` is a name."""
    if not any(cells and looks_numeric(cells[0]) for _, cells in rows):
        return rows
    return [(line, cells) for line, cells in rows if not (cells and re.match("#[0-9]", cells[0]))]


def _holds_rows(cell: str, delimiter: str) -> bool:
    """Return whether a quoted cell has swallowed the rows below it."""
    later = cell.partition("\n")[2]
    numbers = sum(map(looks_numeric, map(str.strip, re.split(f"[\n{delimiter}]", later))))
    return numbers >= 3 or bool(later.endswith("\n") and re.search("[0-9]", later))


def _reject_duplicate_axes(axes: list[str]) -> None:
    for axis in "mnk":
        if axes.count(axis) > 1:
            raise ValueError(f"{axes.count(axis)} columns are named {axis.upper()}")


def _reject_another_order(comment: str, order: str) -> None:
    named = order_named_in(comment)
    if named and named.is_certain and named.axes != order:
        raise ValueError("this comment and the headings give different orders; keep one of them")


def _shape_under(
    axes: list[str], modifiers: list[str], cells: list[str], delimiter: str
) -> ListedShape | None:
    if not cells or TOTAL.fullmatch(cells[0]):
        return None
    columns = [axes.index(axis) for axis in "mnk"]
    modifier_columns = [column for column, name in enumerate(modifiers[: len(cells)]) if name]
    cells = _without_comment(cells, max(columns + modifier_columns))
    # A space within a name, or a cell left empty, shifts every cell after it.
    others = (cell for axis, cell in zip(axes[: max(columns)], cells, strict=False) if not axis)
    is_sensitive = any(modifiers) or any(map(looks_numeric, others))
    may_be_shifted = delimiter == " " and len(cells) < len(axes) and is_sensitive
    if may_be_shifted or any(cells[len(axes) :]):
        raise ValueError(f"it has {len(cells)} cells under {len(axes)} headings")
    sizes = [cells[column] if column < len(cells) else "" for column in columns]
    if any(sizes):
        values = dict(zip(modifiers, cells, strict=False))
        return modified(gemm_shape(**read_sizes("mnk", sizes)), values)
    if any(len(re.findall("[0-9]+", cell)) >= 3 for cell in cells):
        raise ValueError("its numbers are not under the headings M, N and K")
    return None


def _without_comment(cells: list[str], last_read: int) -> list[str]:
    """Cut off a comment after the last cell that is read. An earlier `#` is part of a cell."""
    for column, cell in enumerate(cells[last_read:], last_read):
        content, mark, _ = cell.partition("#")
        if mark and (content or column > last_read):
            return [*cells[:column], content.strip()]
    return cells
