"""The precision that the fingerprint measures is at least the declared precision."""

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.results import Finding, Fingerprint
from pytest_gemm.numerics.bounds import fewest_operand_bits
from pytest_gemm.suite.requirement import measured


@measured()
def test_measured_arithmetic(plan: Plan, fingerprint: Fingerprint) -> Finding | None:
    """The operands and the accumulator are measured to keep at least the declared bits."""
    arithmetic = plan.arithmetic
    if arithmetic.normwise:
        return None
    accumulator_bits = arithmetic.accumulate.bits
    if arithmetic.is_integer:
        # The probe does not count the sign bit, and cannot see more bits than the output has.
        accumulator_bits = min(accumulator_bits, plan.dtypes.c.bits) - 1
    for part, key, measured_bits, required_bits in (
        ("operands", "multiply", fingerprint.operand_bits, fewest_operand_bits(arithmetic)),
        ("sums", "accumulate", fingerprint.accumulator_bits, accumulator_bits),
    ):
        if measured_bits is not None and measured_bits < required_bits:
            return Finding(
                "precision",
                f"{part} keep {measured_bits} bits, where {required_bits} are required",
                case=fingerprint.narrowest_path or "",
                declaration=f"{key}={measured_bits}",
                cause=f"precision:{key}",
            )
    return None
