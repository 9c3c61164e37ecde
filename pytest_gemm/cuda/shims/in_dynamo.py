"""Makes `torch.compile` run the function as it is written, since Inductor needs a real GPU."""

from contextlib import ExitStack

import torch


def install(cleanup: ExitStack) -> None:
    cleanup.enter_context(torch.compiler.set_stance("force_eager"))
