from tests.cuda.conftest import emulator

__all__ = ["emulator"]
