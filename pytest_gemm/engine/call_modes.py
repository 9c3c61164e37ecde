"""Sets up the modes in which a call is made under another global setting."""

import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from threadpoolctl import threadpool_limits

from pytest_gemm.model.case import FACTORS, MORE_THREADS, NO_GRAD, REQUIRING_GRAD
from pytest_gemm.ops.gradient import BIAS

_OPENMP_THREADS = 7  # It divides few sizes, and leaves remainders that two cores would not.


def entered_mode(arguments: Mapping[str, Any]) -> AbstractContextManager[object]:
    """Return the context in which to make the call that has these arguments."""
    mode, context = arguments["mode"], nullcontext()
    if mode == REQUIRING_GRAD:
        for role in arguments.keys() & {*FACTORS, BIAS}:
            arguments[role].requires_grad_()
    elif mode == NO_GRAD:
        context = sys.modules["torch"].no_grad()
    elif mode == MORE_THREADS:
        context = threadpool_limits(_OPENMP_THREADS, "openmp")
    return context
