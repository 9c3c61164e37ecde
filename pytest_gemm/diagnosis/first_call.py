"""Faults that no call gets past. Most are a kernel that is right for another convention."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pytest_gemm.cases.plan import Plan
from pytest_gemm.cases.shapes import ELEMENT_CAPS
from pytest_gemm.diagnosis.inquiry import Inquiry, mismatch_in
from pytest_gemm.kernels.binding import ResultConvention
from pytest_gemm.model.case import OUTPUT
from pytest_gemm.model.errors import UsageError, unknown
from pytest_gemm.model.formats import parse_format, parse_formats
from pytest_gemm.model.settings import Level
from pytest_gemm.model.symptom import Blame, Sign
from pytest_gemm.numerics.rounding import widened
from pytest_gemm.ops.contraction import MatrixProduct
from pytest_gemm.ops.experiments import Explanation
from pytest_gemm.ops.interface import Convention, Use
from pytest_gemm.runner.clock import for_seconds
from pytest_gemm.runner.outcome import Outcome
from pytest_gemm.runner.retrials import Remedy, remedy_among
from pytest_gemm.runner.session import Session
from pytest_gemm.runner.trials import settle
from pytest_gemm.runner.wording import rerun_as_asked

_LEAST_SECONDS = 20
_GEOMETRIES = 40
# What a kernel may compute by mistake, or by design, in place of A·B.
_OTHER_PRODUCTS: dict[str, MatrixProduct] = {
    "A·Bᵀ": lambda a, b: a @ b.mT,
    "Aᵀ·B": lambda a, b: a.mT @ b,
    "Aᵀ·Bᵀ": lambda a, b: a.mT @ b.mT,
    "(A·B)ᵀ": lambda a, b: (a @ b).mT,
    "the upper triangle of A·B": lambda a, b: np.triu(a @ b),
    "the lower triangle of A·B": lambda a, b: np.tril(a @ b),
    "B·A": lambda a, b: b @ a,
    "the elementwise product": lambda a, b: a * b,
    "conj(A)·B": lambda a, b: a.conj() @ b,
    "A·conj(B)": lambda a, b: a @ b.conj(),
}


def blocker(inquiry: Inquiry) -> tuple[str, Explanation] | None:
    """The kind and the cause, if nothing can be tested until this first failure is mended."""
    plan = inquiry.plan
    if (
        plan.shapes.requested
        and (small := plan.with_any_shape.first_case)
        and inquiry.sign is not Sign.HUNG
        and inquiry.session.under(plan.with_any_shape).passes(small)
    ):
        return None  # it is called correctly, so it fails because of the user's shape
    if inquiry.sign is not Sign.HUNG and (explanation := _other_sizes(inquiry.session)):
        return "interface", explanation
    if not inquiry.sign.is_fatal:
        return _wrong_adapter(inquiry.session, inquiry.outcome)
    whole_tiles = [inquiry.case.but(shape=one) for one in inquiry.plan.shapes.sweep("tiles")]
    if inquiry.sign is Sign.CRASHED and any(map(inquiry.session.passes, whole_tiles)):
        return None
    explanation = Explanation(inquiry.symptom.summary)
    if inquiry.plan.declaration.args:
        explanation.notes.append("check that `args` lists its parameters, in their order")
    return "hang" if inquiry.sign is Sign.HUNG else "crash", explanation


def is_wrong_everywhere(inquiry: Inquiry) -> bool:
    """Whether the first failure recurs at ragged shapes and at round ones."""
    plan = inquiry.plan.at_level(Level.STANDARD)
    shapes = [
        *plan.quick.shapes.of("mixed"),
        *plan.shapes.sweep("square")[:1],
        *plan.shapes.sweep("tiles"),
    ]
    outcomes = inquiry.session.outcomes(inquiry.case.but(shape=shape) for shape in shapes)
    return inquiry.sign is Sign.WRONG_VALUE and all(one.sign is inquiry.sign for one in outcomes)


def _other_sizes(session: Session) -> Explanation | None:
    """Some call the inner size N, and the columns K."""
    for args, binding in () if session.plan.suffix else session.plan.binding.with_sizes_exchanged():
        plan = session.plan.assigning(f"args={args}").but(binding=binding)
        cases = [*filter(None, [plan.first_case]), *map(plan.cases.at, plan.shapes.of("mixed")[:2])]
        if all(map(session.under(plan).passes, cases)):
            message = "its m, n and k mean other sizes than in the product of M×K by K×N"
            return Explanation(message, f"args={args}", command=_command(session, plan))
    return None


def _wrong_adapter(session: Session, first: Outcome) -> tuple[str, Explanation] | None:
    """One mistake about how to call it."""
    whole_tiles = [first.case.but(shape=shape) for shape in session.plan.shapes.sweep("tiles")]
    on_tiles = [session.run(case) for case in whole_tiles]
    other = _other_product(session, first)
    is_tiled = any(outcome.passed for outcome in on_tiles)
    if is_tiled and not (other or session.plan.operation.shapes.axes.geometry):
        return None
    if not other and (verdict := _output_convention(session, first)):
        return verdict
    assert first.symptom
    is_settled = session.plan.variant or first.symptom.blame is Blame.BUG
    for kind, message, declaration, plan in (
        () if is_settled else _other_declarations(session, first)
    ):
        if _is_right_under(session.under(plan), first.sign is Sign.RAISED):
            has_a_and_b = len(plan.operation.operands.factors) == 2
            if other and has_a_and_b and not session.plan.declaration.transposed:
                message = other.message
            return kind, Explanation(message, declaration, command=_command(session, plan))
    if other:
        return "interface", other
    fails_alike = all(one.sign is first.sign or one.sign is Sign.BAD_RESULT for one in on_tiles)
    verdict = _unusable(session, first)
    return verdict if verdict and (fails_alike or verdict[1].command) else None


def _is_right_under(session: Session, may_need_tiles: bool) -> bool:
    plan = session.plan
    tiny = [*filter(None, [plan.first_case]), *map(plan.cases.at, plan.shapes.sweep("round")[:1])]
    if plan.declaration.paddings == ("same",):  # which strides tell from half of an odd filter
        tiny += map(plan.cases.at, plan.quick.shapes.sweep("geometry")[:_GEOMETRIES])
    tiles = [plan.cases.at(shape) for shape in plan.shapes.sweep("tiles")] if may_need_tiles else []
    return any(cases and all(map(session.passes, cases)) for cases in (tiny, tiles))


def _command(session: Session, plan: Plan) -> str:
    """A format is asked for by an option of its own, and the rest is in the plan's settings."""
    is_another = plan.formats != session.plan.formats
    settings = replace(plan.settings, dtypes=(plan.formats,)) if is_another else plan.settings
    return rerun_as_asked(session.worker.target, settings)


