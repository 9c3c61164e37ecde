"""Makes a failing shape smaller, by running the case again at other shapes.

What it claims: if `shrink` returns True, a whole round of attempts on every axis found no smaller
shape that fails. That is a local minimum, as in Hypothesis, and not always the global one. On a
cheap case every smaller size below 72 has been tried on each axis, so for the usual tile sizes the
result is the smallest on each axis with the others held fixed.

Invariants:

- The inquiry's case always fails. A smaller shape replaces it only if it fails with the same
  `Sign`, so a wrong value never shrinks into a crash.
- Every shape that is tried is inside the declared limits, and outside the regions of other known
  bugs. Where the user has listed shapes, only those are tried.
- Every step lowers `_complexity`, so shrinking ends. It also ends when the inquiry's limit does.

Failure is not monotonic in size: a bug at K % 8 != 0 fails at 9 and passes at 16. So bisection
alone would not do, and `_shrink_axis` makes several passes, the cheapest first. Each pass tries its
sizes upwards, because most of those calls pass and a pass, unlike a crash, costs no restart. To add
a pass, give `_adopt_first` another list of sizes; it keeps the invariants.

tests/diagnosis/test_explanations.py checks by brute force that no smaller size on one axis fails.
"""

from collections.abc import Iterable

from pytest_gemm.cases.plan import Plan
from pytest_gemm.diagnosis.inquiry import Inquiry
from pytest_gemm.model.case import Case
from pytest_gemm.model.shapes import Shape

_TINY = 6  # Every size below this is always tried.
_SCANNED = 72  # Every size below this is tried if the case is cheap.
_STEPS_IF_CHEAP = tuple(2**power for power in reversed(range(13)))
_STEPS_IF_EXPENSIVE = (64, 8, 2)
_PARTS_FOR_A_CRASH = 48  # A search in many parts needs more passes, and fewer crashes.


def shrink(inquiry: Inquiry) -> bool:
    """Adopt ever smaller failing shapes. Return False if the limit ended that early."""
    if inquiry.plan.shapes.listed is not None:
        _adopt_smallest_listed_shape(inquiry)
        return True
    while True:
        before = inquiry.case.shape
        for axis in sorted(before.sizes, key=lambda axis: -abs(before[axis])):
            _shrink_axis(inquiry, axis)
        if inquiry.case.shape == before:
            _shrink_equal_axes(inquiry)
        if not inquiry.may_try(inquiry.case):
            return False
        if inquiry.case.shape == before:
            return True


def _adopt_smallest_listed_shape(inquiry: Inquiry) -> None:
    work = inquiry.plan.operation.counts.multiply_adds
    for shape in sorted(inquiry.plan.shapes.listed or (), key=work):
        if work(shape) >= work(inquiry.case.shape) or _adopt_shape(inquiry, shape):
            return


