"""Takes a callable to the worker as it is now, and not as a fresh import would give it.

The worker imports the user's modules from the same files, for what importing them does. All that
the callable reaches in them is then overwritten with this process's code and values.
"""

import io
import pickle
from collections.abc import Callable
from typing import Any

from pytest_gemm.kernels.sending.modules import Imported, import_again, user_files
from pytest_gemm.kernels.sending.pickler import Pickler
from pytest_gemm.model.errors import UsageError

_ADVICE = (
    "name it as 'file.py:function' to check a fresh import,"
    " or pass in_process=True to check it here, unprotected"
)


def pack(function: Callable[..., Any], name: str) -> bytes:
    """Raises `UsageError` if any part of it cannot be sent."""
    stream = io.BytesIO()
    pickler = Pickler(stream)
    try:
        pickler.dump_with_globals(function)
    except Exception as error:
        why = f"it uses {pickler.inside[-1]}: {error}" if pickler.inside else error
        raise UsageError(
            f"{name} cannot be sent to the worker process ({why}); {_ADVICE}"
        ) from None
    return pickle.dumps((user_files(), list(pickler.origins.values()), stream.getvalue()))


def unpack(packed: bytes) -> Callable[..., Any]:
    """In the worker. Raises `UsageError` if it cannot be made the same there."""
    files, origins, stream = pickle.loads(packed)
    try:
        unpickler = _Unpickler(stream, import_again(files, origins))
        function: Callable[..., Any] = unpickler.load()
        while unpickler.load():
            pass
    except Exception as error:
        why = f"{type(error).__name__}: {error}"
        raise UsageError(f"it cannot be rebuilt in the worker process ({why}); {_ADVICE}") from None
    return function


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: bytes, modules: dict[int, Imported]) -> None:
        super().__init__(io.BytesIO(stream))
        self._modules = modules

    def persistent_load(self, reference: tuple[int, str]) -> object:
        key, part = reference
        return getattr(self._modules[key], part)
