"""Finds a finding's `if intended` line: the declaration that makes its case unsupported.

A declaration is first proposed from what the failure needs. It is printed only once the kernel has
passed fresh cases under it.
"""

from collections.abc import Iterable, Iterator
from itertools import takewhile
from random import Random

from pytest_gemm.cases.plan import Plan
from pytest_gemm.diagnosis.conditions import ShapeSurvey
from pytest_gemm.diagnosis.inquiry import Inquiry
from pytest_gemm.diagnosis.sampling import Sampler
from pytest_gemm.model.case import OUTPUT, Case
from pytest_gemm.model.declaration import EVERY_OPERAND
from pytest_gemm.model.declaration_syntax import parse_assignments
from pytest_gemm.model.symptom import Sign

# These are tried from the largest down, so that only one fails: a failure may cost a restart.
_BYTES = (512, 256, 128, 64, 32, 16, 8, 4)
_BLOCK_FAMILIES = ((256, 128, 64, 32, 16, 8, 4, 2), (96, 48, 24, 12, 6, 3))
_SPACINGS = ("padded", "strided", "reversed", "broadcast")
_FAILURES_TO_REFIT = 12
_FRESH_SHAPES, _FEWEST_FRESH_CALLS = 100, 12
# A limit on these axes can be written as three values, with a filler for an axis that has none.
_POSITIONAL_AXES = ("m", "n", "k")
_NO_LIMIT = {"multiple_of": "1", "max_shape": "any"}

Sizes = dict[str, int]  # by axis


def propose_declaration(inquiry: Inquiry, survey: ShapeSurvey | None) -> str:
    """Return the `KEY=VALUE` that would exclude a simplified failing case, or "" if none would."""
    case, plan = inquiry.case, inquiry.plan
    placements = inquiry.placements.values()
    if plan.operation.counts.is_empty(case.shape):
        empty_axes = [axis for axis, size in case.shape.lengths.items() if size == 0]
        return (
            _spell_limit(inquiry, "min_shape", dict.fromkeys(empty_axes, 1)) if empty_axes else ""
        )
    if "offset" in placements:
        return _fewest_bytes(inquiry, "alignment")
    if "end" in placements:
        return _fewest_bytes(inquiry, "overread")
    if inquiry.unusual_roles:
        return _working_layouts(inquiry)
    if inquiry.sign is Sign.RAISED and inquiry.session.passes(case.but(output="absent")):
        return _args_without_the_output(plan)
    return _shape_limit(inquiry, survey) if survey and plan.shapes.listed is None else ""


def confirm_declaration(inquiry: Inquiry, declaration: str, survey: ShapeSurvey | None) -> str:
    """Return the declaration if the kernel is correct under it, and otherwise ""."""
    if _is_correct_under(inquiry, declaration, survey):
        return declaration
    # Most kernels that need whole tiles also read C when beta is 0.
    may_read_c = "beta" in inquiry.plan.roles and not inquiry.plan.declaration.reads_c
    extended = f"{declaration} reads_c=true"
    return (
        extended if may_read_c and survey and _is_correct_under(inquiry, extended, survey) else ""
    )


def _is_correct_under(inquiry: Inquiry, declaration: str, survey: ShapeSurvey | None) -> bool:
    """Return whether the kernel passes fresh cases, and any failures that are still supported."""
    if "args" in parse_assignments(declaration.split()):
        return True  # That leaves only the calls without an output, which have been made already.
    plan = inquiry.plan.assigning(declaration)
    session, calls = inquiry.session.under(plan), 0
    for case in _cases_under(inquiry, plan, survey):
        if plan.cases.admits(case) and not inquiry.avoids(case) and inquiry.may_try(case):
            if session.run(case).failed:
                return False
            calls += 1
    return calls >= (_FEWEST_FRESH_CALLS if plan.shapes.listed is None else 1)


