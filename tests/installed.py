"""Finds the real libraries, and skips a test whose library is not installed."""

import importlib.util
import sysconfig
from pathlib import Path

import pytest

_FOLDER = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH") or "")
_DEBIAN = {
    "netlib": ("libblas3", "blas/libblas.so.3"),
    "netlib64": ("libblas64-3", "blas64/libblas64.so.3"),
    "openblas": ("libopenblas0-pthread", "openblas-pthread/libopenblas.so.0"),
    "atlas": ("libatlas3-base", "atlas/libblas.so.3"),
    "gsl": ("libgslcblas0", "libgslcblas.so.0"),
    "blis": ("libblis4-openmp", "blis-openmp/libblis.so.4"),
}


def blas(name):
    if name == "numpy":
        site = Path(importlib.util.find_spec("numpy").origin).parents[1]
        bundled = list(site.glob("numpy.libs/libscipy_openblas64_*.so"))
        return str(bundled[0]) if bundled else pytest.skip("this NumPy bundles no OpenBLAS")
    package, file = _DEBIAN[name]
    if not (_FOLDER / file).is_file():
        pytest.skip(f"{package} is not installed")
    return str(_FOLDER / file)


def needs(*modules):
    """Return a marker that skips without these modules. It does not import them."""
    missing = [name for name in modules if importlib.util.find_spec(name) is None]
    return pytest.mark.skipif(bool(missing), reason=f"not installed: {', '.join(missing)}")


def processor_has(feature):
    from numpy._core._multiarray_umath import __cpu_features__

    return __cpu_features__.get(feature)
