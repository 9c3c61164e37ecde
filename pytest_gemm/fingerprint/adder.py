"""Uses a kernel as an adding machine: it gets chosen products along K, and returns their sums.

`Factoring` explains the words anchor, partner and lane. Each lane of the anchor holds the addends
of one sum, and the partner scales them by powers of two.
"""

import numpy as np

from pytest_gemm.cases.plan import Plan
from pytest_gemm.fingerprint.widths import Unobservable
from pytest_gemm.model.case import Case
from pytest_gemm.model.dtypes import Array
from pytest_gemm.numerics.rounding import widened
from pytest_gemm.ops.contraction import Factoring
from pytest_gemm.ops.data.assembly import from_factors
from pytest_gemm.ops.data.draw import Draw, DrawnFactors
from pytest_gemm.runner.clock import Limit
from pytest_gemm.runner.session import Session

_LANES = 96
_COLUMNS = 16
_SHORTEST = 4


def adding_case(plan: Plan, length: int) -> tuple[Case, Factoring]:
    """Return a plain case with many sums of about this length. Raises `Unobservable`."""
    shapes = plan.shapes.listed or plan.shapes.fitted(
        [plan.operation.shapes.probe(_LANES, length, _COLUMNS)]
    )
    for shape in sorted(shapes, key=plan.operation.counts.multiply_adds):
        factoring = plan.operation.contraction.factorings(shape)[0]
        has_plain_sums = factoring.inner == 1 and factoring.shared >= _SHORTEST
        if has_plain_sums and not plan.operation.counts.is_empty(shape):
            return plan.cases.at(shape), factoring
    raise Unobservable


class Adder:
    """Has a kernel sum the rows of arrays of shape (sums, length).

    Any method may raise `Unobservable`.
    """

    def __init__(self, session: Session, length: int, limit: Limit) -> None:
        plan = session.plan
        case, factoring = adding_case(plan, length)
        self.arithmetic = plan.arithmetic
        self.length = min(length, factoring.shared)
        self.rng = np.random.default_rng(plan.settings.seed)
        self._session, self._limit = session, limit
        self._draw = Draw(plan.operation, case, plan.arithmetic, factoring, self.rng)
        self._lanes = np.arange(factoring.lanes)

    def keep_lanes_that_agree(self, addends: Array) -> None:
        """Drop the lanes whose sums differ from the first lane's, as those of edge tiles may."""
        for row in addends * self._unit(addends):
            sums = self._summed(np.tile(row, (len(self._lanes), 1)))
            self._lanes = self._lanes[sums == sums[0]]

    @property
    def widest_gap(self) -> int:
        """The largest difference that the exponents of two products can have."""
        low, high = self.arithmetic.product_exponents
        return high - low

    def sums(self, addends: Array) -> Array:
        """Return the kernel's sum of each row. Rows are scaled into range, and sums scaled back."""
        unit = self._unit(addends)
        addends = addends * unit
        sums = []
        start = 0
        while start < len(addends):
            rows = addends[start : start + len(self._lanes)]
            if not self._share_one_partner(rows):
                rows = rows[:1]
            sums.append(self._summed(rows))
            start += len(rows)
        return np.asarray(np.concatenate(sums) / unit)

    def dot_products(self, anchors: Array, partner: Array) -> Array:
        """Return the kernel's product of each row with one vector, without any scaling."""
        pieces = np.array_split(anchors, -(-len(anchors) // len(self._lanes)))
        return np.concatenate([self._call(rows, partner) for rows in pieces])

    def _unit(self, addends: Array) -> float:
        """Return the power of two that brings the largest addend into range."""
        return float(
            2.0 ** min(self.arithmetic.product_exponents[1] - _exponents(addends).max(), 0)
        )

    def _summed(self, rows: Array) -> Array:
        scales = self._scales(rows)
        return self._call(rows / scales, scales)

    def _share_one_partner(self, rows: Array) -> bool:
        """Return whether one set of scales brings all these rows into range, for one call."""
        anchors = np.abs(rows / self._scales(rows))
        return bool((anchors[rows != 0] >= 2.0 ** self.arithmetic.operand_exponents[0]).all())

    def _scales(self, rows: Array) -> Array:
        """Return a power of two for each k, which keeps the anchor inside its dtype's range."""
        low, high = self.arithmetic.operand_exponents
        largest = _exponents(np.abs(rows).max(axis=0))
        smallest = _exponents(np.where(rows == 0, 1, np.abs(rows)).min(axis=0))
        return np.asarray(2.0 ** np.maximum(largest - high, np.minimum(smallest - low, 0)))

    def _call(self, anchors: Array, partner_values: Array) -> Array:
        draw, lanes = self._draw, self._lanes[: len(anchors)]
        if not self._limit.allows(draw.case.shape):
            raise Unobservable
        anchor, partner = np.zeros(draw.anchor_shape), np.ones(draw.partner_shape)
        anchor[lanes, : self.length, 0] = anchors
        partner[: self.length] = partner_values[:, None]
        factors = DrawnFactors(anchor, partner, addend=np.zeros)
        answer = self._session.call(from_factors(draw, factors))
        if answer.symptom or answer.result is None:
            raise Unobservable
        sums = widened(draw.factoring.by_lane(answer.result)[lanes, 0]).real
        if not np.isfinite(sums).all():
            raise Unobservable
        return sums


def _exponents(values: Array) -> Array:
    return np.asarray(np.frexp(values)[1] - 1)
