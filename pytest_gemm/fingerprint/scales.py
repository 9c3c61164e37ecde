"""Where a quantised kernel applies B's scales, and how many of their bits it keeps."""

from dataclasses import replace

import numpy as np

from pytest_gemm.model.case import FIRST, SECOND
from pytest_gemm.model.formats import Array, Precision
from pytest_gemm.numerics.rounding import round_to, widened
from pytest_gemm.ops.quantised.product import OUT_SCALE, Quantised
from pytest_gemm.runner.session import Session

_SCALE = "b_scale"
_NAMES = {8: "bf16", 11: "f16", 24: "f32"}
_SIZE = 16  # of the scales, so that a small remainder is still normal in f16
_TRIES = 6


def read_scales(session: Session) -> str:
    operation, formats = session.plan.operation, session.plan.formats
    assert isinstance(operation, Quantised)
    if not (scale := operation.codings[SECOND].scale):
        return "B has none"
    if scale.format.bits == 1:
        return "powers of two, so where they are applied cannot show"
    is_hidden = operation.declaration.quantises or OUT_SCALE in operation.operands
    if is_hidden or session.plan.arithmetic.is_curved or formats.b.levels:
        return "unknown: what is done to A, to B or to the sums hides them"
    visible = min(scale.format.bits, formats.c.bits)
    parts = _place(session, scale.format.precision), _bits(session, visible)
    return "; ".join(filter(None, parts)) or "unknown"


def _bits(session: Session, visible: int) -> str:
    for bits in range(2, visible + 1):
        scale = _SIZE * (1 + 2.0 ** (1 - bits))
        if (got := _sum_of(session, [1], [1], scale)) != scale:
            return "" if got is None else f"they keep {bits - 1} bits"
    return f"they keep all {visible} bits that can be seen"


def _place(session: Session, precision: Precision) -> str:
    """3s − s − s − s is 0 unless 3s was rounded."""
    scales = _SIZE * round_to(np.random.default_rng(0).uniform(1, 2, _TRIES), precision)
    sums = [_sum_of(session, [1, -1, -1, -1], [3, 1, 1, 1], scale) for scale in scales]
    if None in sums:
        return ""
    if not any(sums):
        return "applied to sums, or to weights that do not round"
    for bits, name in _NAMES.items():
        once = round_to(scales, Precision(bits))
        for thrice in (3 * scales, 3 * once):
            if np.allclose(round_to(thrice, Precision(bits)) - 3 * once, np.array(sums), 2**-6, 0):
                return f"applied to the weights, which are rounded to {name}"
    return "applied to the weights or to each term, with rounding"


def _sum_of(session: Session, of_a: list[int], of_b: list[int], scale: float) -> float | None:
    """One output that has just these terms, all under this scale of B's and none of A's."""
    plan, operation = session.plan, session.plan.operation
    assert isinstance(operation, Quantised)
    shapes = plan.fitted([operation.probe_shape(2, 8, 2)])
    problem = session.problems.of(plan.case(shapes[0], data="ones")) if shapes else None
    depths = (one.depth for one in operation.blocks.values() if one.depth)
    if problem is None or min([problem.case.shape.k, *depths]) < len(of_a):
        return None
    operands: dict[str, Array] = {}
    for role in operation.blocks:
        value = scale if role == _SCALE else role.endswith("scale")
        operands[role] = np.full(problem.operands[role].shape, value).astype(
            problem.operands[role].dtype
        )
    for role, values in ((FIRST, of_a), (SECOND, of_b)):
        stored, codes = getattr(plan.formats, role), np.zeros(problem.operands[role].shape)
        np.moveaxis(codes, operation.depth_axis(role), -1)[..., : len(values)] = values
        codes += operation.codings[role].fixed_zero
        if codes.min() < stored.least or codes.max() > stored.largest:
            return None
        operands[role] = codes.astype(stored.dtype)
    result = session.call(replace(problem, operands=problem.operands | operands)).result
    return None if result is None else float(widened(result).flat[0])
