"""Builds the line of a report that says what was not checked."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from pytest_gemm.model.results import MIXED_LAYOUTS, CheckResult
from pytest_gemm.report.text import printable

_LONGEST_REASON = 100  # characters
_BEYOND_THE_LEVEL = {
    "quick": "large shapes and real workloads (--gemm-level=standard)",
    "standard": "random shapes and huge operands (--gemm-level=thorough)",
    "thorough": "shapes that were not sampled",
}


def not_checked(
    results: Sequence[CheckResult], level: str, untried: Sequence[str], tests_not_run: int
) -> str:
    """Return the line without its label, as in "at the quick level: f16 (TypeError: …); …"."""
    if not any(result.run for result in results):
        return f"at the {level} level: everything"
    parts = list(_grouped_by_reason(results))
    if untried:
        parts.append(f"other values of {', '.join(untried)}")
    if left_out := sum(result.left_out for result in results):
        parts.append(f"{left_out:,} cases left out for time")
    if tests_not_run:
        parts.append(f"{tests_not_run} tests that were not run")
    return printable(f"at the {level} level: {'; '.join([*parts, _BEYOND_THE_LEVEL[level]])}")


def _grouped_by_reason(results: Sequence[CheckResult]) -> Iterator[str]:
    """Yield the kinds of input that were skipped, with those that share a reason together."""
    reasons: dict[str, str] = {}
    refused_in_full_passes = {
        inputs for result in results if not result.is_short_pass for inputs in result.refusals
    }
    for result in results:
        refusals = result.refusals
        if result.is_short_pass:
            new_reasons = [
                reason
                for inputs, reason in refusals.items()
                if inputs not in refused_in_full_passes
            ]
            refusals = {f"some cases in {result.dtype}": new_reasons[0]} if new_reasons else {}
        for inputs, reason in (refusals | result.unchecked).items():
            reasons.setdefault(inputs, reason)
    # Mixed layouts add nothing if one of their features is refused with the same exception.
    mixed = reasons.pop(MIXED_LAYOUTS, None)
    exception_types = {reason.partition(":")[0] for reason in reasons.values()}
    if mixed and mixed.partition(":")[0] not in exception_types:
        reasons[MIXED_LAYOUTS] = mixed
    by_reason = defaultdict(list)
    for inputs, reason in reasons.items():
        by_reason[reason].append(inputs)
    without_a_reason = by_reason.pop("", [])
    for reason, names in by_reason.items():
        first_line = reason.partition("\n")[0]
        is_long = len(first_line) > _LONGEST_REASON
        yield f"{', '.join(names)} ({first_line[:_LONGEST_REASON]}{'…' if is_long else ''})"
    yield from without_a_reason
