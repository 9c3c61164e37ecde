import pytest

from .drawn_declarations import complaint


@pytest.mark.parametrize("seed", range(12))
def test_the_right_kernel_passes_and_the_faulty_one_does_not(seed):
    assert complaint(seed) is None
