"""`Einsum` agrees with `numpy.einsum`, for any subscripts that the `einsum` key accepts."""

from itertools import combinations
from math import prod

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_gemm.model.declaration_syntax import parse_declaration
from pytest_gemm.model.settings import Level
from pytest_gemm.ops import operation_for, usual_spelling
from pytest_gemm.ops.product.einsum import Einsum
from pytest_gemm.ops.product.user_einsum import EinsumShape, parse_subscripts

# The arrays that have an axis, if it is a batch, row, column or summed axis.
IN_THE_OUTPUT, SUMMED = ("abc", "ac", "bc"), "ab"
examples = settings(max_examples=150, deadline=None)


@st.composite
def contractions(draw, least_size=0):
    """Draw the subscripts of an einsum as text, and a shape for them."""
    holders = [draw(st.sampled_from(IN_THE_OUTPUT))]
    holders += draw(st.lists(st.sampled_from((*IN_THE_OUTPUT, SUMMED)), max_size=5))
    if not all(any(factor in arrays for arrays in holders) for factor in "ab"):
        holders.append(SUMMED)
    axes = dict(zip(draw(st.permutations("bhijkmn")), holders, strict=False))
    a, b, c = (
        "".join(draw(st.permutations([axis for axis in axes if array in axes[axis]])))
        for array in "abc"
    )
    return f"{a},{b}->{c}", EinsumShape({axis: draw(st.integers(least_size, 3)) for axis in axes})


def integers(shape, seed=0):
    return np.random.default_rng(seed).integers(-9, 10, shape)


def einsum_and_operands(text, shape):
    subscripts = parse_subscripts(text)
    einsum = Einsum(lambda shape: subscripts)
    a, b = (integers(einsum.array_shape(role, shape), seed) for seed, role in enumerate("ab"))
    return einsum, a, b


def by_numpy(text, a, b):
    """`numpy.einsum` can read memory outside an empty array, so an empty sum is set to zero."""
    result = np.einsum(text, a, b)
    return result if a.size and b.size else np.zeros_like(result)


@examples
@given(contractions())
def test_it_evaluates_as_numpy_does(contraction):
    text, shape = contraction
    einsum, a, b = einsum_and_operands(text, shape)
    expected = by_numpy(text, a, b)
    np.testing.assert_array_equal(einsum.evaluate(shape, a, b, np.matmul), expected, strict=True)
    assert einsum.array_shape("c", shape) == expected.shape
    assert einsum.multiply_adds(shape) == prod(shape.sizes.values())
    if matrices := einsum.as_matrices(shape, a, b):
        np.testing.assert_array_equal(np.matmul(*matrices), expected, strict=True)


@examples
@given(contractions(least_size=1))
def test_each_output_of_a_lane_is_that_lane_times_a_column_of_the_partner(contraction):
    text, shape = contraction
    einsum, *_ = einsum_and_operands(text, shape)
    for factoring in einsum.factorings(shape):
        anchor = integers((factoring.lanes, factoring.shared, factoring.inner))
        partner = integers((factoring.shared, factoring.rest), seed=1)
        lanes = factoring.by_lane(np.einsum(text, *factoring.to_operands(anchor, partner)))
        assert len(lanes) == factoring.lanes
        for outputs, with_every_column in zip(lanes, anchor[..., 0] @ partner, strict=True):
            assert np.isin(outputs, with_every_column).all()


@examples
@given(contractions(least_size=1), st.sampled_from("ab"))
def test_a_gradient_is_the_change_for_a_step_in_each_element(contraction, role):
    text, shape = contraction
    einsum, a, b = einsum_and_operands(text, shape)
    upstream = integers(einsum.array_shape("c", shape), seed=2)
    differentiated, other = (a, b) if role == "a" else (b, a)
    gradient = einsum.gradient(role).evaluate(shape, upstream, other, np.matmul)
    assert gradient.shape == differentiated.shape
    for index in np.ndindex(gradient.shape):
        step = np.zeros_like(differentiated)
        step[index] = 1
        change = np.einsum(text, step, b) if role == "a" else np.einsum(text, a, step)
        assert gradient[index] == (upstream * change).sum()


@examples
@given(contractions())
def test_its_shapes_can_be_written_and_read_back(contraction):
    shapes = operation_for("gemm", parse_declaration({"einsum": contraction[0]})).shapes
    for shape in shapes.catalogue("mixed", Level.QUICK):
        assert shapes.parse(usual_spelling("gemm", str(shape))) == shape


@pytest.mark.parametrize(
    ("text", "shape"), [("bot,bth->boh", "2x3x4x5:both"), ("a,a->a", "7:a"), ("b,b->b", "7:b")]
)
def test_letters_that_spell_a_batch_form_are_still_letters(text, shape):
    shapes = operation_for("gemm", parse_declaration({"einsum": text})).shapes
    assert str(shapes.parse(usual_spelling("gemm", shape))) == shape


@pytest.mark.parametrize(
    "text",
    ["ik,kj", "jk,ki", "...mk,...kn", "...k,kn->...n", "k...,kn", " i , j -> j i ", "Zk,ka", "i,j"],
)
def test_subscripts_are_read_as_numpy_reads_them(text):
    subscripts = parse_subscripts(text)
    axes = dict.fromkeys(subscripts.a + subscripts.b)
    shape = EinsumShape({axis: size for size, axis in enumerate(axes, start=2)})
    einsum, a, b = einsum_and_operands(text, shape)
    np.testing.assert_array_equal(einsum.evaluate(shape, a, b, np.matmul), np.einsum(text, a, b))


def test_any_two_of_many_axes_are_longer_than_1_together():
    """Otherwise a kernel could swap the two, and pass."""
    shapes = operation_for("gemm", parse_declaration({"einsum": "abcdk,kefg->abcdefg"})).shapes
    listed = shapes.catalogue("mixed", Level.QUICK)
    for first, second in combinations("abcdefgk", 2):
        assert any(shape[first] > 1 and shape[second] > 1 for shape in listed), first + second
