"""A printed condition is the true one, or there is none."""

import zlib

import pytest

import pytest_gemm
from pytest_gemm.model.declaration import Declaration
from pytest_gemm.ops import operation_for
from tests.diagnosis.running import PATIENT
from tests.faults.claims import holds
from tests.faults.collection import entries
from tests.faults.verdicts import first_finding


def wrong_when(condition):
    def matmul(a, b):
        return a @ b + bool(a.size and b.size and condition(len(a), b.shape[1], len(b)))

    return matmul


CONDITIONS = {
    "M·N > 1024": lambda m, n, k: m * n > 1024,
    "⌈M/32⌉·⌈N/32⌉ > 6": lambda m, n, k: -(-m // 32) * -(-n // 32) > 6,
    "M == N and M > 8": lambda m, n, k: m == n > 8,
    "M % 16 == 0 and K % 16 == 0": lambda m, n, k: m % 16 == k % 16 == 0,
}


@pytest.mark.parametrize("text", CONDITIONS)
def test_it_is_the_true_one(text):
    (finding,) = pytest_gemm.check(wrong_when(CONDITIONS[text]), dtypes="f32", **PATIENT).findings
    assert set(finding.condition.partition(" (")[0].split(" and ")) == set(text.split(" and "))


@pytest.mark.collection
def test_where_no_rule_fits_there_are_examples_and_no_claim():
    def by_chance(*sizes):
        return max(sizes) > 4 and zlib.crc32(repr(sizes).encode()) % 3 == 0

    (finding,) = pytest_gemm.check(wrong_when(by_chance), dtypes="f32", **PATIENT).findings
    assert (finding.condition, finding.declaration) == ("", "")
    for shapes, fails in ((finding.fails_at, True), (finding.passes_at, False)):
        assert {by_chance(*map(int, shape.split("x"))) for shape in shapes} == {fails}


@pytest.mark.collection
def test_where_only_one_side_has_a_rule_that_side_is_claimed():
    def by_chance_on_one_path(m, n, k):
        return m < 17 and k > 64 and zlib.crc32(repr((m, n, k)).encode()) % 3 > 0

    report = pytest_gemm.check(wrong_when(by_chance_on_one_path), dtypes="f32", **PATIENT)
    finding = report.findings[0]
    assert finding.condition.startswith("M < 17 and K > 64, but not always (")
    assert {by_chance_on_one_path(*map(int, x.split("x"))) for x in finding.fails_at} == {True}


@pytest.mark.collection
def test_a_second_region_is_not_left_out_of_half_a_condition():
    def in_two_regions(m, n, k):
        by_chance = m < 17 and k > 64 and zlib.crc32(repr((m, n, k)).encode()) % 3 > 0
        return by_chance or m % 128 == n % 128 == k % 32 == 0

    report = pytest_gemm.check(wrong_when(in_two_regions), dtypes="f32", **PATIENT)
    condition, gemm = report.findings[0].condition, operation_for("gemm", Declaration()).shapes
    for shape in ("1x1x65", "128x128x32", "4096x128x128"):
        assert holds(condition, gemm.quantities(gemm.parse(shape)))


def test_limits_that_leave_few_sizes_do_not_cost_a_remainder():
    kernel = wrong_when(lambda m, n, k: k % 16 == 0)
    (finding,) = pytest_gemm.check(kernel, dtypes="f32", max_shape="64,64,48", **PATIENT).findings
    assert finding.condition.startswith("K % 16 == 0 (")


def test_a_product_does_not_stand_for_its_fixed_factors():
    kernel = wrong_when(lambda m, n, k: (m, n) == (3, 5))
    (finding,) = pytest_gemm.check(kernel, dtypes="f32", **PATIENT).findings
    assert finding.condition.startswith("M == 3 and N == 5 (")


def test_two_axes_of_one_fixed_size_are_not_called_equal():
    kernel = wrong_when(lambda m, n, k: m == n == 1 and k > 8)
    (finding,) = pytest_gemm.check(kernel, dtypes="f32", **PATIENT).findings
    assert finding.condition.startswith(("M == 1 and N == 1 and K > 8 (", "K > 8 and M·N == 1 ("))


@pytest.mark.collection
@pytest.mark.parametrize(
    ("name", "condition"),
    [
        ("accumulates_in_f16", "K > 4, but not always"),  # its probe is blunt on long sums
        ("takes_one_scale_from_the_block_before", "K > 96"),
        (
            "scheduler_steps_over_only_one_empty_expert",
            "the most empty groups just before one with rows > 1",
        ),
    ],
)
def test_faults_of_precision_scales_and_groups_have_one(name, condition):
    assert first_finding(entries()[name]).finding.condition.startswith(f"{condition} (")


def test_a_kernel_for_whole_tiles_has_one_finding_and_its_declaration():
    kernel = wrong_when(lambda m, n, k: m % 128 or n % 128 or k % 8)
    (finding,) = pytest_gemm.check(kernel, dtypes="f32", **PATIENT).findings
    assert finding.declaration == "multiple_of=128,128,8"


def test_a_fault_of_shapes_does_not_blind_the_other_tests():
    def matmul(a, b):
        c, kept = a @ b, len(b) // 8 * 8
        c[c != c] = 0
        return c if kept == len(b) else a[:, :kept] @ b[:kept]

    report = pytest_gemm.check(matmul, dtypes="f32", **PATIENT)
    assert [finding.kind for finding in report.findings] == ["edge", "special-values"]


def test_a_kernel_that_is_right_only_once_is_not_intermittent():
    report = pytest_gemm.check(
        "tests.faults.collection:seed_0.is_right_only_the_first_time", level="quick", shapes="3x4x5"
    )
    assert [found.message for found in report.findings] == [
        "a second call with the same data is wrong"
    ]
