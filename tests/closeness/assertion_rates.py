"""Counts the verdicts of `assert_gemm_close` on correct and on wrong results, for docs/numerics.md.

Run it as `python -m tests.closeness.assertion_rates [SEEDS [ARITHMETIC ...]]`.
"""

import sys
from collections import Counter, defaultdict
from itertools import product

import numpy as np

from tests.closeness.long_sums import DATA, ORDERS, exact, operands, verdict
from tests.numerics import kernels

LENGTHS = (100, 1024, 8192, 65_536)
TRUNCATED_TO_TF32 = {"operand": kernels.to_bits(11, "toward_zero")}
IN_F16 = {"sums": kernels.to_bits(11)}
# The operands' dtype, the output's, the declaration, and what that changes in a kernel.
ARITHMETICS = {
    "f32": (np.float32, np.float32, {}, {}),
    "f16:f32": (np.float16, np.float32, {}, {}),
    "f16": (np.float16, np.float16, {}, {}),
    "bf16": (kernels.BF16, kernels.BF16, {}, {}),
    "multiply=tf32": (np.float32, np.float32, {"multiply": "tf32"}, TRUNCATED_TO_TF32),
    "accumulate=f16": (np.float16, np.float16, {"accumulate": "f16"}, IN_F16),
    "f64": (np.float64, np.float64, {}, None),
    "c64": (np.complex64, np.complex64, {}, None),
}


def correct_results(a, b, output, changes):
    """`changes` is None for the dtypes that the written-out kernels cannot take."""
    if changes is None:
        yield "blas", a @ b
        yield "sequential", kernels.terms_of(a, b).cumsum(axis=0)[-1]
        yield "pairwise", np.ascontiguousarray(kernels.terms_of(a, b).T).sum(axis=-1).T
        return
    yield "blas", kernels.in_float32(a, b).astype(output)
    for name, arguments in ORDERS.items():
        yield name, kernels.product(**arguments, **changes, output=output)(a, b)


def wrong_results(a, b, output):
    """A bug that changes no output, after rounding, is left out."""
    correct = exact(a, b, output)
    yield "all zeros", np.zeros_like(correct)
    for count in (32, 1):
        if ((result := exact(a[:, :-count], b[:-count], output)) != correct).any():
            yield f"{count} dropped", result


def main(seeds, names):
    counts = defaultdict(Counter)
    for name, length, data, seed in product(names, LENGTHS, DATA, range(seeds)):
        dtype, output, declaration, changes = ARITHMETICS[name]
        a, b = operands(data, length, dtype, seed)
        results = [("correct", *entry) for entry in correct_results(a, b, output, changes)]
        results += [(bug, "", c) for bug, c in wrong_results(a, b, output)]
        for kind, order, c in results:
            found = verdict(c, a, b, **declaration)
            counts[name, length, kind][found] += 1
            if (found == "close") != (kind == "correct"):
                print(name, length, data, seed, kind, order, found, sep=", ", flush=True)
    for key, verdicts in counts.items():
        print(*key, dict(verdicts), sep=" | ")


if __name__ == "__main__":
    with np.errstate(over="ignore"):
        main(int(sys.argv[1]) if sys.argv[1:] else 3, sys.argv[2:] or ARITHMETICS)
