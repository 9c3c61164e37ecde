import pytest

from pytest_gemm import Unavailable
from pytest_gemm.cuda.emulator.virtual_machine import find_gcc
from pytest_gemm.cuda.nvcc import find_nvcc


@pytest.fixture(autouse=True, scope="module")
def emulator(tmp_path_factory):
    """Skip the tests without the compilers, and keep their kernels out of the user's cache."""
    try:
        find_gcc()
    except Unavailable as reason:
        pytest.skip(str(reason))
    if not find_nvcc():
        pytest.skip("the tests need NVIDIA's compiler")
    folder = tmp_path_factory.getbasetemp()
    if folder.name.startswith("popen-gw"):  # xdist's workers share a cache.
        folder = folder.parent
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "cuda-cache"))
        yield


@pytest.fixture
def source(tmp_path):
    """Return a function that writes the file kernel.cu, and returns its path."""

    def write(text):
        path = tmp_path / "kernel.cu"
        path.write_text(text)
        return path

    return write


def pass_through(launch, **arguments):
    """This host code takes the kernel's C parameters by keyword."""
    launch((), **arguments)
