"""Sends a callable to the worker by value, or refuses it and names the part that cannot be sent.

Pickle sends a function by name, so the worker would check a fresh import. That import lacks every
change made since, and may even come from another file. Here, the worker first imports the user's
modules for their side effects, such as registering a torch operator (`modules.py`). The stream
then overwrites each global that the callable can read (`reach.py`) with the sender's value
(`pickler.py`).
"""

import io
import pickle
from collections.abc import Callable
from typing import Any

from pytest_gemm.kernels.sending.modules import ImportedModule, import_modules, user_files
from pytest_gemm.kernels.sending.pickler import KernelPickler
from pytest_gemm.model.errors import UsageError

_ADVICE = (
    "name it as 'file.py:function' to check a fresh import,"
    " or pass in_process=True to check it in this process, with no protection from crashes"
)


def pack(function: Callable[..., Any], name: str) -> bytes:
    """Serialise a callable for the worker. Raise `UsageError` if any part of it cannot be sent."""
    stream = io.BytesIO()
    pickler = KernelPickler(stream)
    try:
        pickler.dump_with_globals(function)
    except Exception as error:
        reason = f"it uses {pickler.open_globals[-1]}: {error}" if pickler.open_globals else error
        raise UsageError(
            f"{name} cannot be sent to the worker process ({reason}); {_ADVICE}"
        ) from None
    return pickle.dumps((user_files(), pickler.modules, stream.getvalue()))


def unpack(packed: bytes) -> Callable[..., Any]:
    """Rebuild a callable in the worker. Raise `UsageError` if it would not be the same there."""
    files, modules, stream = pickle.loads(packed)
    try:
        function: Callable[..., Any] = _Unpickler(stream, import_modules(files, modules)).load()[0]
    except Exception as error:
        reason = f"{type(error).__name__}: {error}"
        raise UsageError(
            f"the kernel cannot be rebuilt in the worker process ({reason}); {_ADVICE}"
        ) from None
    return function


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: bytes, modules: dict[int, ImportedModule]) -> None:
        super().__init__(io.BytesIO(stream))
        self._modules = modules

    def persistent_load(self, key: int) -> ImportedModule:
        return self._modules[key]
