"""Measures where a quantised kernel applies B's scales, and how many of their bits it keeps."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from pytest_gemm.model.case import FIRST, OUTPUT, SECOND
from pytest_gemm.model.dtypes import Array, Precision
from pytest_gemm.numerics.rounding import round_to, widened
from pytest_gemm.ops.experiments import Prober
from pytest_gemm.ops.operation import Operation
from pytest_gemm.ops.problem import Problem
from pytest_gemm.ops.quantisation.encoding import blocks_by_role, quantisation_of

# Given the quantised values of a row of A and a column of B, and B's scale, it returns the output.
_DotProduct = Callable[[list[int], list[int], float], float | None]

_DTYPE_NAMES = {8: "bf16", 11: "f16", 24: "f32"}
_MAGNITUDE = 16  # of the scales, so that a small remainder is still normal in f16
_TRIES = 6


def read_scales(operation: Operation, prober: Prober) -> str:
    """Return the fingerprint's line about the scales."""
    if not (scale := quantisation_of(operation, SECOND).parameters.scale):
        return "B has none"
    if scale.dtype.bits == 1:
        return "powers of two, so where they are applied cannot show"
    if (problem := prober.problem_near(operation.shapes.probe(2, 8, 2), "ones")) is None:
        return "unknown"
    declaration, dtypes = operation.declaration, problem.arithmetic.dtypes
    is_hidden = declaration.quantises or declaration.out_scale
    if is_hidden or problem.arithmetic.activation_rounds or dtypes.b.levels:
        return "unknown: what is done to A, to B or to the sums hides them"
    dot_product = partial(_dot_product, prober, problem)
    place = _where_applied(dot_product, scale.dtype.precision)
    bits = _bits_kept(dot_product, min(scale.dtype.bits, dtypes.c.bits))
    return "; ".join(filter(None, (place, bits))) or "unknown"


def _bits_kept(dot_product: _DotProduct, visible: int) -> str:
    for bits in range(2, visible + 1):
        scale = _MAGNITUDE * (1 + 2.0 ** (1 - bits))
        if (got := dot_product([1], [1], scale)) != scale:
            return "" if got is None else f"they keep {bits - 1} bits"
    return f"they keep all {visible} bits that can be seen"


def _where_applied(dot_product: _DotProduct, precision: Precision) -> str:
    """Compute 3s − s − s − s, which is 0 unless the kernel has rounded 3s."""
    scales = _MAGNITUDE * round_to(np.random.default_rng(0).uniform(1, 2, _TRIES), precision)
    sums = [dot_product([1, -1, -1, -1], [3, 1, 1, 1], scale) for scale in scales]
    if None in sums:
        return ""
    if not any(sums):
        return "applied to sums, or to weights that do not round"
    for bits, name in _DTYPE_NAMES.items():
        once = round_to(scales, Precision(bits))
        for thrice in (3 * scales, 3 * once):
            if np.allclose(round_to(thrice, Precision(bits)) - 3 * once, np.array(sums), 2**-6, 0):
                return f"applied to the weights, which are rounded to {name}"
    return "applied to the weights or to each product, with rounding"


def _dot_product(
    prober: Prober, problem: Problem, of_a: list[int], of_b: list[int], scale: float
) -> float | None:
    """Return one output that has only these products, with this scale for B and 1 for A."""
    operation, blocks = problem.operation, blocks_by_role(problem.operation)
    depths = (block.depth for block in blocks.values() if block.depth)
    if min([problem.case.shape["k"], *depths]) < len(of_a):
        return None
    operands: dict[str, Array] = {}
    if OUTPUT in problem.operands:  # A kernel that accumulates would add it to the products.
        operands[OUTPUT] = np.zeros_like(problem.operands[OUTPUT])
    for role in blocks:
        value = {"b_scale": scale, "a_scale": 1}.get(role, 0)
        drawn = problem.operands[role]
        operands[role] = np.full(drawn.shape, value).astype(drawn.dtype)
    for role, values in ((FIRST, of_a), (SECOND, of_b)):
        encoding, dtype = (
            quantisation_of(operation, role),
            getattr(problem.arithmetic.dtypes, role),
        )
        quantised = np.zeros(problem.operands[role].shape)
        np.moveaxis(quantised, encoding.k_axis, -1)[..., : len(values)] = values
        quantised += encoding.parameters.fixed_zero
        if quantised.min() < dtype.least or quantised.max() > dtype.largest:
            return None
        operands[role] = quantised.astype(dtype.numpy)
    result = prober.result(replace(problem, operands=problem.operands | operands))
    return None if result is None else float(widened(result).flat[0])
