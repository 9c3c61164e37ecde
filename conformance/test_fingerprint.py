"""The arithmetic that is measured from outside is no narrower than what was declared."""

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.results import Finding, Fingerprint
from pytest_gemm.numerics.bounds import fewest_operand_bits
from pytest_gemm.suite.requirement import measured


@measured()
def test_measured_arithmetic(plan: Plan, fingerprint: Fingerprint) -> Finding | None:
    """Operands and sums are measured to keep at least the bits that were declared."""
    arithmetic = plan.arithmetic
    if arithmetic.normwise:
        return None
    in_sums = arithmetic.accumulate.bits
    if arithmetic.is_integer:
        # The probe counts no sign, and sees nothing past the output's width.
        in_sums = min(in_sums, plan.formats.c.bits) - 1
    for what, key, seen, required in (
        ("operands", "multiply", fingerprint.operand_bits, fewest_operand_bits(arithmetic)),
        ("sums", "accumulate", fingerprint.accumulator_bits, in_sums),
    ):
        if seen is not None and seen < required:
            return Finding(
                "precision",
                f"{what} keep {seen} bits, where {required} are required",
                case=fingerprint.narrowest_path or "",
                declaration=f"{key}={seen}",
                cause=f"precision:{key}",
            )
    return None
