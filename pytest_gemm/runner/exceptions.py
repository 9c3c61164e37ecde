"""Decides from a kernel's exception whether the kernel rejects an input or has a bug."""

import errno
import re
from types import FrameType

from pytest_gemm.kernels.tracebacks import (
    frames_of,
    function_name,
    was_raised_by_a_statement,
    with_causes,
)
from pytest_gemm.model.dtypes import DType
from pytest_gemm.model.symptom import Blame

_ALWAYS_BUGS = (NameError, SyntaxError, RecursionError, SystemError, ImportError)
_USUALLY_BUGS = (AttributeError, LookupError, ArithmeticError, StopIteration)
# torch on the CPU, XLA and C++ extensions have no exception type for a failed allocation.
_FAILED_ALLOCATION = re.compile("DefaultCPUAllocator|RESOURCE_EXHAUSTED|std::bad_alloc")
_OUR_PACKAGE = __name__.partition(".")[0]


def blame_for(error: BaseException, dtype: DType | None) -> Blame:
    """Classify an exception from a call whose first operand has this dtype."""
    # Triton's compiler passes on an undefined name as the cause of an error of its own.
    has_an_undefined_name = any(isinstance(cause, NameError) for cause in with_causes(error))
    if has_an_undefined_name or isinstance(error, _ALWAYS_BUGS):
        return Blame.BUG
    if not isinstance(error, _USUALLY_BUGS):
        return Blame.REFUSAL
    if isinstance(error, AttributeError) and _is_part_of_an_array(error.obj):
        return Blame.BUG_OR_WRONG_ARRAYS
    if (dtype and _is_a_failed_lookup_of(dtype, error)) or _arose_in_another_library(error):
        return Blame.BUG_OR_MISSING_DTYPE
    return Blame.BUG_OR_WRONG_GUESS


def is_unintended(error: BaseException) -> bool:
    """Return whether an operation failed, as opposed to a `raise` or `assert` rejecting the input.

    A RuntimeError does not count, since TORCH_CHECK raises it on purpose with no Python statement.
    """
    is_deliberate = was_raised_by_a_statement(error) and not _arose_in_another_library(error)
    return isinstance(error, TypeError | ValueError) and not is_deliberate


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM
    return isinstance(error, RuntimeError) and bool(_FAILED_ALLOCATION.search(str(error)))


def _is_part_of_an_array(value: object) -> bool:
    """Recognise an array, its dtype, and NumPy's `device`, which is a string."""
    return type(value).__module__.partition(".")[0] in ("numpy", "torch") or isinstance(value, str)


def _is_a_failed_lookup_of(dtype: DType, error: BaseException) -> bool:
    """Recognise `KERNELS[a.dtype]` and `getattr(library, f"gemm_{a.dtype}")`."""
    if isinstance(error, KeyError) and error.args:
        key = str(error.args[0])
    elif isinstance(error, AttributeError) and error.name:
        key = error.name
    else:
        return False
    short_names = dtype.numpy.char, dtype.numpy.str, str(dtype.numpy.itemsize)
    return key in short_names or any(name in key for name in (dtype.name, dtype.type_name))


def _arose_in_another_library(error: BaseException) -> bool:
    """Return whether the exception came from an installed library that the kernel calls.

    Libraries raise exceptions of any type for a dtype that they do not support.
    """
    frames = [frame for frame in frames_of(error) if _package_of(frame) != _OUR_PACKAGE]
    if not frames or "site-packages" not in frames[-1].f_code.co_filename:
        return False
    return _package_of(frames[0]) != _package_of(frames[-1])


def _package_of(frame: FrameType) -> str:
    return function_name(frame).partition(".")[0]
