"""Codes and scales for a quantised product.

Codes are small and scales are powers of two, so the sum is exact whether a kernel dequantises
first, scales each block's sum, or takes the zero points off at the end.
"""

from collections.abc import Callable
from functools import partial
from math import ceil, log2, sqrt
from typing import NamedTuple

import numpy as np

from pytest_gemm.model.arithmetic import Arithmetic
from pytest_gemm.model.case import FACTORS, FIRST, OUTPUT, SECOND, Case
from pytest_gemm.model.formats import FORMATS, Array
from pytest_gemm.numerics.rounding import round_to
from pytest_gemm.ops.data import GENERATORS, NON_FINITE, SPECIAL_VALUES, exact
from pytest_gemm.ops.data.assembly import completed
from pytest_gemm.ops.data.draw import Draw
from pytest_gemm.ops.epilogue.requantise import OUT_SCALE, OUT_ZERO
from pytest_gemm.ops.operation import Generator, Operation
from pytest_gemm.ops.problem import Problem, Rule
from pytest_gemm.ops.quantisation.encoding import blocks_by_role, quantisation_of
from pytest_gemm.ops.quantisation.factor import Factor, Sizes

_USUAL_EXPONENT = -3  # of the smallest scale
_LARGE_WORK = 2**18  # past which scales start at 1, so that a checksum can judge the result
_LARGEST_BENT_SUM = 4
_RAISED = 2**8  # scales that fall by as much are still normal in f16
_LEAST_IN_F16 = -14  # of its normal exponents
_PLANTED = {"nan": np.nan, "inf": np.inf}


class Drawn(NamedTuple):
    operands: dict[str, Array]  # the factors and their companions
    rule: Rule
    units: tuple[float, float]
    addend_unit: float


_LARGEST_FIRST = [
    *(Sizes(largest, 3) for largest in (exact.LARGEST, 3, 2)),
    *(Sizes(largest, count, False) for largest, count in ((3, 3), (2, 3), (1, 3), (1, 2))),
]


def generators_for(operation: Operation) -> dict[str, Generator]:
    """Return the generators of a quantised product, under the usual names where there are any."""
    makers = _MAKERS | (_WITH_SCALES if _scale_roles(operation) else {})
    if operation.declaration.quantises:
        makers["zero-blocks"] = _dense
    generators = {}
    for name, make in makers.items():
        generate = partial(_generate, make)
        if name in _DESCRIPTIONS:
            description, role, kind = _DESCRIPTIONS[name]
            generators[name] = Generator(generate, description, role, kind)
        else:
            generators[name] = GENERATORS[name]._replace(generate=generate)
    return generators


def _scale_roles(operation: Operation) -> list[str]:
    return [role for role in operation.operands.scales if role.endswith("_scale")]


def _generate(
    make: Callable[[Draw, Factor, Factor], Drawn | None],
    operation: Operation,
    case: Case,
    arithmetic: Arithmetic,
    rng: np.random.Generator,
) -> Problem | None:
    draw = Draw(operation, case, arithmetic, operation.contraction.factorings(case.shape)[0], rng)
    non_finite = planted(draw)
    if non_finite and not non_finite[0]:
        return None
    if (drawn := make(draw, Factor(draw, FIRST), Factor(draw, SECOND))) is None:
        return None
    if operation.declaration.out_scale:
        drawn.operands.update(_of_the_output(draw, drawn.operands))
    operands = completed(draw, drawn.operands, None, drawn.addend_unit, non_finite)
    problem = Problem(
        operation, arithmetic, case, operands, drawn.rule, bool(non_finite), drawn.units
    )
    is_exact = operation.generators[case.data].is_integer and not operation.declaration.quantises
    if is_exact and not arithmetic.is_integer:
        problem.has_small_integers = arithmetic.exact_sum_limit < 2**24
    return problem


