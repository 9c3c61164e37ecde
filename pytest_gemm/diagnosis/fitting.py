"""Fits the simplest rule that tells failing shapes from passing ones."""

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import combinations

import numpy as np

from pytest_gemm.diagnosis.rules import Clause, Quantities, Region, Rule, is_a_product
from pytest_gemm.model.formats import Array

_MOST_CLAUSES, _MOST_REGIONS, _MOST_IN_ALL = 6, 3, 9
_FEWEST_EXCLUDED = 3  # passes that an unlikely clause must account for, or it may fit chance
_MOST_PLAIN_CLAUSES, _SHARE_EXCLUDED = 3, 0.02  # later ones are the likeliest to fit chance
_ROUND_MODULI = (2, 4, 8, 16, 32, 64, 128, 256, 512, 1024)
_MODULI = (*range(3, 64), 72, 80, 96, 112, 120, 144, 160, 192, 224, 240, 320, 384, 2048, 4096)
_BLOCKS = (4, 8, 16, 32, 64, 128, 256, 512)
_ROUND_STEPS = sorted((base**power for base in (2, 10) for power in range(1, 40)), reverse=True)
_MOST_BOUNDS = 8
_MOST_DISPUTED = 40
# What a clause must gain, beside the plainest, to be taken before it.
_PLAIN, _USUAL, _DERIVED, _ODD, _FAR_FETCHED = 1, 1.1, 1.25, 1.5, 1.8


