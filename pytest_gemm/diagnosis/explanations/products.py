"""Finds which products of a sum a kernel drops or counts twice.

The kernel is given ones in a range of K and zeros elsewhere, so each output should count the length
of that range. A range with a wrong count is halved until it is all dropped or all doubled. This
gives each product a weight of 0, 1 or 2. The weights are believed only if they also reproduce the
wrong result on random integers.
"""

import numpy as np

from pytest_gemm.diagnosis.explanations.evidence import Evidence
from pytest_gemm.diagnosis.explanations.places import NounPhrase, numbered, wrong_outputs
from pytest_gemm.diagnosis.inquiry import Inquiry
from pytest_gemm.diagnosis.rules import shown
from pytest_gemm.model.case import FACTORS, Case
from pytest_gemm.model.dtypes import Array
from pytest_gemm.numerics.rounding import widened
from pytest_gemm.ops.data.assembly import from_factors
from pytest_gemm.ops.data.draw import Draw, DrawnFactors
from pytest_gemm.ops.experiments import Explanation

_MOST_CALLS = 120
_DROPPED, _ONCE, _DOUBLED = 0, 1, 2
_FATES = {_DROPPED: "dropped", _DOUBLED: "counted twice"}


def dropped_or_doubled(evidence: Evidence) -> Explanation | None:
    """Say which products along K are dropped or counted twice, and in which outputs."""
    inquiry, example = evidence.inquiry, evidence.example_on_integers
    if example is None or inquiry.plan.operation.operands.encoded:
        return None  # Counting needs factors that can hold ones and zeros anywhere.
    weights = _confirmed_weights(inquiry, inquiry.case.but(data="integers"))
    if weights is None or len(wrong_weights := set(weights.tolist()) - {_ONCE}) != 1:
        return None
    products = _which_products(evidence, weights, evidence.example.case.but(data="integers"))
    if products is None:
        return None
    message = products.that_is(_FATES[wrong_weights.pop()])
    place = wrong_outputs(evidence, example)
    return Explanation(f"{message} in {place.words}" if place else message)


def _which_products(evidence: Evidence, weights: Array, example: Case) -> NounPhrase | None:
    """Name the miscounted products, by a rule if one fits both cases and otherwise by index."""
    inquiry = evidence.inquiry
    operation, summed = inquiry.plan.operation, inquiry.axes.summed
    example_weights = _confirmed_weights(inquiry, example)
    both = [] if example_weights is None else [weights, example_weights]
    along = f"along {shown(summed)}" if summed else "in each sum"

    block = evidence.block_size(summed)
    if summed and block and both and all(_only_the_last(len(seen) % block, seen) for seen in both):
        return NounPhrase(f"the last {shown(summed)} % {block} products {along}", is_plural=True)
    if operation.counts.sum_length(example.shape) == 1:
        return None  # A dropped product cannot be told from a lost output.
    if both and all(_only_the_last(1, seen) for seen in both):
        return NounPhrase(f"the last product {along}", is_plural=False)
    if len(weights) == 1:
        return None
    products = numbered("product", np.flatnonzero(weights != _ONCE), len(weights))
    return products._replace(words=f"{products.words} {along}")


def _only_the_last(count: int, weights: Array) -> bool:
    """Return whether the miscounted products are exactly the last `count`."""
    return np.array_equal(weights != _ONCE, np.arange(len(weights)) >= len(weights) - count)


def _confirmed_weights(inquiry: Inquiry, case: Case) -> Array | None:
    """Return how often each product is counted, if that accounts for a case's wrong outputs."""
    mismatch = inquiry.mismatch(case)
    if mismatch is None:
        return None
    plan = inquiry.plan
    factoring = plan.operation.contraction.factorings(case.shape)[0]
    draw = Draw(plan.operation, case, plan.arithmetic, factoring, np.random.default_rng(0))
    weights = _measured_weights(inquiry, draw, tuple(np.argwhere(mismatch.wrong)[0]))
    role = factoring.anchor_role
    factors = factoring.to_operands(*_anchor_and_partner(draw, weights))
    weighted = widened(mismatch.problem.operands[role]) * factors[FACTORS.index(role)]
    return weights if mismatch.fits_operands(**{role: weighted}) else None


def _measured_weights(inquiry: Inquiry, draw: Draw, element: tuple[int, ...]) -> Array:
    """Return how often each product is counted in one element of the output."""
    length = draw.factoring.length
    weights, pending = np.full(length, _ONCE, np.int8), [(0, length)]
    for _ in range(_MOST_CALLS):
        if not pending or not inquiry.may_try(draw.case):
            break
        start, stop = pending.pop()
        count, surplus = stop - start, _surplus(inquiry, draw, element, slice(start, stop))
        if surplus == -count:
            weights[start:stop] = _DROPPED
        elif surplus == count:
            weights[start:stop] = _DOUBLED
        elif surplus and count > 1:
            middle = (start + stop) // 2
            pending += [(start, middle), (middle, stop)]
    return weights


def _surplus(inquiry: Inquiry, draw: Draw, element: tuple[int, ...], ones: slice) -> complex:
    """Return by how much one output overcounts a range of ones, or NaN if that cannot be seen."""
    weights = np.zeros(draw.factoring.length, np.int8)
    weights[ones] = 1
    problem = from_factors(draw, DrawnFactors(*_anchor_and_partner(draw, weights), addend=np.zeros))
    result = inquiry.session.call(problem).result
    if result is None:
        return np.nan
    arithmetic, count = inquiry.plan.arithmetic, int(weights.sum())
    expected, value = problem.expect(arithmetic.dtypes.c), widened(result)[element]
    surplus = value - expected.value[element]
    if arithmetic.activation_rounds:
        # The activation distorts the count, so compare with what each weight would give.
        tolerance = np.broadcast_to(expected.tolerance, result.shape)[element]
        candidates = np.array([_ONCE, _DROPPED, _DOUBLED])
        errors = np.abs(expected.finished(expected.sums[element] * candidates) - value)
        fitting = candidates[errors <= 2 * tolerance]
        surplus = (fitting[0] - _ONCE) * count if len(fitting) == 1 else np.nan
    # A narrow output can round away one product of a long range.
    may_be_hidden = not surplus and count > 2**arithmetic.result_bits
    return np.nan if may_be_hidden else complex(surplus)


def _anchor_and_partner(draw: Draw, weights: Array) -> tuple[Array, Array]:
    """Return an anchor with these weights in every lane, and a partner of ones.

    If both factors are one operand, as in A·Aᵀ, the partner's rows meet each other too. They then
    get the same weights. That is exact for 0 and 1, so only dropped products are confirmed there.
    """
    anchor = np.broadcast_to(weights.reshape(draw.anchor_shape[1:]), draw.anchor_shape)
    partner = np.ones(draw.partner_shape, np.int8)
    first, second = draw.operation.contraction.roles
    return anchor, partner * weights[:, None] if first == second else partner