def _cases_under(inquiry: Inquiry, plan: Plan, survey: ShapeSurvey | None) -> Iterator[Case]:
    """Yield the known failures, then those and plain cases at fresh shapes inside the limits."""
    failed_cases = inquiry.first_case.but(bits=0), inquiry.case.but(bits=0)
    yield from failed_cases
    failing_shapes = survey.failing if survey else [inquiry.case.shape]
    parents = [plan.shapes.limits.fit(shape) for shape in failing_shapes]
    sampler, rng = Sampler(plan, parents[0], "declared"), Random(plan.settings.seed)
    drawn = (sampler.draw(parents) for _ in range(_FRESH_SHAPES))
    for shape in dict.fromkeys(plan.shapes.listed or drawn):
        plain = plan.cases.at(shape, output=rng.choice(plan.cases.outputs))
        role = rng.choice(_strided_roles_in(plan, plain))
        yield rng.choice(failed_cases).but(shape=shape)
        yield plain.laid_out({role: rng.choice(plan.layouts.of(role) or [plain.layouts[role]])})


def _strided_roles_in(plan: Plan, case: Case) -> list[str]:
    passed = plan.layouts.passed(case)
    return [role for role in plan.layouts.strided_roles if role in passed]


def _all_pass(inquiry: Inquiry, cases: Iterable[Case]) -> bool:
    return all(inquiry.may_try(case) and inquiry.session.passes(case) for case in cases)


def _args_without_the_output(plan: Plan) -> str:
    factors = plan.operation.operands.factors
    if plan.roles != {*factors, OUTPUT}:
        return ""
    return f"args={','.join(plan.operation.synonyms[role][0] for role in factors)}"


# Addresses and layouts


def _fewest_bytes(inquiry: Inquiry, key: str) -> str:
    """Return `alignment` or `overread` with the smallest value under which the case passes."""
    shapes = [inquiry.case.shape, *inquiry.plan.shapes.of("mixed")[:3]]
    cases = [inquiry.case.but(shape=shape) for shape in shapes]

    def is_enough(size: int) -> bool:
        return all(map(inquiry.session.declaring(**{key: size}).passes, cases))

    enough = list(takewhile(is_enough, _BYTES))
    return f"{key}={enough[-1]}" if enough else ""


def _working_layouts(inquiry: Inquiry) -> str:
    """Return `layouts` with those that pass. A declared layout may not even be refused."""
    plan = inquiry.plan
    base_orders = {layout.order for layout in plan.layouts.base.values()}
    if len(base_orders) > 1:
        return ""
    working = list(base_orders)
    for name in (*plan.operation.interface.orders, *_SPACINGS):
        wider = plan.declaring(layouts={EVERY_OPERAND: frozenset([*working, name])})
        is_a_candidate = name not in working and not wider.cases.admits(inquiry.case)
        if is_a_candidate and _all_pass(inquiry, _cases_in_layout(inquiry, wider, name)):
            working.append(name)
    return f"layouts={','.join(working)}"


def _cases_in_layout(inquiry: Inquiry, plan: Plan, name: str) -> Iterator[Case]:
    """Yield cases that give each operand in turn a memory order or a spacing."""
    for shape in [inquiry.case.shape, *plan.shapes.of("mixed")[:1]]:
        plain = plan.cases.at(shape, output=plan.cases.outputs[-1]).with_all(placement="inside")
        for role in _strided_roles_in(plan, plain):
            for layout in plan.layouts.of(role):
                if name in (layout.order, layout.spacing_family):
                    yield plain.with_one(role, order=layout.order, spacing=layout.spacing)


# Shapes


def _shape_limit(inquiry: Inquiry, survey: ShapeSurvey) -> str:
    """Return the first limit on shapes that excludes every failure, or "" if there is none."""
    geometry_defaults = inquiry.axes.geometry_defaults.items()
    without_geometry = [("max_shape", {axis: default}) for axis, default in geometry_defaults]
    for key, sizes in (*_limits_from_the_rule(survey), *without_geometry):
        if _excludes_the_bug(inquiry, survey, key, sizes):
            return _spell_limit(inquiry, key, sizes)
    may_search = survey.rule is None and inquiry.tile_axes and inquiry.is_cheap(inquiry.case)
    tiles = _search_tile_sizes(inquiry, survey) if may_search else {}
    return _spell_limit(inquiry, "multiple_of", tiles) if tiles else ""


