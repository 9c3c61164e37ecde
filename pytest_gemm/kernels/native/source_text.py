"""Finds hints in the text of C or CUDA files, such as the constants that may be tile sizes."""

import re
from pathlib import Path

_COMMENT = re.compile(rb"//[^\n]*|/\*.*?\*/", re.DOTALL)
_INTEGER = rb"(?<![\w.'])(0[xX][0-9a-fA-F]{1,5}|[1-9][0-9']{0,7})[uUlL]*(?![\w.'])"
_CONSTANT = re.compile(rb"%s(?:\s*(<<|\*)\s*%s)?" % (_INTEGER, _INTEGER))
# This matches `if (bias)`, `bias ? x : 0` and `bias != NULL`. `if (!bias)` may check for misuse.
_NOT_NULL = re.compile(
    rb"(?:if\s*\(|&&)\s*(\w+)\s*(?:\)|&&)|\b(\w+)\s*(?:\?|!=\s*(?:NULL|nullptr|0)\b)"
)


class SourceText:
    """Holds the text of some files, without their comments."""

    def __init__(self, *files: Path) -> None:
        self._code = b"\n".join(_COMMENT.sub(b" ", file.read_bytes()) for file in files)

    def integers(self) -> tuple[int, ...]:
        """Return the integer literals, and the values of pairs like `1 << 12` and `48 * 1024`."""
        found = []
        for left, operator, right in _CONSTANT.findall(self._code):
            first, second = (int(text.replace(b"'", b"") or b"1", 0) for text in (left, right))
            value = first << min(second, 32) if operator == b"<<" else first * second
            found += [first, second, value]
        return tuple(found)

    def names_tested_for_null(self) -> frozenset[str]:
        """Return the names that the code compares with a null pointer before it uses them."""
        return frozenset(b"".join(groups).decode() for groups in _NOT_NULL.findall(self._code))

    def uses_openmp(self) -> bool:
        return bool(re.search(rb"\bomp\s+parallel", self._code))

    def mentions(self, name: str) -> bool:
        return bool(re.search(rb"\b%s\b" % re.escape(name.encode()), self._code))
