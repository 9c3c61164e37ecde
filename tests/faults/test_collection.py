"""Runs a sample of the collection. `python -m tests.faults.score` runs all of it."""

from collections import Counter

import pytest

from pytest_gemm.model.results import KINDS
from tests.diagnosis.running import run_command, run_script
from tests.faults import score
from tests.faults.collection import FORMS, entries
from tests.faults.other_checks import CHECKS
from tests.faults.verdicts import first_finding, quick_verdict, suites_for
from tests.faults.witness import shows_a_bug

pytestmark = pytest.mark.collection

GEMM = {name: entry for name, entry in entries().items() if entry.is_gemm}

# tests/diagnosis has more, with their explanations.
BUGGY = [
    "drops_the_k_remainder_in_int8",
    "column_vector_path_skips_rows",
    "empty_sum_ignores_beta",
    "column_index_wraps",
    "takes_a_times_a_for_symmetric",
    "uses_the_first_b_for_the_whole_batch",
    "drops_the_imaginary_part_of_beta",
    "clears_the_gaps_of_c",
    "truncates_the_output",
    "narrows_an_integer_c",
    "keeps_the_imaginary_part_of_alpha_in_f32",
    "takes_a_tiny_beta_for_zero",
    "swallows_nan_in_c",
    "asserts_whole_tiles",
    "gram_shortcut_does_not_compare_m_and_n",
]
CORRECT = [
    "adds_three_tf32_products",
    "rounds_to_bf16_twice",
    "takes_one_step_of_strassen",
    "takes_column_major_alone",
]


def test_it_spans_every_kind():
    counts = Counter(entry.kind for entry in GEMM.values())
    assert counts.keys() == {*KINDS, None} - {"geometry"}
    assert counts[None] >= 20
    assert counts.total() - counts[None] >= 80


@pytest.mark.parametrize("name", BUGGY)
def test_a_bug_gets_its_kind(name):
    assert quick_verdict(GEMM[name]).kind == GEMM[name].kind


@pytest.mark.parametrize("name", CORRECT)
def test_an_unusual_kernel_passes(name):
    verdict = quick_verdict(GEMM[name])
    assert verdict.finding is None
    assert verdict.calls > 300


@pytest.mark.parametrize(
    "name",
    [
        "large_results_alternate_between_two_arenas",
        "packed_weights_outlive_an_update_in_place",
        "pack_buffers_are_zeroed_only_when_allocated",
        "indirection_table_is_keyed_by_the_output_size",
    ],
)
def test_a_bug_that_needs_earlier_calls(name):
    assert first_finding(entries()[name]).kind == "state"


@pytest.mark.parametrize(
    "name", [name for name, entry in entries().items() if entry.family == FORMS and not entry.kind]
)
def test_a_correct_kernel_of_another_form_passes(name):
    assert quick_verdict(entries()[name]).finding is None


@pytest.mark.parametrize(
    "name",
    [
        "scores_swap_batch_and_head_in_the_keys",
        "gemv_ignores_incy",
        "syrk_stores_whole_diagonal_tiles",
        "syrk_ignores_uplo",
        "reads_a_column_major_residual_by_rows",
    ],
)
def test_a_bug_in_another_form_is_repeated_by_its_command_and_its_script(name, tmp_path):
    finding = quick_verdict(entries()[name]).finding
    assert finding.kind == entries()[name].kind
    assert run_command(finding.rerun).returncode == pytest.ExitCode.TESTS_FAILED
    assert "AssertionError" in run_script(finding.script, tmp_path).stderr


def test_seeds_draw_other_block_sizes():
    entry = GEMM["drops_the_k_remainder"]
    shapes = {tuple(quick_verdict(entry, seed).finding.shape) for seed in range(3)}
    assert len(shapes) > 1


@pytest.mark.parametrize(
    ("name", "rejected_by"),
    [
        ("returns_fortran_order", set()),
        ("returns_the_transpose", set(CHECKS)),
        ("drops_the_k_remainder", {"`allclose`"}),
        ("hides_tf32", {"`allclose`", "Netlib"}),
    ],
)
def test_the_other_checks(name, rejected_by):
    suites = suites_for(GEMM[name], in_process=True)
    session = suites[0].session
    try:
        assert {name for name, passes in CHECKS.items() if not passes(session)} == rejected_by
    finally:
        suites.close()


@pytest.mark.parametrize(
    "name", ["copy_descriptor_holds_a_16_bit_pitch", "last_tile_of_a_long_k_runs_on_in_a_batch"]
)
def test_a_long_axis_beside_a_tile_is_run_without_reading_the_code(name):
    assert first_finding(GEMM[name], is_opaque=True).finding


def test_the_command_prints_a_table(capsys):
    assert score.main(["multiplies_b_by_a"]) == 0
    assert "| **all bugs** | 1 | 1 | 1 (100%) | 1 | 1 | 1 |" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "found"),
    [("hides_tf32", None), ("hides_tf32", "edge"), ("answers_in_f64", "precision")],
    ids=["miss", "wrong kind", "false alarm"],
)
def test_a_poor_score_is_not_enough(name, found):
    assert not score.is_strong_enough([score.Score(GEMM[name], found, frozenset())])


@pytest.mark.parametrize("name", [name for name, entry in entries().items() if entry.witness])
def test_a_witness_proves_its_bug(name):
    assert shows_a_bug(entries()[name])
