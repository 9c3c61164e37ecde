"""Reads `--gemm-shapes=FILE`: a table with M, N and K columns, or one shape a line."""

import re
import unicodedata
from pathlib import Path

from bs4.dammit import UnicodeDammit

from pytest_gemm.model.errors import UsageError
from pytest_gemm.ops.shapes_file.lines import BadLine, Line
from pytest_gemm.ops.shapes_file.lists import listed_above_a_table, listed_shapes
from pytest_gemm.ops.shapes_file.modifiers import ListedShape
from pytest_gemm.ops.shapes_file.tables import find_headings, table_shapes

LARGEST_FILE = 2**20  # bytes
MOST_SHAPES = 10_000

# Latin-1 takes any byte. Names in other encodings come out garbled, but they are not read.
_ENCODINGS = ["utf-8", "windows-1252", "latin-1"]
_FILLER = " \t,;|-"  # all that an empty row holds


def read_shapes(path: Path) -> list[ListedShape]:
    """Return the distinct rows in order. A shape comes once for each set of transposes it has.

    Raises `UsageError`, naming the line where there is one.
    """
    lines = _lines_of(_read_text(path))
    try:
        shapes = list(dict.fromkeys(_shapes_in(lines)))
    except BadLine as error:
        raise UsageError(f"{path}, {error}") from None
    if not shapes:
        raise UsageError(f"{path} holds no shapes; it needs M, N and K columns, or MxNxK lines")
    if len(shapes) > MOST_SHAPES:
        raise UsageError(f"{path} holds {len(shapes):,} shapes, and the limit is {MOST_SHAPES:,}")
    return shapes


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > LARGEST_FILE:
        raise UsageError(f"{path} is larger than {LARGEST_FILE >> 20} MiB, the limit for shapes")
    if not data:
        return ""  # the decoder would log a warning
    # It obeys a byte-order mark, and otherwise takes the first encoding that fits.
    return UnicodeDammit(data, user_encodings=_ENCODINGS).unicode_markup or ""


def _lines_of(text: str) -> list[Line]:
    text = re.sub("[\ufeff\u200b\x1a]", "", unicodedata.normalize("NFKC", text))
    text = text.lower().replace("×", "x")
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")  # a cell may hold a \v
    return [Line(number, one) for number, one in enumerate(lines, 1) if one.strip(_FILLER)]


def _shapes_in(lines: list[Line]) -> list[ListedShape]:
    for line in lines:
        if "\0" in line.text:
            raise BadLine(line, "it holds a NUL byte, so this is not a text file; save it as CSV")
    if found := find_headings(lines):
        index, delimiter = found
        return [*listed_above_a_table(lines[:index]), *table_shapes(lines[index:], delimiter)]
    return list(listed_shapes(lines))
