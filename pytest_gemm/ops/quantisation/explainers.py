"""Explains a wrong result by how the kernel has misread its quantised values or its scales.

A *guess* is a message, with the operands that a kernel with that bug would in effect have used. It
is reported only if those operands give every output that came back, in every call that is tried.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice, product

import numpy as np

from pytest_gemm.model.blocks import WHOLE, Blocks
from pytest_gemm.model.case import BIAS, FACTORS, SECOND
from pytest_gemm.model.dtypes import Array, Precision
from pytest_gemm.numerics.rounding import round_to, widened
from pytest_gemm.ops.epilogue.requantise import OUT_ZERO
from pytest_gemm.ops.experiments import Experiments, Explanation, Mismatch
from pytest_gemm.ops.interface import Convention
from pytest_gemm.ops.operation import Explainer, Operation
from pytest_gemm.ops.product.evidence import large_mismatches, with_random_data
from pytest_gemm.ops.quantisation.data import FULL_SIGNIFICANDS
from pytest_gemm.ops.quantisation.encoding import Quantisation, blocks_by_role, quantisation_of

Guess = tuple[str, dict[str, Array]]

_MOST_BLOCKS = 40  # Each of this many blocks gets guesses of its own.
_USUAL_DEPTHS = (16, 32, 64, 128, 256)


def _nan_from_a_zero_block(operation: Operation, experiments: Experiments) -> Explanation | None:
    """Explain a kernel that quantises A itself, and gives NaN only for a block of zeros."""
    if not (blocks := operation.declaration.quantises):
        return None
    dense_cases = experiments.plain_cases("scale-blocks")
    if len(dense_cases) < 2:
        return None
    dense = dense_cases[1]  # Its K has no ragged block.
    mismatch = experiments.mismatch(dense.but(data="zero-blocks"))
    if mismatch and np.isnan(mismatch.wrong_values).all() and experiments.fails(dense) is False:
        experiments.adopt(mismatch.case)
        message = "a block of A that is all zeros gives NaN, as a division by its scale would"
        return Explanation(message, notes=[f"the blocks are those of quantises={blocks}"])
    return None


def _misread_quantisation(operation: Operation, experiments: Experiments) -> Explanation | None:
    """Explain wrong values by other operands that would give them, or by another declaration."""
    message = _confirmed_guess(operation, experiments)
    failing = with_random_data(experiments.case)
    # A wrong declaration fails at most shapes. A rare bug could pass under another one by chance.
    shapes = [case.shape for case in experiments.plain_cases("scale-blocks")[:4]]
    failures = sum(bool(experiments.fails(failing.but(shape=shape), 1)) for shape in shapes)
    if 2 * failures >= len(shapes):
        for other in _other_declarations(operation):
            command = experiments.command_if_declared(other.declaration, failing, "scale-blocks")
            if command is not None:
                return Explanation(message or other.message, other.declaration, command=command)
    return Explanation(message) if message else None


EXPLAINERS = (
    Explainer("data", _nan_from_a_zero_block),
    Explainer("quantisation", _misread_quantisation),
)


def _other_declarations(operation: Operation) -> Iterator[Convention]:
    """Yield other values of the keys whose mistakes may not show on a first, tiny call."""
    declared = operation.declaration
    if declared.pack:
        order = "high" if declared.pack == "low" else "low"
        yield Convention(
            {"pack": order}, f"it takes the first value of a byte from the {order} bits"
        )
    for factor in FACTORS:
        parts = {role for role in blocks_by_role(operation) if role[0] == factor}
        for roles in filter(
            None, dict.fromkeys(map(frozenset, (parts, {factor}, parts | {factor})))
        ):
            transposed = ",".join(sorted(roles ^ set(declared.transposed or ()))) or "none"
            yield Convention(
                {"transposed": transposed}, f"it is correct with transposed={transposed}"
            )
        key = f"{factor}_scale"
        if scale := getattr(declared, key):
            sizes = {(scale.lines or 1, depth) for depth in _USUAL_DEPTHS}
            sizes |= {(1, WHOLE), (WHOLE, WHOLE), (1, scale.depth), (scale.depth, scale.depth)}
            for lines, depth in sorted(sizes - {scale[1:]}):
                blocks = str(Blocks(scale.dtype, lines, depth))
                yield Convention({key: blocks}, f"its blocks of scales are those of {key}={blocks}")


def _confirmed_guess(operation: Operation, experiments: Experiments) -> str | None:
    """Return a guess that holds at two shapes. At one alone, block 3 may also be the last block."""
    shapes = [case.shape for case in experiments.plain_cases("scale-blocks")[:2]]
    pairs = list(islice(large_mismatches(operation, experiments, shapes), 2))
    mismatches = list(chain(*pairs))
    if mismatches:  # The plain scales of A and B may be equal, and so be confused.
        other_scales = mismatches[0].case.but(data="scale-bits", variant=FULL_SIGNIFICANDS)
        if on_other_scales := experiments.mismatch(other_scales, draws=1):
            mismatches.append(on_other_scales)
    fitting: list[str] | None = None
    for mismatch in mismatches:
        guesses = (guess for guess in _guesses(mismatch) if fitting is None or guess[0] in fitting)
        if not (
            fitting := [message for message, changed in guesses if _explains(mismatch, changed)]
        ):
            return None
    return fitting[0] if fitting else None


def _explains(mismatch: Mismatch, changed: dict[str, Array]) -> bool:
    """Return whether the kernel's result would be correct for these changed operands."""
    if not all(np.isfinite(values).all() for values in changed.values()):
        return False
    problem = replace(mismatch.problem, operands=mismatch.problem.operands | changed)
    wrong = problem.expect(problem.arithmetic.dtypes.c).wrong
    # Many mistakes make tiny scales vanish, so a guess that zeros fit is no evidence of one.
    return bool(wrong(np.zeros_like(mismatch.result)).any() and not wrong(mismatch.result).any())


