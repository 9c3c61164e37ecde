"""Checks that no correct kernel fails under any of many seeds.

    python -m tests.numerics.many_seeds [--seeds 50] [--level quick] [--share 1] [PATTERN ...]

Each seed draws new data for the tests whose verdict depends on rounding, and with `--share`
a new sample of their cases. It runs in this process, and exits with 1 if any case failed.
"""

import argparse
import random
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from fnmatch import fnmatchcase

from pytest_gemm.model.case_syntax import spell_case
from tests.faults.collection import entries
from tests.numerics.correct_kernels import CORRECT_KERNELS
from tests.numerics.probing import NUMERICAL, suites


def correct_kernels():
    """Yield the name, the function and the declaration of each correct kernel."""
    for name, (kernel, declaration) in CORRECT_KERNELS.items():
        yield name, kernel, declaration
    for entry in entries().values():
        if entry.kind is None:
            yield entry.name, entry.target(), {}


def outcomes(suite, seeds, share):
    """Yield each seed with the outcomes of its sample of the cases."""
    session = suite.session
    cases = [
        case
        for requirement in suite.requirements
        if any(part in requirement.name for part in NUMERICAL)
        for case in requirement.cases_for(session.plan)
    ]
    for seed in seeds:
        plan = session.plan.but(settings=replace(session.plan.settings, seed=seed))
        for case in random.Random(seed).sample(cases, round(len(cases) * share)):
            with redirect_stdout(None):  # some correct kernels print
                outcome = session.under(plan).run(case)
            yield seed, outcome


def count_failures(name, kernel, declaration, options):
    checked = failed = 0
    with suites(kernel, level=options.level, **declaration) as by_dtype:
        for suite in by_dtype:
            for seed, outcome in outcomes(suite, range(1, options.seeds + 1), options.share):
                checked += outcome.passed or outcome.failed
                failed += outcome.failed
                if outcome.failed and failed <= 3:
                    case = f"{suite.plan.dtypes} {outcome.case.shape}"
                    settings = spell_case(outcome.case, outcome.case.layouts)
                    print(f"  seed {seed}, {case} {settings}: {outcome.symptom}")
    print(f"{name}: {failed} of {checked:,} cases failed", flush=True)
    return failed


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("patterns", nargs="*", default=["*"], help="names of kernels")
    parser.add_argument("--seeds", type=int, default=50)
    parser.add_argument("--level", default="quick", choices=("quick", "standard", "thorough"))
    parser.add_argument("--share", type=float, default=1.0, help="of the cases, for each seed")
    options = parser.parse_args(arguments)
    if options.seeds < 1 or not 0 < options.share <= 1:
        parser.error("--seeds must be at least 1, and --share above 0 and at most 1")
    chosen = [
        row
        for row in correct_kernels()
        if any(fnmatchcase(row[0], pattern) for pattern in options.patterns)
    ]
    if not chosen:
        parser.error(f"no correct kernel matches {' '.join(options.patterns)}")
    failed = sum(count_failures(*row, options) for row in chosen)
    print(f"{len(chosen)} kernels, {options.seeds} seeds: {failed} cases failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
