"""Measure small products, narrow formats and factorisations against their peers, as Markdown."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from statistics import geometric_mean

import numba
from reference_kernels.cpu.dtypes import BF16, I8

from benchmarks.cpu_ladder import print_table
from benchmarks.history import races
from benchmarks.history.turns import interleaved_seconds
from benchmarks.residuals import cholesky_residual, lu_residual
from reference_kernels.cpu.instructions import BF16_DOT, VNNI, fastest
from reference_kernels.cpu.peak import STEPS, instruction_loop, operations_in


def small(threads: Sequence[int]) -> None:
    header, columns = ["f32 side"], []
    for count, into_c in [*((count, True) for count in threads), (1, False)]:
        header += [f"µs on {count}" if into_c else "µs on 1, new C", "ratio"]
        pairs = (races.against_numpy(side, into_c) for side in races.SMALL_SIDES)
        times = [interleaved_seconds(pair, count) for pair in pairs]
        columns.append([*(f"{ours * 1e6:.1f}" for ours, _ in times), ""])
        columns.append(_with_mean([theirs / ours for ours, theirs in times]))
    print_table(header, zip([*races.SMALL_SIDES, "geometric mean"], *columns, strict=True))


def narrow(threads: Sequence[int]) -> None:
    header, rows = ["product", "instruction"], []
    for count in threads:
        header += [f"Gop/s on {count}", "of peak", "torch", "ratio"]
    for name, form, wanted in (("bf16", BF16, BF16_DOT), ("int8", I8, VNNI)):
        instruction = fastest(form, flush_subnormals=True)
        # Without the instruction, torch can take minutes over the largest.
        sides = races.LARGE_SIDES if wanted.present else races.LARGE_SIDES[:2]
        spin = partial(instruction_loop(instruction), STEPS // 10)
        columns = []
        for count in threads:
            pairs = (races.against_torch(name, side) for side in sides)
            times = [interleaved_seconds([*pair, spin], count) for pair in pairs]
            peak = count * operations_in(instruction, STEPS // 10) / min(t[2] for t in times) / 1e9
            ours, theirs = (
                [2 * side**3 / t[who] / 1e9 for side, t in zip(sides, times, strict=True)]
                for who in (0, 1)
            )
            columns.append([*(f"{rate:.0f}" for rate in ours), ""])
            columns.append([*(f"{rate / peak:.0%}" for rate in ours), ""])
            columns.append([*(f"{rate:.0f}" for rate in theirs), ""])
            columns.append(_with_mean([t[1] / t[0] for t in times]))
        labels = [*(f"{name} {side}³" for side in sides), "geometric mean"]
        rows += zip(labels, [f"`{instruction.name}`"] * len(sides) + [""], *columns, strict=True)
    print_table(header, rows)


def solvers(threads: Sequence[int]) -> None:
    header, rows = [f"n = {races.FACTORED_SIDE}", "residual"], []
    for count in threads:
        header += [f"s on {count}", "SciPy", "ratio"]
    for solver, residual in (("lu", lu_residual), ("cholesky", cholesky_residual)):
        for dtype in ("float32", "float64"):
            a = races.definite_or_general(solver, dtype, races.FACTORED_SIDE)
            pair = races.against_scipy(solver, a)
            rows.append([f"`{solver}`, {dtype}", f"{residual(a, pair[0]()):.2g}"])
            for count in threads:
                ours, theirs = interleaved_seconds(pair, count)
                rows[-1] += [f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.2f}"]
    print_table(header, rows)


def _with_mean(ratios: Sequence[float]) -> list[str]:
    return [*(f"{ratio:.2f}" for ratio in ratios), f"**{geometric_mean(ratios):.2f}**"]


SECTIONS: dict[str, Callable[[Sequence[int]], None]] = {
    "small": small,
    "narrow": narrow,
    "solvers": solvers,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("section", choices=SECTIONS, help="narrow needs torch, and solvers SciPy")
    SECTIONS[parser.parse_args().section](sorted({1, min(2, numba.config.NUMBA_NUM_THREADS)}))


if __name__ == "__main__":
    main()
