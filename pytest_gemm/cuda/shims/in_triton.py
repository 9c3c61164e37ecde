"""Points Triton at the emulated GPU, if its release is one that the mock driver fits."""

import os
from contextlib import ExitStack, suppress

import triton

from pytest_gemm.cuda.shims.patching import patch
from pytest_gemm.cuda.shims.triton_releases import OLDEST, RELEASE, refuse, refuse_launches
from pytest_gemm.model.errors import UsageError


class _RefusingDriver:
    __getattr__ = refuse


def install(cleanup: ExitStack) -> None:
    if os.environ.get("TRITON_INTERPRET") == "1":
        raise UsageError("TRITON_INTERPRET=1 would bypass the device emulated; unset it")
    if RELEASE < OLDEST:
        refuse_launches(cleanup)
        with suppress(AttributeError):  # Triton 2 has no choice of driver.
            patch(cleanup, triton.runtime.driver, active=_RefusingDriver())
        return
    from pytest_gemm.cuda.shims import triton_driver

    triton_driver.install(cleanup)
