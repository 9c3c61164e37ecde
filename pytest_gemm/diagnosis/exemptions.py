"""The declaration under which a failing case would not be sent, if the limit is intended."""

from collections.abc import Iterable, Iterator
from itertools import takewhile
from random import Random

from pytest_gemm.cases.plan import Plan
from pytest_gemm.diagnosis.conditions import Survey
from pytest_gemm.diagnosis.inquiry import Inquiry
from pytest_gemm.diagnosis.sampling import Sampler
from pytest_gemm.model.case import OUTPUT, Case
from pytest_gemm.model.declaration import EVERY_OPERAND
from pytest_gemm.model.symptom import Sign
from pytest_gemm.runner.session import Session

# From the largest down, so that only one is tried that fails: a failure may cost a restart.
_BYTES = (512, 256, 128, 64, 32, 16, 8, 4)
_BLOCK_FAMILIES = ((256, 128, 64, 32, 16, 8, 4, 2), (96, 48, 24, 12, 6, 3))
_SPACINGS = ("padded", "strided", "reversed", "broadcast")
_CONFIRMATIONS = 12
_FRESH, _FEWEST_FRESH = 100, 12  # shapes that are drawn, and calls without which nothing is claimed
_NO_LIMIT = {"multiple_of": "1", "max_shape": "any"}

Sizes = dict[str, int]


def exemption(inquiry: Inquiry, survey: Survey | None) -> str:
    case, operation = inquiry.case, inquiry.plan.operation
    placements = inquiry.placements.values()
    if operation.counts.is_empty(case.shape):
        zeros = [axis for axis, size in case.shape.lengths.items() if size == 0]
        return _written(inquiry, "min_shape", dict.fromkeys(zeros, 1)) if zeros else ""
    if "offset" in placements:
        return _margin(inquiry, "alignment")
    if "end" in placements:
        return _margin(inquiry, "overread")
    if inquiry.unusual_roles:
        return _working_layouts(inquiry)
    if inquiry.sign is Sign.RAISED and inquiry.session.passes(case.but(output="absent")):
        factors = ",".join(operation.synonyms[role][0] for role in operation.operands.factors)
        return (
            f"args={factors}" if inquiry.plan.roles == {*operation.operands.factors, OUTPUT} else ""
        )
    has_listed_shapes = inquiry.plan.shapes.listed is not None
    return _shape_limit(inquiry, survey) if survey and not has_listed_shapes else ""


def confirmed(inquiry: Inquiry, declaration: str, survey: Survey | None) -> str:
    """The declaration, or nothing. Most kernels for whole tiles also read C when beta is 0."""
    may_read_c = "beta" in inquiry.plan.roles and not inquiry.plan.declaration.reads_c
    tried = [declaration, *[f"{declaration} reads_c=true"] * (may_read_c and bool(survey))]
    return next((one for one in tried if holds_under(inquiry, one, survey)), "")


def holds_under(inquiry: Inquiry, declaration: str, survey: Survey | None) -> bool:
    """Whether the kernel, so declared, passes the failures that are left to it and fresh cases."""
    if declaration.startswith("args="):
        return True  # it leaves the calls with no output, which the suite has made already
    session = inquiry.session.under(inquiry.plan.assigning(declaration))
    tried = 0
    for case in _cases_under(inquiry, session.plan, survey):
        if session.plan.cases.admits(case) and not inquiry.avoids(case) and inquiry.may_try(case):
            if session.run(case).failed:
                return False
            tried += 1
    return tried >= (_FEWEST_FRESH if session.plan.shapes.listed is None else 1)


def _cases_under(inquiry: Inquiry, plan: Plan, survey: Survey | None) -> Iterator[Case]:
    failed = inquiry.first_case.but(bits=0), inquiry.case.but(bits=0)
    yield from failed
    failing = [
        plan.shapes.limits.fit(shape) for shape in (survey.failing if survey else [failed[1].shape])
    ]
    sampler, rng = Sampler(plan, failing[0], "declared"), Random(plan.settings.seed)
    drawn = (sampler.draw(failing) for _ in range(_FRESH))
    for shape in dict.fromkeys(plan.shapes.listed or drawn):
        plain = plan.cases.at(shape, output=rng.choice(plan.cases.outputs))
        role = rng.choice(
            [role for role in plan.layouts.strided_roles if role in plan.layouts.passed(plain)]
        )
        yield rng.choice(failed).but(shape=shape)
        yield plain.laid_out({role: rng.choice(plan.layouts.of(role) or [plain.layouts[role]])})


def _all_pass(inquiry: Inquiry, session: Session, cases: Iterable[Case]) -> bool:
    return all(inquiry.may_try(case) and session.passes(case) for case in cases)


def _margin(inquiry: Inquiry, key: str) -> str:
    shapes = [inquiry.case.shape, *inquiry.plan.shapes.of("mixed")[:3]]
    cases = [inquiry.case.but(shape=shape) for shape in shapes]

    def is_enough(size: int) -> bool:
        return all(map(inquiry.session.declaring(**{key: size}).passes, cases))

    enough = list(takewhile(is_enough, _BYTES))
    return f"{key}={enough[-1]}" if enough else ""


