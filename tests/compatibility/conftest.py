import shlex
import shutil
from pathlib import Path

# pytester unloads the modules that an inner run imported first. ml_dtypes cannot be loaded twice,
# and a second copy of pytest_gemm would have other classes, so both are imported here.
import ml_dtypes  # noqa: F401
import pytest

from pytest_gemm import check  # noqa: F401
from tests.project import WITHOUT

USER_PROJECT = Path(__file__).with_name("user_project")


@pytest.fixture
def run(project):
    """Return a function that runs a pytest command line in a copy of `user_project/`.

    pytest runs in this process, for speed, and the function asserts its exit code.
    """
    shutil.copytree(USER_PROJECT, project.path, dirs_exist_ok=True)

    def run_pytest(options, exit_code=0):
        result = project.pytester.runpytest_inprocess(*WITHOUT, *shlex.split(options))
        assert result.ret == exit_code
        return result

    return run_pytest
