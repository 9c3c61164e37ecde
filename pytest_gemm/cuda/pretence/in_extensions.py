"""torch's builder of extensions, which would need torch's CUDA build."""

import sys
from contextlib import ExitStack

from pytest_gemm.cuda.launchers import inline
from pytest_gemm.cuda.pretence.replacing import replace


def change(undoing: ExitStack) -> None:
    builder = sys.modules["torch.utils.cpp_extension"]
    replace(undoing, builder, load=inline.load, load_inline=inline.load_inline)
