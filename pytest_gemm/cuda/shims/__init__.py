"""Makes torch and Triton believe in the emulated GPU, while a kernel is loaded or called."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, TypeVar

from pytest_gemm.model.errors import not_installed

# The file here that changes each module. None is imported before the kernel imports its module.
_CHANGES = {
    "torch": "in_torch",
    "torch._dynamo": "in_dynamo",
    "torch.utils.cpp_extension": "in_extensions",
    "triton": "in_triton",
}
_Result = TypeVar("_Result")
_lock = threading.RLock()
_undoing: list[ExitStack] = []


@contextmanager
def pretending() -> Iterator[None]:
    with _lock, ExitStack() as undoing:
        if not _undoing:
            _undoing.append(undoing)
            undoing.callback(_undoing.clear)
            for name in _CHANGES:
                _change(name) if name in sys.modules else _change_on_import(name)
        yield


def call_with_shims(function: Callable[..., _Result], *args: Any) -> _Result:
    """Call a function on the emulated GPU. This frame shows in a traceback that it was emulated."""
    with pretending():
        return function(*args)


def has_gpu_code() -> bool:
    """Whether the kernel has imported what could run on the emulated GPU."""
    return "triton" in sys.modules or "torch.utils.cpp_extension" in sys.modules


def _change(name: str) -> None:
    for undoing in _undoing:
        import_module(f"{__name__}.{_CHANGES[name]}").change(undoing)


@cache
def _change_on_import(name: str) -> None:
    try:
        import wrapt
    except ModuleNotFoundError:
        if find_spec(name.partition(".")[0]):  # A library that is absent needs no shims.
            raise not_installed("wrapt") from None
    else:
        wrapt.register_post_import_hook(lambda _: _change(name), name)