def _limits_from_the_rule(survey: ShapeSurvey) -> Iterator[tuple[str, Sizes]]:
    """Yield each limit that contradicts one clause of the rule, as its key and its sizes."""
    if survey.tiles:
        yield "multiple_of", survey.tiles
    axes = survey.operation.shapes.axes.names
    clauses = [clause for clause in survey.region if clause.name in axes]
    for clause in clauses:
        if clause.is_ragged:
            yield "multiple_of", {clause.name: clause.modulus}
    for axis, relation, bound, modulus, _ in clauses:
        if isinstance(bound, int) and bound > 0 and not modulus:
            if relation == ">":
                yield "max_shape", {axis: bound}
            elif relation == "<" or (relation, bound) == ("==", 1):
                yield "min_shape", {axis: max(bound, 2)}


def _search_tile_sizes(inquiry: Inquiry, survey: ShapeSurvey) -> Sizes:
    """Return the smallest tiles on which the kernel is correct, or {} if there are none.

    The tile shrinks on all axes together, and then on each axis alone.
    """
    axes = inquiry.tile_axes

    def works(tiles: Sizes) -> bool:
        return _excludes_the_bug(inquiry, survey, "multiple_of", tiles)

    for blocks in _BLOCK_FAMILIES:
        cubes = list(takewhile(works, (dict.fromkeys(axes, block) for block in blocks)))
        if not cubes:
            continue
        tiles = cubes[-1]
        for axis in axes:
            if works(tiles | {axis: 1}):
                tiles = tiles | {axis: 1}
            else:
                smaller = [tiles | {axis: block} for block in blocks if block < tiles[axis]]
                tiles = [tiles, *takewhile(works, smaller)][-1]
        return {axis: block for axis, block in tiles.items() if block > 1}
    return {}


def _excludes_the_bug(inquiry: Inquiry, survey: ShapeSurvey, key: str, sizes: Sizes) -> bool:
    """Return whether a limit excludes every failure, and the nearest shapes inside it pass."""
    limited = inquiry.plan.declaring(**{key: _with_declared(inquiry, key, sizes)}).shapes
    if any(map(limited.accepts, survey.failing)):
        return False
    some_failures = survey.failing[:: max(len(survey.failing) // _FAILURES_TO_REFIT, 1)]
    nearest = filter(limited.accepts, map(limited.limits.fit, some_failures))
    # Rounded up to whole tiles, small shapes all become square, which hides a mix-up of M and N.
    fitted = limited.limits.fit(inquiry.case.shape)
    oblong = limited.fitted(fitted.resized({axis: 2 * fitted[axis]}) for axis in inquiry.tile_axes)
    shapes = dict.fromkeys([*nearest, *oblong, *limited.of("mixed")])
    return bool(shapes) and _all_pass(inquiry, (inquiry.case.but(shape=shape) for shape in shapes))


def _with_declared(inquiry: Inquiry, key: str, sizes: Sizes) -> Sizes:
    """Return a limit together with what the kernel already declares under the same key."""
    return {**getattr(inquiry.plan.declaration, key), **sizes}


def _spell_limit(inquiry: Inquiry, key: str, sizes: Sizes) -> str:
    """Return a limit as `multiple_of=1,1,8` or as `multiple_of=k:8`."""
    sizes = _with_declared(inquiry, key, sizes)
    if set(inquiry.tile_axes) == set(_POSITIONAL_AXES) and key in _NO_LIMIT:
        values = [str(sizes.get(axis, _NO_LIMIT[key])) for axis in _POSITIONAL_AXES]
    else:
        values = [f"{axis}:{size}" for axis, size in sizes.items()]
    return f"{key}={','.join(values)}"