class Fitter:
    """The first sample is the smallest failure."""

    def __init__(
        self, samples: Sequence[Quantities], failed: Sequence[bool], axes: Collection[str]
    ) -> None:
        self._columns = {name: np.array([one[name] for one in samples]) for name in samples[0]}
        self._failed = np.array(failed)
        self._axes = [axis for axis in axes if axis in self._columns]

    def one_region(self) -> Region:
        """It holds every failure, and as few passes as it can."""
        return self._grown(0, self._failed, may_lose=False)

    def plain_region(self, is_allowed: Callable[[Clause], bool]) -> Region:
        """The same from likely clauses, each of which accounts for many passes."""
        prices = self._prices(0, self._failed, may_lose=False).items()
        holding = {
            clause: (holds, price)
            for clause, price in prices
            if price <= (_DERIVED if clause.modulus else _DERIVED * _USUAL) and is_allowed(clause)
            if (holds := clause.holds(self._columns))[self._failed].all()
        }
        region, passes = list[Clause](), ~self._failed
        fewest = max(_SHARE_EXCLUDED * passes.sum(), _FEWEST_EXCLUDED)
        while holding and len(region) < _MOST_PLAIN_CLAUSES:
            worth = {
                one: (passes & ~holds).sum() / price for one, (holds, price) in holding.items()
            }
            if worth[best := max(worth, key=worth.__getitem__)] < fewest:
                break
            region.append(best)
            passes = passes & holding[best][0]
        return self._in_order(self._pruned(region[::-1]))

    def several_regions(self) -> Rule | None:
        """None unless they hold every failure and no pass."""
        rule, left = list[Region](), self._failed.copy()
        bulk = sum(np.log1p(np.abs(self._columns[axis])) for axis in self._axes)
        while left.any() and len(rule) < _MOST_REGIONS:
            seed = int(np.where(left, bulk, np.inf).argmin()) if rule else 0
            rule.append(self._grown(seed, left, may_lose=True))
            inside = self._holding(rule[-1])
            if (inside & ~self._failed).any():
                return None
            left &= ~inside
        return None if left.any() or sum(map(len, rule)) > _MOST_IN_ALL else tuple(rule)

    def disputed(self, rule: Rule, untried: Sequence[Quantities]) -> list[int]:
        """A few of the untried, which settle between this rule and its rivals.

        A rival has one clause exchanged or added, and fits the samples just as well.
        """
        pool = {name: np.array([one[name] for one in untried]) for name in self._columns}
        inside = [_inside(region, pool) for region in rule]
        disputes = []
        for index, region in enumerate(rule):
            others = rule[:index] + rule[index + 1 :]
            is_ours, is_free = ~_in_any(others, self._columns), ~_in_any(others, pool)
            wanted = self._failed & is_ours
            if not wanted.any():
                continue
            prices = self._prices(int(wanted.argmax()), wanted, may_lose=False)
            for rest in (*(region[:at] + region[at + 1 :] for at in range(len(region))), region):
                known, new = _inside(rest, self._columns) & is_ours, _inside(rest, pool)
                for clause, price in prices.items():
                    is_narrow = clause.modulus or clause.relation == "=="
                    is_likely = rest != region or (is_narrow and price <= _DERIVED * _USUAL)
                    if is_likely and np.array_equal(known & clause.holds(self._columns), wanted):
                        disputes.append(((new & clause.holds(pool)) != inside[index]) & is_free)
        return _hitting(np.array(disputes)) if disputes else []

    def _prices(self, seed: int, wanted: Array, may_lose: bool) -> dict[Clause, float]:
        prices: dict[Clause, float] = {}
        for clause, price in self._candidates(seed, wanted, may_lose):
            prices.setdefault(clause, price)
        return prices

    def _holding(self, region: Sequence[Clause]) -> Array:
        return _inside(region, self._columns)

    def _grown(self, seed: int, wanted: Array, may_lose: bool) -> Region:
        """Add the clause that tells most, by the gain of Quinlan's FOIL, until no pass is left."""
        prices = self._prices(seed, wanted, may_lose)
        clauses, price_list = list(prices), np.array(list(prices.values()))
        holds = np.array([clause.holds(self._columns) for clause in clauses])
        usable = holds[:, seed] if may_lose else holds[:, wanted].all(axis=1)
        region, passes = list[Clause](), ~self._failed
        while passes.any() and len(region) < _MOST_CLAUSES:
            kept, spared = (holds[:, one].sum(axis=1) for one in (wanted, passes))
            excluded = gain = passes.sum() - spared
            if may_lose:
                before = wanted.sum() / (wanted.sum() + passes.sum())
                gain = kept * np.log(np.maximum(kept, 1) / np.maximum(kept + spared, 1) / before)
            is_earned = excluded >= np.where(price_list > _PLAIN, _FEWEST_EXCLUDED, 1)
            worth = np.where(usable & is_earned, gain / price_list, 0)
            if worth[best := int(worth.argmax())] <= 0:
                break
            region.append(clauses[best])
            wanted, passes = wanted & holds[best], passes & holds[best]
        region = self._pruned(sorted(region, key=prices.__getitem__, reverse=True))
        for clause in region:
            region = [self._rounded(one, region) if one == clause else one for one in region]
        return self._in_order(region)

    def _pruned(self, dearest_first: list[Clause]) -> list[Clause]:
        region, passes = dearest_first, ~self._failed
        for clause in dearest_first:
            others = [one for one in region if one != clause]
            if np.array_equal(self._holding(others) & passes, self._holding(region) & passes):
                region = others
        return region

    def _in_order(self, region: list[Clause]) -> Region:
        order = list(self._columns)
        return tuple(sorted(region, key=lambda one: (order.index(one.name), one.modulus)))

    def _rounded(self, clause: Clause, region: list[Clause]) -> Clause:
        """A bound on a product lies somewhere in a gap that no sample fills. Take the roundest."""
        name, relation, bound = clause[:3]
        if name in self._axes or clause.modulus or relation != ">" or not isinstance(bound, int):
            return clause
        beside = self._holding([one for one in region if one != clause]) & ~self._failed
        passing = int(self._columns[name][beside].max(initial=0))
        for step in _ROUND_STEPS:
            if (bound + 1) % step == 0:
                break  # the least that fails is round itself
            if bound // step * step >= max(passing, 1):
                return clause._replace(value=bound // step * step)
        return clause

    def _candidates(
        self, seed: int, wanted: Array, may_lose: bool
    ) -> Iterator[tuple[Clause, float]]:
        """Each with its price. The first of two equals is taken."""
        for name, column in self._columns.items():
            size, seen = int(column[seed]), np.unique(column[wanted]).tolist()
            base = _PLAIN if name in self._axes else _DERIVED
            lower = [one for one in seen if one <= size][: _MOST_BOUNDS if may_lose else 1]
            upper = [one for one in seen if one >= size][:_MOST_BOUNDS] if may_lose else []
            if size <= 1 or not is_a_product(name):  # or it would stand for fixed factors
                yield Clause(name, "==", size), base
            yield from ((Clause(name, ">", one - 1), base) for one in (size, *lower[::-1]))
            yield from ((Clause(name, "<", one + 1), base * _USUAL) for one in (*upper, seen[-1]))
            if len(seen) > 1:
                yield from self._remainders(name, size, seen[0], int(column.max()), base)
        # To compare with an axis that has one size in every failure is to compare with a number.
        varying = [axis for axis in self._axes if np.ptp(self._columns[axis][wanted])]
        for first, second in combinations(varying, 2):
            yield Clause(first, "==", second), _USUAL
            yield from ((Clause(first, sign, second), _DERIVED) for sign in ("!=", ">", "<"))

    def _remainders(
        self, name: str, size: int, least: int, largest: int, base: float
    ) -> Iterator[tuple[Clause, float]]:
        # The least size that fails, or the one before it, is a likely block.
        moduli = dict.fromkeys((size, size - 1), _ODD) | dict.fromkeys(
            (*_ROUND_MODULI, least), _USUAL
        )
        moduli[least - 1] = _PLAIN
        is_an_axis = name in self._axes
        for modulus, price in (dict.fromkeys(_MODULI * is_an_axis, _ODD) | moduli).items():
            if 1 < modulus < largest:
                yield Clause(name, "!=", 0, modulus), base * price
                rest = size % modulus
                yield Clause(name, "==", rest, modulus), base * (_ODD if rest else price)
                if rest > 1:
                    yield Clause(name, ">", rest - 1, modulus), base * _FAR_FETCHED
        for block in (one for one in _BLOCKS if is_an_axis and one < largest):
            for modulus in (2, 3, 4, 5, 6, 7, 8, 16):
                yield Clause(name, "!=", 0, modulus, block), _FAR_FETCHED
                yield Clause(name, "!=", 0, modulus, -block), _FAR_FETCHED


def _inside(region: Sequence[Clause], columns: Quantities) -> Array:
    everywhere = np.ones(len(next(iter(columns.values()))), bool)
    return np.asarray(np.logical_and.reduce([everywhere, *(one.holds(columns) for one in region)]))


def _in_any(rule: Rule, columns: Quantities) -> Array:
    return np.asarray(
        np.logical_or.reduce([~_inside((), columns), *(_inside(one, columns) for one in rule)])
    )


def _hitting(rows: Array) -> list[int]:
    """Few columns, among which every row that has a true element has one."""
    chosen = list[int]()
    while rows.any() and len(chosen) < _MOST_DISPUTED:
        chosen.append(int(rows.sum(axis=0).argmax()))
        rows = rows[~rows[:, chosen[-1]]]
    return chosen
