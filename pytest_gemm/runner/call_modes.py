"""Sets the global state that a call is made under: torch's grad mode, and OpenMP's threads."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from threadpoolctl import threadpool_limits

from pytest_gemm.model.declaration import INFERENCE_MODE, NO_GRAD
from pytest_gemm.runner.call import Call


@contextmanager
def entered_modes(call: Call, arguments: Mapping[str, Any]) -> Iterator[None]:
    """Mark the inputs that require gradients, and enter the call's grad mode and thread limit."""
    for role in call.requiring_grad:
        arguments[role].requires_grad_()
    with ExitStack() as stack:
        if call.grad_mode in (NO_GRAD, INFERENCE_MODE):
            stack.enter_context(getattr(sys.modules["torch"], call.grad_mode)())
        if threads := call.options.openmp_threads:
            stack.enter_context(threadpool_limits(threads, "openmp"))
        yield
