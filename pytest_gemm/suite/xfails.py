"""The keys of a kernel's `xfail` declaration, and what each of them matches."""

from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase

from pytest_gemm.model.results import KINDS


class Xfails:
    """A key is either the cause of a finding, such as `edge:1x1x9`, or a pattern of test ids.

    A cause covers one bug in every test. A pattern covers every bug in the tests that it matches.
    """

    def __init__(self, reasons: Mapping[str, str]) -> None:
        self.reasons = reasons  # by key
        self.causes = {key for key in reasons if _is_a_cause(key)}
        self.patterns = reasons.keys() - self.causes

    def key_for_test(self, test_id: str) -> str | None:
        """Return the first key that matches a test's id."""
        return next((key for key in self.reasons if _matches(key, test_id)), None)

    def key_for_failure(self, cause: str, test_id: str) -> str | None:
        """Return the key under which a failure is expected. A cause comes before a pattern."""
        return cause if cause in self.reasons else self.key_for_test(test_id)

    def unmatched_patterns(self, test_ids: Collection[str]) -> set[str]:
        """Return the patterns that match none of these tests."""
        return {
            pattern
            for pattern in self.patterns
            if not any(_matches(pattern, test_id) for test_id in test_ids)
        }


def _is_a_cause(key: str) -> bool:
    kind, _, rest = key.partition(":")
    return kind in KINDS and bool(rest) and not rest.startswith(":")


def _matches(pattern: str, test_id: str) -> bool:
    """Return whether a pattern matches any part of an id. Brackets in it are literal."""
    return fnmatchcase(test_id, f"*{pattern.replace('[', '[[]')}*")