def _guesses(mismatch: Mismatch) -> Iterator[Guess]:
    """Yield each guess, those that change the most first."""
    encodings = [quantisation_of(mismatch.problem.operation, role) for role in FACTORS]
    parts = [(encoding, part) for encoding in encodings for part in encoding.parameters.arrays]
    for encoding in encodings:
        yield from _about_stored_values(mismatch, encoding)
    if (zero := mismatch.problem.operands.get(OUT_ZERO)) is not None:
        yield "the result is rounded down, not to the nearest", {OUT_ZERO: zero - 0.5}
        yield "the zero point of the result is dropped", {OUT_ZERO: 0 * zero}
    for encoding, part in parts:
        yield from _about_arithmetic(mismatch, encoding, part)
    for encoding, part in parts:
        yield from _about_indexing(mismatch, encoding, part)


def _about_stored_values(mismatch: Mismatch, encoding: Quantisation) -> Iterator[Guess]:
    """Yield the guesses about how a factor's stored values and zero points are read."""
    factor = encoding.factor.role
    problem, name = mismatch.problem, factor.upper()
    values, dtype = problem.operands[factor], getattr(problem.arithmetic.dtypes, factor)
    if encoding.declaration.pack and dtype.value_bits in (2, 4):
        axis, per_byte = encoding.k_axis, 8 // dtype.value_bits
        length = values.shape[axis]
        padded = np.concatenate([values, np.zeros_like(values.take([0] * per_byte, axis))], axis)
        message = (
            "the nibbles of {} are swapped"
            if per_byte == 2
            else "each byte of {} is read backwards"
        )
        yield message.format(name), {factor: padded.take(np.arange(length) ^ (per_byte - 1), axis)}
    if not dtype.is_integer or dtype.levels:
        return
    wide, sign_bit = values.astype(np.int32), 2 ** (dtype.bits - 1)
    if dtype.is_unsigned:
        yield (
            f"the quantised values of {name} are read as signed",
            {factor: (wide ^ sign_bit) - sign_bit},
        )
    else:
        yield (
            f"the quantised values of {name} are read as unsigned, with no sign extension",
            {factor: wide % (2 * sign_bit)},
        )
    zero = encoding.expanded_parts(problem.case.shape, problem.operands, np.int32)["zero"]
    if np.any(zero):
        yield f"the zero point of {name} is dropped", {factor: wide + zero}
        yield f"the zero point of {name} is added, not subtracted", {factor: wide + 2 * zero}
        yield f"the zero point of {name} is one too large", {factor: wide - 1}
        yield f"the zero point of {name} is one too small", {factor: wide + 1}


