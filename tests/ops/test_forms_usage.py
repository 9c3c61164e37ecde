"""Bad keys and shapes for an einsum, a gemv or a syrk are usage errors with a clear message."""

import re

import numpy as np
import pytest

from pytest_gemm import check
from pytest_gemm.model.errors import UsageError


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("einsum=ij", "is not two operands and an output"),
        ("einsum=ij,jk,kl->il", "is not two operands and an output"),
        ("einsum=ij,jk-ik", "is not two operands and an output"),
        ("einsum=i1,1k->ik", "is not two operands and an output"),
        ("einsum=..i,ij->j", "is not two operands and an output"),
        ("einsum=,j->j", "is not two operands and an output"),
        ("einsum=ii,ij->j", "has i twice"),
        ("einsum=ij,jk->ikk", "has k twice"),
        ("einsum=...i...,ij", "has the ellipsis twice"),
        ("einsum=ij,jk->il", "k is summed in one operand alone"),
        ("einsum=ij,jk->ikl", "the output has l, which neither operand has"),
        ("einsum=...k,kn->n", "the ellipsis is summed in one operand alone"),
        ("einsum=i,i", "the output is a scalar"),
        ("einsum=iI,Ij->ij", "I and i would have one name"),
        ("einsum=ij,jk op=syrk", "einsum cannot be combined with op=syrk"),
        ("einsum=ij,jk op=conv2d", "einsum cannot be combined with op=conv2d"),
        ("einsum=ij,jk batched=true", "batched cannot be combined with einsum"),
        ("einsum=ij,jk grouped=sizes", "einsum cannot be combined with the keys of a quantised"),
        ("einsum=ij,jk triangle=lower", "triangle needs op=syrk"),
        ("einsum=ij,jk multiple_of=m:4", "unknown dimension of this product 'm'"),
        ("op=gemv batched=true", "batched cannot be combined with op=gemv"),
        ("op=gemv transposed=b", "x is a vector"),
        ("op=gemv dtypes=i8:f32 b_scale=f32:row", "op=gemv cannot be combined with the keys"),
        ("op=syrk batched=true", "batched cannot be combined with op=syrk"),
        ("op=syrk transposed=b", "transposed names b"),
        ("op=syrk", "no value is known for parameter 'b'"),
        ("op=syrk triangle=left", "triangle: unknown value 'left'"),
        ("triangle=lower", "triangle needs op=syrk"),
        ("residual=first", "residual: unknown value 'first'"),
    ],
)
def test_bad_keys(keys, words):
    declaration = dict(key.split("=") for key in keys.split())
    with pytest.raises(UsageError, match=re.escape(words)):
        check(lambda a, b: np.matmul(a, b), level="quick", in_process=True, **declaration)


@pytest.mark.parametrize(
    ("kernel", "option", "shape", "words"),
    [
        ("product", "einsum=ij", "2x3x4", "is not two operands and an output"),
        ("product", "einsum=ij,jk", "2x3:ij", "is written as in 2x4x3:ijk, not '2x3:ij'"),
        ("product", "einsum=ij,jk", "2x3x4:mnk", "is written as in 2x4x3:ijk"),
        ("product", "einsum=ij,jk", "2x-3x4:ijk", "is written as in 2x4x3:ijk"),
        ("product", "einsum=ij,jk", "5x2x3x4", "has no batch"),
        ("product", "op=gemm", "2x3x4:mnk", "unknown form of BxMxNxK 'mnk'"),
        ("product", "op=gemv", "2x3", "is written MxNxK"),
        ("product", "op=gemv", "5x2x1x4", "a gemv has no batch"),
        ("syrk", "op=syrk", "5x2x2x4", "a syrk has no batch"),
    ],
)
def test_the_command_exits_with_4(project, kernel, option, shape, words):
    project.pytester.makepyfile(forms="product = lambda a, b: a @ b\nsyrk = lambda a: a @ a.T")
    arguments = f"--gemm-impl=forms:{kernel}", f"--gemm-declare={option}", f"--gemm-shape={shape}"
    result = project.quick(*arguments)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert words in f"{result.stdout}{result.stderr}"