def _working_layouts(inquiry: Inquiry) -> str:
    """Declared layouts must work, so a refused one is left out like a wrong one."""
    plan = inquiry.plan
    orders = {layout.order for layout in plan.layouts.base.values()}
    if len(orders) > 1:
        return ""
    names = list(orders)
    for name in (*plan.operation.interface.orders, *_SPACINGS):
        wider = plan.declaring(layouts={EVERY_OPERAND: frozenset([*names, name])})
        is_candidate = name not in names and not wider.cases.admits(inquiry.case)
        if is_candidate and _all_pass(inquiry, inquiry.session, _using(inquiry, wider, name)):
            names.append(name)
    return f"layouts={','.join(names)}"


def _using(inquiry: Inquiry, plan: Plan, name: str) -> Iterator[Case]:
    for shape in [inquiry.case.shape, *plan.shapes.of("mixed")[:1]]:
        plain = plan.cases.at(shape, output=plan.cases.outputs[-1]).with_all(placement="inside")
        for role in filter(plan.layouts.passed(plain).__contains__, plan.layouts.strided_roles):
            for layout in plan.layouts.of(role):
                if name in (layout.order, layout.spacing_family):
                    yield plain.with_one(role, order=layout.order, spacing=layout.spacing)


def _shape_limit(inquiry: Inquiry, survey: Survey) -> str:
    for key, sizes in _limits_from_the_rule(survey):
        if _mends(inquiry, survey, key, sizes):
            return _written(inquiry, key, sizes)
    for sizes in ({name: value} for name, value in inquiry.axes.geometry_defaults.items()):
        if _mends(inquiry, survey, "max_shape", sizes):
            return _written(inquiry, "max_shape", sizes)
    if survey.rule is None and inquiry.tile_axes and inquiry.is_cheap(inquiry.case):
        sizes = _whole_tiles(inquiry, survey)
        return _written(inquiry, "multiple_of", sizes) if sizes else ""
    return ""


def _limits_from_the_rule(survey: Survey) -> Iterator[tuple[str, Sizes]]:
    if survey.tiles:
        yield "multiple_of", survey.tiles
    on_axes = [
        clause for clause in survey.region if clause.name in survey.operation.shapes.axes.names
    ]
    yield from (("multiple_of", {one.name: one.modulus}) for one in on_axes if one.is_ragged)
    for name, relation, value, modulus, _ in on_axes:
        if isinstance(value, int) and value > 0 and not modulus:
            if relation == ">":
                yield "max_shape", {name: value}
            elif relation == "<" or (relation, value) == ("==", 1):
                yield "min_shape", {name: max(value, 2)}


def _whole_tiles(inquiry: Inquiry, survey: Survey) -> Sizes:
    """The smallest block that mends it on all axes, and then on each axis alone."""

    def mends(sizes: Sizes) -> bool:
        return _mends(inquiry, survey, "multiple_of", sizes)

    for family in _BLOCK_FAMILIES:
        if cubes := list(takewhile(mends, (dict.fromkeys(inquiry.tile_axes, x) for x in family))):
            sizes = cubes[-1]
            for axis in inquiry.tile_axes:
                smaller = [sizes | {axis: block} for block in family if block < sizes[axis]]
                is_free = mends(sizes | {axis: 1})
                sizes = sizes | {axis: 1} if is_free else [sizes, *takewhile(mends, smaller)][-1]
            return {axis: block for axis, block in sizes.items() if block > 1}
    return {}


def _mends(inquiry: Inquiry, survey: Survey, key: str, sizes: Sizes) -> bool:
    """Whether this limit excludes every failure, and the nearest shapes inside it pass."""
    plan = inquiry.plan.declaring(**{key: {**getattr(inquiry.plan.declaration, key), **sizes}})
    if any(map(plan.shapes.accepts, survey.failing)):
        return False
    some = survey.failing[:: max(len(survey.failing) // _CONFIRMATIONS, 1)]
    nearest = (plan.shapes.limits.fit(shape) for shape in some)
    # Rounded up to whole tiles, small shapes all become square, which hides M taken for N.
    fitted = plan.shapes.limits.fit(inquiry.case.shape)
    oblong = plan.shapes.fitted(
        fitted.resized({axis: 2 * fitted[axis]}) for axis in inquiry.tile_axes
    )
    shapes = dict.fromkeys(
        [*filter(plan.shapes.accepts, nearest), *oblong, *plan.shapes.of("mixed")]
    )
    cases = [inquiry.case.but(shape=shape) for shape in shapes]
    return bool(cases) and _all_pass(inquiry, inquiry.session, cases)


def _written(inquiry: Inquiry, key: str, sizes: Sizes) -> str:
    sizes = {**getattr(inquiry.plan.declaration, key), **sizes}
    if set(inquiry.tile_axes) == set("mnk") and key in _NO_LIMIT:
        return f"{key}={','.join(str(sizes.get(axis, _NO_LIMIT[key])) for axis in 'mnk')}"
    return f"{key}={','.join(f'{axis}:{size}' for axis, size in sizes.items())}"
