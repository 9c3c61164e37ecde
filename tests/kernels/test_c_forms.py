"""A C function may be a gemv or a syrk, and may take a residual."""

import shutil
from pathlib import Path

import pytest

from pytest_gemm import UsageError, check
from tests.diagnosis.running import run_script
from tests.running import first_failure, opened, run

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="it needs a compiler")

SOURCE = Path(__file__).with_name("forms.c")
NEGATIVE_INCX = {"layouts": {"a": "row", "b": "row,strided,reversed", "c": "row"}}


@pytest.mark.parametrize(
    ("name", "op", "keys"),
    [
        ("gemv", "gemv", {}),
        ("apply", "gemv", {}),
        ("square_matvec", "gemv", {}),
        ("fixed_gemv", "gemv", {}),
        ("strided", "gemv", {}),
        ("as_in_blas", "gemv", NEGATIVE_INCX),
        ("syrk", "syrk", {}),
        ("rank_k", "syrk", {}),
        ("rank_k", "syrk", {"triangle": "upper"}),
        ("upper_syrk", "syrk", {}),
        ("with_a_switch", "syrk", {}),
        ("block", "gemm", {}),
    ],
)
def test_a_correct_function_is_recognised_and_passes(name, op, keys):
    assert opened(f"{SOURCE}:{name}", **keys).description.operation.name == op
    assert first_failure(f"{SOURCE}:{name}", **keys) is None


def test_a_gemv_is_checked_at_shapes_that_are_not_square():
    declaration = opened(f"{SOURCE}:gemv").description.operation.declaration
    assert not declaration.equal


@pytest.mark.parametrize(
    ("name", "test", "text"),
    [
        ("ignores_incx", "test_each_operand_alone", "strided"),
        ("unmirrored_syrk", "test_first_call", "triangle"),
        ("drops_the_residual", "", "residual"),
    ],
)
def test_a_bug_is_found_and_its_script_fails(name, test, text, tmp_path):
    finding = run(f"{SOURCE}:{name}", test).findings[0]
    assert text in f"{finding.message} {finding.rerun.replace(name, '')}"
    assert "AssertionError" in run_script(finding.script, tmp_path).stderr


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("strided", "m,n,alpha,a,lda,x,incx,beta,y,incy"),
        ("syrk", "n,k,a,c"),
        ("rank_k", "uplo,n,k,alpha,a,lda,beta,c,ldc"),
        ("block", "m,n,k,a,b,residual,c"),
    ],
)
def test_a_library_without_debug_information_needs_only_args(build, name, args):
    assert first_failure(f"{build(SOURCE.read_text())}:{name}", args=args) is None


@pytest.mark.parametrize("name", ["with_mat", "with_ptr", "with_dev", "with_d"])
def test_prefixes_do_not_hide_the_roles(name):
    arguments = opened(f"{SOURCE}:{name}").description.binding.arguments
    assert [argument.role for argument in arguments] == list("cbamnk")


def test_an_uplo_that_is_not_a_char_is_a_usage_error():
    with pytest.raises(UsageError, match="uplo is of type int, and cannot take 'L' or 'U'"):
        opened(f"{SOURCE}:with_an_enum")


def test_a_file_alone_lists_a_syrk_despite_its_two_arrays():
    with pytest.raises(UsageError, match=r"  syrk\(int n") as error:
        check(str(SOURCE), level="quick")
    assert "dot(" not in str(error.value)
