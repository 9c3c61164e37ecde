"""`conformance/__init__.py` must list every test file, since it gives their order."""

from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_every_file_of_the_suite_runs():
    from pytest_gemm_conformance import FILES

    assert set(FILES) == {path.stem for path in (ROOT / "conformance").glob("test_*.py")}
