"""How C parameters become a Python signature, a declaration and checked arguments."""

import inspect

import cloudpickle
import numpy as np
import pytest

from pytest_gemm import KernelFault, UsageError, check, cuda_kernel, kernel
from pytest_gemm.model.declaration import declared_keys
from tests.cuda.operands import integers

pytestmark = pytest.mark.usefixtures("gcc_alone")

DENSE = """
extern "C" __global__ void gemm(const float* __restrict__ d_A, const float* B, float* out,
                                int M, int N, size_t K) {
  float sum = 0;
  for (int p = 0; p < K; ++p) sum += d_A[blockIdx.y * K + p] * B[p * N + blockIdx.x];
  out[blockIdx.y * N + blockIdx.x] = sum;
}
"""


def per_element(path, name="gemm", **options):
    return cuda_kernel(path, name, **{"grid": lambda m, n, k: (n, m), "block": 1, **options})


@pytest.mark.parametrize(
    ("parameters", "signature", "dtype", "layouts"),
    [
        ("float* a, float* b, float* c, int m, int n, int k", "(a, b, c=None)", "f32", ["row"]),
        (
            "double alpha, const double A[], int lda, double const* const B, int ldb,\n"
            "double beta /* , int hidden */, double *C, int ldc",
            "(a, b, c=None, alpha=1, beta=0)",
            "f64",
            ["row", "padded"],
        ),
        (
            "const In* a_ptr, const In* b_ptr, OUT* c_ptr, unsigned lda, float beta",
            "(a, b, c=None, beta=0)",
            "bf16:f32",
            {"a": ["row", "padded"], "b": ["row"], "c": ["row"]},
        ),
        ("uint8_t* a, std::int8_t* b, int* c", "(a, b, c=None)", "u8xi8:i32", ["row"]),
        ("Params p", "(a, b, c=None, alpha=1)", "f16", ["row"]),
    ],
)
def test_signature_and_declaration_come_from_c(source, parameters, signature, dtype, layouts):
    gemm = per_element(
        source(f"""using In = __nv_bfloat16;
        #define OUT float
        struct Params {{ const half *a, *b; half* c; int m, n, k; float alpha; }};
        // __global__ void gemm(int commented_out) {{}}
        __global__ void __launch_bounds__((16 * (8 + 8))) gemm({parameters}) {{}}""")
    )
    assert str(inspect.signature(gemm)) == signature
    assert declared_keys(gemm) == {"op": "gemm", "dtypes": [dtype], "layouts": layouts}


def test_device_kernel_carries_every_declared_key(source):
    gemm = kernel(promises=["deterministic"])(per_element(source(DENSE), multiple_of="2,2,2"))
    emulated = gemm.on_device("emulated")
    assert inspect.signature(emulated) == inspect.signature(gemm)
    assert declared_keys(emulated) == {
        **declared_keys(gemm),
        "promises": ["deterministic"],
        "multiple_of": "2,2,2",
        "device": "emulated",
        "arrays": "numpy",
    }


def test_keys_given_to_the_suite_reach_the_launch(source):
    path = source("""__global__ void gemm(float* x, float* y, float* z, int p, int q) {
      float sum = 0;
      for (int i = 0; i < q; ++i) sum += x[i * p + blockIdx.y] * y[blockIdx.x * q + i];
      z[blockIdx.x * p + blockIdx.y] = sum;
    }""")
    keys = {"level": "quick", "device": "emulated", "args": "a,b,c,m,k", "max_shape": "99,99,99"}
    assert check(per_element(path), layouts="col", **keys).passed
    assert not check(per_element(path), **keys).passed


def test_kernel_can_be_pickled_after_use(source):
    gemm, a, b = per_element(source(DENSE)), integers((3, 4), "f"), integers((4, 5), "f")
    c = np.empty((3, 5), "f")
    assert gemm(a, b, c) is c
    np.testing.assert_array_equal(c, a @ b)
    np.testing.assert_array_equal(cloudpickle.loads(cloudpickle.dumps(gemm))(a, b), a @ b)


def test_column_major_template_with_a_struct_and_args(source):
    path = source("""struct Sizes { short p; long q; int r, s, t; };
    namespace mine {
    template <typename T, int ONE = 1>
    __global__ void gemm(Sizes z, T* x, T* y, T w, T* v) {
      __shared__ T sum;
      sum = w * v[blockIdx.x * z.t + blockIdx.y];
      for (int i = 0; i < z.q; i += ONE) sum += x[i * z.r + blockIdx.y] * y[blockIdx.x * z.s + i];
      v[blockIdx.x * z.t + blockIdx.y] = sum;
    }}""")
    args = "m,k,lda,ldb,ldc,a,b,beta,c"
    gemm = per_element(path, "mine::gemm<double>", args=args, layouts=["col", "padded"])
    a, b, c = (integers(shape, "d").T[:-2] for shape in [(4, 5), (5, 6), (5, 5)])
    expected = a @ b + 2 * c
    np.testing.assert_array_equal(gemm(a, b, c, 2), expected)
    np.testing.assert_array_equal(gemm(a, b), a @ b)
    assert "args" not in declared_keys(gemm.on_device("emulated"))
    with pytest.raises(ValueError, match="no c to scale"):
        gemm(a, b, beta=1)
    with pytest.raises(ValueError, match="m = 40000 does not fit a C short"):
        gemm(np.zeros((4, 40000)).T, b)


