"""Tries to refute a finding's printed condition and declaration, on fresh cases.

It reads them from their text, and draws its shapes in a way of its own.
"""

import random
import re
import shlex
from itertools import islice

from pytest_gemm.model.case_syntax import CaseOption
from pytest_gemm.runner.scenarios import SCENARIOS

REBINDING = ("args=", "dtypes=", "result=")  # these would need the kernel to be opened again
ONE_SIDED = ", but not always"  # it claims only that the other shapes pass
FRESH = 200
DRAWS = 10  # of data, before a case that should fail is said to pass


def false_claims(suite, finding, witness=None):
    words = dict(word.split("=", 1) for word in shlex.split(finding.rerun) if "=" in word)
    if "--gemm-case" not in words:
        return
    # A known fault may have changed the suite's plan, to keep clear of itself.
    session, operation = suite.session, suite.plan.operation
    smallest = operation.shapes.parse(words[f"--{operation.shapes.flag}-shape"])
    case = CaseOption.parse(words["--gemm-case"]).at(smallest, operation.operands, SCENARIOS)
    case = case.but(data="integers") if case.data == "ones" else case
    first = [operation.shapes.parse(witness)] if witness else []
    if finding.condition:
        yield from islice(_against_condition(session, case, finding.condition, first), 1)
    if finding.declaration and not finding.declaration.startswith(REBINDING):
        declared = session.under(session.plan.assigning(finding.declaration))
        yield from islice(_against_declaration(declared, case.but(bits=0), first), 1)


def holds(condition, quantities):
    text = condition.rpartition(" (")[0].removesuffix(ONE_SIDED).replace(", or", " or")
    if text == "at every shape tried":
        return True
    values = {name.upper() if len(name) == 1 else name: one for name, one in quantities.items()}
    names = "|".join(map(re.escape, sorted(values, key=len, reverse=True)))
    text = re.sub(rf"(?<!\w)({names})(?!\w)", lambda name: f"({values[name[0]]})", text)
    return eval(re.sub(r"⌈(\S+)/(\d+)⌉", r"(-(-\1 // \2))", text))


def _against_condition(session, case, condition, first):
    first = [shape for shape in first if shape.has_axes_of(case.shape)]

    def is_inside(shape):
        return holds(condition, session.plan.operation.shapes.quantities(shape))

    def is_claimed(shape):
        return ONE_SIDED not in condition or not is_inside(shape)

    for one in _fresh(session.plan, case, first, is_claimed):
        should_fail = is_inside(one.shape)
        outcomes = (session.run(one.but(draw=100 + n)) for n in range(DRAWS if should_fail else 1))
        seen = next((outcome for outcome in outcomes if not outcome.passed), None)
        if seen is None and should_fail:
            yield f"FALSE: {one.shape} passes"
        elif seen and seen.failed and not should_fail:
            yield f"FALSE: {one.shape} fails"


def _against_declaration(session, case, first):
    plan = session.plan
    if not plan.cases.admits(case.but(shape=plan.shapes.limits.fit(case.shape))):
        case = plan.cases.at(case.shape, output=plan.cases.outputs[-1])
    for outcome in session.outcomes(_fresh(plan, case, first)):
        if outcome.failed:
            yield f"FALSE: so declared, {outcome.case.shape} fails"


def _fresh(plan, case, first, is_claimed=lambda shape: True):
    rng, operation = random.Random(2), plan.operation
    most = max(100, 4 * operation.counts.cost(case.shape))
    drawn = (plan.shapes.limits.fit(_drawn(rng, operation, case.shape)) for _ in range(100 * FRESH))
    shapes = (
        one for one in drawn if plan.shapes.accepts(one) and operation.counts.cost(one) <= most
    )
    shapes, first = (
        filter(is_claimed, (shape for shape in shapes if not shape.is_degenerate)),
        filter(is_claimed, first),
    )
    cases = filter(plan.cases.admits, (case.but(shape=shape) for shape in shapes))
    return [
        *filter(plan.cases.admits, (case.but(shape=one) for one in first)),
        *islice(cases, FRESH),
    ]


def _drawn(rng, operation, smallest):
    sizes = dict(smallest.sizes)
    for axis, size in sizes.items():
        if axis in operation.shapes.axes.geometry:
            sizes[axis] = rng.choice((size, size, size, 1, rng.randint(-1, 5)))
        else:
            anywhere = int(2 ** rng.uniform(0, rng.choice((5, 9, 17))))
            round_one = rng.randint(1, 6) << rng.randint(2, 8)
            sizes[axis] = rng.choice(
                (size, rng.randint(1, 3 * size + 1), anywhere, anywhere, round_one)
            )
    return smallest.resized(sizes)
