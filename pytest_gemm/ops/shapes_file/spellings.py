"""Parses one shape as people write it: `64x32x16`, `(64, 32, 16)` or `-m 64 -n 32 -k 16`."""

import re

from pytest_gemm.ops.product.shape import gemm_shape
from pytest_gemm.ops.shapes_file.benchdnn import benchdnn_shape, is_benchdnn
from pytest_gemm.ops.shapes_file.lines import DELIMITERS, AxisOrder, cells_of
from pytest_gemm.ops.shapes_file.modifiers import BOTH, ListedShape, modified, modifiers_named
from pytest_gemm.ops.shapes_file.sizes import looks_numeric, read_sizes

_LABELLED = re.compile(
    r"""(?<!\w-)\b([mnk])["']?(?:\s*[=:]\s*|\s+(?=[0-9]))  # m=, "m": or -m
    (\S{1,40}?)(?=[)}\]"]*[,;|]?(?:\s|$)|[,;|]["']?[a-z])
    (?!\ [0-9]{3}\b|\ [x*]\ [0-9])  # neither the start of 1 024 nor of 2 * 64""",
    re.VERBOSE,
)
_ANY_LABEL = re.compile(
    r"""(?<![\w-])(-*)([a-z][\w-]{0,30})["']?
    (?=(\s*[=:]\s*|\s+|$)["']?([^\s;|"')}\]]*?),?(?:[\s;|"')}\]]|,["']?[a-z]|$))""",
    re.VERBOSE,
)
_FLAG = re.compile(r"[nt]|true|false")
_FLAG_PAIR = re.compile(r"[nt]{2}")
_TUPLE = re.compile(r"[(\[] *([1-9][0-9]*), *([1-9][0-9]*), *([1-9][0-9]*) *[)\]]")
_TIMES = re.compile(r"(?<=[0-9]) ?(?:[x*]|by) ?(?=[-+0-9])")
_PRODUCT = re.compile(r"[-+]?[0-9][0-9.]*(x[-+]?[0-9.]*)+")
_ADVICE = "put a row of headings M, N and K above it, or write MxNxK"


def shape_in(text: str, order: AxisOrder, headings: str = "") -> ListedShape | None:
    """Return the shape on a line, or None for other text. Raise `ValueError` if it is unclear."""
    if not re.search("[0-9]", text):
        return None
    if is_benchdnn(text):
        return ListedShape(benchdnn_shape(text))
    labelled = _LABELLED.findall(text)
    if sorted(axis for axis, _ in labelled) == ["k", "m", "n"]:
        shape = gemm_shape(**read_sizes(*zip(*labelled, strict=True)))
        return modified(shape, _labelled_modifiers(text))
    joined = _TIMES.sub("x", _TUPLE.sub(r"\1x\2x\3", text)).strip("()[],")
    delimiter = next((mark for mark in DELIMITERS if mark in joined), ",")
    cells = _filled_cells(joined, delimiter)
    sizes = _unlabelled_sizes(text, cells, delimiter, headings)
    if sizes and not order.is_certain:
        named = order.axes.upper()
        raise ValueError(
            f"{', '.join(named)} was mentioned, but may not be the order of the sizes;"
            f" put {'x'.join(named)} or MxNxK on a line of its own above this one"
        )
    if not sizes:
        return None
    values = _unlabelled_modifiers(cells_of(joined, delimiter), cells_of(headings, delimiter))
    return modified(gemm_shape(**read_sizes(order.axes, sizes)), values | _labelled_modifiers(text))


def _labelled_modifiers(text: str) -> dict[str, str]:
    """Read `batch=8` or `--transposeA T`. In a name such as `batch norm`, there is no label."""
    labels, values = [], []
    for dashes, label, separator, value in _ANY_LABEL.findall(text):
        is_a_value = looks_numeric(value) or _FLAG.fullmatch(value) or _FLAG_PAIR.fullmatch(value)
        if (
            dashes
            or separator.strip()
            or (is_a_value and len(label) > 2 and _LABELLED.search(text))
        ):
            labels.append(label)
            is_a_bare_option = dashes and not separator.strip() and value[:1] in ("", "-")
            values.append("true" if is_a_bare_option else value)
    return {
        name: value for name, value in zip(modifiers_named(labels), values, strict=True) if name
    }


def _unlabelled_modifiers(cells: list[str], headings: list[str]) -> dict[str, str]:
    """Read the transposes beside a shape: under their headings, or else as `N,T` or `NT`."""
    if len(headings) == len(cells) > 1 and any(modifiers := modifiers_named(headings)):
        return dict(zip(modifiers, cells, strict=True))
    words = [cell.strip("'") for cell in cells]
    flags, pairs = (list(filter(kind.fullmatch, words)) for kind in (_FLAG, _FLAG_PAIR))
    if (len(flags), len(pairs)) == (2, 0):
        return {"transa": flags[0], "transb": flags[1]}
    if (len(flags), len(pairs)) == (0, 1):
        return {BOTH: pairs[0]}
    if pairs or {"t", "true"} & set(flags):
        raise ValueError("cannot tell which operand is transposed; write NN, NT, TN or TT")
    return {}


def _unlabelled_sizes(text: str, cells: list[str], delimiter: str, headings: str) -> list[str]:
    """Return the text of a line's three sizes, or an empty list if the line is not a shape."""
    products = [cell.split("x") for cell in cells if _PRODUCT.fullmatch(cell)]
    columns = [column for column, cell in enumerate(cells) if looks_numeric(cell)]
    if products:
        if len(products) > 1 or len(products[0]) != 3 or columns:
            raise ValueError(f"{text[:40]!r} is not one shape MxNxK")
        return products[0]
    if len(columns) < 2 or (delimiter == " " and len(columns) < 3 and len(cells) > 3):
        return []
    if len(columns) == 2:
        raise ValueError(f"{text[:40]!r} has only two numbers, and a shape needs three")
    # Words between the numbers may name them, and 024 is the end of 1,024.
    numbers = cells[columns[0] : columns[-1] + 1]
    if not len(numbers) == len(columns) == 3 or any(re.match("0[0-9]", cell) for cell in numbers):
        raise ValueError(f"cannot tell which of its numbers are the sizes; {_ADVICE}")
    if len(_filled_cells(headings, delimiter)) == len(cells):
        raise ValueError(f"the headings {headings[:40]!r} do not name M, N and K; rename them")
    return numbers


def _filled_cells(text: str, delimiter: str) -> list[str]:
    return [cell for cell in cells_of(text, delimiter) if cell]