def _fitting(draw: Draw, a: Factor, b: Factor) -> tuple[Sizes, int]:
    """The largest numbers whose sums are exact, and show a lost term; and how many terms fit."""
    arithmetic, room = draw.arithmetic, exact.room(draw)
    room = min(room, 2**18) if a.own else room  # where the sums are not quite exact
    shown = 2.0 ** min(arithmetic.result_bits + 1, 40)
    for sizes in _LARGEST_FIRST:
        each = a.typical(sizes) * b.typical(sizes)
        most = shown / each if a.is_positive and b.is_positive else (shown / each) ** 2
        raw = a.raw(sizes) * b.raw(sizes)
        if a.is_shifted:  # a term that is thinned out would still have a code, in a sum of integers
            raw = (
                a.largest(sizes) * a.ratio(sizes) * b.raw(sizes)
                if sizes == _LARGEST_FIRST[-1]
                else raw
            )
        if (terms := int(min(max(most, 4), room / raw))) >= draw.case.shape["k"]:
            break
    return sizes, max(terms, 1)


def _thinned(a: Factor, values: Array, most: int) -> Array:
    """Staggered, so that rows cover each other's gaps. A kernel's own blocks go or stay whole."""
    length, lines = a.shape["k"], values if a.encoding.k_axis == -1 else values.mT
    if length > most:
        run = a.own.depth if a.own and 0 < a.own.depth < length else 1
        step = -(-length // most)
        from_the_end = (-(-length // run) - 1 - np.arange(length) // run) % step
        lines *= (
            from_the_end == np.arange(len(lines))[:, None] * -(-step // max(len(lines), 1)) % step
        )
    return values


def _dense(draw: Draw, a: Factor, b: Factor) -> Drawn | None:
    case, arithmetic = draw.case, draw.arithmetic
    sizes, terms = _fitting(draw, a, b)
    of_a, of_b = _thinned(a, a.small(sizes), terms), b.small(sizes)
    if case.data == "zero-blocks":
        if not a.own:
            return None
        of_a *= a.encoding.expanded(a.own, case.shape, a.steps(a.own, 3) != case.variant % 3)
    is_large = (
        draw.operation.counts.multiply_adds(case.shape) >= _LARGE_WORK
        and arithmetic.formats.c.bits >= 24
    )
    exponents = [(0 if is_large else _USUAL_EXPONENT) * bool(one.scale) for one in (a, b)]
    if arithmetic.is_curved:
        typical = a.typical(sizes) * b.typical(sizes) * sqrt(max(min(terms, case.shape["k"]), 1))
        exponents = _lowered(draw, a, b, ceil(log2(2 * typical / _LARGEST_BENT_SUM)))
    operands = a.encoded(of_a, sizes, exponents[0]) | b.encoded(of_b, sizes, exponents[1])
    if not (a.scale or a.format.is_integer) and exponents[0]:
        operands[FIRST] = of_a * np.float32(2.0 ** exponents[0])
    units = 2.0 ** exponents[0], 2.0 ** exponents[1]
    return Drawn(operands, Rule.EXACT, units, units[0] * units[1])


def _lowered(draw: Draw, a: Factor, b: Factor, wanted: int) -> list[int]:
    """Exponents for the factors that add up to -`wanted`, as far as they stay normal."""
    least, exponents = draw.arithmetic.operand_exponents[0], []
    wanted = min(max(wanted, 0), -least - 2)
    for one, share in ((b, -(-wanted // 2)), (a, wanted)):
        stored = one.coding.scale.format if one.coding.scale else one.format
        is_free = one.scale or (
            one is a and one.format.dtype.itemsize > 1 and not one.format.is_integer
        )
        exponents.append(max(-min(share, wanted), stored.precision.min_exponent) if is_free else 0)
        wanted += exponents[-1]
    return exponents[::-1]


def _extremes(draw: Draw, a: Factor, b: Factor) -> Drawn | None:
    """Whole codes over all their range (variant 0), at its top (1), bottom (2), and both (3)."""
    if not b.format.is_integer or b.format.levels:
        return None
    sizes, variant = Sizes(1, 2), draw.case.variant
    of_a, most = a.small(sizes), 2**b.format.bits * b.ratio(sizes) * (2 if b.is_shifted else 1)
    is_whole = a.format.is_integer and not a.format.levels
    most *= (
        2**a.format.bits * a.ratio(sizes) * (2 if a.is_shifted else 1) if is_whole else a.raw(sizes)
    )
    room = 2**30 if draw.arithmetic.is_integer else exact.room(draw) // (16 if a.own else 1)
    if most > room:
        return None
    exponents = [_USUAL_EXPONENT * 2 * bool(one.scale) for one in (a, b)]
    kept = _thinned(a, of_a, int(room // most))
    operands = a.encoded(kept, sizes, exponents[0]) | b.encoded(b.small(sizes), sizes, exponents[1])
    for one in (a, b)[not is_whole :]:
        ends = int(one.format.least), int(one.format.largest)
        is_low = variant == 2 or (variant == 3 and one is b)
        codes = (
            draw.rng.integers(*ends, one.sizes, endpoint=True) if variant == 0 else ends[not is_low]
        )
        operands[one.role] = np.where(kept != 0 if one is a else True, codes, operands[one.role])
    units = 2.0 ** exponents[0], 2.0 ** exponents[1]
    if variant == 1 and _has_only_coded_weights(a, b) and draw.arithmetic.accumulate.bits >= 24:
        # The result is as before, and a sum that is not yet scaled overflows f16.
        operands[FIRST] = operands[FIRST] * np.float32(_RAISED)
        for role in {"b_scale", "b_offset"} & operands.keys():
            operands[role] = operands[role] / _RAISED
        units = _RAISED, units[1] / _RAISED
    return Drawn(operands, Rule.EXACT, units, units[0] * units[1])


def _has_only_coded_weights(a: Factor, b: Factor) -> bool:
    """Whole ones, under scales of two bytes or more."""
    has_wide_scales = bool(b.scale and b.scale.format.dtype.itemsize > 1)
    return _is_real(a) and not a.own and b.format.is_integer and has_wide_scales


def _signed_scales(draw: Draw, a: Factor, b: Factor) -> Drawn | None:
    """As in GGML's formats, where a scale has its largest weight's sign, and may be zero."""
    declared = draw.operation.declaration
    if not _has_only_coded_weights(a, b) or declared.activation or declared.out_scale:
        return None
    drawn = _dense(draw, a, b)
    assert drawn
    scales = drawn.operands["b_scale"]
    turns = np.arange(scales.size).reshape(scales.shape) + draw.case.draw
    drawn.operands["b_scale"] = scales * np.array([-1, 1, -1, 0, 1], np.float32).take(turns % 5)
    return drawn


def _selected(a: Factor, b: Factor, exponents: Array | int = _USUAL_EXPONENT) -> dict[str, Array]:
    """One term an output."""
    sizes, down = Sizes(3, 3), -a.peak.bit_length() + _USUAL_EXPONENT * (not a.own)
    return a.encoded(a.one_hot(), sizes, down) | b.encoded(b.small(sizes), sizes, exponents)


def _every_code(draw: Draw, a: Factor, b: Factor) -> Drawn | None:
    subject, partner = (a, b) if draw.case.data == "codes-a" else (b, a)
    if (subject.format.dtype.itemsize > 1 and not subject.own) or partner.coding.offset:
        return None
    operands = _selected(a, b)
    if subject is a:
        operands |= b.encoded(b.one_hot(), Sizes(1, 3), _USUAL_EXPONENT)
    if subject.own:
        return Drawn(operands | a.between_codes(), Rule.SELECTED, (1, 1), 1)
    operands[subject.role] = subject.every_code()
    if subject.coding.zero and not subject.coding.offset:
        role = f"{subject.role}_zero"
        operands[role] = subject.every_zero(operands[role].shape)
    is_exact = subject.format.is_integer and not subject.format.levels
    return Drawn(operands, Rule.EXACT if is_exact else Rule.SELECTED, (1, 1), 1)


def _scale_bits(draw: Draw, a: Factor, b: Factor) -> Drawn | None:
    """Scales with full significands (variant 0), or far apart (1)."""
    operands, scales = (
        _selected(a, b),
        [x for x in blocks_by_role(draw.operation) if x.endswith("scale")],
    )
    for role in scales:
        precision, sizes = (
            blocks_by_role(draw.operation)[role].format.precision,
            operands[role].shape,
        )
        low, high = draw.arithmetic.operand_exponents
        high = min(
            high,
            draw.arithmetic.formats.c.precision.max_exponent
            if not draw.arithmetic.formats.c.is_integer
            else high,
        )
        reach = min(min(-low - 4, high - 6) // len(scales), -precision.min_exponent - 3, 20)
        powers = np.ldexp(1.0, draw.rng.integers(-reach, reach + 1, sizes))
        factors = (
            powers if draw.case.variant else round_to(draw.rng.uniform(1, 2, sizes), precision)
        )
        operands[role] = operands[role] * factors
        if (offset := role.replace("scale", "offset")) in operands:
            operands[offset] = operands[offset] * factors
    return Drawn(operands, Rule.SELECTED, (1, 1), 1) if scales else None


def _subnormal_scales(draw: Draw, a: Factor, b: Factor) -> Drawn | None:
    """Of A (variant 1) or B: in their own format, or in that of f16 activations."""
    subject = a if draw.case.variant else b
    blocks, role = subject.coding.scale, f"{subject.role}_scale"
    if not blocks or subject.coding.offset:
        return None
    operands, precision = _selected(a, b), blocks.format.precision
    if precision.min_exponent >= _LEAST_IN_F16:
        bits = min(precision.bits - 1, 3)
        steps = draw.rng.integers(1, 2**bits, operands[role].shape)
        operands[role] = steps * 2.0 ** (precision.min_exponent - bits)
    elif blocks.format.name == "e8m0" and draw.arithmetic.multiply.min_exponent == _LEAST_IN_F16:
        operands[role] = np.full(operands[role].shape, 2.0 ** (_LEAST_IN_F16 - 1))
    else:
        return None
    if _is_real(a):
        operands[FIRST] = operands[FIRST] * np.float32(_RAISED)
    return Drawn(operands, Rule.SELECTED, (1, 1), 1)


def _outliers(draw: Draw, a: Factor, b: Factor) -> Drawn | None:
    """Activations of one sign, so large that a few of them overflow a sum in f16."""
    is_wide = draw.arithmetic.accumulate.bits >= 24 and draw.arithmetic.operand_exponents[1] > 13
    if not (_is_real(a) and b.scale and is_wide) or draw.arithmetic.activation:
        return None
    lowest = max(b.scale.format.precision.min_exponent + 1, -12)
    largest = np.ldexp(a.peak or 1, 13 - (a.peak or 1).bit_length())
    operands = b.encoded(b.small(Sizes(3, 2)), Sizes(3, 2), lowest)
    return Drawn(operands | {FIRST: np.full(a.sizes, largest)}, Rule.BOUNDED, (1, 1), 1)


def _faint(draw: Draw, a: Factor, b: Factor) -> Drawn | None:
    """Activations whose own scale is small, though still normal in f16."""
    if not (a.own and b.scale) or draw.arithmetic.activation:
        return None
    sizes, terms = _fitting(draw, a, b)
    of_a, of_b = _thinned(a, a.small(sizes), terms), b.small(sizes)
    operands = a.encoded(of_a, sizes, _LEAST_IN_F16 + 1) | b.encoded(of_b, sizes, 4)
    units = 2.0 ** (_LEAST_IN_F16 + 1), 2.0**4
    return Drawn(operands, Rule.EXACT, units, units[0] * units[1])


def _is_real(a: Factor) -> bool:
    return not (a.coding.scale or a.format.is_integer) and a.format.dtype.itemsize > 1


def _activation_range(draw: Draw, a: Factor, b: Factor) -> Drawn:
    operands = _selected(
        a, b, -2 + 2 * (draw.case.draw % 3) + 3 * bool(a.coding.scale) * (draw.case.draw % 2)
    )
    if not (a.scale or a.format.is_integer):
        sizes = list(a.sizes)
        sizes[a.encoding.k_axis] = 1
        steps = np.ldexp(draw.rng.integers(4, 8, sizes) / 4, draw.rng.integers(-3, 4, sizes))
        operands[FIRST] = operands[FIRST].astype(np.float32) * steps
    return Drawn(operands, Rule.EXACT, (1, 1), 1)


def _normal(draw: Draw, a: Factor, b: Factor) -> Drawn | None:
    """As a model's: codes of any size, and scales that bring their values to about 1."""
    if a.own or draw.arithmetic.is_integer:
        return None
    operands: dict[str, Array] = {}
    for one in (a, b):
        stored = one.format
        values: Array = draw.rng.standard_normal(one.sizes, np.float32)
        size = 1 if stored.levels else min(stored.largest, 64) / 3 if one.scale else 1
        operands |= one.encoded(one.small(Sizes(1, 2)), Sizes(1, 2), -ceil(log2(max(size, 1))))
        if stored.is_integer:
            values = np.rint(
                values * max(size / (1 + one.is_shifted), 2)
                + (stored.least + stored.largest + 1) / 2
            )
        else:
            values = np.where(abs(values) < 2**-6, 1, values) * size
        operands[one.role] = values.clip(stored.least, stored.largest)
    for role in (x for x in blocks_by_role(draw.operation) if x.endswith("scale")):
        precision = blocks_by_role(draw.operation)[role].format.precision
        operands[role] = operands[role] * round_to(
            draw.rng.uniform(1, 2, operands[role].shape), precision
        )
    return Drawn(operands, Rule.BOUNDED, (1, 1), 1)


def _of_the_output(draw: Draw, operands: dict[str, Array]) -> dict[str, Array]:
    """A scale that spreads the sums over a whole output's range. On odd draws, many lie past it."""
    operation, formats, shape = draw.operation, draw.arithmetic.formats, draw.case.shape
    typed = {
        x: one.astype(operation.operands[x].dtype(formats).dtype) for x, one in operands.items()
    }
    sizes = [
        float(np.square(one, dtype=np.float64).mean()) if one.size else 1
        for one in (quantisation_of(operation, role).decode(shape, typed) for role in FACTORS)
    ]
    typical = sqrt(max(shape["k"], 1) * sizes[0] * sizes[1]) or 1
    wanted = min(formats.c.largest, 127) / (1 if draw.case.draw % 2 else 4)
    scale = {
        OUT_SCALE: np.array([0.75 * 2.0 ** round(log2(typical / wanted))])
    }  # thirds must round
    middle = int(formats.c.least + formats.c.largest + 1) // 2
    return scale | (
        {OUT_ZERO: draw.rng.integers(middle - 7, middle + 7, 1)}
        if OUT_ZERO in operation.operands
        else {}
    )


def planted(draw: Draw) -> tuple[str, float] | None:
    """The role and the value, for data with NaN or infinity. The role is empty if it cannot be."""
    name, _, role = draw.case.data.partition("-")
    if name not in _PLANTED:
        return None
    operation, formats = draw.operation, draw.arithmetic.formats
    if role == "scale":
        scales = [role for role in _scale_roles(operation) if role != OUT_SCALE]
        role = scales[draw.case.draw % len(scales)] if scales else ""
    role = draw.addends[0].role if role == OUTPUT else role
    stored = operation.operands[role].dtype(formats) if role else FORMATS["i8"]
    is_waived = formats.c.is_integer or (role == FIRST and operation.declaration.quantises)
    can_hold = not (stored.is_integer or stored.code_bits)
    can_hold &= name == "nan" or (stored.has_infinity and formats.c.has_infinity)
    return role if can_hold and not is_waived else "", _PLANTED[name]


_MAKERS: dict[str, Callable[[Draw, Factor, Factor], Drawn | None]] = {
    **dict.fromkeys(("integers", "ones", "wide", *NON_FINITE), _dense),
    "extremes": _extremes,
    "codes-a": _every_code,
    "codes-b": _every_code,
    "activation": _activation_range,
    "normal": _normal,
    "noise": _normal,
}
_WITH_SCALES = {
    "nan-scale": _dense,
    "scale-bits": _scale_bits,
    "scale-signs": _signed_scales,
    "subnormal-scales": _subnormal_scales,
    "outliers": _outliers,
    "faint": _faint,
}
# The description, role and kind of each generator that a plain product lacks or files otherwise.
_DESCRIPTIONS = {
    "extremes": ("extreme integers", "", "quantisation"),
    "codes-a": ("every code of {}", FIRST, "quantisation"),
    "codes-b": ("every code of {}", SECOND, "quantisation"),
    "nan-scale": ("NaN in a scale", "", SPECIAL_VALUES),
    "scale-bits": ("scales with full significands, or far apart", "", "quantisation"),
    "scale-signs": ("scales that are negative or zero", "", "quantisation"),
    "subnormal-scales": ("subnormal scales", "", "quantisation"),
    "outliers": ("large activations of one sign", "", "quantisation"),
    "faint": ("small activations", "", "quantisation"),
}
