"""Scores the standard level on the collection: `python -m tests.faults.score [--seed N]`.

It prints a Markdown table, and exits with 1 on a miss, a false alarm or too many wrong kinds.
"""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from multiprocessing import get_context

from pytest_gemm.model.results import KINDS
from tests.faults.claims import ONE_SIDED
from tests.faults.collection import FAMILIES, GEMM, Entry, entries
from tests.faults.other_checks import CHECKS
from tests.faults.verdicts import first_finding, suites_for

LEAST_CORRECT_KINDS = 0.9  # the share of the bugs whose finding must have the expected kind


@dataclass(frozen=True)
class Score:
    entry: Entry
    kind: str | None  # of the suite's first finding
    failed_by: frozenset[str]  # the other checks that reject it
    condition: str = ""
    false_claims: tuple = ()


def score(entry, seed, with_others=True, with_claims=False, is_opaque=False):
    verdict = first_finding(entry, seed, with_claims=with_claims, is_opaque=is_opaque)
    finding = verdict.finding
    said = f"{finding.kind}: {finding.message}" if finding else "passed"
    if finding and with_claims:
        said = " | ".join([said, finding.condition, finding.declaration, *verdict.false_claims])
    mark = (
        "ok" if (finding and finding.kind) == entry.kind else f"expected {entry.kind or 'a pass'}"
    )
    print(f"[{mark}] {entry.name}  {said}", file=sys.stderr, flush=True)
    others = _failed_by_others(entry, seed) if entry.is_gemm and with_others else ()
    kind, condition = (finding.kind, finding.condition) if finding else (None, "")
    return Score(entry, kind, frozenset(others), condition, verdict.false_claims)


def _failed_by_others(entry, seed):
    suites = suites_for(entry, seed)
    try:
        session = suites[0].session
        return [name for name, passes in CHECKS.items() if not passes(session)]
    finally:
        suites.close()


def table(scores, others):
    """Return a Markdown table with a row for each kind of bug, and a column for each check."""
    bugs = [result for result in scores if result.entry.kind]
    groups = {
        f"`{kind}`": [result for result in bugs if result.entry.kind == kind] for kind in KINDS
    }
    groups["**all bugs**"] = bugs
    groups["correct kernels (false alarms)"] = [
        result for result in scores if not result.entry.kind
    ]
    header = ["", "kernels", "pytest-gemm", "with the correct kind", *others]
    rows = [header, ["---", *["---:"] * (len(header) - 1)]]
    for label, group in groups.items():
        if not group:
            continue
        named = _correct_kinds(group) if group[0].entry.kind else ""
        if group is bugs:
            named = f"{named} ({named / len(bugs):.0%})"
        by_others = (sum(name in result.failed_by for result in group) for name in others)
        rows.append([label, len(group), _findings(group), named, *by_others])
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in rows)


def _findings(scores):
    return sum(bool(result.kind) for result in scores)


def _correct_kinds(scores):
    return sum(result.kind == result.entry.kind for result in scores)


def is_strong_enough(scores):
    bugs = [result for result in scores if result.entry.kind]
    verdicts_agree = all(bool(result.kind) == bool(result.entry.kind) for result in scores)
    return verdicts_agree and _correct_kinds(bugs) >= LEAST_CORRECT_KINDS * len(bugs)


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m tests.faults.score", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="of names, kinds or modules")
    parser.add_argument("--seed", type=int, default=0, help="draws block sizes and thresholds")
    parser.add_argument("--suite-only", action="store_true", help="leave out the other checks")
    parser.add_argument("--jobs", type=int, default=1, help="kernels to score at once")
    parser.add_argument("--claims", action="store_true", help="try to refute what is printed")
    parser.add_argument("--opaque", action="store_true", help="do not read the kernels' code")
    options = parser.parse_args(arguments)
    chosen = [entry for entry in entries().values() if _matches(entry, options.patterns)]
    if not chosen or options.seed < 0:
        parser.error("the seed is negative" if chosen else "no kernel matches")
    scores = _scores(chosen, options)
    for family in FAMILIES:
        if part := [result for result in scores if result.entry.family == family]:
            others = list(CHECKS) if family == GEMM and not options.suite_only else []
            print(f"{family}, seed {options.seed}:\n\n{table(part, others)}\n")
    refuted = sum(len(result.false_claims) for result in scores)
    if options.claims:
        conditions = [result.condition for result in scores if result.condition]
        one_sided = sum(ONE_SIDED in condition for condition in conditions)
        print(
            f"{len(conditions)} of {_findings(scores)} findings have a condition,"
            f" {one_sided} of them one-sided."
        )
        print(f"{refuted} claims are false.")
    return 0 if is_strong_enough(scores) and not refuted else 1


def _scores(chosen, options):
    by_name, names = partial(_without_entry, options), [entry.name for entry in chosen]
    with ProcessPoolExecutor(options.jobs, get_context("spawn")) as pool:
        scores = list(pool.map(by_name, names) if options.jobs > 1 else map(by_name, names))
    return [replace(result, entry=entry) for entry, result in zip(chosen, scores, strict=True)]


def _without_entry(options, name):
    """Score a kernel, and leave its entry out of the result, since that cannot be pickled."""
    found = score(
        entries()[name], options.seed, not options.suite_only, options.claims, options.opaque
    )
    return replace(found, entry=None)


def _matches(entry, patterns):
    kinds = (entry.kind, "faulty") if entry.kind else ("right",)
    names = (entry.name, *kinds, entry.module)
    return any(fnmatchcase(name, pattern) for name in names for pattern in patterns)


if __name__ == "__main__":
    sys.exit(main())
