"""Random declarations, each with a correct kernel and a buggy kernel.

`python -m tests.conformance.drawn_declarations 2000` tries that many, where the tests try a few.
"""

import argparse
import inspect
import random
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np

from pytest_gemm import check
from pytest_gemm.model.dtypes import parse_dtypes

DTYPES = ("f32", "f32", "f64", "f16", "bf16:f32", "f16:f32", "c64", "i8:i32", "u8xi8:i32", "i32")
LAYOUTS = (None, "row", "col", "row,col", "row,padded", "col,padded", "row,strided,reversed")
SIGNATURES = (
    "a, b",
    "a, b, out",
    "a, b, out=None",
    "a, b, c, alpha, beta",
    "alpha, a, b, beta, c",
    "a, b, c=None, alpha=1, beta=0",
    "m, n, k, a, b, c",
)


def declaration(rng):
    """Return random declaration keys, whose limits leave room for each bug to show."""
    keys = {"dtypes": rng.choice(DTYPES), "layouts": rng.choice(LAYOUTS)}
    steps = [rng.choice((1, 1, 1, 2, 3, 8, 16)) for _ in "mnk"]
    least = [rng.choice((0, 0, 1, 2, 5, 17)) for _ in "mnk"]
    most = [
        max(size, 1) + step * rng.randint(2, 6) for size, step in zip(least, steps, strict=True)
    ]
    form = rng.random()
    if form < 0.1:
        keys["shapes"] = [f"{rng.randint(2, 9)}x{rng.randint(2, 9)}x{rng.randint(2, 20)}"]
    elif form < 0.2:
        keys |= {"square": True, "multiple_of": [steps[0]] * 3, "max_shape": [most[0]] * 3}
    else:
        keys |= {"multiple_of": steps, "min_shape": least}
        keys["max_shape"] = most if rng.random() < 0.9 else None
    keys["batched"] = rng.random() < 0.25
    keys["alignment"] = rng.choice((None, None, 16, 64))
    return {key: value for key, value in keys.items() if value is not None}


def drop_the_last_product(a, b):
    return a[..., :-1] @ b[..., :-1, :]


def drop_the_last_row(a, b):
    product = a @ b
    product[..., -1:, :] = 0
    return product


def repeat_the_first_column(a, b):
    return a @ np.concatenate([b[..., :1], b[..., :-1]], axis=-1)[..., : b.shape[-1]]


def add_one_to_the_corner(a, b):
    product = a @ b
    product[..., -1:, -1:] += 1
    return product


BUGS = (drop_the_last_product, drop_the_last_row, repeat_the_first_column, add_one_to_the_corner)


def kernel(signature, dtypes, multiply):
    """Return a kernel with this signature, which computes A·B by calling `multiply`."""
    wide = {"i": np.int64, "c": np.complex128}.get(dtypes.output.kind, np.float64)
    parameters = inspect.signature(eval(f"lambda {signature}: None"))

    def function(*positional, **keywords):
        given = parameters.bind(*positional, **keywords).arguments
        output, beta = given.get("c", given.get("out")), given.get("beta", 0)
        result = given.get("alpha", 1) * multiply(given["a"].astype(wide), given["b"].astype(wide))
        result = (result + beta * output.astype(wide) if beta else result).astype(dtypes.output)
        if output is None:
            return result
        output[...] = result
        return None

    function.__signature__ = parameters
    return function


def wrong_verdict(seed):
    """Return a description of any wrong verdict for one seed, or None."""
    rng = random.Random(seed)
    keys, signature, bug = declaration(rng), rng.choice(SIGNATURES), rng.choice(BUGS)
    options = {"level": "quick", "seed": seed, "in_process": True, "budget": 1000, **keys}
    for multiply in (np.matmul, bug):
        drawn = f"draw {seed}: {multiply.__name__}({signature}) with {keys}"
        try:
            report = check(kernel(signature, parse_dtypes(keys["dtypes"]), multiply), **options)
        except Exception as error:
            return f"{drawn}\n{error!r}"
        notes = [note for finding in report.findings for note in finding.notes]
        expected = "failed" if multiply is bug else "passed"
        if report.verdict != expected or any("diagnosis stopped" in note for note in notes):
            return f"{drawn}\n{report}"
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    seeds, wrong = range(options.first, options.first + options.count), 0
    with ProcessPoolExecutor(options.jobs, get_context("spawn")) as pool:
        for found in filter(None, pool.map(wrong_verdict, seeds)):
            wrong += 1
            print(found, flush=True)
    print(f"{wrong} of {options.count} draws got a wrong verdict")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
