"""The shape mutator gives nearby shapes, and only those that the kernel takes."""

from random import Random

import pytest

from pytest_gemm.cases.mutation import ShapeMutator
from pytest_gemm.ops.product.shape import gemm_shape, mnk
from tests.cases.plans import plan_for

SHAPE = gemm_shape(48, 20, 9)
MAX_COST = 2


def conv2d(x, w, stride=1, padding=0, dilation=1, groups=1):
    raise NotImplementedError


def every_mutation(mutator, shape):
    shapes = [
        *mutator.neighbours(shape),
        *mutator.aligned_steps(shape),
        *mutator.rounded(shape),
        *mutator.flattened(shape),
        *mutator.traded(shape),
        *mutator.mirrored([shape]),
    ]
    for _ in range(100):
        shapes += [mutator.anywhere(), mutator.around([24, 100])]
        shapes += [mutator.scattered(shape), mutator.mutated(shape)]
    return [mutated for mutated in shapes if mutated is not None]


def test_every_mutation_is_inside_the_limits_and_the_cost():
    plan = plan_for(multiple_of=(16, 4, 1), min_shape=(16, 4, 3), max_shape=(None, None, 200))
    shapes = set(every_mutation(ShapeMutator(plan, max_cost=MAX_COST), SHAPE))
    assert len(shapes) > 100
    for shape in shapes:
        m, n, k = mnk(shape)
        assert m % 16 == 0 and n % 4 == 0 and m >= 16 and n >= 4 and 3 <= k <= 200, shape
        assert plan.operation.counts.cost(shape) <= MAX_COST, shape


def test_every_mutation_of_a_convolution_is_a_convolution():
    plan = plan_for(conv2d, op="conv2d")
    start = plan.operation.shapes.parse("g2mb2ic4ih9oc6kh3sh2ph1")
    shapes = set(every_mutation(ShapeMutator(plan), start))
    assert len(shapes) > 100
    for shape in shapes:
        assert shape["c"] % shape["groups"] == shape["k"] % shape["groups"] == 0, shape
        assert all(direction.outputs >= 1 for direction in shape.directions), shape


def test_a_neighbour_differs_on_one_axis():
    neighbours = {mnk(shape) for shape in ShapeMutator(plan_for()).neighbours(SHAPE)}
    assert {(47, 20, 9), (48, 21, 9), (48, 20, 1), (96, 20, 9)} <= neighbours
    for sizes in neighbours:
        assert sum(new != old for new, old in zip(sizes, mnk(SHAPE), strict=True)) == 1


def test_mirroring_exchanges_m_and_n_if_the_limits_allow_it():
    assert list(ShapeMutator(plan_for()).mirrored([SHAPE])) == [gemm_shape(20, 48, 9)]
    assert list(ShapeMutator(plan_for(multiple_of=(16, 1, 1))).mirrored([SHAPE])) == []


@pytest.mark.parametrize(("other_seed", "are_equal"), [(1, True), (2, False)])
def test_the_seed_fixes_the_random_mutations(other_seed, are_equal):
    first = every_mutation(ShapeMutator(plan_for(), Random(1)), SHAPE)
    second = every_mutation(ShapeMutator(plan_for(), Random(other_seed)), SHAPE)
    assert (first == second) == are_equal


def test_a_kernel_that_declares_its_shapes_gets_no_others():
    mutator = ShapeMutator(plan_for(shapes=["48x20x9", "49x20x9"]))
    assert set(every_mutation(mutator, SHAPE)) == {SHAPE, gemm_shape(49, 20, 9)}
