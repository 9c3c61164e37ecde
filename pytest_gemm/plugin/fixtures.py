"""Fixtures for users' own tests.

Each takes its value from a hidden, parametrised argument, so that a test can still override it
with `parametrize` or with its own fixture. Their code is imported only when they are used.
"""

from typing import Any

import pytest

_HIDDEN = "_each_"


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    prefixes = f"{_HIDDEN}gemm_", f"{_HIDDEN}conv_"
    if any(name.startswith(prefixes) for name in metafunc.fixturenames):
        from pytest_gemm.plugin.fixture_values import parametrise

        parametrise(metafunc, _HIDDEN)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if any(f"{_HIDDEN}gemm_device" in getattr(item, "fixturenames", ()) for item in items):
        from pytest_gemm.plugin.fixture_values import needing_an_absent_gpu

        if absent := set(needing_an_absent_gpu(config, items)):
            config.hook.pytest_deselected(items=list(absent))
            items[:] = [item for item in items if item not in absent]


@pytest.fixture
def gemm_shape(_each_gemm_shape: Any) -> Any:
    """A named tuple (m, n, k)."""
    return _each_gemm_shape


@pytest.fixture
def conv_shape(_each_conv_shape: Any) -> Any:
    """A named tuple of sizes, strides, dilations, groups and padding."""
    return _each_conv_shape


@pytest.fixture
def gemm_layout(_each_gemm_layout: str) -> str:
    """The memory order: `row` or `col`."""
    return _each_gemm_layout


@pytest.fixture
def gemm_strides(_each_gemm_strides: str) -> str:
    """The spacing within that order: `dense`, `padded`, `strided`, `reversed` or `broadcast`."""
    return _each_gemm_strides


@pytest.fixture
def gemm_dtype(_each_gemm_dtype: Any) -> Any:
    """A dtype, with NumPy dtypes `.input` and `.output`."""
    return _each_gemm_dtype


@pytest.fixture
def gemm_device(request: pytest.FixtureRequest, _each_gemm_device: str) -> Any:
    """A device, with `.name`, `.asarray(x)` and `.to_numpy(x)`. An absent one skips."""
    from pytest_gemm.plugin import fixture_values

    return fixture_values.device(request, _each_gemm_device)


@pytest.fixture
def gemm_kernel(request: pytest.FixtureRequest, _each_gemm_kernel: Any) -> Any:
    """Each target, as `f(a, b)` returning the product. It skips with no target."""
    from pytest_gemm.plugin import fixture_values

    return fixture_values.kernel(request, _each_gemm_kernel, "gemm")


@pytest.fixture
def conv_kernel(request: pytest.FixtureRequest, _each_conv_kernel: Any) -> Any:
    """Each convolution target, as `f(a, b, **conv_case.parameters)`. It skips with no target."""
    from pytest_gemm.plugin import fixture_values

    return fixture_values.kernel(request, _each_conv_kernel, "conv")


@pytest.fixture
def gemm_case(
    request: pytest.FixtureRequest,
    gemm_shape: Any,
    gemm_layout: str,
    gemm_strides: str,
    gemm_dtype: Any,
    gemm_device: Any,
) -> Any:
    """Operands `.a` and `.b`, their product `.expected`, and `.check(c)`."""
    from pytest_gemm.plugin import fixture_values

    choices = gemm_shape, gemm_layout, gemm_strides, gemm_dtype, gemm_device
    return fixture_values.case(request, "gemm", *choices)


@pytest.fixture
def conv_case(
    request: pytest.FixtureRequest,
    conv_shape: Any,
    _each_conv_layout: str,
    gemm_strides: str,
    gemm_dtype: Any,
    gemm_device: Any,
) -> Any:
    """Images `.a`, filters `.b`, `.parameters` for the call, `.expected`, and `.check(y)`."""
    from pytest_gemm.plugin import fixture_values

    choices = conv_shape, _each_conv_layout, gemm_strides, gemm_dtype, gemm_device
    return fixture_values.case(request, "conv", *choices)
