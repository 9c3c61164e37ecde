"""A row's batch size and transposes are read, and are never dropped without a word."""

import pytest

from pytest_gemm import UsageError
from pytest_gemm.ops.shapes_file import read_shapes


@pytest.fixture
def read(tmp_path):
    def read_content(content):
        (tmp_path / "shapes.csv").write_text(content)
        rows = read_shapes(tmp_path / "shapes.csv")
        return [f"{shape} {''.join(sorted(roles))}".strip() for shape, roles in rows]

    return read_content


@pytest.mark.parametrize("heading", ["batch", "B", "Batch size", "batch_count", "batch (heads)"])
def test_a_batch_column(read, heading):
    rows = read(f'{heading},M,N,K\n8,2,3,4\n1,2,3,5\n,2,3,6\n"1,024",2,3,7\n')
    assert rows == ["8x2x3x4", "2x3x5", "2x3x6", "1024x2x3x7"]


@pytest.mark.parametrize(
    "headings",
    [
        *("transA,transB", "trans_a,trans_b", "a_t,b_t", "opA,opB", "ta,tb", "op(A),op(B)"),
        *("Transpose A,Transpose B", "A transposed?,B transposed?", "transA (N/T),transB (N/T)"),
    ],
)
@pytest.mark.parametrize(
    ("no", "yes"),
    [("N", "T"), ("N", "C"), ("FALSE", "True"), ("0", "1"), ("no", "yes"), ("", "CUBLAS_OP_T")],
)
def test_a_column_for_each_operand(read, headings, no, yes):
    rows = "".join(f"2,3,4,{a},{b}\n" for a in (no, yes) for b in (no, yes))
    assert read(f"M,N,K,{headings}\n{rows}") == ["2x3x4", "2x3x4 b", "2x3x4 a", "2x3x4 ab"]


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("trans,M,N,K\nNT,2,3,4\nTN,2,3,4\nNT,2,3,4", ["2x3x4 b", "2x3x4 a"]),
        ("M N K layout\n2 3 4 TT # both\n2 3 5 NN", ["2x3x4 ab", "2x3x5"]),
        ("M,N,K,transB,batch\n2,3,4,T,8 # heads\n2,3,5 # plain", ["8x2x3x4 b", "2x3x5"]),
        ("M,N,K,layout_a,layout_b\n2,3,4,row-major,column", ["2x3x4 b"]),
        ("layout,transA,transB,M,N,K\nColMajor,T,N,2,3,4\nrow,T,N,2,3,5", ["2x3x4 b", "2x3x5 a"]),
        ("M,N,K,batch\n2,3,4,8\nM,N,K,count\n2,3,5,8", ["8x2x3x4", "2x3x5"]),
        ("M,N,K,A,B,transformer,batch_stride\n2,3,4,f16,f16,bert,24", ["2x3x4"]),
        ("m=2 n=3 k=4 batch=8 transB=T\nbatch norm m=2 n=3 k=5", ["8x2x3x4 b", "2x3x5"]),
        ("m=2,n=3,k=4,b=8,ta=1", ["8x2x3x4 a"]),
        ("bench --transposeA T --transposeB N -m 2 -n 3 -k 4 --batch_count 8", ["8x2x3x4 a"]),
        ("bench --trans-b -m 2 -n 3 -k 4\nbench -m 2 -n 3 -k 5 --trans-a", ["2x3x4 b", "2x3x5 a"]),
        ('{"m": 2, "n": 3, "k": 4, "trans_a": true, "batch": 8}', ["8x2x3x4 a"]),
        ("2,3,4,N,T\n2x3x5 TN\n(2, 3, 6, true, true)", ["2x3x4 b", "2x3x5 a", "2x3x6 ab"]),
        ("shape,transB,transA\n2x3x4,T,N", ["2x3x4 b"]),
        ("2x3x4 batch=8\nbatch 2 3 5", ["8x2x3x4", "2x3x5"]),
        ("--stag=ba 2x4:4x3\n2x5:5x3\n--reset\n2x6:6x3", ["2x3x4 a", "2x3x5 a", "2x3x6"]),
        ("--stag=any --wtag=abc,acb\n8x2x4:8x4x3", ["8x2x3x4", "8x2x3x4 b"]),
        ("--stag=abdc mb2ic3ih8oc4kh3", ["mb2ic3ih8iw8oc4kh3kw3"]),
    ],
)
def test_other_forms(read, content, rows):
    assert read(content) == rows


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("M,N,K,transA\n2,3,4,N\n2,3,4,2", "line 3: transA is '2'; write N or T"),
        ("M,N,K,trans\n2,3,4,T", "line 2: 't' does not say what is transposed"),
        ("M,N,K,layout\n2,3,4,NHWC", "line 2: the layout is 'nhwc'"),
        ("M,N,K,layout_a\n2,3,4,T", "line 2: the layout of A is 't'; write row or col"),
        ("M,N,K,trans,transB\n2,3,4,NT,N", "line 2: two columns disagree on whether B"),
        ("M,N,K,transC\n2,3,4,T", "line 1: cannot tell what 'transc' transposes"),
        ("M,N,K,B,batch\n2,3,4,5,6", "line 1: 'b' and 'batch' mean the same"),
        ("M,N,K,batch\n2,3,4,0", "line 2: BATCH is 0, which may mean"),
        ("M,N,K,batch\n2,3,4,#N/A", "line 2: BATCH is '#n/a'"),
        ("M N K transA transB\n2 3 4 T", "line 2: it has 4 cells under 5 headings"),
        ("2,3,4,T", "line 1: cannot tell which operand is transposed"),
    ],
)
def test_what_is_ambiguous_is_refused_by_line(read, content, message):
    with pytest.raises(UsageError) as caught:
        read(content)
    assert message in str(caught.value)


def test_a_bug_in_the_listed_batch_is_found(pytester):
    pytester.makefile(".csv", shapes="batch,M,N,K\n5,2,3,4")
    pytester.makepyfile(
        kernel="""
        def matmul(a, b):
            c = a @ b
            if c.shape == (5, 2, 3):
                c[4] = 0
            return c
        """
    )
    options = "--gemm-impl=kernel:matmul", "--gemm-shapes=shapes.csv", "--gemm-dtype=f32"
    result = pytester.runpytest(*options, "--gemm-declare=batched=true", "-k", "listed_shapes")
    assert result.ret == pytest.ExitCode.TESTS_FAILED
