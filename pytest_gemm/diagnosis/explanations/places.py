"""Puts into words where the wrong elements of an output lie."""

from typing import NamedTuple

import numpy as np

from pytest_gemm.diagnosis.explanations.evidence import Evidence
from pytest_gemm.diagnosis.rules import shown
from pytest_gemm.model.case import OUTPUT
from pytest_gemm.model.dtypes import Array
from pytest_gemm.ops.experiments import Mismatch

_NEARLY_ALL = 0.8  # This share of a range counts as all of it, as some outputs are correct by luck.
_MOST_RANGES = 4


class NounPhrase(NamedTuple):
    words: str
    is_plural: bool

    def that_is(self, fate: str) -> str:
        """Return the sentence that the thing "is" or "are" something."""
        return f"{self.words} {'are' if self.is_plural else 'is'} {fate}"


def numbered(noun: str, indices: Array, size: int) -> NounPhrase:
    """Return a phrase such as "rows 8–11 of 0–11"."""
    is_plural = len(indices) != 1
    return NounPhrase(f"{noun}{'s' if is_plural else ''} {_ranges(indices, size)}", is_plural)


def wrong_outputs(evidence: Evidence, mismatch: Mismatch) -> NounPhrase | None:
    """Return the part of the output that holds all the wrong elements, if it is a simple one."""
    axes = evidence.inquiry.axes.output
    if not axes:
        return _slices(evidence, mismatch)
    if len(axes) == 1:
        return _lines(evidence, mismatch.wrong.reshape(-1), "output", axes[0])
    matrix = mismatch.wrong.reshape(mismatch.wrong.shape[-2:])  # Any batch axis has size 1.
    rows = _lines(evidence, np.count_nonzero(matrix, axis=1) > 0, "row", axes[0])
    columns = _lines(evidence, np.count_nonzero(matrix, axis=0) > 0, "column", axes[1])
    if rows and columns:
        return NounPhrase(f"the corner of {rows.words} and {columns.words}", is_plural=False)
    return rows or columns


def _lines(evidence: Evidence, is_wrong: Array, noun: str, axis: str) -> NounPhrase | None:
    """Return the wrong rows, columns or elements, given a mask along one axis."""
    if block := _block_before(evidence, is_wrong, axis):
        return NounPhrase(f"the last {shown(axis)} % {block} {noun}s", is_plural=True)
    span = _dense_span(is_wrong)
    return None if span is None else numbered(noun, span, len(is_wrong))


def _slices(evidence: Evidence, mismatch: Mismatch) -> NounPhrase | None:
    """Return the wrong part of an output of higher rank, as in "the outputs at H = 2–4 of 0–4"."""
    axes, wrong = evidence.operand(OUTPUT).axes, mismatch.wrong
    sizes = mismatch.case.shape.lengths
    if wrong.ndim <= 2 or tuple(map(sizes.get, axes)) != wrong.shape:
        return None  # Not all of the output's axes are axes of the shape.
    parts = []
    for index, axis in enumerate(axes):
        is_wrong = np.isin(np.arange(sizes[axis]), wrong.nonzero()[index])
        if block := _block_before(evidence, is_wrong, axis):
            parts.append(f"the last {shown(axis)} % {block} indices along {shown(axis)}")
        elif (span := _dense_span(is_wrong)) is not None:
            parts.append(f"{shown(axis)} = {_ranges(span, sizes[axis])}")
    return NounPhrase(f"the outputs at {' and '.join(parts)}", is_plural=True) if parts else None


def _block_before(evidence: Evidence, is_wrong: Array, axis: str) -> int | None:
    """Return an axis's block size, if everything wrong comes after its last whole block."""
    block, size = evidence.block_size(axis), len(is_wrong)
    return block if block and not is_wrong[: size - size % block].any() else None


def _dense_span(is_wrong: Array) -> Array | None:
    """Return the indices from the first wrong one to the last, if those stand out as a range."""
    indices = np.flatnonzero(is_wrong)
    span = np.arange(indices[0], indices[-1] + 1)
    is_partial = len(span) < _NEARLY_ALL * len(is_wrong)
    return span if is_partial and len(indices) >= _NEARLY_ALL * len(span) else None


def _ranges(indices: Array, size: int) -> str:
    runs = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)
    texts = [str(run[0]) if len(run) == 1 else f"{run[0]}–{run[-1]}" for run in runs]
    if len(texts) > _MOST_RANGES:
        texts = [*texts[:_MOST_RANGES], "…"]
    return f"{', '.join(texts)} of 0–{size - 1}"
