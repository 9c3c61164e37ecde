"""The data families, by the name that a case gives."""

from collections.abc import Callable
from functools import partial
from math import inf, nan
from typing import NamedTuple

from pytest_gemm.model.case import FACTORS, OUTPUT
from pytest_gemm.numerics.data import activated, exact, probes, real, special, structured
from pytest_gemm.numerics.data.draw import Draw, Terms
from pytest_gemm.numerics.data.wide import wide


class Family(NamedTuple):
    make: Callable[[Draw], Terms | None]  # None where it cannot be built
    words: str  # with {} for the operand that it is about
    role: str = ""  # of that operand; the output stands for any addend
    is_whole: bool = False  # its terms are whole numbers, whose Σ|a||b| is summed exactly
    by_first_factoring: bool = False  # and not that with most lanes, which may cost a transpose


_whole = partial(Family, is_whole=True, by_first_factoring=True)

ACTIVATION = "activation"

PLAIN = {
    "integers": Family(exact.integers, "", is_whole=True),
    "ones": Family(exact.ones, "all ones", is_whole=True),
}

# How many variants each has.
PATTERNS = {"sparse": 6, "zero-blocks": 6, "repeated-rows": 4, "triangular": 12}
STRUCTURED = {**PATTERNS, "far-from-one": 4}

REAL = {
    "normal": Family(real.normal, "normal data"),
    "positive": Family(real.positive, "positive data"),
    "constant": Family(real.constant, "constant data"),
    "widely-scaled": Family(real.widely_scaled, "widely-scaled data"),
    "ill-conditioned": Family(real.ill_conditioned, "ill-conditioned data"),
}

SUBNORMAL = {
    "subnormal-inputs": Family(special.subnormal_inputs, "subnormal operands"),
    "subnormal-outputs": Family(special.subnormal_outputs, "subnormal results"),
}

SPECIAL = {
    **{
        f"{value}-{role}": Family(partial(special.non_finite, role=role, value=value), words, role)
        for value, words in ((nan, "NaN in {}"), (inf, "Inf in {}"))
        for role in (*FACTORS, OUTPUT)
    },
    "nan-scale": Family(lambda draw: None, "NaN in a scale"),
    "zero-times-nan": Family(special.zero_times_nan, "NaN times zeros"),
    "overflow": Family(special.overflow, "a sum past the output's range"),
    **SUBNORMAL,
}

SELECTORS = {
    f"selector-{role}": Family(partial(probes.selector, role=role), "full significands in {}", role)
    for role in FACTORS
}

# Their sizes are their point, so they are never scaled to suit an activation.
SIZED = {ACTIVATION, "overflow", "scaled", "far-from-one", "selector-c", *SUBNORMAL, *SELECTORS}

# These exist only as codes, so `quantised` draws them, as it does all data of such a product.
OF_CODES = {
    **{f"codes-{role}": Family(lambda draw: None, "every code of {}", role) for role in FACTORS},
    "scale-signs": Family(lambda draw: None, "scales that are negative or zero"),
    "subnormal-scales": Family(lambda draw: None, "subnormal scales"),
    "faint": Family(lambda draw: None, "small activations"),
    "outliers": Family(lambda draw: None, "large activations of one sign"),
    "scale-bits": Family(lambda draw: None, "scales with full significands, or far apart"),
}

FAMILIES = {
    **OF_CODES,
    **PLAIN,
    **REAL,
    **SPECIAL,
    **SELECTORS,
    "selector-c": Family(probes.addend_selector, "full significands in {}", OUTPUT),
    "wide": _whole(wide, "small integers around a few wide ones"),
    "sparse": _whole(structured.sparse, "a sparse operand with skewed rows"),
    "zero-blocks": _whole(structured.zero_blocks, "an operand with blocks of zeros"),
    "repeated-rows": _whole(structured.repeated_rows, "an operand with nearly equal rows"),
    "triangular": _whole(structured.triangular, "a triangular or diagonal operand"),
    "far-from-one": Family(structured.far_from_one, "operands that are all tiny or all huge"),
    ACTIVATION: Family(activated.whole_range, "sums from all of the activation's range"),
    "signs": Family(exact.signs, "signs data"),
    "noise": Family(real.noise, "noise data"),
    "halves": Family(exact.halves, "a sum that climbs and then cancels"),
    "scaled": Family(exact.scaled, "integers scaled far apart"),
    "extremes": Family(exact.extremes, "extreme integers"),
    "products": Family(probes.products, "one term with full significands in both factors"),
    "cancelling": Family(probes.cancelling, "large terms that cancel around small ones"),
    "cancelling-control": Family(partial(probes.cancelling, control=True), "small terms alone"),
    "ties": Family(probes.ties, "sums beside and on rounding ties"),
}
