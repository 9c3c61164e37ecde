"""Fits the simplest rule that separates failing shapes from passing ones. It runs no cases.

A region grows from a seed, which is one failing sample. The candidate clauses are read off the
seed and the other failures: bounds, equalities, remainders, and comparisons of two axes. Each has
a price, which says how unlikely a real kernel is to branch on it. The clause with the best gain for
its price is added, until no passing sample is left inside. Clauses that later ones have made
redundant are then pruned. This is greedy, so the rule is simple but not always the simplest.

Samples are held as columns: one array for each quantity, with one element for each sample. A set
of samples is a boolean mask of that length. See `conditions.py` for how a fit is used and tested.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import combinations

import numpy as np

from pytest_gemm.diagnosis.rules import Clause, Quantities, ShapeRegion, ShapeRule
from pytest_gemm.model.dtypes import Array
from pytest_gemm.ops.shape_space import SizeProduct

_MOST_CLAUSES_PER_REGION, _MOST_REGIONS, _MOST_CLAUSES_PER_RULE = 6, 3, 9
_FEWEST_EXCLUDED = 3  # passes that an unlikely clause must exclude, or it may fit by chance
# A one-sided region has few clauses, and each must exclude this share of all the passes.
_MOST_ONE_SIDED_CLAUSES, _LEAST_SHARE_EXCLUDED = 3, 0.02
_ROUND_MODULI = (2, 4, 8, 16, 32, 64, 128, 256, 512, 1024)
_OTHER_MODULI = (
    *range(3, 64),
    *(72, 80, 96, 112, 120, 144, 160, 192, 224, 240, 320, 384, 2048, 4096),
)
_BLOCKS = (4, 8, 16, 32, 64, 128, 256, 512)
_MODULI_OF_BLOCK_COUNTS = (2, 3, 4, 5, 6, 7, 8, 16)
_ROUND_STEPS = sorted((base**power for base in (2, 10) for power in range(1, 40)), reverse=True)
_MOST_BOUNDS = 8  # on each side of the seed, for each quantity
_MOST_DISPUTED = 40
# Prices. A clause at 1.5 must gain half as much again as the plainest, to be chosen before it.
_PLAIN, _USUAL, _DERIVED, _ODD, _FAR_FETCHED = 1, 1.1, 1.25, 1.5, 1.8
_STILL_LIKELY = _DERIVED * _USUAL
_SMALLEST_FAILURE = 0  # its index among the samples

PricedClauses = Iterator[tuple[Clause, float]]


class Fitter:
    """Fits rules to a fixed list of samples, of which the first is the smallest failure."""

    def __init__(
        self, samples: Sequence[Quantities], failed: Sequence[bool], axes: Collection[str]
    ) -> None:
        self._columns = _as_columns(samples, samples[0])
        self._failed = np.array(failed)
        self._axes = [axis for axis in axes if axis in self._columns]
        self._products = {
            name for name, value in samples[0].items() if isinstance(value, SizeProduct)
        }

    def single_region(self) -> ShapeRegion:
        """Return a region that holds every failure, and as few passes as it can."""
        return self._grow(_SMALLEST_FAILURE, self._failed, may_lose_failures=False)

    def several_regions(self) -> ShapeRule | None:
        """Return a few regions that together hold every failure and no pass, if there are any."""
        regions: list[ShapeRegion] = []
        uncovered = self._failed.copy()
        log_volume = sum(np.log1p(np.abs(self._columns[axis])) for axis in self._axes)
        while uncovered.any() and len(regions) < _MOST_REGIONS:
            smallest_uncovered = int(np.where(uncovered, log_volume, np.inf).argmin())
            seed = smallest_uncovered if regions else _SMALLEST_FAILURE
            regions.append(self._grow(seed, uncovered, may_lose_failures=True))
            inside = self._samples_in(regions[-1])
            if (inside & ~self._failed).any():
                return None
            uncovered &= ~inside
        if uncovered.any() or sum(map(len, regions)) > _MOST_CLAUSES_PER_RULE:
            return None
        return tuple(regions)

    def one_sided_region(self, is_allowed: Callable[[Clause], bool]) -> ShapeRegion:
        """Return a few likely clauses that hold at every failure and each exclude many passes."""
        prices = self._prices(_SMALLEST_FAILURE, self._failed, may_lose_failures=False)
        holds: dict[Clause, Array] = {}
        for clause, price in prices.items():
            if price <= (_DERIVED if clause.modulus else _STILL_LIKELY) and is_allowed(clause):
                mask = clause.holds(self._columns)
                if mask[self._failed].all():
                    holds[clause] = mask

        clauses: list[Clause] = []
        passes = ~self._failed
        least_worth = max(_LEAST_SHARE_EXCLUDED * passes.sum(), _FEWEST_EXCLUDED)
        while holds and len(clauses) < _MOST_ONE_SIDED_CLAUSES:
            worth = {clause: (passes & ~holds[clause]).sum() / prices[clause] for clause in holds}
            best = max(worth, key=worth.__getitem__)
            if worth[best] < least_worth:
                break
            clauses.append(best)
            passes = passes & holds[best]
        return self._in_order(self._pruned(clauses[::-1]))

    def disputed(self, rule: ShapeRule, untried: Sequence[Quantities]) -> list[int]:
        """Return the indices of a few untried shapes that decide between a rule and its rivals.

        A rival has one clause replaced or added, and fits the samples just as well.
        """
        pool = _as_columns(untried, self._columns)
        disputes = []  # for each rival, the untried shapes on which it differs from the rule
        for index, region in enumerate(rule):
            other_regions = rule[:index] + rule[index + 1 :]
            in_region, elsewhere = _inside(region, pool), _inside_any(other_regions, pool)
            for in_rival in self._rivals(region, other_regions, pool):
                disputes.append((in_rival != in_region) & ~elsewhere)
        return _hitting_set(np.array(disputes)) if disputes else []

    def _rivals(
        self, region: ShapeRegion, other_regions: ShapeRule, pool: Quantities
    ) -> Iterator[Array]:
        """Yield, for each rival of one region, which shapes of the pool lie inside that rival."""
        unclaimed = ~_inside_any(other_regions, self._columns)
        failures = self._failed & unclaimed
        if not failures.any():
            return
        prices = self._prices(int(failures.argmax()), failures, may_lose_failures=False)
        # Nearly any loose bound could be added and still fit, so only narrow clauses are.
        additions = [
            clause
            for clause, price in prices.items()
            if (clause.modulus or clause.relation == "==") and price <= _STILL_LIKELY
        ]
        edits = [(region[:at] + region[at + 1 :], list(prices)) for at in range(len(region))]
        for kept_clauses, new_clauses in [*edits, (region, additions)]:
            in_samples = self._samples_in(kept_clauses) & unclaimed
            in_pool = _inside(kept_clauses, pool)
            for clause in new_clauses:
                if np.array_equal(in_samples & clause.holds(self._columns), failures):
                    yield in_pool & clause.holds(pool)

    # Growing one region

    def _samples_in(self, region: Sequence[Clause]) -> Array:
        return _inside(region, self._columns)

    def _grow(self, seed: int, failures: Array, may_lose_failures: bool) -> ShapeRegion:
        """Return a region around a seed, adding the best clause until no pass is left inside.

        If the region must keep all of `failures`, a clause gains the passes that it excludes.
        Otherwise it has the information gain of Quinlan's FOIL.
        """
        price_of = self._prices(seed, failures, may_lose_failures)
        candidates, prices = list(price_of), np.array(list(price_of.values()))
        # (candidates, samples)
        holds = np.array([clause.holds(self._columns) for clause in candidates])
        is_usable = holds[:, seed] if may_lose_failures else holds[:, failures].all(axis=1)
        must_exclude = np.where(prices > _PLAIN, _FEWEST_EXCLUDED, 1)

        clauses: list[Clause] = []
        passes = ~self._failed
        while passes.any() and len(clauses) < _MOST_CLAUSES_PER_REGION:
            kept_passes = holds[:, passes].sum(axis=1)
            gain = excluded = passes.sum() - kept_passes
            if may_lose_failures:
                kept = holds[:, failures].sum(axis=1)
                purity_before = failures.sum() / (failures.sum() + passes.sum())
                purity_after = np.maximum(kept, 1) / np.maximum(kept + kept_passes, 1)
                gain = kept * np.log(purity_after / purity_before)
            worth = np.where(is_usable & (excluded >= must_exclude), gain / prices, 0)
            best = int(worth.argmax())
            if worth[best] <= 0:
                break
            clauses.append(candidates[best])
            failures, passes = failures & holds[best], passes & holds[best]

        clauses = self._pruned(sorted(clauses, key=price_of.__getitem__, reverse=True))
        for index in range(len(clauses)):
            clauses[index] = self._with_a_round_bound(clauses[index], clauses)
        return self._in_order(clauses)

    def _pruned(self, least_likely_first: list[Clause]) -> list[Clause]:
        """Return the clauses without those that exclude no pass which the others let in."""
        clauses, passes = least_likely_first, ~self._failed
        for clause in least_likely_first:
            others = [other for other in clauses if other != clause]
            if np.array_equal(self._samples_in(others)[passes], self._samples_in(clauses)[passes]):
                clauses = others
        return clauses

    def _in_order(self, clauses: list[Clause]) -> ShapeRegion:
        names = list(self._columns)
        return tuple(sorted(clauses, key=lambda clause: (names.index(clause.name), clause.modulus)))

    def _with_a_round_bound(self, clause: Clause, region: list[Clause]) -> Clause:
        """Return a lower bound on a derived quantity, such as M·N, as the roundest that fits.

        The true bound lies in a gap between the largest pass and the smallest failure.
        """
        bound = clause.value
        is_a_lower_bound = clause.relation == ">" and not clause.modulus
        if clause.name in self._axes or not is_a_lower_bound or not isinstance(bound, int):
            return clause
        others = [other for other in region if other != clause]
        passes = self._samples_in(others) & ~self._failed
        largest_pass = int(self._columns[clause.name][passes].max(initial=0))
        for step in _ROUND_STEPS:
            if (bound + 1) % step == 0:
                break  # The smallest failure is round itself.
            if (rounded := bound // step * step) >= max(largest_pass, 1):
                return clause._replace(value=rounded)
        return clause

    # Candidate clauses

    def _prices(self, seed: int, failures: Array, may_lose_failures: bool) -> dict[Clause, float]:
        """Return each candidate's price. Of two that are worth the same, the first is chosen."""
        prices: dict[Clause, float] = {}
        for clause, price in self._candidates(seed, failures, may_lose_failures):
            prices.setdefault(clause, price)
        return prices

    def _candidates(self, seed: int, failures: Array, may_lose_failures: bool) -> PricedClauses:
        for name, column in self._columns.items():
            size = int(column[seed])
            failing_sizes = np.unique(column[failures]).tolist()
            base_price = _PLAIN if name in self._axes else _DERIVED
            if size <= 1 or name not in self._products:  # M·N == 15 would hide M == 3 and N == 5.
                yield Clause(name, "==", size), base_price

            below = [other for other in failing_sizes if other <= size]
            above = [other for other in failing_sizes if other >= size]
            lowest = below[:_MOST_BOUNDS] if may_lose_failures else below[:1]
            highest = above[:_MOST_BOUNDS] if may_lose_failures else []
            for bound in (size, *reversed(lowest)):
                yield Clause(name, ">", bound - 1), base_price
            for bound in (*highest, failing_sizes[-1]):
                yield Clause(name, "<", bound + 1), base_price * _USUAL
            if len(failing_sizes) > 1:
                yield from self._remainders(name, size, failing_sizes[0], base_price)

        # An axis that has one size in every failure is better compared with that number.
        varying = [axis for axis in self._axes if np.ptp(self._columns[axis][failures])]
        for first, second in combinations(varying, 2):
            yield Clause(first, "==", second), _USUAL
            for relation in ("!=", ">", "<"):
                yield Clause(first, relation, second), _DERIVED

    def _remainders(
        self, name: str, size: int, least_failing: int, base_price: float
    ) -> PricedClauses:
        """Yield the clauses about the remainders of a quantity that is `size` at the seed."""
        is_an_axis, largest = name in self._axes, int(self._columns[name].max())
        price_of_modulus: dict[int, float] = dict.fromkeys(
            _OTHER_MODULI if is_an_axis else (), _ODD
        )
        price_of_modulus |= dict.fromkeys((size, size - 1), _ODD)
        # The smallest size that fails, or more often the size before it, is likely a block size.
        price_of_modulus |= dict.fromkeys((*_ROUND_MODULI, least_failing), _USUAL)
        price_of_modulus[least_failing - 1] = _PLAIN
        for modulus, price in price_of_modulus.items():
            if not 1 < modulus < largest:
                continue
            remainder = size % modulus
            yield Clause(name, "!=", 0, modulus), base_price * price
            yield (
                Clause(name, "==", remainder, modulus),
                base_price * (_ODD if remainder else price),
            )
            if remainder > 1:
                yield Clause(name, ">", remainder - 1, modulus), base_price * _FAR_FETCHED

        # A pipeline of several stages can fail on the number of blocks, as in (K // 64) % 3 != 0.
        for block in _BLOCKS:
            if is_an_axis and block < largest:
                for modulus in _MODULI_OF_BLOCK_COUNTS:
                    yield Clause(name, "!=", 0, modulus, block), _FAR_FETCHED
                    yield Clause(name, "!=", 0, modulus, -block), _FAR_FETCHED


def _as_columns(samples: Sequence[Quantities], names: Collection[str]) -> dict[str, Array]:
    return {name: np.array([sample[name] for sample in samples]) for name in names}


def _inside(region: Sequence[Clause], columns: Quantities) -> Array:
    """Return the mask of the shapes at which all the clauses hold."""
    mask = np.ones(_count(columns), bool)
    for clause in region:
        mask &= clause.holds(columns)
    return mask


def _inside_any(rule: ShapeRule, columns: Quantities) -> Array:
    """Return the mask of the shapes that lie in any of the regions."""
    mask = np.zeros(_count(columns), bool)
    for region in rule:
        mask |= _inside(region, columns)
    return mask


def _count(columns: Quantities) -> int:
    return len(next(iter(columns.values())))


def _hitting_set(rows: Array) -> list[int]:
    """Return a few columns of a mask, greedily, so that each row that has a True has one there."""
    columns: list[int] = []
    while rows.any() and len(columns) < _MOST_DISPUTED:
        columns.append(int(rows.sum(axis=0).argmax()))
        rows = rows[~rows[:, columns[-1]]]
    return columns
