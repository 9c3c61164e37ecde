import shutil
import subprocess

import pytest


@pytest.fixture
def build(tmp_path):
    """Compiles C source to a shared library, and returns its path."""
    if shutil.which("cc") is None:
        pytest.skip("there is no C compiler")

    def compile_library(source, *options, name="libkernel.so"):
        (tmp_path / "kernel.c").write_text(source)
        command = ["cc", "-O1", "-shared", "-fPIC", "kernel.c", "-o", name, *options]
        subprocess.run(command, cwd=tmp_path, check=True)
        return str(tmp_path / name)

    return compile_library
