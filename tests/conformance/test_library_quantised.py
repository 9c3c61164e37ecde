"""Real quantised and grouped routines, under the declarations in examples/quantised."""

import pytest

from tests.conformance.test_library_defects import confirm, run_script
from tests.installed import needs
from tests.running import ROOT, first_failure, outcomes

pytestmark = pytest.mark.libraries

NEEDS = {"torch": ["torch"], "jax": ["jax"], "mlx": ["mlx"], "onnxruntime": ["onnxruntime", "onnx"]}


def example(name):
    library, _, routine = name.partition(":")
    return f"{ROOT}/examples/quantised/in_{library}.py:{routine}"


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=needs(*NEEDS[name.partition(":")[0]]))
        for name in (
            *("torch:scaled_mm", "torch:int4pack_mm", "torch:grouped_mm", "jax:scaled_dot"),
            *("mlx:quantized_matmul", "onnxruntime:matmul_nbits"),
        )
    ],
)
def test_a_correct_routine_passes(name):
    seen = list(outcomes(example(name), "code", "scale", "group"))
    assert [outcome.symptom for outcome in seen if outcome.failed] == []
    assert sum(outcome.passed for outcome in seen) >= 5


@needs("torch")
def test_int8pack_ignores_the_stride_of_its_scales():
    confirm("torch_int8pack_scale_strides.py", by="AssertionError")
    keys = {"multiple_of": "1,1,16", "alignment": 64}
    failure = first_failure(example("torch:int8pack_mm"), "layout", "stride", **keys)
    assert failure.case.layouts["b_scale"].spacing != "dense"


@needs("torch")
def test_int8pack_reads_past_a_short_k():
    confirm("torch_int8pack_short_k.py", by="")
    assert first_failure(example("torch:int8pack_mm")).case.shape["k"] % 16


@needs("torch")
def test_int_mm_on_a_unit_axis():
    confirm("torch_int_mm_unit_axis.py", by="AssertionError")
    assert 1 in first_failure(example("torch:int_mm")).case.shape.sizes.values()


@needs("jax")
def test_ragged_dot_lets_nan_into_other_groups():
    confirm("jax_ragged_dot_nan.py", by="AssertionError")
    assert first_failure(example("jax:ragged_dot"), "nan").case.data in ("nan-b", "inf-b")


@needs("onnxruntime", "onnx")
def test_matmul_integer_leaves_an_empty_sum_unwritten():
    confirm("onnxruntime_empty_sum.py", by="AssertionError")
    assert first_failure(example("onnxruntime:matmul_integer"), "empty").case.shape["k"] == 0


@needs("onnxruntime", "onnx")
def test_qlinear_matmul_fails_just_where_pairs_of_products_saturate():
    saturates = run_script("onnxruntime_saturates.py").returncode != 0
    seen = list(outcomes(example("onnxruntime:qlinear_matmul"), "code", "scale", "group"))
    assert any(outcome.failed for outcome in seen) == saturates
    assert sum(outcome.passed for outcome in seen) >= 5


@needs("triton", "torch")
def test_the_triton_interpreter_loses_subnormal_e5m2(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    confirm("triton_e5m2_subnormals.py", by="AssertionError")
    target = f"{ROOT}/examples/triton_kernel.py:matmul"
    assert first_failure(target, "subnormal", dtypes="e5m2", promises="subnormals").wrong.any()
