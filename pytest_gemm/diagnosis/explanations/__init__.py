"""Explains what a kernel computes instead, once its failure has been classified and shrunk.

An explainer is a function from `Evidence` to an `Explanation`, or to None if its guess does not
fit. It must test the guess before it states it, usually by replaying the bug on the test data with
`Mismatch.fits_operands`. To add one, write such a function and put it into the table below.
"""

from collections.abc import Callable

from pytest_gemm.diagnosis.explanations import (
    general,
    layout,
    memory,
    outputs,
    precision,
    products,
    scaling,
)
from pytest_gemm.diagnosis.explanations.evidence import Evidence
from pytest_gemm.diagnosis.record import SHAPE
from pytest_gemm.ops.experiments import Explanation

Explain = Callable[[Evidence], Explanation | None]

# The explainers of each kind, in the order in which they are tried. Those that come after
# `general.no_values` may assume that the failure is a wrong value.
_EXPLAINERS: dict[str, tuple[Explain, ...]] = {
    "memory": (memory.stray_access, memory.read_past_an_end, memory.uses_the_gaps),
    "layout": (
        layout.assumes_alignment,
        layout.inputs_share_memory,
        layout.needs_a_batch,
        layout.misreads_strides,
        layout.needs_unusual_layouts,
    ),
    SHAPE: (
        general.no_values,
        general.by_the_operation,
        outputs.writes_outside_the_mask,
        outputs.left_unfinished,
        products.dropped_or_doubled,
        outputs.wrong_in_one_place,
        memory.uninitialised_result,
    ),
    "scaling": (
        general.no_values,
        scaling.reads_the_output,
        scaling.other_order_of_stages,
        scaling.misapplied_optional_operands,
        scaling.other_scalars,
    ),
    "precision": (
        precision.measured_shortfall,
        general.no_values,
        precision.rounded_products,
        precision.inaccurate,
    ),
    "special-values": (general.no_values, general.special_values),
    "data": (general.no_values, general.structured_data),
    "quantisation": (general.no_values, general.quantised_data),
    "activation": (general.no_values, general.activation_on_some_paths),
    "empty": (general.no_values, general.empty_sum),
}
_FOR_OTHER_KINDS: tuple[Explain, ...] = (general.no_values, general.by_the_scenario)


def explain(kind: str, evidence: Evidence) -> Explanation | None:
    """Return the first explanation that fits a failure of this kind, if any does."""
    for explainer in _EXPLAINERS.get(kind, _FOR_OTHER_KINDS):
        if explanation := explainer(evidence):
            return explanation
    return None
