"""Works out what correct kernels return for one output, in each usual kind of arithmetic."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pytest_gemm.closeness import orders
from pytest_gemm.closeness.tolerance import Tolerances
from pytest_gemm.model.arithmetic import Arithmetic
from pytest_gemm.model.dtypes import INNER_PRECISIONS, Array, DType
from pytest_gemm.numerics import bounds
from pytest_gemm.numerics.rounding import magnitude, round_to

_OPERAND_ROUNDINGS = ("nearest_even", "toward_zero", "nearest_away")
_LARGEST_SHARE_LOST = 1 / 4  # of the result; a kernel that loses more has not computed it


class Replay:
    """One output: the dot product of `row` and `column`, plus a bias."""

    def __init__(self, arithmetic: Arithmetic, row: Array, column: Array, bias: complex) -> None:
        self._arithmetic, self._row, self._column, self._bias = arithmetic, row, column, bias
        # Each sequence of products that a kernel may add, with the error that its operands bring.
        self.sequences = [
            (np.sum(a * b - row * column), products)
            for a, b in self._as_multiplied()
            for products in self._sequences(a, b)
        ]

    def error_bound(self) -> float:
        """Return the proven bound, with the usual orders' partial sums in place of Σ|a||b|."""
        total = float(magnitude(self._row) @ magnitude(self._column))
        largest = max(orders.largest_partial_sum(products) for _, products in self.sequences)
        return float(
            bounds.of_real_data(self._arithmetic, len(self._row), 1) * largest
            + bounds.of_real_data(self._arithmetic, 0, 1) * total
            + max(abs(error) for error, _ in self.sequences)
        )

    def _as_multiplied(self) -> list[tuple[Array, Array]]:
        """List the distinct operands: as stored or rounded to `multiply`, and perhaps flushed."""
        dtypes, stored = self._arithmetic.dtypes, (self._row, self._column)
        rounded = [
            (
                self._rounded(self._row, dtypes.a, mode),
                self._rounded(self._column, dtypes.b, mode),
            )
            for mode in _OPERAND_ROUNDINGS
        ]
        flushed = [(self._flushed(a), self._flushed(b)) for a, b in rounded]
        distinct = {(a.tobytes(), b.tobytes()): (a, b) for a, b in (stored, *rounded, *flushed)}
        return list(distinct.values())

    def _rounded(self, values: Array, stored_as: DType, mode: str) -> Array:
        precision = replace(
            self._arithmetic.multiply, bits=self._arithmetic.multiplied_bits(stored_as)
        )
        return round_to(values, precision, mode)

    def _flushed(self, values: Array) -> Array:
        is_subnormal = (values != 0) & (
            np.abs(values) < 2.0**self._arithmetic.multiply.min_exponent
        )
        return np.where(is_subnormal, 0, values)

    def _sequences(self, a: Array, b: Array) -> Iterator[Array]:
        """Yield the products in the order of K, with one row for each part of a complex sum."""
        if self._arithmetic.is_complex:
            pairs = np.array(
                [[a.real * b.real, -a.imag * b.imag], [a.real * b.imag, a.imag * b.real]]
            )
            # A kernel adds whole complex products, or their real products in turn or in two halves.
            sequences = [pairs.sum(axis=1), pairs.mT.reshape(2, -1), pairs.reshape(2, -1)]
            bias = np.array([[self._bias.real], [self._bias.imag]])
        else:
            sequences, bias = [(a * b)[None]], np.array([[self._bias]])
            if self._arithmetic.multiply.bits == self._arithmetic.accumulate.bits:
                sequences.append(orders.with_two_accumulators(sequences[0]))
        yield from sequences
        if self._bias:  # the accumulator may start from it
            yield from (np.concatenate([bias, products], axis=1) for products in sequences)


class Replayer:
    """Predicts the errors of one result's outputs, starting from the order that fitted last."""

    def __init__(self, arithmetic: Arithmetic) -> None:
        self._accumulator = arithmetic.accumulate
        self._fits_a_tensor_core = arithmetic.multiply.bits <= INNER_PRECISIONS["tf32"].bits
        self._latest: tuple[int, orders.SummationOrder] | None = None

    def predictions(
        self, replay: Replay, tolerances: Tolerances
    ) -> Iterator[tuple[complex, float]]:
        """Yield errors that a correct kernel may make, each with its tolerance."""
        for error, margin in self._every_prediction(replay, float(tolerances.narrow)):
            if abs(error) <= _LARGEST_SHARE_LOST * tolerances.size:
                yield error, min(margin, float(tolerances.ceiling))

    def _every_prediction(self, replay: Replay, narrow: float) -> Iterator[tuple[complex, float]]:
        yield from ((operand_error, narrow) for operand_error, _ in replay.sequences)
        candidates = [
            (number, order)
            for number, (_, products) in enumerate(replay.sequences)
            for order in orders.usual_orders(products.shape[-1], self._fits_a_tensor_core)
        ]
        # A caller stops at the first prediction that fits, so the latest one tried is that one.
        latest = self._latest
        candidates.sort(key=lambda candidate: candidate != latest)
        for self._latest in candidates:
            number, order = self._latest
            operand_error, products = replay.sequences[number]
            for parts, margin in orders.predictions(products, order, self._accumulator):
                yield operand_error + (complex(*parts) if len(parts) > 1 else parts[0]), margin
