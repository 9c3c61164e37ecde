"""Puts a fingerprint, and the measured errors, into labelled rows of text."""

from collections.abc import Iterator

from pytest_gemm.model.results import Fingerprint, Sensitivity

_ROUNDINGS = {"nearest_even": "to nearest", "toward_zero": "toward zero", "other": "in another way"}


def fingerprint_rows(measured: Fingerprint) -> Iterator[tuple[str, str]]:
    """Yield the label and the text of each row that describes a fingerprint."""
    if measured.scales:
        yield "scales", measured.scales
        yield "traits", _traits(measured) or "unknown"
        return
    if measured.componentwise is None:
        yield "arithmetic", "unknown: the probes got no usable answer"
        return
    if measured.componentwise:
        yield "arithmetic", _arithmetic(measured)
    else:
        yield "arithmetic", "not componentwise: errors follow the largest elements"
    if measured.narrowest_path:
        yield "narrowest", f"at {measured.narrowest_path}"
    if measured.componentwise and not measured.integer:
        yield "order", _order(measured)
    yield "traits", _traits(measured) or "unknown"


def accuracy_rows(
    errors: list[list[float]], passed_with: Sensitivity | None
) -> Iterator[tuple[str, str]]:
    """Yield rows for the largest rounding error, and for the smallest bugs that would show.

    Each of the `errors` is [K, error, bound]. `passed_with` is None unless the kernel passed.
    """
    if errors:
        length, error, bound = max(errors, key=lambda entry: entry[1])
        measured = f"at most {_units(error)} u·|A||B|, on {length:,.0f} terms"
        yield "error", f"{measured}, where {_units(bound)} is allowed"
    if passed_with and (bugs := _smallest_bugs(passed_with)):
        yield "would catch", f"{bugs} (on the shapes that were sent)"


def _arithmetic(measured: Fingerprint) -> str:
    return _joined(
        f"operands {_bits(measured.operand_bits)}",
        f"accumulator {_bits(measured.accumulator_bits)}",
        _either(measured.fma, "fused multiply-add", "no fused multiply-add"),
        _rounding("sums", measured.accumulator_rounding),
        _rounding("output", measured.output_rounding),
    )


def _order(measured: Fingerprint) -> str:
    if measured.order is None:
        return "unknown"
    aligned = f", aligned to {measured.alignment_bits} fraction bits" if measured.block_size else ""
    return f"{measured.order}{aligned} (replayed on {measured.order_length} terms)"


def _traits(measured: Fingerprint) -> str:
    return _joined(
        _either(measured.deterministic, "deterministic", "not deterministic"),
        _either(measured.batch_invariant, "batch-invariant", "bits change with batch size"),
        _subnormals(measured, kept=True),
        _subnormals(measured, kept=False),
        _either(measured.zero_times_nan, "", "loses 0·NaN"),
        _either(measured.alpha_zero, "", "lets NaN through at alpha = 0"),
    )


def _subnormals(measured: Fingerprint, kept: bool) -> str:
    sides = {"inputs": measured.subnormal_inputs, "outputs": measured.subnormal_outputs}
    which = " and ".join(side for side, reading in sides.items() if reading is kept)
    return f"{'keeps' if kept else 'flushes'} subnormal {which}" if which else ""


def _smallest_bugs(measured: Sensitivity) -> str:
    claims = {
        f"one lost term in {{:,}} at {measured.longest_sum_at}": measured.longest_sum,
        "operands under {} bits": measured.operand_bits,
        "an accumulator under {} bits": measured.accumulator_bits,
    }
    return _joined(*(claim.format(size) for claim, size in claims.items() if size))


def _joined(*parts: str) -> str:
    return ", ".join(filter(None, parts))


def _either(flag: bool | None, yes: str, no: str) -> str:
    if flag is None:
        return ""
    return yes if flag else no


def _bits(count: int | None) -> str:
    return "unknown" if count is None else f"{count} bits"


def _rounding(what: str, mode: str | None) -> str:
    return f"{what} rounded {_ROUNDINGS.get(mode, mode.replace('_', ' '))}" if mode else ""


def _units(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"
