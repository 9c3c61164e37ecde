"""Tries to refute a finding's printed condition and declaration, on fresh cases.

It parses them from the printed text, and draws its shapes independently of the suite.
"""

import random
import re
import shlex
from itertools import islice

from pytest_gemm.model.case_syntax import CaseOption
from pytest_gemm.runner.scenarios import SCENARIOS

REBINDING = ("args=", "dtypes=", "result=")  # These need the kernel to be opened again.
ONE_SIDED = ", but not always"  # Such a condition claims only that the other shapes pass.
FRESH = 200
DRAWS = 10  # of data, before a case that should fail is said to pass


def false_claims(suite, finding, witness=None):
    words = dict(word.split("=", 1) for word in shlex.split(finding.rerun) if "=" in word)
    if "--gemm-case" not in words:
        return
    # The suite may have changed its plan, to avoid a bug that it has already found.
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
    values = {name.upper() if len(name) == 1 else name: size for name, size in quantities.items()}
    names = "|".join(map(re.escape, sorted(values, key=len, reverse=True)))
    text = re.sub(rf"(?<!\w)({names})(?!\w)", lambda name: f"({values[name[0]]})", text)
    return eval(re.sub(r"⌈(\S+)/(\d+)⌉", r"(-(-\1 // \2))", text))


def _against_condition(session, case, condition, first):
    first = [shape for shape in first if shape.has_axes_of(case.shape)]

    def is_inside(shape):
        return holds(condition, session.plan.operation.shapes.quantities(shape))

    def is_claimed(shape):
        return ONE_SIDED not in condition or not is_inside(shape)

    for fresh in _fresh(session.plan, case, first, is_claimed):
        should_fail = is_inside(fresh.shape)
        outcomes = (
            session.run(fresh.but(draw=100 + n)) for n in range(DRAWS if should_fail else 1)
        )
        seen = next((outcome for outcome in outcomes if not outcome.passed), None)
        if seen is None and should_fail:
            yield f"FALSE: {fresh.shape} passes"
        elif seen and seen.failed and not should_fail:
            yield f"FALSE: {fresh.shape} fails"


def _against_declaration(session, case, first):
    plan = session.plan
    if not plan.cases.admits(case.but(shape=plan.shapes.limits.fit(case.shape))):
        case = plan.cases.at(case.shape, output=plan.cases.outputs[-1])
    for outcome in session.outcomes(_fresh(plan, case, first)):
        if outcome.failed:
            yield f"FALSE: so declared, {outcome.case.shape} fails"


def _fresh(plan, case, first, is_claimed=lambda shape: True):
    """Return a case at each of the `first` shapes and at random ones, if the claim covers them."""
    rng, operation = random.Random(2), plan.operation
    highest_cost = max(100, 4 * operation.counts.cost(case.shape))

    def is_worth_running(shape):
        is_cheap = plan.shapes.accepts(shape) and operation.counts.cost(shape) <= highest_cost
        return is_cheap and not shape.is_degenerate

    def cases_at(shapes):
        cases = (case.but(shape=shape) for shape in shapes if is_claimed(shape))
        return filter(plan.cases.admits, cases)

    drawn = (plan.shapes.limits.fit(_drawn(rng, operation, case.shape)) for _ in range(100 * FRESH))
    return [*cases_at(first), *islice(cases_at(filter(is_worth_running, drawn)), FRESH)]


def _drawn(rng, operation, smallest):
    sizes = dict(smallest.sizes)
    for axis, size in sizes.items():
        if axis in operation.shapes.axes.geometry:
            sizes[axis] = rng.choice((size, size, size, 1, rng.randint(-1, 5)))
        else:
            anywhere = int(2 ** rng.uniform(0, rng.choice((5, 9, 17))))
            round_size = rng.randint(1, 6) << rng.randint(2, 8)
            sizes[axis] = rng.choice(
                (size, rng.randint(1, 3 * size + 1), anywhere, anywhere, round_size)
            )
    return smallest.resized(sizes)
