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
from tests.faults.collection import Entry, entries
from tests.faults.other_checks import CHECKS
from tests.faults.verdicts import first_finding, suites_for

RIGHT_KINDS = 0.9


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
    faults = [one for one in scores if one.entry.kind]
    groups = {f"`{kind}`": [one for one in faults if one.entry.kind == kind] for kind in KINDS}
    groups["**all faults**"] = faults
    groups["right kernels (false alarms)"] = [one for one in scores if not one.entry.kind]
    rows = [["", "kernels", "pytest-gemm", "with the right kind", *others]]
    rows.append(["---", *["---:"] * (len(rows[0]) - 1)])
    for label, group in groups.items():
        if group:
            named = sum(one.kind == one.entry.kind for one in group) if group[0].entry.kind else ""
            if group is faults:
                named = f"{named} ({named / len(faults):.0%})"
            by_others = (sum(name in one.failed_by for one in group) for name in others)
            rows.append(
                [label, len(group), sum(bool(one.kind) for one in group), named, *by_others]
            )
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in rows)


def is_strong_enough(scores):
    faults = [one for one in scores if one.entry.kind]
    right_kinds = sum(one.kind == one.entry.kind for one in faults)
    right_verdicts = all(bool(one.kind) == bool(one.entry.kind) for one in scores)
    return right_verdicts and right_kinds >= RIGHT_KINDS * len(faults)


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
    for title, is_gemm in (("GEMM", True), ("Convolution", False)):
        if part := [one for one in scores if one.entry.is_gemm == is_gemm]:
            others = list(CHECKS) if is_gemm and not options.suite_only else []
            print(f"{title}, seed {options.seed}:\n\n{table(part, others)}\n")
    refuted = sum(len(one.false_claims) for one in scores)
    if options.claims:
        conditions = [one.condition for one in scores if one.condition]
        found, halves = (
            sum(bool(one.kind) for one in scores),
            sum(ONE_SIDED in x for x in conditions),
        )
        print(
            f"{len(conditions)} of {found} findings have a condition, {halves} of them one-sided."
        )
        print(f"{refuted} claims are false.")
    return 0 if is_strong_enough(scores) and not refuted else 1


def _scores(chosen, options):
    by_name, names = partial(_without_entry, options), [entry.name for entry in chosen]
    with ProcessPoolExecutor(options.jobs, get_context("spawn")) as pool:
        scores = list(pool.map(by_name, names) if options.jobs > 1 else map(by_name, names))
    return [replace(one, entry=entry) for entry, one in zip(chosen, scores, strict=True)]


def _without_entry(options, name):
    """An entry cannot be sent between processes."""
    found = score(
        entries()[name], options.seed, not options.suite_only, options.claims, options.opaque
    )
    return replace(found, entry=None)


def _matches(entry, patterns):
    kinds = (entry.kind, "faulty") if entry.kind else ("right",)
    names = (entry.name, *kinds, entry.factory.__module__.rpartition(".")[2])
    return any(fnmatchcase(name, pattern) for name in names for pattern in patterns)


if __name__ == "__main__":
    sys.exit(main())
