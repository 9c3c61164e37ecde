import pytest

from pytest_gemm import Unavailable, cuda_kernel
from pytest_gemm.cuda.emulator.device import COMPILER_VARIABLE
from pytest_gemm.cuda.emulator.toolchain import find_toolchain
from pytest_gemm.cuda.nvcc import find_nvcc


@pytest.fixture(autouse=True)
def emulator(tmp_path_factory, monkeypatch):
    """Skips without a compiler, and keeps the tests' kernels out of the user's cache."""
    try:
        find_toolchain()
    except Unavailable as reason:
        pytest.skip(str(reason))
    run = tmp_path_factory.getbasetemp()
    run = run.parent if run.name.startswith("popen-gw") else run  # xdist's workers share one
    monkeypatch.setenv("XDG_CACHE_HOME", str(run / "cuda-cache"))


@pytest.fixture
def gcc_alone(monkeypatch):
    monkeypatch.setenv(COMPILER_VARIABLE, "g++")


@pytest.fixture
def nvcc():
    if not find_nvcc():
        pytest.skip("it needs NVIDIA's compiler")


@pytest.fixture
def source(tmp_path):
    def write(text):
        path = tmp_path / "kernel.cu"
        path.write_text(text)
        return path

    return write


def pass_through(launch, **arguments):
    launch((), **arguments)


@pytest.fixture
def probe(source):
    """A kernel called `probe` that is not a GEMM. It takes its C parameters by keyword."""

    def make(text, grid=1, block=64, **options):
        return cuda_kernel(
            source(text), "probe", grid=grid, block=block, host=pass_through, **options
        )

    return make