def _shrink_equal_axes(inquiry: Inquiry) -> None:
    """Shrink the axes that have the same size together, since the bug may need them equal."""
    for sizes in (inquiry.case.shape.lengths, inquiry.case.shape.sizes):
        for size in sorted(set(sizes.values()), reverse=True):
            shape = inquiry.case.shape
            equal_axes = [axis for axis in sizes if shape[axis] == size]
            if len(equal_axes) < 2 or size <= 1:
                continue
            for smaller in (*range(1, min(size, _TINY)), size // 2, size - 1):
                if _adopt_shape(inquiry, shape.shrunk(equal_axes, smaller)):
                    break


def _shrink_axis(inquiry: Inquiry, axis: str) -> None:
    size = inquiry.case.shape[axis]
    if size < 0:  # Padding may be negative. It shrinks towards 0.
        _adopt_first(inquiry, axis, range(0, size, -1))
        return
    if _adopt_first(inquiry, axis, range(inquiry.case.shape.minimum(axis), min(size, _TINY))):
        return
    if inquiry.is_cheap(inquiry.case):
        _adopt_first(inquiry, axis, range(_TINY, min(size, _SCANNED)), draws=1)

    # A threshold in a kernel is usually a power of two, or one more.
    thresholds = (2**power + past for power in range(3, size.bit_length()) for past in (0, 1))
    _adopt_first(inquiry, axis, thresholds, draws=1)

    # If one less fails too, the bug probably begins at some other threshold.
    if size > _TINY and _adopt_first(inquiry, axis, [inquiry.case.shape[axis] - 1]):
        _search_threshold(inquiry, axis, _PARTS_FOR_A_CRASH if inquiry.sign.is_fatal else 2)

    # A step of a power of two keeps the remainders on which the bug may depend.
    for step in _STEPS_IF_CHEAP if inquiry.is_cheap(inquiry.case) else _STEPS_IF_EXPENSIVE:
        if (smaller := inquiry.case.shape[axis] - step) >= _TINY:
            _adopt_first(inquiry, axis, [smaller])


def _search_threshold(inquiry: Inquiry, axis: str, parts: int) -> None:
    """Find where failures begin, by cutting the range that holds it into parts again and again."""
    passing = 0
    while (failing := inquiry.case.shape[axis]) - passing > 1:
        step = -(-(failing - passing) // parts)
        sizes = range(passing, failing, step)
        _adopt_first(inquiry, axis, sizes[1:])
        passing = max((size for size in sizes if size < inquiry.case.shape[axis]), default=failing)


def _adopt_first(
    inquiry: Inquiry, axis: str, sizes: Iterable[int], draws: int | None = None
) -> bool:
    """Adopt the first of these sizes that is smaller and fails too. Return whether one does."""
    for size in sizes:
        shape = _smaller_shape(inquiry.plan, inquiry.case, axis, size)
        if shape and _adopt_shape(inquiry, shape, draws):
            return True
    return False


def _adopt_shape(inquiry: Inquiry, shape: Shape, draws: int | None = None) -> bool:
    case = inquiry.case.but(shape=shape)
    return (
        inquiry.admits(case)
        and inquiry.may_try(case)
        and inquiry.adopt(case, same_sign=True, draws=draws)
    )


def _smaller_shape(plan: Plan, case: Case, axis: str, size: int) -> Shape | None:
    """Return a supported shape with one axis near a size, or None if that is not simpler.

    Other axes may have to follow, as a convolution's channels follow its groups.
    """
    tied_axes = {axis}
    pairs = (*plan.shapes.limits.equal, *_axes_tied_by_aliasing(plan, case))
    for pair in (*pairs, *pairs):  # The second round finds axes that are tied through a third.
        if tied_axes.intersection(pair):
            tied_axes.update(pair)
    shape = case.shape.shrunk(tied_axes, plan.shapes.limits.nearest(axis, size))
    if not plan.shapes.accepts(shape):
        shape = plan.shapes.limits.fit(shape)
    return shape if _complexity(plan, shape) < _complexity(plan, case.shape) else None


def _axes_tied_by_aliasing(plan: Plan, case: Case) -> list[tuple[str, str]]:
    """Return the pairs of axes that must stay equal for two operands to share their memory."""
    aliasing, operands = case.aliasing, plan.operation.operands
    if aliasing is None or aliasing.is_partial:
        return []
    alias_axes, owner_axes = operands[aliasing.role].axes[-2:], operands[aliasing.owner].axes[-2:]
    if aliasing.is_transposed:
        owner_axes = owner_axes[::-1]
    return list(zip(alias_axes, owner_axes, strict=False))


def _complexity(plan: Plan, shape: Shape) -> tuple[int, int]:
    """Return the key by which shapes are compared.

    Geometry counts first: less padding is simpler, even if the image has to grow for it.
    """
    sizes = {axis: abs(size) for axis, size in shape.sizes.items()}
    return sum(sizes[axis] for axis in plan.operation.shapes.axes.geometry), sum(sizes.values())
