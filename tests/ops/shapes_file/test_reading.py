import cProfile
import pstats

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_gemm import UsageError
from pytest_gemm.ops.product.shape import gemm_shape
from pytest_gemm.ops.shapes_file import LARGEST_FILE, MOST_SHAPES, read_shapes

SHAPES = [gemm_shape(2048, 197, 64), gemm_shape(1, 50257, 3)]
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("shapes") / "shapes.csv"

    def read_content(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return [listed.shape for listed in read_shapes(path)]

    return read_content


@pytest.mark.parametrize(
    "content",
    [
        "M,N,K\n2048,197,64\n1,50257,3\n",
        "k;m;n\r\n64;2048;197\r\n;;\r\n3;1;50257",
        "\ufeffLayer, M, N, K,\rqkv, 2048, 197, 64,\r#2, 1, 50257, 3,\r",
        "m\tn\tk\n2048\t197\t64\n1\t50257\t3\n".encode("utf-16"),
        "Größe;M;N;K\nä;2.048;197,0;64\nö;1;50\xa0257;3\n".encode("cp1252"),
        'sep=,\nIn 2024,,,\n\nname,M,N,K\n"a,\nb","2,048",197,64\nc,1,50257,3\nTotal,9,9,9',
        "# N M K\n1.97e+02   2.048e+03 6.4e+01\n# a remark\n50257 1 3\n",
        "```\n| M (rows) | N | K |\n|---|--:|---|\n| 2048 | 197 | 64 |\n| 1 | 50257 | 3 |\n```\n",
        "M,N,K\n2048,197,64\nK,N,M\n3,50257,1\n3,50257,1\n",
        "Shapes for Mixtral 8x7B\n\n2048x197x64  # attention\n1 × 50257 × 3\n",
        "MxKxN\n2048X64X197\n1X3X50257\n",
        "name,shape\nqkv,2048x197x64\nhead,1x50257x3\n",
        "2048,197,64\n(1, 50257, 3)\n",
        "m=2048, n=197, k=64\nK=3 M=1 N=50257\n",
        "2048x197x64\nM,N,K\n1,50257,3\n",
        "2048,197,64\nM,N,K\n1,50257,3\n",
        "m=2048 n=197 k=64\nOn 25.12.2024\nM,N,K\n1,50257,3\n",
        "MxKxN\n2048x64x197\nM,N,K\n1,50257,3\n",
        "layer,M,N,K\nsum,2048,197,64\nfc,1,50257,3\n",
        "2048×197×64\n1×50257×3\n",
        "2048×197×64\n1×50257×3\n".encode("cp1252"),
        "2048\xa0×\xa0197\xa0×\xa064\r1\xa0×\xa050257\xa0×\xa03".encode("cp1252"),
        "2048\xa0×\xa0197\xa0×\xa064\r1\xa0×\xa050257\xa0×\xa03",
        "M;N;K\n2’048;197;64\n1;50’257;3\n".encode("cp1252"),
        "2048×197×64\n1×50257×3\n".encode("utf-32"),
        "2048x197x64\n".encode("utf-8-sig") + "1×50257×3\n".encode("cp1252"),
        "\ufeff2048×197×64\n1×50257×3\n".encode("utf-16-be"),
        "名前、,M,N,K\n層,2048,197,64\n頭,1,50257,3\n".encode("shift-jis"),
        "Llama 3.1 70B at 6f4a31\nN=197, K=64 at first\n2048 197 64\n1 50257 3\n",
        "# A is MxK, B is KxN\n2048x197x64\n# large N, small K and M\n1x50257x3\n",
        "kmn,2048,197,64\nm16n8k16,1,50257,3\n",
        "#1,2048,197,64\nlayer #2,1,50257,3\n",
        "Results for tile 128x128x32\nM,N,K,# of calls\n2048,197,64,12\n1,50257,3,1\n",
    ],
)
def test_forms_that_people_save(read, content):
    assert read(content) == SHAPES


@pytest.mark.parametrize(
    "content",
    [
        "# (M, K, N)\n(2048, 64, 197)\n(1, 3, 50257)\n",
        "# columns: M, K, N\n2048,64,197\n1,3,50257\n",
        "name,shape (M,K,N)\nqkv,2048x64x197\nhead,1x3x50257\n",
        'name,shape (M,K,N)\nqkv,"(2048, 64, 197)"\nhead,(1,3,50257)\n',
        "# M rows, K inner, N columns\n2048 64 197\n1 3 50257\n",
        "# order M K N\n2048 64 197\n# N, M, K\n50257x1x3\n",
        "shapes = [\n    (2048, 64, 197),  # M, K, N\n    (1, 3, 50257),\n]\n",
        "# sorted by K, M, N\nMxNxK\n2048x197x64\n1x50257x3\n",
        "-k 64 -m 2048 -n 197\n./bench --n=50257 --k=3 --m=1 --block-m 16\n",
        'K 64 M 2048 N 197\n{"n": 50257, "m": 1, "k": 3}\n',
    ],
)
def test_a_named_order_is_followed(read, content):
    assert read(content) == SHAPES


@pytest.mark.parametrize(
    "content",
    [
        "name,M,N,K\nqkv,2048,197,64\n#ffn,128,3072,768\nhead,1,50257,3\n",
        "#ffn,128,3072,768\nqkv,2048,197,64\n//fc1,4,5,6\nhead,1,50257,3\n",
        "M,N,K\n2048,197,64\n#128,3072,768\n1,50257,3\n",
        "id,M,N,K\n1,2048,197,64\n#2,128,3072,768\n3,1,50257,3\n",
        "#128x3072x768\n2048x197x64 #was 4x5x6\n#4,5,6\n1,50257,3#fc1\n",
        "M,N,K  # sizes\n2048,197,64  # qkv, layer 1\n1,50257,3#head\n",
        "M N K\n2048 197 64 # 4 5 6\n1 50257 3\n",
        "2048x197x64  # attention\nM,N,K\n1,50257,3\n",
        "softmax 2048x197x64\nhead 1 50257 3\nTotal 9 9 9\n",
    ],
)
def test_comments_are_passed_over_and_nothing_else_is(read, content):
    assert read(content) == SHAPES


@pytest.mark.parametrize(
    ("line", "shape"),
    [
        ("10x30:30x20", "10x20x30"),
        ("10x30:30x20:10x20nfc1", "10x20x30"),
        ('--reset --dt=f32 10x30:30x20_n"fc 1x1*12"  # often', "10x20x30"),
        ("12x10x30:12x30x20", "12x10x20x30"),
        ("12x10x30:1x30x20", "12x10x20x30:b-one"),
        ("m128n3072k768", "128x3072x768"),
        ('k768_m128_n3072_n"ffn"', "128x3072x768"),
        ("mb2m10n20k30", "2x10x20x30"),
        ('g1mb4_ic3oc8_ih9oh5kh3sh2dh0ph1_n"net:conv1*3"', "mb4ic3ih9iw9oc8kh3kw3sh2sw2ph1pw1"),
        ("ic3ih8oc4kh3  # first", "mb2ic3ih8iw8oc4kh3kw3"),
    ],
)
def test_lines_of_benchdnn(read, line, shape):
    assert list(map(str, read(f"# mb = 1, heads = 12\n{line}\n1x2x3"))) == [shape, "1x2x3"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("M,N,K\n1,2,3\n\n4,,6", "line 4: N is empty"),
        ("M,N,K\n#DIV/0!,2,3", "line 2: M is '#div/0!'"),
        ("#DIV/0!,2,3\n1,2,3", "line 1: '#div/0!,2,3' has only two numbers"),
        ("M,N,K\n1,2,-3", "line 2: K is '-3'"),
        ("M,N,K\n1,2,3.5", "line 2: K is 3.5, which is not an integer"),
        ("M;N;K\n1;2;1.000", "line 2: K is 1.000, which may mean 1 or 1000"),
        ("M,N,K\n1,024,2,3", "line 2: it has 4 cells under 3"),
        ("M,N,K\n1,2,1e99", "line 2: K is 1e99, and no size"),
        ("x,M,N,K\n1;2;3", "line 2: its numbers are not under"),
        ('M,N,K,note\n1,2,3,"open\n4,5,6,x\n', "line 2: a quotation mark"),
        ("title\nM,N,K,m\n1,2,3,4", "line 2: 2 columns are named M"),
        ("rows,inner,columns\n1,2,3", "line 2: the headings"),
        ("M K P\n4 5 6", "line 2: the headings"),
        ("1,2,3,4", "line 1: cannot tell"),
        ("1,024,64", "line 1: cannot tell"),
        ("8x1x2x3\n1x2x3", "line 1: '8x1x2x3' is not one shape"),
        ("6ax2x3\n1x2x3", "line 1: '6ax2x3' is not a shape"),
        ("1x2x3\nand so on", "line 2: 'and so on' is not a shape"),
        ("l28x3072x768\n1x2x3", "line 1: 'l28x3072x768' is not a shape"),
        ("Layers\nffn l28 3072 768\n1 2 3", "line 2: 'ffn l28 3072 768' is not a shape"),
        ("1,2,3\nnan,5,6", "line 2: 'nan,5,6' has only two numbers"),
        ("l28x3072x768\nM,N,K\n1,2,3", "line 1: 'l28x3072x768' is not a shape"),
        ("m=128 n=3072 j=768\nm=1 n=2 k=3", "line 1: 'm=128 n=3072 j=768' is not a shape"),
        ("m=128 n=3072\nm=1 n=2 k=3", "line 1: 'm=128 n=3072' is not a shape"),
        ("m=1 n=2 k=3\nm=1 024 n=2 k=3", "line 2: 'm=1 024 n=2 k=3' is not a shape"),
        ("-r 128 -i 768 -c 3072", "line 1: cannot tell"),
        ("# sorted by K, M, N\n1x2x3", "line 2: K, M, N was mentioned"),
        ("# M N K\n1 2 3\n# K N M\n4 5 6", "line 3: this comment and the headings"),
        ("qkv,1x2x3\nM,N,K\n4,5,6", "line 1: this may be a title or a shape"),
        ("layer name M N K count\nfc 1 2 3 4", "line 2: it has 5 cells under 6"),
        ('M,N,K,note\n1,2,3,"\n4,5,6,"\n7,8,9,x', "line 2: a quotation mark"),
        ("M,N,K\n1,2,3\n#N/A,#N/A,#N/A", "line 3: M is '#n/a'"),
        ("10x30:20x30", "line 1: the matrices of '10x30:20x30' do not fit"),
        ("3x4x5x6:3x4x6x7", "line 1: the batch axes"),
        ("m1n2m3", "line 1: 'm1n2m3' must give each"),
        ("ic3ih2oc4kh3", "line 1: impossible convolution"),
        ("mbl6ic3ih8oc4kh3\nic3ih8oc4kh3", "line 1: 'mbl6ic3ih8oc4kh3' is not a shape"),
        ("--mb=32\nic3ih8oc4kh3", "line 1: benchdnn's --mb and --batch are not supported"),
        ("", "holds no shapes"),
        ("M,N,K\n", "holds no shapes"),
        (b"PK\x03\x04\0\0", "not a text file"),
        ("M,N,K\n1,2,3\0", "line 2: it holds a NUL byte"),
    ],
)
def test_what_is_unclear_is_refused_by_line(read, content, message):
    with pytest.raises(UsageError) as caught:
        read(content)
    assert message in str(caught.value)


