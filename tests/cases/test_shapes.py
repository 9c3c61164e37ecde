"""Catalogues are fitted to a kernel's limits, or replaced by the user's shapes."""

import pytest

from pytest_gemm import UsageError
from pytest_gemm.cases.shapes import ELEMENT_CAPS
from pytest_gemm.model.settings import Level
from pytest_gemm.ops.product.shape import gemm_shape
from tests.cases.plans import plan_for


def test_shapes_are_rounded_up_to_the_declared_multiples_without_duplicates():
    shapes = plan_for(multiple_of=(16, 8, 1)).shapes
    wanted = [gemm_shape(3, 5, 7), gemm_shape(4, 6, 7), gemm_shape(17, 8, 1)]
    assert shapes.fitted(wanted) == [gemm_shape(16, 8, 7), gemm_shape(32, 8, 1)]


def test_a_shape_that_grows_too_large_by_fitting_is_shortened():
    plan = plan_for(settings={"level": Level.QUICK}, multiple_of=(1, 128, 128))
    (shape,) = plan.shapes.fitted([gemm_shape(70_000, 2, 3)])
    assert shape["n"] == shape["k"] == 128
    cap = ELEMENT_CAPS[Level.QUICK]
    assert cap / 4 < plan.operation.counts.elements(shape) <= cap


def test_the_users_shapes_replace_a_catalogue_and_turn_off_the_sweeps():
    assert plan_for().shapes.sweep("corners")
    shapes = plan_for(settings={"shapes": {"gemm": ("3x4x5",)}}).shapes
    assert shapes.of("mixed") == [gemm_shape(3, 4, 5)]
    assert shapes.sweep("corners") == []
    assert shapes.of("geometry") == []  # A GEMM has no such catalogue to replace.


def test_a_requested_shape_outside_the_limits_is_dropped_and_not_fitted():
    shapes = plan_for(settings={"shapes": {"gemm": ("3x4x5", "8x4x4")}}, multiple_of=4).shapes
    assert len(shapes.requested) == 2
    assert shapes.of("mixed") == [gemm_shape(8, 4, 4)]


def test_a_declared_shape_outside_the_declared_limits_is_a_usage_error():
    with pytest.raises(UsageError, match="3x4x5 is outside the other declared limits"):
        plan_for(shapes=["3x4x5"], multiple_of=4).shapes.of("mixed")


def test_changing_a_returned_list_does_not_change_the_catalogue():
    shapes = plan_for().shapes
    shapes.of("mixed").clear()
    assert shapes.of("mixed")
