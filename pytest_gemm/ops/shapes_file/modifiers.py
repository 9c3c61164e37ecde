"""Reads what a row says besides M, N and K: its batch size, and which operands are transposed."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from pytest_gemm.model.case import FIRST, SECOND
from pytest_gemm.model.shapes import Shape
from pytest_gemm.ops.product.shape import GemmShape, batched_shape, mnk
from pytest_gemm.ops.shapes_file.sizes import read_sizes


class ListedShape(NamedTuple):
    """One row of a shapes file."""

    shape: Shape
    transposed: frozenset[str] = frozenset()  # the roles of the operands that are column-major


BATCH, BOTH, LAYOUT = "batch", "transposes", "layout"

_TRANS = "(?:is)?trans(?:pose[ds]?|position)?"
_ORDER = "(?:layout|order|major)"
# Each is matched against a heading without its spaces and punctuation.
_HEADINGS = {
    BATCH: r"b|bs|bsz|(?:n|num|numberof)?batch(?:es|size|sz|count|dim)?",
    "transa": rf"(?:{_TRANS}|t|op)(?:a|lhs)|(?:a|lhs)(?:{_TRANS}|t|op)",
    "transb": rf"(?:{_TRANS}|t|op)(?:b|rhs)|(?:b|rhs)(?:{_TRANS}|t|op)",
    "layouta": rf"{_ORDER}a|a{_ORDER}",
    "layoutb": rf"{_ORDER}b|b{_ORDER}",
    BOTH: rf"{_TRANS}(?:ab)?|opab",
    LAYOUT: r"layouts?",
}
_OTHER_TRANSPOSE = re.compile(r".*transpos.*|trans.")
_YES = re.compile(r"(?:cublasop)?[tc]|true|y|yes|1(?:[.,]0+)?|(?:cblas)?(?:conj)?trans(?:posed?)?")
_NO = re.compile(r"(?:cublasop)?n|f|false|no|none|0(?:[.,]0+)?|(?:cblas)?notrans(?:pose)?|")
_ROW_MAJOR = re.compile(r"r|(?:cblas)?row(?:major)?")
_COLUMN_MAJOR = re.compile(r"(?:cblas)?col(?:umn)?(?:major)?")
_PAIR = re.compile(r"([ntc])[,/]?([ntc])")


def modifier_named(heading: str) -> str:
    """Return the key of `_HEADINGS` that this heading or label stands for, or ""."""
    name = re.sub(r"[\W_]", "", re.sub(r"\s+#.*|(?<=\w\w\w) ?[(\[][^)\]]{2,}[)\]]", "", heading))
    for modifier, pattern in _HEADINGS.items():
        if re.fullmatch(pattern, name):
            return modifier
    if _OTHER_TRANSPOSE.fullmatch(name):
        raise ValueError(f"cannot tell what {heading[:40]!r} transposes; write transA or transB")
    return ""


def modifiers_named(headings: Iterable[str]) -> list[str]:
    """Return the modifier for each heading. Raise `ValueError` if two headings mean the same."""
    headings = list(headings)
    # If there is a column A, then a column B describes operand B, and not the batch.
    modifiers = [
        "" if name == "b" and "a" in headings else modifier_named(name) for name in headings
    ]
    for modifier in filter(None, modifiers):
        same = [name for name, found in zip(headings, modifiers, strict=True) if found == modifier]
        if len(same) > 1:
            raise ValueError(f"{same[0]!r} and {same[1]!r} mean the same; keep one of them")
    return modifiers


def modified(shape: GemmShape, values: dict[str, str]) -> ListedShape:
    """Apply a row's batch size and transposes to a shape. Raise `ValueError` for a bad value."""
    batch = read_sizes([BATCH], [values[BATCH]])[BATCH] if values.get(BATCH, "").strip("-") else 1
    if batch == 0:
        raise ValueError(
            "BATCH is 0, which may mean no batch or an empty one; write 1 for no batch"
        )
    words = {modifier: re.sub(r"[\s_'-]", "", text) for modifier, text in values.items()}
    transposed = frozenset(role for role in (FIRST, SECOND) if _is_transposed(role, words))
    return ListedShape(shape if batch == 1 else batched_shape(*mnk(shape), batch), transposed)


def _is_transposed(role: str, words: dict[str, str]) -> bool:
    """Return whether an operand is column-major. As in CBLAS, `T` and `col` together cancel."""
    flags, orders = set[bool](), set[bool]()
    if word := words.get(f"trans{role}"):
        flags.add(_parse_flag(f"trans{role.upper()}", word, _NO, _YES, "N or T"))
    if word := words.get(f"layout{role}"):
        name = f"the layout of {role.upper()}"
        orders.add(_parse_flag(name, word, _ROW_MAJOR, _COLUMN_MAJOR, "row or col"))
    for modifier in (BOTH, LAYOUT):
        word = words.get(modifier, "")
        if pair := _PAIR.fullmatch(word):
            flags.add(pair[1 if role == FIRST else 2] != "n")
        elif word and modifier == LAYOUT:
            advice = "NN, NT, TN, TT, row or col"
            orders.add(_parse_flag("the layout", word, _ROW_MAJOR, _COLUMN_MAJOR, advice))
        elif not _NO.fullmatch(word):
            raise ValueError(
                f"{word[:40]!r} does not say what is transposed; write NN, NT, TN or TT"
            )
    if len(flags) > 1 or len(orders) > 1:
        raise ValueError(f"two columns disagree on whether {role.upper()} is transposed")
    return any(flags) != any(orders)


def _parse_flag(
    name: str, word: str, no: re.Pattern[str], yes: re.Pattern[str], advice: str
) -> bool:
    if not (yes.fullmatch(word) or no.fullmatch(word)):
        raise ValueError(f"{name} is {word[:40]!r}; write {advice}")
    return bool(yes.fullmatch(word))