def test_limits(read, tmp_path):
    with pytest.raises(UsageError, match="larger than 1 MiB"):
        read(b"\n" * (LARGEST_FILE + 1))
    with pytest.raises(UsageError, match="the limit is 10,000"):
        read("".join(f"{m}x1x1\n" for m in range(MOST_SHAPES + 1)))
    for unreadable in (tmp_path, tmp_path / "missing.csv"):
        with pytest.raises(UsageError, match="cannot read"):
            read_shapes(unreadable)


def test_blank_lines_are_not_parsed(read):
    def calls_to_refuse(lines):
        with cProfile.Profile() as profile, pytest.raises(UsageError, match="holds no shapes"):
            read("\n" * lines)
        return pstats.Stats(profile).total_calls

    calls_to_refuse(1)  # imports the decoder
    assert calls_to_refuse(10_000) - calls_to_refuse(1) < 20_000


def test_a_million_blank_lines_exit_with_4(pytester):
    (pytester.path / "shapes.txt").write_bytes(b"\n" * 10**6)
    result = pytester.runpytest("--gemm-impl=numpy:matmul", "--gemm-shapes=shapes.txt")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*shapes.txt holds no shapes*"])


@seeded
@given(
    st.lists(st.tuples(*[st.integers(0, 10**9)] * 3), min_size=1, max_size=5, unique=True),
    st.permutations(["M", "n", "K", "layer"]),
    st.sampled_from([",", ";", "\t", " | ", ", ", "  "]),
    st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_table_reads_back(read, shapes, headings, delimiter, newline, encoding):
    rows = [{"M": m, "n": n, "K": k, "layer": "fc1"} for m, n, k in shapes]
    table = [headings, *([str(row[name]) for name in headings] for row in rows)]
    text = newline.join(["A title", *map(delimiter.join, table)])
    assert read(text.encode(encoding)) == [gemm_shape(*sizes) for sizes in shapes]


PIECES = st.sampled_from(
    [*'mnkx×,;\t|"#=.-e0179 \n\r(²', "m,n,k\n", "1x2x3", "1,2,3", "m=1 n=2 k="]
)


@seeded
@given(st.binary() | st.text() | st.lists(PIECES, max_size=30).map("".join))
def test_anything_gives_shapes_or_a_clear_error(read, content):
    try:
        shapes = read(content)
    except UsageError as error:
        assert "shapes.csv" in str(error)
    else:
        sizes = [size for shape in shapes for size in shape.sizes.values()]
        assert sizes and all(type(size) is int and size >= 0 for size in sizes)


def test_only_the_shapes_in_the_file_are_sent(pytester):
    pytester.makefile(".csv", shapes="K;N;M\n4;3;2\n7;6;5")
    pytester.makepyfile(
        picky="""
        def matmul(a, b):
            assert (*a.shape, b.shape[1]) in [(2, 4, 3), (5, 7, 6)]
            return a @ b
        """
    )
    options = "--gemm-impl=picky:matmul", "--gemm-shapes=shapes.csv", "--gemm-level=quick"
    assert pytester.runpytest(*options, "-k", "test_shapes or test_layouts").ret == 0


def test_a_shape_too_large_for_memory_is_refused_before_any_call(pytester):
    pytester.makefile(".csv", shapes="2x3x4\n9000000x9000000x9000000")
    pytester.makepyfile(spy="def matmul(a, b): open('called', 'w')")
    result = pytester.runpytest("--gemm-impl=spy:matmul", "--gemm-shapes=shapes.csv")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*9000000x9000000x9000000 needs about * GiB*"])
    assert not (pytester.path / "called").exists()


@pytest.mark.parametrize("workers", ["-n0", "-n1"])
def test_a_convolution_in_the_file_is_sent(pytester, workers):
    pytester.makefile(".txt", shapes="2x3x4\nmb5ic3ih7oc2kh1")
    pytester.makepyfile(
        spy="""
        import numpy as np

        def conv(x, w):
            print(x.shape, file=open("calls", "a"), flush=True)
            return np.einsum("nchw,kc->nkhw", x, w[:, :, 0, 0])
        """
    )
    options = "--conv-impl=spy:conv", "--gemm-shapes=shapes.txt", "--gemm-dtype=f32", workers
    assert pytester.runpytest_subprocess(*options, "-k", "listed_shapes").ret == 0
    assert "(5, 3, 7, 7)" in (pytester.path / "calls").read_text()


@pytest.mark.parametrize(
    "comment",
    [
        "(M, K, N), sorted by K",
        "M tokens, K hidden, N out",
        "dimM, dimK, dimN",
        "(seq_m, hidden_k, out_n)",
        "MKN for llama 3",
    ],
)
def test_an_order_among_other_words_is_not_passed_over(read, comment):
    with pytest.raises(UsageError, match="line 2: M, K, N was mentioned"):
        read(f"# {comment}\n2,9,8")