def test_operands_are_refused_rather_than_copied(source):
    gemm, x = per_element(source(DENSE)), np.ones((4, 4), "f")
    unaligned = np.ndarray((4, 4), "f", np.zeros(65, "u1"), offset=1)
    read_only = np.frombuffer(bytes(64), "f").reshape(4, 4)
    for operands, reason in [
        ((x.T, x), "not row-major"),
        ((x[::-1], x), "not row-major"),
        ((x, np.broadcast_to(x[0], (4, 4))), "not row-major"),
        ((x, x[:, :3]), "padded, and gemm takes no ldb"),
        ((x.astype("d"), x), "float64, not float32"),
        ((x, unaligned), "not aligned"),
        ((x, x, read_only), "read-only"),
        ((x, x[:3]), "cannot multiply"),
        ((x[0], x), "cannot multiply"),
        ((x, x, x[:3]), "c has shape"),
        ((x.tolist(), x), "takes NumPy arrays"),
    ]:
        with pytest.raises(ValueError, match=reason):
            gemm(*operands)


def test_a_and_b_are_inputs_even_without_const(source):
    gemm = per_element(source("__global__ void gemm(float* a, float* b, float* c) { *b = 0; }"))
    with pytest.raises(KernelFault, match="which is an input"):
        gemm(np.ones((1, 1), "f"), np.ones((1, 1), "f"))


@pytest.mark.parametrize(
    ("plan", "reason"),
    [
        ({}, "grid y is 65,536; CUDA allows up to 65,535"),
        ({"grid": (1, 1, 65536)}, "grid z"),
        ({"grid": lambda m, n, k: m / 2}, "one to three integers"),
        ({"grid": 1, "block": (64, 32)}, "1 to 1024 threads"),
        ({"grid": 1, "block": (1, 1, 65)}, "block z"),
        ({"grid": 1, "shared_bytes": 1 << 20}, "shared_bytes"),
    ],
)
def test_launch_limits_are_those_of_hardware(tmp_path_factory, plan, reason):
    path = tmp_path_factory.getbasetemp() / "dense.cu"  # one path, so one compilation
    path.write_text(DENSE)
    with pytest.raises(ValueError, match=reason):
        per_element(path, **plan)(np.ones((65536, 1), "f"), np.ones((1, 1), "f"))


ABC = "float* a, float* b, float* c"


@pytest.mark.parametrize(
    ("text", "options", "reason"),
    [
        ("void gemm() {}", {}, "defines no __global__ function"),
        ("__global__ void sgemm() {}", {}, "did you mean 'sgemm'"),
        (f"__global__ void gemm({ABC}, int width) {{}}", {}, "pass for 'width'.*args="),
        (f"__global__ void gemm({ABC}, float* alpha) {{}}", {}, "pass for 'alpha'"),
        (f"__global__ void gemm({ABC}) {{}}", {"args": "a,b"}, "args names 2"),
        (f"__global__ void gemm({ABC}) {{}}", {"layouts": "row,col"}, "not both"),
        (f"__global__ void gemm({ABC}) {{}}", {"device": "cudo"}, "did you mean 'cuda'"),
        ("__global__ void gemm(float* a, float* b) {}", {}, "no pointer for c"),
        ("__global__ void gemm(float** a) {}", {}, r"cannot pass the parameter `float\*\* a`"),
        ("__global__ void gemm(long* a) {}", {}, "no matrix format"),
        ("template <int N> __global__ void gemm() {}", {}, "name it with its arguments"),
        ("__global__ void gemm(int m) {} __global__ void gemm() {}", {}, "more than once"),
        ("using T = int; using T = half; __global__ void gemm(T* a) {}", {}, "one definition"),
    ],
)
def test_mistakes_surface_when_a_device_is_chosen(source, text, options, reason):
    gemm = per_element(source(text), **options)
    with pytest.raises(UsageError, match=reason):
        gemm.on_device(None)


def test_missing_file_is_named(tmp_path):
    with pytest.raises(UsageError, match=r"cannot read the CUDA source .*absent\.cu"):
        per_element(tmp_path / "absent.cu").on_device("emulated")