def _other_product(session: Session, first: Outcome) -> Explanation | None:
    """Most mistakes show only on a square, which the limits may not allow."""
    plan = session.plan
    for shape in plan.shapes.sweep("square")[:1]:
        side = math.lcm(*plan.shapes.limits.multiple_of.values())
        side *= -(-max(shape.lengths.values()) // side)
        square = shape.resized(dict.fromkeys(_matrix_axes(plan), side))
        if (
            not plan.shapes.accepts(square)
            or plan.operation.counts.elements(square) > ELEMENT_CAPS[Level.STANDARD]
        ):
            return None
        seen = mismatch_in(session.run(first.case.but(shape=square)))
        if not (
            seen
            and (matrices := plan.operation.contraction.as_matrices(square, *seen.problem.factors))
        ):
            return None
        if len({size for matrix in matrices for size in matrix.shape[-2:]}) > 1:
            return None
        if np.array_equal(widened(seen.result), np.matmul(*map(widened, matrices))):
            return None  # The product is right, so the bug is in what is added to it.
        for name, other in _OTHER_PRODUCTS.items():
            if np.array_equal(widened(seen.result), other(*map(widened, matrices))):
                note = "if that is meant, test a function that gives the whole product by it"
                return Explanation(f"this is {name}, not A·B", notes=[note])
    return None


def _matrix_axes(plan: Plan) -> tuple[str, ...]:
    axes = plan.operation.shapes.axes
    return (*axes.output, axes.summed) if axes.summed else axes.output


def _output_convention(session: Session, first: Outcome) -> tuple[str, Explanation] | None:
    if first.case.output == "absent" or first.case.beta:
        return None
    label = session.plan.operation.operands[OUTPUT].label
    filled = session.run(first.case.but(output="finite"))
    if not (filled.problem and filled.expectation and filled.result is not None):
        return None
    old, new = widened(filled.problem.operands[OUTPUT]), widened(filled.result)
    if np.array_equal(new, old):
        if filled.result_library:
            message = f"it returns an array, and never writes {label}"
            return "interface", Explanation(message, "result=returns")
        return "interface", Explanation(f"it never writes {label}")
    if np.array_equal(new, old + filled.expectation.value) and "beta" not in session.plan.roles:
        return "scaling", Explanation(f"it accumulates into {label}", "result=accumulates")
    return None


def _other_declarations(session: Session, first: Outcome) -> Iterator[tuple[str, str, str, Plan]]:
    plan = session.plan
    if any(_is_right_under(session.under(one), False) for *_, one in _habits_with_the_output(plan)):
        return  # that alone is the fault, which diagnosis will name
    seconds = max(plan.settings.diagnosis_seconds, _LEAST_SECONDS)
    for other, declared in for_seconds(_conventions(session), seconds):
        yield other.kind, other.message, other.declaration, declared
        for habit, key, changed in _habits_with_the_output(declared):
            yield other.kind, f"{other.message}, and {habit}", f"{other.declaration} {key}", changed
    if plan.dtype_was_found and not plan.suffix and first.sign is not Sign.RAISED:
        yield (
            "interface",
            "it is right in f64",
            "dtypes=f64",
            plan.but(formats=parse_formats("f64")),
        )


def _conventions(session: Session) -> Iterator[tuple[Convention, Plan]]:
    """Those that can be adopted were tried, where there was a reason to."""
    plan, refined = session.plan, list[tuple[Convention, Plan]]()
    for other in (
        one for one in plan.operation.interface.conventions() if one.use is Use.SUGGESTED
    ):
        declared = plan.assigning(other.declaration)
        if other.without in plan.roles or not declared.first_case:
            continue
        if other.refinements:  # a kernel that refused every call has not shown its dialect
            trial = settle(session.under(declared), session.worker.description.dialects, False)
            if trial.refused:
                continue
            declared = trial.plan
        yield other, declared
        refined += [(one, declared) for one in other.refined() if one.without not in plan.roles]
    yield from ((other, base.assigning(other.declaration)) for other, base in refined)


def _habits_with_the_output(plan: Plan) -> Iterator[tuple[str, str, Plan]]:
    """With NaN in the output, either would hide that another convention is right."""
    label, binding = plan.operation.operands[OUTPUT].label, plan.binding
    if binding.needs_output and "beta" in binding.roles:
        yield f"reads {label} at beta = 0", "reads_c=true", plan.assigning("reads_c=true")
    elif binding.needs_output and binding.result == "overwrites":
        key, adding = "result=accumulates", replace(binding, result=ResultConvention.ACCUMULATES)
        yield f"accumulates into {label}", key, plan.assigning(key).but(binding=adding)


def _unusable(session: Session, first: Outcome) -> tuple[str, Explanation] | None:
    """It gives no result at all, whatever the shape."""
    assert first.symptom
    plan = session.plan
    if first.sign not in (Sign.RAISED, Sign.BAD_RESULT, Sign.INEXPRESSIBLE):
        return None
    if first.result is not None:
        answered = replace(plan.formats, named_output=parse_format(first.result.dtype))
        return "interface", Explanation(first.symptom.summary, f"dtypes={answered}")
    if first.case.output != plan.cases.outputs[0] and not plan.binding.guessed:
        return None  # it works without the optional output
    passed = {
        role: synonyms[0]
        for role, synonyms in plan.operation.synonyms.items()
        if role != "route"
        and (role in plan.layouts.passed(first.case) or role not in plan.layouts.base)
    }
    notes = [f"it was called as {plan.binding.source('f', passed)} on {plan.dialect.arrays} arrays"]
    worker = session.worker
    guesses = () if plan.suffix or plan.variant else worker.description.guesses
    remedy = remedy_among(guesses, worker.target, plan.settings)
    _refuse_if_miscalled(session, first, remedy, notes[0])
    if remedy:
        notes.append(str(remedy))
    elif plan.binding.guessed or first.sign is Sign.BAD_RESULT:
        notes.append(
            "if its parameters are others, declare their order in `args`, as in args=a,b,c"
        )
    if worker.target.registered and not plan.declaration.op:
        notes.append(f"it was taken for a {plan.operation.name} kernel; if it is not, declare `op`")
    mismatch = first.sign is not Sign.RAISED or first.symptom.ended_by == TypeError.__name__
    explanation = Explanation(first.symptom.summary, "", notes, remedy.command if remedy else "")
    return "interface" if mismatch or remedy else "crash", explanation


def _refuse_if_miscalled(
    session: Session, first: Outcome, remedy: Remedy | None, call: str
) -> None:
    """Raise `UsageError` where the failure comes from our reading of the kernel's signature."""
    symptom, plan = first.symptom, session.plan
    assert symptom
    if symptom.ended_by == TypeError.__name__ and not plan.binding.guessed:
        known = [parameter.name for parameter in session.worker.description.parameters or ()]
        for name in (name for name in plan.declaration.keywords if name not in known):
            raise UsageError(f"keywords: {unknown('parameter', name, known)}")
    if plan.declaration.args or plan.suffix or plan.variant or symptom.blame is Blame.BUG:
        return
    is_unreadable = plan.binding.guessed and symptom.ended_by == TypeError.__name__
    if not (is_unreadable or (remedy and remedy.is_right)):
        return
    advice = remedy.advice if remedy else "declare the order of its parameters, as in args=a,b,c"
    raise UsageError(
        f"{session.worker.target.name}: its signature could not be worked out:"
        f" {call}, and {symptom.summary}; {advice}"
    )
