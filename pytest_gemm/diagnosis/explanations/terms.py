"""Which terms of a sum are missing or doubled, and which rows or columns are wrong."""

from collections.abc import Callable

import numpy as np

from pytest_gemm.diagnosis.conditions import Survey
from pytest_gemm.diagnosis.inquiry import Inquiry
from pytest_gemm.model.case import FACTORS, OUTPUT, Case
from pytest_gemm.model.formats import Array
from pytest_gemm.numerics.rounding import widened
from pytest_gemm.ops.data.assembly import from_terms
from pytest_gemm.ops.data.draw import Draw, Terms
from pytest_gemm.ops.experiments import Mismatch
from pytest_gemm.runner.outcome import Outcome

_MOST_CALLS = 120
_FATES = {0: "dropped", 2: "counted twice"}
_MOST = 0.8  # of a run, which stands for all of it: some outputs are right by chance
_MOST_RUNS = 4


def explain(inquiry: Inquiry, survey: Survey, example: Outcome) -> str | None:
    larger = example.case.but(data="integers")
    mismatch = inquiry.mismatch(larger)
    if mismatch is None:
        return None
    where = region(inquiry, survey, mismatch)
    fate = _fate_of_outputs(inquiry, survey, mismatch)
    can_count = not inquiry.plan.operation.operands.encoded
    if can_count and not fate and (lost := _lost_terms(inquiry, survey, larger)):
        return f"{lost} in {where[0]}" if where else lost
    if where:
        return f"{where[0]} {where[1]} {fate or 'wrong'}"
    return fate and f"some outputs are {fate}"


def _fate_of_outputs(inquiry: Inquiry, survey: Survey, mismatch: Mismatch) -> str | None:
    """If the wrong ones hold what was there before, or zeros."""
    given = inquiry.mismatch(mismatch.case.but(output="finite"))
    if given and (given.wrong_values == widened(given.problem.operands[OUTPUT])[given.wrong]).all():
        return "never written"
    if mismatch.problem.arithmetic.activation and mismatch.fits_activation(None):
        return "left without the activation"
    may_be_an_empty_sum = mismatch.wrong.all() or _block_of_the_sum(inquiry, survey)
    return None if may_be_an_empty_sum or mismatch.wrong_values.any() else "left as zeros"


def _block_of_the_sum(inquiry: Inquiry, survey: Survey) -> int | None:
    return survey.modulus(inquiry.axes.summed) if inquiry.axes.summed else None


def _lost_terms(inquiry: Inquiry, survey: Survey, larger: Case) -> str | None:
    smallest = _weights(inquiry, inquiry.case.but(data="integers"))
    if smallest is None or len(weights := set(smallest) - {1}) != 1:
        return None
    fate, other = _FATES[int(weights.pop())], _weights(inquiry, larger)

    def are_the_last(count_in: Callable[[int], int]) -> bool:
        return other is not None and all(
            np.array_equal(one != 1, np.arange(len(one)) >= len(one) - count_in(len(one)))
            for one in (smallest, other)
        )

    block = _block_of_the_sum(inquiry, survey)
    if block and are_the_last(lambda length: length % block):
        return f"the last {str(inquiry.axes.summed).upper()} % {block} terms are {fate}"
    if inquiry.plan.operation.counts.sum_length(larger.shape) == 1:
        return None  # a lost term cannot be told from a lost output
    if are_the_last(lambda length: 1):
        return f"the last term is {fate}"
    if len(smallest) == 1:
        return None
    terms, verb = _numbered("term", np.flatnonzero(smallest != 1), len(smallest))
    return f"{terms} {verb} {fate}"


def _weights(inquiry: Inquiry, case: Case) -> Array | None:
    """How often each term is counted in the wrong outputs, if that accounts for their values."""
    mismatch = inquiry.mismatch(case)
    if mismatch is None:
        return None
    factoring = inquiry.plan.operation.contraction.factorings(case.shape)[0]
    draw = Draw(
        inquiry.plan.operation, case, inquiry.plan.arithmetic, factoring, np.random.default_rng(0)
    )
    weights = _counted(inquiry, draw, element=tuple(np.argwhere(mismatch.wrong)[0]))
    role = factoring.anchor_role
    factors = factoring.to_operands(_in_every_lane(draw, weights), np.ones(draw.partner_shape))
    weighted = widened(mismatch.problem.operands[role]) * factors[FACTORS.index(role)]
    return weights if mismatch.fits_operands(**{role: weighted}) else None


