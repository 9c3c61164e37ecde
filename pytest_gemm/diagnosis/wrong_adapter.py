"""Recognises a kernel that is right for another convention than the one it was called with."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from pytest_gemm.checks.examiner import Examiner, Outcome
from pytest_gemm.checks.plan import Plan
from pytest_gemm.checks.requirement import first_case
from pytest_gemm.diagnosis.inquiry import Explanation
from pytest_gemm.model.finding import Sign
from pytest_gemm.model.formats import Array, parse_format, parse_formats
from pytest_gemm.numerics.oracle import exact_product
from pytest_gemm.numerics.rounding import widened

_OTHER_PRODUCTS: dict[str, Callable[[Array, Array], Array]] = {
    "A·Bᵀ": lambda a, b: exact_product(a, b.T),
    "Aᵀ·B": lambda a, b: exact_product(a.T, b),
    "Aᵀ·Bᵀ": lambda a, b: exact_product(a.T, b.T),
    "(A·B)ᵀ": lambda a, b: exact_product(a, b).T,
    "B·A": lambda a, b: exact_product(b, a),
    "the elementwise product": lambda a, b: widened(a) * widened(b),
    "conj(A)·B": lambda a, b: exact_product(a.conj(), b),
    "A·conj(B)": lambda a, b: exact_product(a, b.conj()),
}
_TENSOR_ORDERS = ("NCHW", "NHWC", "CNHW", "CHWN")
_FILTER_ORDERS = ("OIHW", "OHWI", "HWIO", "IHWO", "IOHW")


def wrong_adapter(examiner: Examiner, first: Outcome) -> tuple[str, Explanation] | None:
    """The kind and the cause, if one mistake about how to call it explains the first failure."""
    whole_tiles = [first.case.but(shape=shape) for shape in examiner.plan.catalogue("round")[:1]]
    on_tiles = [examiner.run(case) for case in whole_tiles]
    if found := _other_product(examiner, first):
        return "interface", found
    if any(outcome.passed for outcome in on_tiles) and not examiner.plan.operation.parameter_axes:
        return None
    if verdict := _output_convention(examiner, first):
        return verdict
    for kind, message, declaration, plan in _other_declarations(examiner.plan):
        cases = [*first_case(plan), *map(plan.case, plan.catalogue("round")[:1])]
        if cases and all(map(examiner.under(plan).passes, cases)):
            return kind, Explanation(message, declaration)
    examiner.runner.restart()  # operands that it did not expect may have damaged the process
    fails_alike = all(outcome.sign is first.sign for outcome in on_tiles)
    return _unusable(examiner, first) if fails_alike else None


def _other_product(examiner: Examiner, first: Outcome) -> Explanation | None:
    plan = examiner.plan
    outcomes = [examiner.run(first.case.but(shape=one)) for one in plan.catalogue("square")[:1]]
    for outcome in outcomes:
        if outcome.sign is Sign.WRONG_VALUE and outcome.problem and outcome.result is not None:
            a, b = outcome.problem.operands["a"], outcome.problem.operands["b"]
            for name, other in _OTHER_PRODUCTS.items():
                if np.array_equal(widened(outcome.result), other(a, b)):
                    note = "if that is meant, test a function that rearranges the operands for it"
                    return Explanation(f"this is {name}, not A·B", notes=[note])
    return None


def _output_convention(examiner: Examiner, first: Outcome) -> tuple[str, Explanation] | None:
    if first.case.output == "absent" or first.case.beta:
        return None
    label = examiner.plan.operation.labels["c"]
    filled = examiner.run(first.case.but(output="finite"))
    if not (filled.problem and filled.expectation and filled.result is not None):
        return None
    old, new = widened(filled.problem.operands["c"]), widened(filled.result)
    if np.array_equal(new, old):
        if filled.result_library:
            message = f"it returns an array, and never writes {label}"
            return "interface", Explanation(message, "result=returns")
        return "interface", Explanation(f"it never writes {label}")
    if np.array_equal(new, old + filled.expectation.value) and "beta" not in examiner.plan.roles:
        return "scaling", Explanation(f"it accumulates into {label}", "result=accumulates")
    return None


def _other_declarations(plan: Plan) -> Iterator[tuple[str, str, str, Plan]]:
    if plan.operation.parameter_axes:
        flip = not plan.declaration.flip
        message = "it flips the filter" if flip else "it does not flip the filter"
        yield "geometry", message, f"flip={str(flip).lower()}", plan.declaring(flip=flip)
        for order, filters in product(_TENSOR_ORDERS, _FILTER_ORDERS):
            message = f"it is right for {order} tensors and {filters} filters"
            keys = f"order={order} filter_order={filters}"
            yield "interface", message, keys, plan.declaring(order=order, filter_order=filters)
    elif not plan.declaration.layouts:
        message = "it is right for column-major operands"
        yield "layout", message, "layouts=col", plan.but(usual_order="col")
    if not (plan.declaration.dtypes or plan.settings.dtypes or plan.settings.all_dtypes):
        other = plan.but(formats=parse_formats("f64"))
        yield "interface", "it is right in f64", "dtypes=f64", other


def _unusable(examiner: Examiner, first: Outcome) -> tuple[str, Explanation] | None:
    """It gives no result at all, whatever the shape."""
    assert first.symptom
    plan = examiner.plan
    if first.sign not in (Sign.RAISED, Sign.BAD_RESULT, Sign.INEXPRESSIBLE):
        return None
    if first.result is not None:
        answered = replace(plan.formats, named_output=parse_format(first.result.dtype))
        return "interface", Explanation(first.symptom.summary, f"dtypes={answered}")
    if first.case.output != plan.outputs[0] and plan.operation.name == "gemm":
        return None  # it works without the optional output
    names = {role: synonyms[0] for role, synonyms in plan.operation.synonyms.items()}
    passed = {
        role: name for role, name in names.items() if role != "c" or "c" in first.case.layouts
    }
    notes = [f"it was called as {plan.binding.source('f', passed)} on {plan.dialect.arrays} arrays"]
    if plan.binding.guessed or first.sign is Sign.BAD_RESULT:
        notes.append(
            "if its parameters are others, declare their order in `args`, as in args=a,b,c"
        )
    if examiner.runner.target.registered and not plan.declaration.op:
        notes.append(f"it was taken for a {plan.operation.name} kernel; if it is not, declare `op`")
    mismatch = first.sign is not Sign.RAISED or "TypeError" in first.symptom.summary
    return "interface" if mismatch else "crash", Explanation(first.symptom.summary, notes=notes)