def _about_arithmetic(mismatch: Mismatch, encoding: Quantisation, part: str) -> Iterator[Guess]:
    """Yield the guesses about the arithmetic that is done with scales or offsets."""
    role = encoding.role_of(part)
    label = mismatch.problem.operation.operands[role].label
    problem = mismatch.problem
    values = widened(problem.operands[role])
    if part == "offset":
        yield f"{label} are dropped", {role: 0 * values}
        yield f"{label} are subtracted", {role: -values}
    if part != "scale":
        return
    for misuse, power in (("ignored", 0), ("applied twice", 2), ("divided by", -1)):
        if power >= 0 or values.all():
            yield f"{label} are {misuse}", {role: values**power}
    if (values < 0).any():
        yield f"{label} lose their signs", {role: abs(values)}
    for bits, name in ((8, "bf16"), (11, "f16")):
        if (rounded := round_to(values, Precision(bits))).tobytes() != values.tobytes():
            yield f"{label} are rounded to {name}", {role: rounded}
    if BIAS in problem.case.given and not encoding.declaration.grouped and role[0] == SECOND:
        aligned = encoding.aligned(part, problem.case.shape, values)
        by_column = encoding.expanded(encoding.parameters.arrays[part], problem.case.shape, aligned)
        if by_column.shape[encoding.k_axis] == 1:
            scaled = widened(problem.operands["bias"]) * by_column.ravel()
            yield f"the bias is added before {label} are applied", {"bias": scaled}


def _about_indexing(mismatch: Mismatch, encoding: Quantisation, part: str) -> Iterator[Guess]:
    """Yield the guesses about which block's scale, zero point or offset is used."""
    role = encoding.role_of(part)
    label = mismatch.problem.operation.operands[role].label
    factor, shape, passed = role[0], mismatch.case.shape, mismatch.problem.operands[role]
    aligned, along = encoding.aligned(part, shape, passed), encoding.k_axis
    noun = part.replace("zero", "zero point")
    if passed.ndim > 1 and min(passed.shape[-2:]) > 1:
        misread = passed.reshape(*passed.shape[:-2], *passed.shape[:-3:-1]).mT
        yield f"{label} are read transposed", {role: misread}
    lines = "row" if factor != SECOND else "column"
    across = lines if encoding.parameters.arrays[part].lines == 1 else f"block of {lines}s"
    axes = {along: "block", encoding.line_axis: across} | ({0: "group"} if aligned.ndim > 2 else {})
    for axis, unit in axes.items():
        for message, taken in _mistaken_indices(unit, noun, aligned.shape[axis]):
            changed = encoding.passed(part, shape, aligned.take(taken, axis))
            yield f"in {factor.upper()}, {message}", {role: changed}


def _mistaken_indices(unit: str, noun: str, count: int) -> Iterator[tuple[str, Array]]:
    """Yield indexing bugs along an axis of `count` blocks, with the index that each block gets."""
    correct = np.arange(count)
    if count > 2:
        yield f"every {unit} takes the {noun} of the first", 0 * correct
        yield f"every {unit} takes the {noun} of the last", 0 * correct + count - 1
        for step, side in ((-1, "before"), (1, "after")):
            for taken in ((correct + step).clip(0, count - 1), (correct + step) % count):
                yield f"each {unit} takes the {noun} of the one {side}", taken
    if count > 1:
        yield f"the last {unit} takes the {noun} of the one before", correct.clip(0, count - 2)
    for index, step in product(range(min(count, _MOST_BLOCKS)), (-1, 1)):
        if 0 <= index + step < count:
            message = f"{unit} {index} takes the {noun} of {unit} {index + step}"
            yield message, np.where(correct == index, index + step, correct)
