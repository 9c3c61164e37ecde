"""The summary words a fingerprint correctly, and each "would catch" claim is true."""

import numpy as np
import pytest

from pytest_gemm.model.results import Fingerprint, Sensitivity
from pytest_gemm.report.fingerprint_text import fingerprint_rows
from tests.numerics import kernels as kernels
from tests.numerics.probing import failures, run

CLAIMING = ("test_listed_shapes", "test_operands_keep", "test_accumulator_keeps")


def rows(**fields):
    return dict(fingerprint_rows(Fingerprint(componentwise=True, **fields)))


@pytest.mark.parametrize(
    ("inputs", "outputs", "words"),
    [
        (True, True, "keeps subnormal inputs and outputs"),
        (False, False, "flushes subnormal inputs and outputs"),
        (False, True, "keeps subnormal outputs, flushes subnormal inputs"),
        (True, None, "keeps subnormal inputs"),
        (None, None, "unknown"),
    ],
)
def test_subnormals(inputs, outputs, words):
    assert rows(subnormal_inputs=inputs, subnormal_outputs=outputs)["traits"] == words


def test_what_was_not_seen_is_unknown():
    assert rows(operand_bits=4) == {
        "arithmetic": "operands 4 bits, accumulator unknown",
        "order": "unknown",
        "traits": "unknown",
    }


def test_integers_have_no_order():
    assert "order" not in rows(integer=True)


@pytest.mark.parametrize(("dtypes", "shape"), [("f32", "9x9x300"), ("f16", "1x1x40")])
def test_a_bug_of_the_size_claimed_is_caught(dtypes, shape):
    options = {"dtypes": dtypes, "shapes": [shape]}
    claims = run(np.matmul, CLAIMING, **options)[1].sensitivity
    assert claims.longest_sum == int(shape.rpartition("x")[2])
    assert claims.accumulator_bits == 24
    assert claims.operand_bits == {"f32": 21, "f16": 11}[dtypes]
    for buggy in (
        lambda a, b: a[:, 1:] @ b[1:],
        kernels.product(operand=kernels.to_bits(claims.operand_bits - 1)),
        kernels.product(kernels.sequential, sums=kernels.to_bits(claims.accumulator_bits - 1)),
    ):
        assert failures(buggy, *CLAIMING, **options)


def test_no_claim_about_an_accumulator_that_adds_nothing():
    assert run(np.matmul, CLAIMING, shapes=["9x9x1"])[1].sensitivity == Sensitivity(1, 21, 0)


def test_no_claim_about_a_sum_that_had_to_be_thinned():
    options = {"dtypes": "c64", "accumulate": "f16", "shapes": ["4x4x300"]}
    assert run(np.matmul, CLAIMING, **options)[1].sensitivity.longest_sum == 0


def test_a_normwise_bound_sees_fewer_bits():
    claims = run(kernels.strassen, CLAIMING, accuracy="normwise", shapes=["9x9x40"])[1].sensitivity
    assert 11 < claims.operand_bits < 16
    assert claims.accumulator_bits == 0
