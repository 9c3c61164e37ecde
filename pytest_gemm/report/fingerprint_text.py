"""A fingerprint and the errors seen, as labelled rows of words."""

from collections.abc import Iterator

from pytest_gemm.model.results import Fingerprint, Sensitivity

_ROUNDINGS = {"nearest_even": "to nearest", "toward_zero": "toward zero", "other": "in another way"}


def fingerprint_rows(seen: Fingerprint) -> Iterator[tuple[str, str]]:
    if seen.scales:
        yield from (("scales", seen.scales), ("traits", _traits(seen) or "unknown"))
        return
    if seen.componentwise is None:
        yield "arithmetic", "unknown: the probes got no usable answer"
        return
    if seen.componentwise:
        yield "arithmetic", _arithmetic(seen)
    else:
        yield "arithmetic", "not componentwise: errors follow the largest elements"
    if seen.narrowest_path:
        yield "narrowest", f"at {seen.narrowest_path}"
    if seen.componentwise and not seen.integer:
        yield "order", _order(seen)
    yield "traits", _traits(seen) or "unknown"


def accuracy_rows(
    errors: list[list[float]], passed_with: Sensitivity | None
) -> Iterator[tuple[str, str]]:
    if errors:
        length, error, bound = max(errors, key=lambda entry: entry[1])
        seen = f"at most {_units(error)} u·|A||B|, on {length:,.0f} terms"
        yield "error", f"{seen}, where {_units(bound)} is allowed"
    if passed_with and (faults := _smallest_faults(passed_with)):
        yield "would catch", f"{faults} (on the shapes that were sent)"


def _arithmetic(seen: Fingerprint) -> str:
    return _joined(
        f"operands {_bits(seen.operand_bits)}",
        f"accumulator {_bits(seen.accumulator_bits)}",
        _either(seen.fma, "fused multiply-add", "no fused multiply-add"),
        _rounding("sums", seen.accumulator_rounding),
        _rounding("output", seen.output_rounding),
    )


def _order(seen: Fingerprint) -> str:
    if seen.order is None:
        return "unknown"
    aligned = f", aligned to {seen.alignment_bits} fraction bits" if seen.block_size else ""
    return f"{seen.order}{aligned} (replayed on {seen.order_length} terms)"


def _traits(seen: Fingerprint) -> str:
    return _joined(
        _either(seen.deterministic, "deterministic", "not deterministic"),
        _either(seen.batch_invariant, "batch-invariant", "bits change with batch size"),
        _subnormals(seen, kept=True),
        _subnormals(seen, kept=False),
        _either(seen.zero_times_nan, "", "loses 0·NaN"),
        _either(seen.alpha_zero, "", "lets NaN through at alpha = 0"),
    )


def _subnormals(seen: Fingerprint, kept: bool) -> str:
    sides = {"inputs": seen.subnormal_inputs, "outputs": seen.subnormal_outputs}
    which = " and ".join(side for side, reading in sides.items() if reading is kept)
    return f"{'keeps' if kept else 'flushes'} subnormal {which}" if which else ""


def _smallest_faults(seen: Sensitivity) -> str:
    claims = {
        f"one lost term in {{:,}} at {seen.longest_sum_at}": seen.longest_sum,
        "operands under {} bits": seen.operand_bits,
        "an accumulator under {} bits": seen.accumulator_bits,
    }
    return _joined(*(claim.format(size) for claim, size in claims.items() if size))


def _joined(*parts: str) -> str:
    return ", ".join(filter(None, parts))


def _either(flag: bool | None, yes: str, no: str) -> str:
    return "" if flag is None else yes if flag else no


def _bits(count: int | None) -> str:
    return "unknown" if count is None else f"{count} bits"


def _rounding(what: str, mode: str | None) -> str:
    return f"{what} rounded {_ROUNDINGS.get(mode, mode.replace('_', ' '))}" if mode else ""


def _units(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"
