"""Takes away one feature of a failing case at a time. What cannot go names the kind of fault."""

from pytest_gemm.diagnosis.conditions import Survey
from pytest_gemm.diagnosis.inquiry import Inquiry
from pytest_gemm.model.case import ONCE, OUTPUT
from pytest_gemm.model.symptom import Sign
from pytest_gemm.ops.data import NON_FINITE, PLAIN
from pytest_gemm.runner.scenarios import SCENARIOS

SHAPE = "shape"  # stands for edge, size or geometry until the case has been shrunk

_KIND_OF_SIGN = {
    Sign.BAD_RESULT: "interface",
    Sign.INEXPRESSIBLE: "interface",
    Sign.HUNG: "hang",
    Sign.STRAY_ACCESS: "memory",
    Sign.RACE: "state",
    Sign.MODES_CHANGED: "state",
    Sign.RESULT_OVERWRITTEN: "state",
    Sign.BITS_DIFFER: "state",
}
_LARGEST_BLOCK = 8192
_LARGE_AXIS, _LARGE_WORK = 96, 2**22


def simplify(inquiry: Inquiry) -> None:
    for step in (_placements, _scalars, _mode_and_data, _scalars, _layouts, _forms, _empty_axes):
        step(inquiry)


def _placements(inquiry: Inquiry) -> None:
    if inquiry.adopt(inquiry.case.with_all(placement="inside")):
        return
    # Ending at a page also leaves an operand unaligned, which may be all that matters.
    inquiry.adopt(inquiry.case.with_all(placement="offset"))
    for role in inquiry.placements:
        inquiry.adopt(inquiry.case.with_one(role, placement="inside"))


def _mode_and_data(inquiry: Inquiry) -> None:
    if not SCENARIOS[inquiry.case.scenario].has_history:
        inquiry.adopt(inquiry.case.but(scenario=ONCE))
    inquiry.adopt(inquiry.case.but(route=""))
    # Integer data is judged exactly, which takes scalars of few bits.
    case = inquiry.case
    if case.data not in PLAIN:
        scalars = {"alpha": _short(case.alpha), "beta": _short(case.beta)}
        inquiry.adopt(case.but(data="integers", variant=0, bits=0, **scalars))


def _short(scalar: complex) -> complex:
    is_short = all((4.0 * part).is_integer() for part in (scalar.real, scalar.imag))
    return scalar if is_short else 2 + 1j if scalar.imag else 2


def _scalars(inquiry: Inquiry) -> None:
    plain = inquiry.plan.cases.at(inquiry.case.shape)
    for role in sorted(inquiry.case.given):
        inquiry.adopt(inquiry.case.but(given=inquiry.case.given - {role}))
    inquiry.adopt(inquiry.case.but(alpha=1))
    if inquiry.case.beta != plain.beta:
        without = inquiry.case.but(beta=plain.beta, output="poison" if plain.beta else "zero")
        if not inquiry.adopt(without):
            inquiry.adopt(inquiry.case.but(beta=1))
    if inquiry.case.output != "absent" and not inquiry.case.beta:
        absent = inquiry.case.but(output="absent")
        if not inquiry.adopt(absent):
            inquiry.adopt(inquiry.case.but(output="zero"))


def _layouts(inquiry: Inquiry) -> None:
    for role in inquiry.unusual_roles:
        base = inquiry.plan.layouts.base[role]
        if not inquiry.adopt(inquiry.case.with_one(role, order=base.order, spacing="dense")):
            inquiry.adopt(inquiry.case.with_one(role, spacing="dense"))
            inquiry.adopt(inquiry.case.with_one(role, order=base.order))


def _forms(inquiry: Inquiry) -> None:
    plainer = inquiry.plan.operation.shapes.simpler(inquiry.case.shape)
    any(inquiry.adopt(inquiry.case.but(shape=shape)) for shape in plainer)


