import pytest

from tests.numerics.correct_kernels import CORRECT_KERNELS
from tests.numerics.probing import failures


@pytest.mark.parametrize("name", CORRECT_KERNELS)
def test_no_false_alarm(name):
    kernel, declaration = CORRECT_KERNELS[name]
    assert failures(kernel, layouts="row", **declaration) == {}
