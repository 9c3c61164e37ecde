"""Reads `--gemm-shapes=FILE`: a table with M, N and K columns, or one shape a line."""

import math
import re
import unicodedata
from pathlib import Path

import charset_normalizer

from pytest_gemm.model.errors import UsageError
from pytest_gemm.ops.shapes_file.lines import BadLine, Line
from pytest_gemm.ops.shapes_file.lists import listed_shapes, shapes_above_a_table
from pytest_gemm.ops.shapes_file.modifiers import ListedShape
from pytest_gemm.ops.shapes_file.tables import find_headings, table_shapes

LARGEST_FILE = 2**20  # bytes
MOST_SHAPES = 10_000

# Latin-1 accepts any byte. Layer names in other encodings come out garbled, but they are not used.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]
# A byte-order mark, also as Windows-1252 shows it; a zero-width space; and DOS's end-of-file mark.
_INVISIBLE = re.compile("\ufeff|ï»¿|\u200b|\x1a")
_FILLER = " \t,;|-"  # A row that holds only these characters is empty.


def read_shapes(path: Path) -> list[ListedShape]:
    """Return a file's distinct rows in order. Rows that differ only in their transposes both stay.

    Raise `UsageError` for a file that cannot be read, with the number of the bad line.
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
        raise UsageError(
            f"{path} is larger than {LARGEST_FILE >> 20} MiB, the limit for a shapes file"
        )
    # The default threshold rejects text that does not look like prose, such as a table of numbers.
    matches = charset_normalizer.from_bytes(
        data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    return str(matches.best())


def _lines_of(text: str) -> list[Line]:
    """Return the lines that are not empty, in lower case and with plain spaces and digits."""
    text = _INVISIBLE.sub("", unicodedata.normalize("NFKC", text))
    text = text.lower().replace("×", "x")
    lines = re.split(r"\r\n?|\n", text)  # `splitlines` would also split a cell that holds a \v.
    return [Line(number, line) for number, line in enumerate(lines, 1) if line.strip(_FILLER)]


def _shapes_in(lines: list[Line]) -> list[ListedShape]:
    for line in lines:
        if "\0" in line.text:
            raise BadLine(line, "it holds a NUL byte, so this is not a text file; save it as CSV")
    if found := find_headings(lines):
        index, delimiter = found
        return [*shapes_above_a_table(lines[:index]), *table_shapes(lines[index:], delimiter)]
    return list(listed_shapes(lines))
