"""The reference kernels whose arithmetic is their point."""

import pytest

from tests.numerics.probing import failures, fingerprint_of

pytest.importorskip("numba")

SMALL = {"max_shape": "16,16,40"}


def test_tpu_v2_multiplies_in_bf16_and_adds_in_f32():
    seen = fingerprint_of("systolic.tpu_v2", dtypes="f32", **SMALL)
    assert (seen.operand_bits, seen.accumulator_bits) == (8, 24)
    assert failures("systolic.tpu_v2", "test_operands", dtypes="f32", multiply="f32", **SMALL)


def test_three_passes_keep_what_they_declare():
    assert failures("systolic.three_pass", **SMALL) == {}
    assert fingerprint_of("systolic.three_pass", **SMALL).operand_bits == 17
