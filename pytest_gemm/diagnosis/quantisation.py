"""What a kernel has made of its codes, scales and groups.

A guess is other operands. It is stated only if they give every output that came back, each time.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice, product

import numpy as np

from pytest_gemm.diagnosis.inquiry import Explanation, Inquiry, Mismatch, mismatch_in
from pytest_gemm.model.case import FACTORS, SECOND, Case
from pytest_gemm.model.formats import Array, Precision
from pytest_gemm.model.shapes import Shape
from pytest_gemm.numerics.expectation import expect
from pytest_gemm.numerics.rounding import round_to, widened
from pytest_gemm.ops.grouped import Grouped
from pytest_gemm.ops.quantised.product import OUT_ZERO, SCALE_BLOCKS, Quantised
from pytest_gemm.runner.wording import rerun_as_asked

Guess = tuple[str, dict[str, Array]]
_FEWEST_OUTPUTS = 32
_MOST_BLOCKS = 40  # for each of which a guess is made
_MOST_ELEMENTS = 2**19


def of_codes_and_scales(inquiry: Inquiry) -> Explanation | None:
    operation = inquiry.plan.operation
    if not isinstance(operation, Quantised):
        return None
    message = _confirmed_guess(inquiry)
    failing = _with_varied_data(inquiry.case)
    is_pervasive = _fails_at_most_shapes(inquiry, failing)
    for other in operation.other_codings() if is_pervasive else ():
        plan = inquiry.plan.assigning(other.declaration)
        shapes = plan.fitted([failing.shape]) + plan.shapes(SCALE_BLOCKS)
        cases = [case for shape in shapes for case in (failing.but(shape=shape), plan.case(shape))]
        if inquiry.may_try(cases[0]) and all(map(inquiry.session.under(plan).passes, cases)):
            command = rerun_as_asked(inquiry.session.worker.target, plan.settings)
            return Explanation(message or other.message, other.declaration, command=command)
    return Explanation(message) if message else None


def _fails_at_most_shapes(inquiry: Inquiry, case: Case) -> bool:
    """As under a wrong declaration. A rare fault would pass under another by chance."""
    shapes = inquiry.plan.shapes(SCALE_BLOCKS)[:4]
    return 2 * sum(bool(inquiry.fails(case.but(shape=one), 1)) for one in shapes) >= len(shapes)


def of_zero_blocks(inquiry: Inquiry) -> Explanation | None:
    """If the kernel quantises A, and the rows that are NaN are those with a block of zeros."""
    plan = inquiry.plan
    if not (own := plan.operation.declaration.quantises):
        return None
    for shape in plan.shapes(SCALE_BLOCKS)[1:2]:
        dense, holed = plan.case(shape), plan.case(shape, data="zero-blocks")
        seen = mismatch_in(inquiry.failure(holed))
        if seen and np.isnan(seen.wrong_values).all() and inquiry.fails(dense) is False:
            inquiry.adopt(seen.case)
            message = "a block of A that is all zeros gives NaN, as a division by its scale would"
            return Explanation(message, notes=[f"the blocks are those of quantises={own}"])
    return None


def _with_varied_data(case: Case) -> Case:
    return case.but(data="integers") if case.data == "ones" else case


def _telling(inquiry: Inquiry, shapes: list[Shape]) -> Iterator[tuple[Mismatch, Mismatch]]:
    """Two draws each of failures with outputs enough that no guess is right by chance."""
    operation, case = inquiry.plan.operation, _with_varied_data(inquiry.case)
    wider = [
        case.shape._replace(m=max(case.shape.m, rows), n=max(case.shape.n, columns))
        for rows, columns in ((9, 9), (1, _FEWEST_OUTPUTS + 1))
    ]
    for shape in (*shapes, *inquiry.plan.fitted(wider)):
        if (
            operation.outputs(shape) >= _FEWEST_OUTPUTS
            and operation.elements(shape) <= _MOST_ELEMENTS
        ):
            draws: list[Case] = [case.but(shape=shape, draw=case.draw + 2 * one) for one in (0, 1)]
            first, second = (mismatch_in(inquiry.failure(one, draws=1)) for one in draws)
            if first and second:
                yield first, second


def _confirmed_guess(inquiry: Inquiry) -> str | None:
    """It holds at two shapes, if two fail: at one alone, block 3 may also be the last block."""
    pairs = list(islice(_telling(inquiry, inquiry.plan.shapes(SCALE_BLOCKS)[:2]), 2))
    fitting: list[str] | None = None
    for mismatch in chain(*pairs, *(_on_other_scales(inquiry, first) for first, _ in pairs[:1])):
        guesses = (one for one in _guesses(mismatch) if fitting is None or one[0] in fitting)
        if not (fitting := [words for words, changed in guesses if _gives(mismatch, changed)]):
            return None
    return fitting[0] if fitting else None


def _on_other_scales(inquiry: Inquiry, mismatch: Mismatch) -> list[Mismatch]:
    """Plain scales of A and B may be equal, and then one can be taken for the other."""
    seen = mismatch_in(inquiry.failure(mismatch.case.but(data="scale-bits", variant=0), draws=1))
    return [seen] if seen else []


def _gives(mismatch: Mismatch, changed: dict[str, Array]) -> bool:
    if not all(np.isfinite(one).all() for one in changed.values()):
        return False
    problem = replace(mismatch.problem, operands=mismatch.problem.operands | changed)
    wrong = expect(problem, problem.arithmetic.formats.c).wrong
    # Many mistakes make tiny scales vanish, so a guess that zeros fit is no evidence of one.
    return bool(wrong(np.zeros_like(mismatch.result)).any() and not wrong(mismatch.result).any())


def _guesses(mismatch: Mismatch) -> Iterator[Guess]:
    """The widest first."""
    operation = mismatch.problem.operation
    assert isinstance(operation, Quantised)
    for factor in FACTORS:
        yield from _of_codes(mismatch, operation, factor)
    if (zero := mismatch.problem.operands.get(OUT_ZERO)) is not None:
        yield "the result is rounded down, not to the nearest", {OUT_ZERO: zero - 0.5}
        yield "the zero point of the result is dropped", {OUT_ZERO: 0 * zero}
    for role in operation.blocks:
        yield from _of_values(mismatch, operation, role)
    for role in operation.blocks:
        yield from _of_places(mismatch, operation, role)


def _of_codes(mismatch: Mismatch, operation: Quantised, factor: str) -> Iterator[Guess]:
    problem, name = mismatch.problem, factor.upper()
    codes, stored = problem.operands[factor], getattr(problem.arithmetic.formats, factor)
    if operation.declaration.pack and stored.code_bits in (2, 4):
        axis, each = operation.depth_axis(factor), 8 // stored.code_bits
        length = codes.shape[axis]
        padded = np.concatenate([codes, np.zeros_like(codes.take([0] * each, axis))], axis)
        what = "the nibbles of {} are swapped" if each == 2 else "each byte of {} is read backwards"
        yield what.format(name), {factor: padded.take(np.arange(length) ^ (each - 1), axis)}
    if not stored.is_integer or stored.levels:
        return
    wide, top = codes.astype(np.int32), 2 ** (stored.bits - 1)
    if stored.is_unsigned:
        yield f"the codes of {name} are read as signed", {factor: (wide ^ top) - top}
    else:
        yield (
            f"the codes of {name} are read as unsigned, with no sign extension",
            {factor: wide % (2 * top)},
        )
    zero = operation.parts(factor, problem.case.shape, problem.operands, np.int32)["zero"]
    if np.any(zero):
        yield f"the zero point of {name} is dropped", {factor: wide + zero}
        yield f"the zero point of {name} is added, not subtracted", {factor: wide + 2 * zero}
        yield f"the zero point of {name} is one too large", {factor: wide - 1}
        yield f"the zero point of {name} is one too small", {factor: wide + 1}


def _of_values(mismatch: Mismatch, operation: Quantised, role: str) -> Iterator[Guess]:
    problem, label = mismatch.problem, operation.labels[role]
    values = widened(problem.operands[role])
    if role.endswith("offset"):
        yield f"{label} are dropped", {role: 0 * values}
        yield f"{label} are subtracted", {role: -values}
    if not role.endswith("scale"):
        return
    for fate, power in (("ignored", 0), ("applied twice", 2), ("divided by", -1)):
        if power >= 0 or values.all():
            yield f"{label} are {fate}", {role: values**power}
    if (values < 0).any():
        yield f"{label} lose their signs", {role: abs(values)}
    for bits, name in ((8, "bf16"), (11, "f16")):
        if (rounded := round_to(values, Precision(bits))).tobytes() != values.tobytes():
            yield f"{label} are rounded to {name}", {role: rounded}
    if "bias" in problem.case.given and not operation.declaration.grouped and role[0] == SECOND:
        beside = operation.beside(role, problem.case.shape, values)
        by_column = operation.spread(SECOND, operation.blocks[role], problem.case.shape, beside)
        if by_column.shape[operation.depth_axis(SECOND)] == 1:
            scaled = widened(problem.operands["bias"]) * by_column.ravel()
            yield f"the bias is added before {label} are applied", {"bias": scaled}


def _of_places(mismatch: Mismatch, operation: Quantised, role: str) -> Iterator[Guess]:
    factor, shape, passed = role[0], mismatch.case.shape, mismatch.problem.operands[role]
    beside, along = operation.beside(role, shape, passed), operation.depth_axis(factor)
    noun = role[2:].replace("zero", "zero point")
    if passed.ndim > 1 and min(passed.shape[-2:]) > 1:
        misread = passed.reshape(*passed.shape[:-2], *passed.shape[:-3:-1]).mT
        yield f"{operation.labels[role]} are read transposed", {role: misread}
    lines = "row" if factor != SECOND else "column"
    across = lines if operation.blocks[role].lines == 1 else f"block of {lines}s"
    axes = {along: "block", -3 - along: across} | ({0: "group"} if beside.ndim > 2 else {})
    for axis, unit in axes.items():
        for words, taken in _mistaken_indices(unit, noun, beside.shape[axis]):
            changed = operation.from_beside(role, shape, beside.take(taken, axis))
            yield f"in {factor.upper()}, {words}", {role: changed}


def _mistaken_indices(unit: str, noun: str, count: int) -> Iterator[tuple[str, Array]]:
    own = np.arange(count)
    if count > 2:
        yield f"every {unit} takes the {noun} of the first", 0 * own
        yield f"every {unit} takes the {noun} of the last", 0 * own + count - 1
        for step, side in ((-1, "before"), (1, "after")):
            for taken in ((own + step).clip(0, count - 1), (own + step) % count):
                yield f"each {unit} takes the {noun} of the one {side}", taken
    if count > 1:
        yield f"the last {unit} takes the {noun} of the one before", own.clip(0, count - 2)
    for place, step in product(range(min(count, _MOST_BLOCKS)), (-1, 1)):
        if 0 <= place + step < count:
            words = f"{unit} {place} takes the {noun} of {unit} {place + step}"
            yield words, np.where(own == place, place + step, own)


def of_groups(inquiry: Inquiry) -> Explanation | None:
    """If each wrong row is the right one for another group."""
    operation = inquiry.plan.operation
    if not isinstance(operation, Grouped) or inquiry.case.shape.groups == 1:
        return None
    for first, second in _telling(inquiry, [inquiry.first_case.shape]):
        taken = _groups_taken(first, operation) & _groups_taken(second, operation)
        rows = np.flatnonzero(first.wrong.any(axis=1))
        if (taken[rows].sum(axis=1) == 1).all():
            inquiry.adopt(first.case)
            return _worded(operation, first, rows, taken[rows].argmax(axis=1))
    return None


def _groups_taken(mismatch: Mismatch, operation: Grouped) -> Array:
    """For each row and group, whether the row would be right in that group."""
    shape, problem, fits = mismatch.case.shape, mismatch.problem, []
    for group in range(shape.groups):
        form = "+".join(str(shape.m * (one == group)) for one in range(shape.groups))
        moved = replace(problem, case=problem.case.but(shape=shape._replace(form=form)))
        fits.append(~expect(moved, problem.arithmetic.formats.c).wrong(mismatch.result).any(axis=1))
    return np.stack(fits, axis=1)


def _worded(operation: Grouped, mismatch: Mismatch, rows: Array, taken: Array) -> Explanation:
    shape = mismatch.case.shape
    ids, sizes = operation.ids(shape), np.array(operation.sizes(shape))
    own = ids[rows]
    example = f"at {operation.describe(shape)}, row {rows[0]} is in group {own[0]}"
    example += f", and meets the weights of group {taken[0]}"
    is_first = (rows == 0) | (ids[rows - 1] != own)
    if (taken == own - np.cumsum(sizes == 0)[own]).all():
        message = "an empty group shifts the groups after it"
    elif is_first.all() and ((taken == own - 1) | (taken == ids[rows - 1])).all():
        message = "a group's first row is given to the group before"
    else:
        message = "some rows meet the weights of another group"
    return Explanation(message, notes=[example])
