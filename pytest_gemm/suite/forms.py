"""The forms of call that the specification makes, to be made again at any shape."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import zip_longest
from random import Random

from pytest_gemm.model.case import MODES, Case
from pytest_gemm.runner.plan import Cases, Plan

_EXACT_UNDER_ANY_SCALARS = ("integers", "wide")
_SEEDS, _CHEAP = 150, 4
_SCALARS = ("alpha", "beta", "output", "given")
_DATA = ("data", "variant")


class Forms:
    """Every test can be run at a shape of the user's, so each of its cases suits any shape."""

    def __init__(self, plan: Plan, tests: Iterable[Cases]) -> None:
        (shape,) = plan.shapes("mixed")[:1]
        own = plan.but(settings=replace(plan.settings, shapes={plan.operation.flag: (str(shape),)}))
        every = dict.fromkeys(case for test in tests for case in test(own))
        self._plan, self.plain = plan, plan.case(shape)
        self._by_kind = defaultdict[object, list[Case]](list)
        for case in every:
            if case.shape == shape and not case.route:
                self._by_kind[self._kind(case)].append(case)

    def _kind(self, case: Case) -> object:
        if case.data != "integers" or case.mode != "once":
            return case.data, case.mode, case.variant if case.mode != "once" else 0
        unusual = self._plan.unusual_roles(case)
        spacings = frozenset(case.layouts[role].spacing_family for role in unusual)
        placements = {one.placement for one in case.layouts.values()}
        if placements != {self._plan.usual_placement}:
            return frozenset(placements), spacings
        if len(unusual) == 1 and spacings == {"dense"}:
            return tuple(unusual)
        return spacings or (case.alpha == 1, case.beta == 0, case.beta == 1, case.given)

    def in_turns(self, rng: Random) -> list[Case]:
        """Each kind comes once before any comes again."""
        kinds = [rng.sample(one, len(one)) for one in self._by_kind.values()]
        rng.shuffle(kinds)
        return [case for turn in zip_longest(*kinds) for case in turn if case]

    def seeds(self) -> list[Case]:
        """From which a search starts: the plain call, its other forms, and cheap shapes."""
        plan, rng = self._plan, Random(self._plan.settings.seed)
        shapes = plan.catalogue("first", "empty", "batches", "paths", "middle")
        cheap = [one for one in shapes if plan.operation.cost(one) < _CHEAP]
        forms = list(filter(_is_one_call, self.in_turns(rng)))[:_SEEDS]
        return [self.plain, *forms, *map(plan.case, cheap[: 2 * _SEEDS])]

    def reform(self, case: Case, rng: Random) -> Case:
        form = rng.choice(rng.choice(list(self._by_kind.values())))
        return self.laid_over(case, form) if _is_one_call(form) else case

    def laid_over(self, case: Case, form: Case) -> Case:
        """The form at the case's shape. Where it is plain, the case keeps its own if it may."""

        def is_plain(one: Case, names: tuple[str, ...]) -> bool:
            return all(getattr(one, name) == getattr(self.plain, name) for name in names)

        def kept(*names: str) -> dict[str, object]:
            return {name: getattr(case, name) for name in names}

        result = form.but(shape=case.shape)
        if form.layouts.has_broadcast:  # only whole numbers are as exact when they are repeated
            return result
        if is_plain(form, ("layouts",)) and (
            form.data == "integers" or not case.layouts.has_broadcast
        ):
            result = result.but(**kept("layouts"))
        if is_plain(form, _SCALARS) and is_plain(form, _DATA) and form.mode == "once":
            result = result.but(**kept(*_SCALARS, *_DATA))
        elif is_plain(form, _SCALARS) and {form.data, case.data} <= {*_EXACT_UNDER_ANY_SCALARS}:
            result = result.but(**kept(*_SCALARS))
        return result


def _is_one_call(case: Case) -> bool:
    return case.mode == "once" or bool(MODES[case.mode].borrowed)