def _empty_axes(inquiry: Inquiry) -> None:
    plan = inquiry.plan
    for axis, size in inquiry.case.shape.lengths.items():
        if size == 0:
            filled = inquiry.case.shape.resized({axis: plan.shapes.limits.nearest(axis, 1)})
            inquiry.adopt(inquiry.case.but(shape=filled))


def apparent_kind(sign: Sign) -> str:
    """With no experiment made."""
    return _KIND_OF_SIGN.get(sign, "edge" if sign is Sign.WRONG_VALUE else "crash")


def kind_of(inquiry: Inquiry) -> str:
    """For a case that has been simplified."""
    plan, case = inquiry.plan, inquiry.case
    placements = set(inquiry.placements.values())
    if plan.operation.counts.is_empty(case.shape):
        return "empty"
    if inquiry.sign in _KIND_OF_SIGN:
        return _KIND_OF_SIGN[inquiry.sign]
    if placements & {"start", "end"}:
        return "memory"
    if "offset" in placements:
        return "layout"
    if inquiry.sign in (Sign.CRASHED, Sign.RAISED):
        return "crash"
    if case.scenario != ONCE:
        return "layout" if case.aliasing and case.aliasing.role != OUTPUT else "state"
    if kind := plan.operation.generators[case.data].kind:
        return kind
    if not inquiry.failure(case.but(gaps="zero")):
        return "memory"
    if _scaling_features(inquiry):
        return "scaling"
    is_batched = 0 < plan.operation.shapes.batch_size(case.shape) <= _LARGEST_BLOCK
    return "layout" if inquiry.unusual_roles or is_batched else SHAPE


def _scaling_features(inquiry: Inquiry) -> list[str]:
    case, plain = inquiry.case, inquiry.plan.cases.at(inquiry.case.shape)
    in_use = {
        "alpha": case.alpha != 1,
        "beta": case.beta != plain.beta,
        "old-output": case.output in ("poison", "finite") and not case.beta,
    }
    return [*filter(in_use.get, in_use), *sorted(case.given.difference(inquiry.unusual_roles))]


def features(inquiry: Inquiry) -> str:
    """What a simplified case has that a plain call lacks, as in `a+beta`."""
    case = inquiry.case
    is_non_finite = case.data in NON_FINITE
    words = [
        *(f"{axis}-0" for axis, size in case.shape.lengths.items() if not size),
        *inquiry.unusual_roles,
        *(f"{role}-{placement}" for role, placement in inquiry.placements.items()),
        *_scaling_features(inquiry),
        "" if case.data in PLAIN else "non-finite" if is_non_finite else case.data,
        "" if case.scenario == ONCE else case.scenario,
        case.route,
    ]
    return "+".join(filter(None, words))


def shape_kind(inquiry: Inquiry, survey: Survey | None) -> str:
    """For a case that has been shrunk."""
    operation, shape = inquiry.plan.operation, inquiry.case.shape
    lengths = sorted(shape.lengths.values())
    region = survey.region if survey else ()
    ragged = any(clause.modulus and not clause.is_aligned for clause in region)
    if any(clause.is_aligned for clause in region) and not ragged:
        return "size"  # a path for round sizes, which have no edge
    if lengths[-1] > _LARGEST_BLOCK or operation.counts.multiply_adds(shape) > _LARGE_WORK:
        return "size"
    if lengths[-2] >= _LARGE_AXIS and not ragged and _is_a_threshold(inquiry):
        return "size"
    return "geometry" if shape.blames_geometry(ragged) else "edge"


def _is_a_threshold(inquiry: Inquiry) -> bool:
    """As against a fast path for round sizes, which one more on the longest axis leaves."""
    axis, size = max(inquiry.case.shape.sizes.items(), key=lambda entry: entry[1])
    larger = inquiry.case.shape.resized({axis: inquiry.plan.shapes.limits.nearest(axis, size + 1)})
    case = inquiry.case.but(shape=larger)
    return not inquiry.plan.cases.admits(case) or inquiry.failure(case) is not None
