"""Keeps the bugs that have been diagnosed, so that each is reported once."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import cache

from pytest_gemm.cases.mutation import ShapeMutator
from pytest_gemm.cases.plan import Plan
from pytest_gemm.diagnosis.record import SHAPE, Diagnosis
from pytest_gemm.model.case import Case
from pytest_gemm.model.shapes import Shape

_MOST_SHAPE_BUGS = 3  # that get findings of their own


class KnownCauses:
    """The diagnoses of one kernel in one dtype, oldest first.

    A failure that resembles a reported bug is put down to that bug, since the kernel has failed
    anyway. Putting it down to an xfailed bug would let the kernel pass, so that needs more than
    a resemblance: the cause must be the same, or the bug's condition must predict the failure.
    """

    def __init__(self, xfail_keys: Collection[str]) -> None:
        self._xfail_keys = xfail_keys
        self._diagnoses: list[Diagnosis] = []

    def __iter__(self) -> Iterator[Diagnosis]:
        return iter(self._diagnoses)

    def __len__(self) -> int:
        return len(self._diagnoses)

    @property
    def expects_failures(self) -> bool:
        """Whether the kernel declares any `xfail`."""
        return bool(self._xfail_keys)

    def is_xfailed(self, diagnosis: Diagnosis) -> bool:
        return diagnosis.finding.cause in self._xfail_keys

    def add(self, new: Diagnosis) -> Diagnosis:
        """Return the known diagnosis of the same bug, or else keep and return this diagnosis."""
        for old in self:
            if old.finding.cause == new.finding.cause:
                return old
            if old.family != new.family or self.is_xfailed(old) or self.is_xfailed(new):
                continue
            if new.family != SHAPE:
                return old
            if old.claims.overlap(new.claims) or self._shape_bugs >= _MOST_SHAPE_BUGS:
                # It is another region of the same bug. It keeps its own `predicts`.
                new = replace(new, finding=old.finding, claims=old.claims)
                break
        if new.has_a_region and new.is_ragged and not self.is_xfailed(new):
            # A kernel that needs whole tiles has one bug, on whichever axis that shows.
            new = replace(new, predicts=new.is_ragged)
        self._diagnoses.append(new)
        return new

    def may_be_another_region(self, old: Diagnosis, case: Case) -> bool:
        """Return whether a failing case is outside a bug's rule, and deserves its own diagnosis."""
        return old.has_a_rule and self._shape_bugs <= _MOST_SHAPE_BUGS and not old.predicts(case)

    def moved_away_from(self, bug: Diagnosis, plan: Plan, cases: Iterable[Case]) -> list[Case]:
        """Return the cases, with each one that would hit a bug moved to a safe shape or dropped."""
        can_move = bug.has_a_region and plan.shapes.listed is None
        regions = [diagnosis for diagnosis in self if diagnosis.has_a_region]

        @cache
        def nearest_safe_shape(shape: Shape) -> Shape | None:
            for nearby in ShapeMutator(plan).rounded(shape):
                plain = plan.cases.at(nearby)
                if not any(region.predicts(plain) for region in regions):
                    return plain.shape
            return None

        kept = []
        for case in cases:
            if not bug.predicts(case):
                kept.append(case)
            elif can_move and (shape := nearest_safe_shape(case.shape)):
                kept.append(case.but(shape=shape))
        return list(dict.fromkeys(filter(plan.cases.admits, kept)))

    @property
    def _shape_bugs(self) -> int:
        return sum(diagnosis.family == SHAPE for diagnosis in self)
