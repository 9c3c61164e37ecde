"""What a finding says, and that its script fails for that reason."""

import re

import numpy as np
import pytest

import pytest_gemm
from pytest_gemm.diagnosis.write_up import shows_a_pattern
from tests.diagnosis.running import PATIENT, finding_of, run_script
from tests.faults.collection import entries
from tests.faults.verdicts import first_finding

pytestmark = pytest.mark.collection

MESSAGES = {
    "drops_the_k_remainder": r"edge: the last K % \d+ products along K are dropped",
    "overlaps_the_k_remainder": r"edge: products 1–\d+ of 0–\d+ along K are counted twice",
    "skips_the_remainder_rows": r"edge: the last M % \d+ rows are never written",
    "skips_the_corner_tile": r"edge: the corner of the last M % \d+ rows and the last N % \d+ col",
    "takes_a_as_row_major": "layout: A is read as dense and row-major",
    "ignores_the_leading_dimension": "layout: A is read as dense and row-major",
    "assumes_an_aligned_operand": "layout: it assumes an aligned address for B",
    "multiplies_c_by_a_zero_beta": "scaling: C is read although beta is 0",
    "shortcut_for_unit_beta_drops_alpha": "scaling: alpha is ignored",
    "accumulates_into_the_output": "scaling: it accumulates into C",
    "hides_truncation_to_bf16": r"precision: operands are truncated to bf16 \(8 bits\)",
    "rounds_products_when_b_is_transposed": "precision: products lose bits",
    "passes_the_result_through_bf16": r"precision: the result passes through bf16 \(8 bits\)",
    "saturates_pairs_of_int8_products": "precision: sums of products saturate at 16 bits",
    "sums_int8_in_16_bits": "precision: sums wrap around at 16 bits",
    "cannot_negate_the_lowest_int8": "precision: it is wrong on large integers",
    "stores_a_full_vector_past_c": "memory: it writes past the end of C",
    "scales_a_in_place": "memory: it changes its input A",
    "caches_b_by_address": "state: the result depends on an earlier call with other data",
    "returns_a_view_of_its_workspace": "state: it overwrites its last result",
    "loses_an_update_now_and_then": "state: it is intermittent",
    "leaves_the_rounding_mode_changed": "state: it leaves the processor with rounding toward zero",
    "skips_nan_as_if_it_were_zero": "special-values: NaN in A gives a finite result",
    "exits_with_code_zero": "crash: it ends the process with exit code 0",
    "never_writes_the_output": "interface: it never writes C",
    "returns_a_flat_array": r"interface: it returns shape \(6,\)",
    "answers_in_f16": "interface: it returns f16",
}


@pytest.mark.parametrize("name", MESSAGES)
def test_the_cause_is_named_and_the_script_fails(name, tmp_path):
    finding = finding_of(name)
    assert re.match(MESSAGES[name], f"{finding.kind}: {finding.message}")
    assert "pytest_gemm" not in finding.script
    assert "AssertionError" in run_script(finding.script, tmp_path).stderr


def test_a_hang_has_a_script_that_ends(tmp_path):
    finding = finding_of("waits_for_a_missing_tile")
    assert (finding.kind, finding.shape[1:]) == ("hang", [1, 1])
    assert "Timeout" in run_script(finding.script, tmp_path).stderr


@pytest.mark.parametrize(
    "name",
    ["drops_the_k_remainder", "skips_the_corner_tile", "second_k_block_reuses_the_first_panel"],
)
def test_no_smaller_size_on_one_axis_fails(name):
    kernel, smallest, rng = (
        entries()[name].build(),
        finding_of(name).shape,
        np.random.default_rng(0),
    )

    def fails(m, n, k):
        a, b = (rng.integers(1, 99, shape).astype(np.float32) for shape in ((m, k), (k, n)))
        return not np.array_equal(kernel(a, b), a @ b)

    assert fails(*smallest)
    for axis, size in enumerate(smallest):
        for smaller in range(1, size):
            assert not fails(*smallest[:axis], smaller, *smallest[axis + 1 :])


def test_the_condition_has_the_true_block_size():
    def matmul(a, b):
        kept = len(b) // 100 * 100 or len(b)
        return a[:, :kept] @ b[:kept]

    (finding,) = pytest_gemm.check(matmul, **PATIENT).findings
    assert finding.condition.startswith("K > 100 and K % 100 != 0 (")
    assert finding.declaration == "multiple_of=1,1,100"


def test_shrinking_stays_inside_the_declaration():
    keys = {"multiple_of": (4, 2, 3), "min_shape": (8, 1, 1), "dtypes": "f32"}
    report = pytest_gemm.check(lambda a, b: a[:, :16] @ b[:16], **keys, **PATIENT)
    assert [finding.shape for finding in report.findings] == [[8, 2, 18]]


def test_listed_shapes_are_the_only_ones_tried():
    report = pytest_gemm.check(lambda a, b: a[:, :8] @ b[:8], shapes=["2x2x8", "2x2x9"], **PATIENT)
    assert [(found.shape, found.declaration, found.notes) for found in report.findings] == [
        ([2, 2, 9], "", [])
    ]


def _only_in_f64(a, b):
    return a @ b if a.dtype == np.float64 else a @ b + 1


@pytest.mark.parametrize(
    ("kernel", "message", "declaration"),
    [
        (
            pytest_gemm.kernel(transposed="none")(lambda a, b: a @ b.T),
            "this is A·Bᵀ, not A·B",
            "transposed=b",
        ),
        (_only_in_f64, "it is correct in f64", "dtypes=f64"),
    ],
)
def test_a_wrong_adapter_stops_the_run(kernel, message, declaration):
    report = pytest_gemm.check(kernel, **PATIENT)
    assert [(found.message, found.declaration) for found in report.findings] == [
        (message, declaration)
    ]
    assert {result.status for result in report.results[1:]} == {"skipped"}


def test_a_map_is_drawn_for_a_pattern_and_not_for_noise():
    first, *_, last = finding_of("skips_the_corner_tile").error_map
    assert set(first) == {"."} and re.fullmatch(r"\.+[#+]+", last)
    assert not finding_of("drops_the_k_remainder").error_map
    rng = np.random.default_rng(0)
    assert not any(shows_a_pattern(rng.random((20, 30)) < share) for share in (0.05, 0.5, 0.95, 1))


@pytest.mark.parametrize(
    ("name", "coincidence"),
    [
        ("e8m0_scale_is_shifted_into_a_half_exponent", "applied twice"),  # both give zeros
        ("last_scale_is_missed_when_k_ends_on_a_tile", "divided by"),  # A's scale equals B's
    ],
)
def test_a_guess_that_fits_by_coincidence_is_not_stated(name, coincidence):
    assert coincidence not in first_finding(entries()[name], in_process=True).finding.message
