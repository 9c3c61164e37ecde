"""Under a random declaration, a correct kernel passes and a buggy kernel fails."""

import pytest

from .drawn_declarations import wrong_verdict


@pytest.mark.parametrize("seed", range(12))
def test_the_correct_kernel_passes_and_the_buggy_kernel_fails(seed):
    assert wrong_verdict(seed) is None
