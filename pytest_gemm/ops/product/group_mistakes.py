"""Explains a grouped product in which some rows meet the weights of another group."""

from dataclasses import replace

import numpy as np

from pytest_gemm.model.dtypes import Array
from pytest_gemm.ops.experiments import Experiments, Explanation, Mismatch
from pytest_gemm.ops.operation import Operation
from pytest_gemm.ops.product.evidence import large_mismatches
from pytest_gemm.ops.product.group_sizes import GROUPS, Grouping


def rows_in_the_wrong_group(
    grouping: Grouping, operation: Operation, experiments: Experiments
) -> Explanation | None:
    """Return an explanation if each wrong row would be correct in exactly one other group."""
    if experiments.case.shape[GROUPS] == 1:
        return None
    for first, second in large_mismatches(operation, experiments, [experiments.first_case.shape]):
        fits = _groups_that_fit(first) & _groups_that_fit(second)
        rows = np.flatnonzero(first.wrong.any(axis=1))
        if (fits[rows].sum(axis=1) == 1).all():
            experiments.adopt(first.case)
            return _explanation(grouping, operation, first, rows, fits[rows].argmax(axis=1))
    return None


def _groups_that_fit(mismatch: Mismatch) -> Array:
    """Return, for each row and each group, whether the row would be correct in that group."""
    shape, problem, fits = mismatch.case.shape, mismatch.problem, []
    for group in range(shape[GROUPS]):
        sizes = (shape["m"] if other == group else 0 for other in range(shape[GROUPS]))
        case = problem.case.but(shape=shape.in_form("+".join(map(str, sizes))))
        expectation = replace(problem, case=case).expect(problem.arithmetic.dtypes.c)
        fits.append(~expectation.wrong(mismatch.result).any(axis=1))
    return np.stack(fits, axis=1)


def _explanation(
    grouping: Grouping, operation: Operation, mismatch: Mismatch, rows: Array, used: Array
) -> Explanation:
    """Describe how these wrong rows came to be multiplied by the groups in `used`."""
    shape = mismatch.case.shape
    ids, sizes = grouping.ids(shape), np.array(grouping.sizes(shape))
    correct_groups = ids[rows]
    begins_a_group = (rows == 0) | (ids[rows - 1] != correct_groups)
    if (used == correct_groups - np.cumsum(sizes == 0)[correct_groups]).all():
        message = "an empty group shifts the groups after it"
    elif begins_a_group.all() and ((used == correct_groups - 1) | (used == ids[rows - 1])).all():
        message = "a group's first row is given to the group before"
    else:
        message = "some rows meet the weights of another group"
    example = (
        f"at {operation.shapes.describe(shape)}, row {rows[0]} is in group {correct_groups[0]},"
        f" and meets the weights of group {used[0]}"
    )
    return Explanation(message, notes=[example])
