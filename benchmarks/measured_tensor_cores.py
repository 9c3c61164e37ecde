"""Compares the emulator with dot products that Khattak and Mikaitis measured on tensor cores.

    git clone https://github.com/north-numerical-computing/MATLAB-tensor-core /tmp/measured
    python -m benchmarks.measured_tensor_cores /tmp/measured

Each measurement runs through every shape of `mma` and `wmma` that is long enough to hold it, and
through `wgmma` or `tcgen05.mma` if its GPU has one that follows the same rule. It matches only if
all of them give its bits. The exit code is 1 if any measurement does not match.
"""

import argparse
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.mma_forms import (
    DTYPES,
    FP8,
    TRUNCATING_FORMS,
    Array,
    Form,
    emulator,
    have_same_bits,
)
from benchmarks.shared_forms import TRUNCATING_SHARED_FORMS, SharedForm
from pytest_gemm.cuda.models import MODELS, GpuModel

_MODEL_OF_GPU = {
    "A100": "sm_80",
    "A2": "sm_86",
    "Ada": "sm_89",
    "L40S": "sm_89",
    "H100": "sm_90",
    "H200": "sm_90",
    "B200": "sm_100",
}


class Measurements(NamedTuple):
    """The dot products d = a·b + c of one file, named as in `A100/bf16/d_A100_fp32.txt`."""

    path: Path

    @property
    def gpu(self) -> str:
        return self.path.parent.parent.name

    @property
    def model(self) -> GpuModel:
        return MODELS[_MODEL_OF_GPU[self.gpu]]

    @property
    def inputs(self) -> str:
        return self.path.parent.name.lower().replace("fp", "f")

    @property
    def sums(self) -> str:
        return self.path.stem.rpartition("_")[2].replace("fp", "f")

    @property
    def why_left_out(self) -> str | None:
        if self.gpu not in _MODEL_OF_GPU:
            return f"the emulator has no model of the {self.gpu}'s tensor cores"
        return None

    @property
    def forms(self) -> list[Form | SharedForm]:
        """The instructions that should give these bits. Each has its own rule for fp8."""
        capability = self.model.capability
        shared = [form for form in TRUNCATING_SHARED_FORMS if form.capability == capability]
        if self.inputs not in FP8:
            return [*TRUNCATING_FORMS, *shared]
        return [*shared] if self.is_of_wgmma else [*TRUNCATING_FORMS]

    @property
    def is_of_wgmma(self) -> bool:
        return self.model.capability == 90 and self.inputs in FP8 and self.sums == "f32"

    def read(self) -> tuple[Array, Array, Array, Array]:
        """Return a and b with a row for each dot product, and c and d in the dtype of the sums."""
        folder = self.path.parent
        a, b = (_floats(folder / f"{part}_{self.gpu}_{folder.name}.txt", 16) for part in "ab")
        c, d = (
            _floats(path, 2)[:, 0].astype(DTYPES[self.sums])
            for path in (folder / f"c_{self.gpu}_fp32.txt", self.path)
        )
        return a, b, np.zeros_like(c) if self.is_of_wgmma else c, d  # wgmma was run without C.


def _floats(path: Path, base: int) -> Array:
    """Read a table of f32 values whose bits are written in this base."""
    rows = [[int(word, base) for word in line.split()] for line in path.read_text().splitlines()]
    return np.array(rows, np.uint32).view(np.float32)


def _dot_products(form: Form | SharedForm, model: GpuModel, a: Array, b: Array, c: Array) -> Array:
    """Return each a·b + c. They lie on the diagonals of the tiles, and zeros fill the rest of K."""
    warp, place = np.divmod(np.arange(len(a)), min(form.m, form.n))
    tiles_a, tiles_b, tiles_c = (np.zeros((warp[-1] + 1, *form.shape_of(part))) for part in "abc")
    tiles_a[warp, place, : a.shape[1]] = a
    tiles_b[warp, : b.shape[1], place] = b
    tiles_c[warp, place, place] = c
    return form.multiply(emulator(model), tiles_a, tiles_b, tiles_c)[warp, place, place]


def compare(measurements: Measurements) -> tuple[Array, list[Form | SharedForm]]:
    """Return whether each measurement matches, and the forms through which it ran."""
    a, b, c, d = measurements.read()
    types = (measurements.inputs,) * 2 + (measurements.sums,) * 2
    forms = [
        form
        for form in measurements.forms
        if (form.a, form.b, form.c, form.d) == types and form.k >= a.shape[1]
    ]
    if not forms:
        raise ValueError(f"no instruction computes the dot products of {measurements.path}")
    results = [_dot_products(form, measurements.model, a, b, c) for form in forms]
    return np.all([have_same_bits(result, d) for result in results], axis=0), forms


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checkout", type=Path, help="a checkout of MATLAB-tensor-core")
    folder = parser.parse_args(arguments).checkout / "model_validation"
    files = [Measurements(path) for path in sorted(folder.glob("*/*/d_*.txt"))]
    if all(measurements.why_left_out for measurements in files):
        parser.error(f"{folder} has no measurements of an emulated instruction")

    matched = compared = left_out = 0
    for measurements in files:
        if reason := measurements.why_left_out:
            count = len(_floats(measurements.path, 2))
            left_out += count
            verdict = f"{count:,} left out: {reason}"
        else:
            matches, forms = compare(measurements)
            matched, compared = matched + int(matches.sum()), compared + len(matches)
            verdict = f"{matches.sum():,} of {len(matches):,} match"
            verdict += f" on {measurements.model.name}, in {len(forms)} of the instruction shapes"
            if not matches.all():
                verdict += f"; the first mismatch is on line {matches.argmin() + 1}"
        print(f"{measurements.path.relative_to(folder)!s:27} {verdict}", flush=True)
    print(f"{matched:,} of {compared:,} results match bit for bit, and {left_out:,} are left out.")
    return 0 if matched == compared else 1


if __name__ == "__main__":
    sys.exit(main())
