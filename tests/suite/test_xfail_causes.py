"""A cause in `xfail` excuses that fault in every test, and no other."""

import numpy as np
import pytest

from pytest_gemm import check

pytestmark = pytest.mark.collection

QUICK = {"level": "quick", "in_process": True, "dtypes": "f32", "budget": 1000}


def k_tail(a, b):
    kept = len(b) // 8 * 8 or len(b)
    return a[:, :kept] @ b[:kept]


def m_tail(a, b):
    c = a @ b
    c[len(c) // 4 * 4 or len(c) :] = 0
    return c


def misread(matrix):
    return matrix.T.reshape(matrix.shape) if matrix.flags.f_contiguous else matrix


def short(matrix):
    return (np.ascontiguousarray(matrix).view(np.uint32) & 0xFFFFE000).view(np.float32)


def tails(a, b):
    kept = len(b) // 8 * 8 or len(b)
    return m_tail(a[:, :kept], b[:kept])


# Each has the fault of the first kernel, and another.
PAIRS = {
    "another tail": (k_tail, tails),
    "a long sum that shrinks into the tail": (k_tail, lambda a, b: k_tail(a[:, :256], b[:256])),
    "a layout beside a tail": (k_tail, lambda a, b: k_tail(a, misread(b))),
    "the other operand": (lambda a, b: misread(a) @ b, lambda a, b: misread(a) @ misread(b)),
    "a tail beside few bits": (
        lambda a, b: short(a) @ short(b),
        lambda a, b: k_tail(short(a), short(b)),
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_it_excuses_one_fault_and_no_other(name):
    alone, with_another = PAIRS[name]
    (finding,) = check(alone, **QUICK).findings
    assert f"cause           {finding.cause}" in str(check(alone, **QUICK))
    xfailed = check(alone, xfail={finding.cause: "known"}, **QUICK)
    assert xfailed.passed and not xfailed.partial, xfailed
    other = check(with_another, xfail={finding.cause: "known"}, **QUICK)
    assert other.findings and finding.cause not in [found.cause for found in other.findings]


def test_among_listed_shapes_it_excuses_only_its_own():
    options = QUICK | {"shapes": ["1x1x9", "4x4x512"], "xfail": {"edge:1x1x9": "known"}}
    assert check(k_tail, **options).passed
    (finding,) = check(lambda a, b: k_tail(a[:, :256], b[:256]), **options).findings
    assert finding.shape == [4, 4, 512]


def test_a_cause_that_no_case_meets_is_stale():
    options = QUICK | {"level": "standard", "max_shape": "9,9,9", "layouts": "row"}
    (finding,) = check(np.dot, xfail={"edge:1x1x9": "fixed"}, **options).findings
    assert "stale" in finding.message
    assert check(k_tail, xfail={"edge:1x1x9": "known"}, **options).passed


def test_on_the_command_line(project):
    result = project.quick("--gemm-impl=mine:edge", "--gemm-declare", "xfail=edge:1x1x9")
    assert result.ret == 0
    result.stdout.fnmatch_lines(["*passed*failed as declared*"])
