"""Proves a bug by one direct call, with no part of the suite.

`python -m tests.faults.witness [MODULE]` tries every witness, or those of one module.
"""

import sys

import numpy as np

from pytest_gemm.model.dtypes import parse_dtypes
from pytest_gemm.ops.conv.descriptor import parse_descriptor
from tests.faults import conv_parts
from tests.faults.collection import entries


def shows_a_bug(entry):
    kernel = entry.build()
    with np.errstate(all="ignore"):
        got, correct = entry.proof(kernel) if entry.proof else _plain_call(entry, kernel)
        return not np.array_equal(got, np.asarray(correct).astype(got.dtype), equal_nan=True)


def _plain_call(entry, kernel):
    """Return the kernel's result and the correct one, on integers whose sums are exact."""
    rng = np.random.default_rng(0)
    dtypes = parse_dtypes(entry.declaration.get("dtypes", "f32").split(",")[0])

    def drawn(stored_as, *shape):
        values = (1, 2) if stored_as.is_unsigned else (-2, -1, 1, 2)
        return rng.choice(values, shape).astype(stored_as.numpy)

    if entry.is_gemm:
        *batch, m, n, k = map(int, entry.witness.split("x"))
        a, b = drawn(dtypes.a, *batch, m, k), drawn(dtypes.b, *batch, k, n)
        return kernel(a, b), a.astype(float) @ b.astype(float)
    shape = parse_descriptor(entry.witness)
    x = drawn(dtypes.a, shape.n, shape.c, shape["h"], shape["w"])
    w = drawn(dtypes.b, shape.k, shape.c // shape.groups, shape["r"], shape["s"])
    geometry = conv_parts.Geometry(
        (shape["stride_h"], shape["stride_w"]),
        (shape["top"], shape["left"]),
        (shape["dilation_h"], shape["dilation_w"]),
        shape.groups,
    )
    correct = conv_parts.forward(x.astype(float), w.astype(float), geometry)
    return kernel(x, w, None, **vars(geometry)), correct


def main(module=""):
    chosen = (entry for entry in entries().values() if entry.module.endswith(module))
    proven = {entry.name: shows_a_bug(entry) for entry in chosen if entry.witness}
    for name, is_proven in proven.items():
        print("proven    " if is_proven else "NOT PROVEN", name)
    return 0 if proven and all(proven.values()) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
