import numpy as np
import pytest

from pytest_gemm.kernels import arrays
from pytest_gemm.kernels.arrays.interface import View
from pytest_gemm.model.dtypes import DTYPES
from pytest_gemm.model.errors import Inexpressible
from tests.installed import needs
from tests.running import first_failure, run

pytestmark = pytest.mark.libraries

FLOAT = np.dtype(np.float32)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


# torch has 4-bit floats only in pairs.
@pytest.mark.parametrize(
    "name", [name for name in DTYPES if "float4" not in DTYPES[name].numpy.name]
)
def test_a_tensor_is_the_operands_own_memory_in_every_dtype(torch, name):
    dtype, library = DTYPES[name].numpy, arrays.library("torch")
    memory = np.zeros(256, np.uint8)
    view = View(32, (2, 3), (dtype.itemsize, 4 * dtype.itemsize), dtype)
    tensor = library.view(library.upload(memory), view)
    values = [[1, 2, 4], [8, 16, 32]] if name == "e8m0" else [[1, 2, 3], [4, 5, 6]]
    view.over(memory)[...] = values
    assert (tensor.data_ptr(), tensor.stride()) == (memory.ctypes.data + 32, (1, 4))
    assert library.to_numpy(tensor).dtype == dtype
    assert library.to_numpy(tensor).tolist() == values


def test_lazy_and_tracked_tensors_are_read_by_value(torch):
    to_numpy = arrays.library("torch").to_numpy
    assert to_numpy(torch.tensor([1 + 2j]).conj()) == [1 - 2j]
    assert to_numpy(torch.tensor([1 + 2j]).conj().imag) == [-2]
    assert to_numpy(torch.ones(1, dtype=torch.bfloat16, requires_grad=True) * 3) == [3]
    assert to_numpy(torch.eye(2).to_sparse()).tolist() == [[1, 0], [0, 1]]
    assert arrays.owner_of(torch.nn.Parameter(torch.ones(1))) == "torch"


@needs("torch")
def test_torch_matmul_passes_and_what_it_cannot_express_is_not_counted():
    report = run(
        "torch:matmul", "test_interface", "test_empty", "test_layouts", "test_batches", batched=True
    )
    assert report.passed, report
    reasons = {reason for result in report.results for reason in result.refusals.values()}
    # torch cannot fold the batch axes of an output that is not contiguous, and raises.
    assert {reason for reason in reasons if "must match the size" not in reason} == {
        "torch has no negative strides"
    }
    assert "called with torch arrays on cpu" in report.notes


def test_a_torch_kernel_meets_real_strides_and_its_own_settings(tmp_path, torch):
    (tmp_path / "mine.py").write_text(
        "import torch\n"
        "torch.set_num_threads(1)\n"
        "def matmul(a, b):\n"
        "    assert torch.get_num_threads() == 1 and torch.is_grad_enabled()\n"
        "    dense = a.as_strided(a.shape, (a.shape[1], 1)) if a.stride(0) == 1 else a\n"
        "    return dense.requires_grad_() @ b\n"
    )
    failure = first_failure(f"{tmp_path}/mine.py:matmul", "test_first_call", "test_each_operand")
    assert failure.case.layouts["a"].order == "col" and failure.wrong.any()


def test_jax_refuses_what_it_would_have_to_change(jax):
    library, memory = arrays.library("jax"), np.zeros(64, np.uint8)
    with pytest.raises(Inexpressible, match="row-major"):
        library.view(memory, View(0, (2, 2), (4, 8), FLOAT))
    if not jax.config.jax_enable_x64:
        with pytest.raises(Inexpressible, match="JAX_ENABLE_X64"):
            library.view(memory, View(0, (2, 2), (16, 8), np.dtype(np.float64)))
        assert not jax.config.jax_enable_x64


def test_a_jax_array_outlives_the_arena(jax):
    library, memory = arrays.library("jax"), np.ones(4, FLOAT).view(np.uint8)
    array = library.view(memory, View(0, (2, 2), (8, 4), FLOAT))
    memory[:] = 0
    assert library.to_numpy(array).tolist() == [[1, 1], [1, 1]]


@needs("jax")
@pytest.mark.parametrize("own_arrays_only", [False, True])
def test_jax_is_called_with_its_own_arrays(tmp_path, own_arrays_only):
    (tmp_path / "mine.py").write_text("import jax\ndef matmul(a, b): return a.at[:].get() @ b")
    target = f"{tmp_path}/mine.py:matmul" if own_arrays_only else "jax.numpy:matmul"
    report = run(target, "test_first_call", "test_each_operand", "test_state")
    assert report.passed, report
    assert "called with jax arrays on cpu" in report.notes
    assert "stray accesses (JAX copies its operands)" in report.not_checked
    assert any("column-major order" in result.refusals for result in report.results)
