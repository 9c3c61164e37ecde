"""Makes a failing shape smaller, by calling the kernel again.

Sizes are tried upwards: most of those calls pass, and a pass, unlike a crash, costs no restart.
"""

from collections.abc import Iterable

from pytest_gemm.cases.plan import Plan
from pytest_gemm.diagnosis.inquiry import Inquiry
from pytest_gemm.model.case import Case
from pytest_gemm.model.shapes import Shape

_SMALL, _SCANNED = 6, 72
_STEPS = tuple(2**power for power in reversed(range(13)))
_PARTS_FOR_A_CRASH = 48


def shrink(inquiry: Inquiry) -> bool:
    """True if it ended at a case that no step along one axis makes smaller."""
    if inquiry.plan.shapes.listed is not None:
        _shrink_among_listed(inquiry)
        return True
    while True:
        before = inquiry.case.shape
        sizes = before.sizes
        for axis in sorted(sizes, key=lambda axis: -abs(sizes[axis])):
            _shrink_axis(inquiry, axis)
        if inquiry.case.shape == before:
            _shrink_equal_axes(inquiry)
        if not inquiry.may_try(inquiry.case):
            return False
        if inquiry.case.shape == before:
            return True


def _shrink_among_listed(inquiry: Inquiry) -> None:
    work = inquiry.plan.operation.counts.multiply_adds
    for shape in sorted(inquiry.plan.shapes.listed or (), key=work):
        if work(shape) >= work(inquiry.case.shape) or _try(inquiry, shape):
            return


def _shrink_equal_axes(inquiry: Inquiry) -> None:
    """Together, since the failure may need them equal."""
    for sizes in (inquiry.case.shape.lengths, inquiry.case.shape.sizes):
        for size in sorted(set(sizes.values()), reverse=True):
            shape = inquiry.case.shape
            axes = [axis for axis in sizes if shape[axis] == size]
            smaller = (*range(1, min(size, _SMALL)), size // 2, size - 1)
            for one in smaller if len(axes) > 1 and size > 1 else ():
                if _try(inquiry, shape.shrunk(axes, one)):
                    break


def _shrink_axis(inquiry: Inquiry, axis: str) -> None:
    size = _size(inquiry, axis)
    if size < 0:
        _take_first(inquiry, axis, range(0, size, -1))
        return
    if _take_first(inquiry, axis, range(inquiry.case.shape.minimum(axis), min(size, _SMALL))):
        return
    if inquiry.is_cheap(inquiry.case):
        _take_first(inquiry, axis, range(_SMALL, min(size, _SCANNED)), draws=1)
    thresholds = (2**power + past for power in range(3, size.bit_length()) for past in (0, 1))
    _take_first(inquiry, axis, thresholds, draws=1)
    if size > _SMALL and _take_first(inquiry, axis, [_size(inquiry, axis) - 1]):
        _close_in(inquiry, axis, _PARTS_FOR_A_CRASH if inquiry.sign.is_fatal else 2)
    # Steps of a power of two keep the remainders on which a fault may depend.
    for step in _STEPS if inquiry.is_cheap(inquiry.case) else (64, 8, 2):
        if _size(inquiry, axis) - step >= _SMALL:
            _take_first(inquiry, axis, [_size(inquiry, axis) - step])


def _close_in(inquiry: Inquiry, axis: str, parts: int) -> None:
    """Find a threshold, by cutting the range that holds it into parts again and again."""
    passing = 0
    while (size := _size(inquiry, axis)) - passing > 1:
        sizes = range(passing, size, -(-(size - passing) // parts))
        _take_first(inquiry, axis, sizes[1:])
        passing = max((one for one in sizes if one < _size(inquiry, axis)), default=size)


def _size(inquiry: Inquiry, axis: str) -> int:
    return inquiry.case.shape.sizes[axis]


def _take_first(
    inquiry: Inquiry, axis: str, sizes: Iterable[int], draws: int | None = None
) -> bool:
    """Go on with the first of these sizes that is smaller and fails too."""
    smaller = (_smaller(inquiry.plan, inquiry.case, axis, size) for size in sizes)
    return any(shape and _try(inquiry, shape, draws) for shape in smaller)


def _smaller(plan: Plan, case: Case, axis: str, size: int) -> Shape | None:
    """Other axes may have to follow, as channels follow groups."""
    shape, tied = case.shape, {axis}
    pairs = (*plan.shapes.limits.equal, *_tied_by_aliasing(plan, case))
    for pair in pairs * 2:  # twice, for axes that are tied through a third
        if tied.intersection(pair):
            tied.update(pair)
    wanted = shape.shrunk(tied, plan.shapes.limits.nearest(axis, size))
    if not plan.shapes.accepts(wanted):
        wanted = plan.shapes.limits.fit(wanted)
    return wanted if _bulk(plan, wanted) < _bulk(plan, shape) else None


def _tied_by_aliasing(plan: Plan, case: Case) -> list[tuple[str, str]]:
    """Return the pairs of axes that must stay equal for two operands to share their memory."""
    if case.aliasing is None or case.aliasing.is_partial:
        return []
    own, owners = (plan.operation.operands[role].axes[-2:] for role in case.aliasing[:2])
    return list(zip(own, owners[::-1] if case.aliasing.is_transposed else owners, strict=False))


def _bulk(plan: Plan, shape: Shape) -> tuple[int, int]:
    """Geometry counts first: less padding is simpler, even if the image must grow for it."""
    sizes = {axis: abs(size) for axis, size in shape.sizes.items()}
    return sum(sizes[axis] for axis in plan.operation.shapes.axes.geometry), sum(sizes.values())


def _try(inquiry: Inquiry, shape: Shape, draws: int | None = None) -> bool:
    case = inquiry.case.but(shape=shape)
    return (
        inquiry.admits(case)
        and inquiry.may_try(case)
        and inquiry.adopt(case, same_sign=True, draws=draws)
    )
