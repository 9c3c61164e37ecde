"""Runs the suite on a kernel of the collection, as far as its first finding."""

from dataclasses import dataclass
from pathlib import Path

from pytest_gemm.model.results import Finding
from pytest_gemm.model.settings import Level, Settings, Target
from pytest_gemm.suite.opening import Suites
from tests.faults.claims import false_claims

ROOT = Path(__file__).parents[2]
TIMEOUT = 30.0
HANG_TIMEOUT = 0.5  # A first call has ten times as long.
READING_ITS_CODE = "::test_around_its_own_constants"


@dataclass(frozen=True)
class Verdict:
    finding: Finding | None
    calls: int
    false_claims: tuple = ()

    @property
    def kind(self):
        return self.finding.kind if self.finding else None


def suites_for(entry, seed=0, level=Level.STANDARD, in_process=False):
    """Open the suites of a kernel that is built with `seed`. They use the default seed."""
    timeout = HANG_TIMEOUT if entry.kind == "hang" else TIMEOUT
    name = entry.target(seed)
    target = Target(name, name, flag=entry.flag, directory=str(ROOT))
    return Suites(target, Settings(level, timeout=timeout, in_process=in_process))


def first_finding(
    entry, seed=0, level=Level.STANDARD, in_process=False, with_claims=False, is_opaque=False
):
    """Run until a test fails. The code of an opaque kernel is not read, as if it were compiled."""
    suites, calls = suites_for(entry, seed, level, in_process), 0
    try:
        if suites.obstacle:
            return Verdict(suites.obstacle.finding, calls)
        for suite in suites.all:
            for requirement in suite.requirements:
                if is_opaque and requirement.name.endswith(READING_ITS_CODE):
                    continue
                result = suite.run(requirement)
                calls += result.run
                if result.finding:
                    refuted = with_claims and false_claims(suite, result.finding, entry.witness)
                    return Verdict(result.finding, calls, tuple(refuted or ()))
        return Verdict(None, calls)
    finally:
        suites.close()


def quick_verdict(entry, seed=0):
    """Run the quick level, in a worker process only if the kernel needs one."""
    return first_finding(entry, seed, Level.QUICK, entry.kind not in ("crash", "hang", "memory"))
