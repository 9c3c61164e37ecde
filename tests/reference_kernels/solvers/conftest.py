import pytest

pytest.importorskip("numba")
pytest.importorskip("scipy")
