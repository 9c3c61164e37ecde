"""Three well-known ways to check a GEMM, applied through the suite's worker process.

The worker lets them survive a crash or a hang, which they count as a catch. Operands lie away from
protected pages with zeros around them, and each check sees only what the original would see.
"""

from itertools import product

import ml_dtypes
import numpy as np

from pytest_gemm.model.layouts import Layout
from pytest_gemm.model.symptom import Sign
from pytest_gemm.numerics.rounding import widened
from pytest_gemm.ops.problem import Problem, Rule
from pytest_gemm.ops.product.shape import gemm_shape
from pytest_gemm.runner.outcome import judge

_UNSEEN = (Sign.STRAY_ACCESS, Sign.MODES_CHANGED, Sign.RESULT_OVERWRITTEN)


def usual_allclose(session):
    """Compare normal data at a round and a ragged shape, with the usual loose tolerances."""
    rng, narrow = np.random.default_rng(0), session.plan.dtypes.c.bits < 24
    return all(
        _is_close(session, shape, rng.standard_normal, 1e-2 if narrow else 1e-3)
        for shape in (gemm_shape(128, 128, 128), gemm_shape(100, 75, 50))
    )


def kernelbench(session):
    """Compare five draws of uniform data at one round shape, to 1e-4, or to 1e-2 in 16 bits."""
    rng, narrow = np.random.default_rng(0), session.plan.dtypes.c.bits < 24
    shape = gemm_shape(128, 256, 4096)  # KernelBench's are larger, and just as round.
    return all(_is_close(session, shape, rng.random, 1e-2 if narrow else 1e-4) for _ in range(5))


def netlib(session):
    """Run sblat3's sizes, scalars and padding.

    Errors must be under 16 eps·Σ|a||b|, and nothing but the output may change.
    """
    plan, rng = session.plan, np.random.default_rng(0)
    output = plan.dtypes.c
    limit = 0 if output.is_integer else 16 * float(ml_dtypes.finfo(output.numpy).eps)
    for case in _netlib_cases(plan):
        problem = _problem(plan, case, lambda shape: rng.uniform(-0.5, 0.5, shape))
        answer = session.call(problem)
        if answer.symptom and answer.symptom.sign is Sign.STRAY_ACCESS:
            if not any(end in answer.symptom.summary for end in ("past the end", "before the")):
                return False
        elif answer.symptom and answer.symptom.sign not in _UNSEEN:
            if judge(plan, problem, answer).failed:  # A refusal is no failure.
                return False
        elif answer.result is not None:
            error = np.abs(widened(answer.result) - _evaluated(problem))
            # As in sblat3, a comparison with NaN is false and fails nothing.
            if (error > limit * _evaluated(problem, np.abs)).any():
                return False
    return True


def _netlib_cases(plan):
    layouts = [Layout(order, "padded") for order in ("col", "row")]
    for sizes in product((0, 1, 2, 3, 5, 9), repeat=3):
        plain = plan.cases.at(plan.shapes.limits.fit(gemm_shape(*sizes)), gaps="zero")
        plain = plain.but(output="finite" if "c" in plan.roles else "absent")
        scalars = product((0, 1, 0.7), (0, 1, 1.3))
        cases = (
            plain.but(alpha=alpha, beta=beta).laid_out({"a": a, "b": b, "c": layouts[0]})
            for (alpha, beta), a, b in product(scalars, layouts, layouts)
        )
        yield from filter(plan.cases.admits, cases)


def _is_close(session, shape, sample, tolerance):
    plan = session.plan
    case = plan.cases.at(plan.shapes.limits.fit(shape), gaps="zero").with_all(placement="inside")
    problem = _problem(plan, case if case.output == "absent" else case.but(output="zero"), sample)
    answer = session.call(problem)
    if answer.result is None:
        return answer.symptom.sign in _UNSEEN
    tolerance = 0 if plan.arithmetic.is_integer else tolerance
    return np.allclose(widened(answer.result), _evaluated(problem), tolerance, tolerance)


def _problem(plan, case, sample):
    def values(role):
        stored, shape = (
            getattr(plan.dtypes, role),
            plan.operation.counts.array_shapes(case.shape)[role],
        )
        drawn = sample(shape) + 1j * sample(shape) if stored.is_complex else sample(shape)
        if stored.is_integer:
            drawn = (drawn * 2**16).astype(np.int64)  # It wraps to the dtype's whole range.
        zeroed = role == "c" and case.output == "zero"
        return np.zeros(shape, stored.numpy) if zeroed else drawn.astype(stored.numpy)

    operands = {role: values(role) for role in plan.layouts.passed(case)}
    return Problem(plan.operation, plan.arithmetic, case, operands, Rule.BOUNDED)


def _evaluated(problem, transform=lambda value: value):
    """Return alpha·A·B + beta·C in wide arithmetic, after transforming each scalar and operand."""
    wide = {role: transform(widened(values)) for role, values in problem.operands.items()}
    alpha, beta = transform(problem.case.alpha), transform(problem.case.beta)
    return alpha * (wide["a"] @ wide["b"]) + beta * wide.get("c", 0)


CHECKS = {"`allclose`": usual_allclose, "Netlib": netlib, "KernelBench": kernelbench}