def _counted(inquiry: Inquiry, draw: Draw, element: tuple[int, ...]) -> Array:
    """Sum runs of ones, and halve each run that gives a wrong count in this element."""
    length = draw.factoring.length
    weights, pending = np.ones(length, np.int8), [(0, length)]
    for _ in range(_MOST_CALLS):
        if not pending or not inquiry.may_try(draw.case):
            break
        start, stop = pending.pop()
        surplus, middle = _surplus(inquiry, draw, element, slice(start, stop)), (start + stop) // 2
        if surplus in (start - stop, stop - start):
            weights[start:stop] = 2 if surplus.real > 0 else 0
        elif surplus and stop - start > 1:
            pending += [(start, middle), (middle, stop)]
    return weights


def _surplus(inquiry: Inquiry, draw: Draw, element: tuple[int, ...], run: slice) -> complex:
    picked = np.zeros(draw.factoring.length, np.int8)
    picked[run] = 1
    ones = np.ones(draw.partner_shape, np.int8)
    terms = Terms(_in_every_lane(draw, picked), ones, addend=np.zeros)
    problem = from_terms(draw, terms)
    result = inquiry.session.call(problem).result
    if result is None:
        return np.nan
    arithmetic, count = inquiry.plan.arithmetic, int(picked.sum())
    expected, got = problem.expect(arithmetic.formats.c), widened(result)[element]
    surplus = got - expected.value[element]
    if arithmetic.is_curved:
        slack = np.broadcast_to(expected.tolerance, result.shape)[element]
        values = expected.finished(expected.sums[element] * np.array([1, 0, 2]))
        fitting = np.array([0, -count, count])[np.abs(values - got) <= 2 * slack]
        surplus = fitting[0] if len(fitting) == 1 else np.nan
    # A narrow output's rounding can hide a term in a long run.
    is_hidden = not surplus and count > 2**arithmetic.result_bits
    return np.nan if is_hidden else complex(surplus)


def _in_every_lane(draw: Draw, by_place: Array) -> Array:
    return np.broadcast_to(by_place.reshape(draw.anchor_shape[1:]), draw.anchor_shape)


def region(inquiry: Inquiry, survey: Survey, mismatch: Mismatch) -> tuple[str, str] | None:
    """Its name, and the verb that goes with that: "is" or "are"."""
    if not (axes := inquiry.axes.output):
        return None
    if len(axes) == 1:
        return _lines(mismatch.wrong[:, None], "output", axes[0].upper(), survey.modulus(axes[0]))
    down, across = axes
    wrong = mismatch.wrong.reshape(mismatch.wrong.shape[-2:])  # Any batch has one matrix.
    rows = _lines(wrong, "row", down.upper(), survey.modulus(down))
    columns = _lines(wrong.T, "column", across.upper(), survey.modulus(across))
    if rows and columns:
        return f"the corner of {rows[0]} and {columns[0]}", "is"
    return rows or columns


def _lines(wrong: Array, noun: str, axis: str, block: int | None) -> tuple[str, str] | None:
    hit, size = np.flatnonzero(wrong.any(axis=1)), len(wrong)
    if block and hit[0] >= size - size % block:
        return f"the last {axis} % {block} {noun}s", "are"
    span = np.arange(hit[0], hit[-1] + 1)
    if len(span) < size * _MOST and len(hit) >= len(span) * _MOST:
        return _numbered(noun, span, size)
    return None


def _numbered(noun: str, places: Array, size: int) -> tuple[str, str]:
    """As in ("rows 8–11 of 0–11", "are")."""
    runs = np.split(places, np.flatnonzero(np.diff(places) > 1) + 1)
    texts = [str(run[0]) if len(run) == 1 else f"{run[0]}–{run[-1]}" for run in runs]
    listed = ", ".join(texts[:_MOST_RUNS]) + (", …" if len(texts) > _MOST_RUNS else "")
    noun, verb = (noun, "is") if len(places) == 1 else (f"{noun}s", "are")
    return f"{noun} {listed} of 0–{size - 1}", verb
