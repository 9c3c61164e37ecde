from tests.cuda.conftest import emulator, nvcc

__all__ = ["emulator", "nvcc"]
