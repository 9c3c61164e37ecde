"""An operation with one more operand: A·B + R. This file is all that it takes."""

from operator import attrgetter

import numpy as np

from pytest_gemm.ops.operands import Operand


class WithResidual(Gemm):
    name = "gemm_residual"

    def table(self):
        residual = Operand(
            "residual",
            "R",
            ("residual", "r"),
            shape=lambda shape: (shape.m, shape.n),
            format=attrgetter("c"),
            adds=lambda values: values,
        )
        return [*super().table(), residual]


OPERATIONS[WithResidual.name] = WithResidual


def right(a, b, r):
    return a @ b + r


def optional(a, b, r=None):
    return a @ b if r is None else a @ b + r


def forgets_it(a, b, r):
    return a @ b


def ignores_its_order(a, b, r):
    return a @ b + (r.T.reshape(r.shape) if r.flags.f_contiguous else r)


def writes_to_it(a, b, r):
    r += a @ b
    return r.copy()


def rounds_it(a, b, r):
    return a @ b + (r.view(np.uint32) & 0xFFFF0000).view(np.float32)


def reads_past_it(a, b, r):
    if r.size and r.flags.c_contiguous:
        np.lib.stride_tricks.as_strided(r, (r.size + 1,), (r.itemsize,)).copy()
    return a @ b + r
