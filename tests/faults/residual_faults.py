"""Kernels that add a residual: first those with a bug, and then correct ones."""

import numpy as np

from tests.faults import conv_parts
from tests.faults.collection import faulty, right
from tests.faults.form_parts import full_significands, integers, proof_by, second_call_proof
from tests.faults.layer_parts import relu, silu
from tests.faults.parts import TILES, slices, sums, truncated, whole


def _with_residual(a, b, residual):
    return sums(a, b) + residual


def _operands(m, n, k, draw_residual=integers):
    return lambda: (integers(m, k), integers(k, n), draw_residual(m, n))


def _proof(m, n, k, draw_residual=integers, reference=_with_residual):
    return proof_by(reference, _operands(m, n, k, draw_residual))


def _relu_then_residual(a, b, residual):
    return relu(sums(a, b)) + residual


def _residual_is_unchanged(kernel):
    a, b, residual = _operands(2, 3, 4)()
    before = residual.copy()
    kernel(a, b, residual)
    return residual, before


@faulty("scaling", "2x3x1100", _proof(2, 3, 1100))
def adds_the_residual_in_each_split(rng):
    split = rng.choice((256, 512, 1024))

    def matmul(a, b, residual):
        return sum(sums(a[:, k], b[k]) + residual for k in slices(len(b), split))

    return matmul


@faulty("scaling", "35x3x2", _proof(35, 3, 2))
def loses_the_residual_in_an_edge_tile(rng):
    tile = rng.choice(TILES)

    def matmul(a, b, residual):
        c, covered = sums(a, b), whole(len(a), tile) or len(a)
        c[:covered] += residual[:covered]
        return c

    return matmul


@faulty("layout", "3x4x2", _proof(3, 4, 2, lambda m, n: integers(m, n, order="F")))
def reads_a_column_major_residual_by_rows(rng):
    def matmul(a, b, residual):
        if residual.flags.f_contiguous:
            residual = residual.T.reshape(residual.shape)
        return sums(a, b) + residual

    return matmul


@faulty("memory", "2x3x4", _residual_is_unchanged)
def accumulates_into_the_residual(rng):
    def matmul(a, b, residual):
        residual += sums(a, b)
        return residual.copy()

    return matmul


@faulty(
    "precision",
    "2x3x4",
    _proof(2, 3, 4, full_significands, _relu_then_residual),
    activation="relu",
)
def stages_the_residual_in_tf32(rng):
    return lambda a, b, residual: _relu_then_residual(a, b, truncated(residual, 11))


@faulty("scaling", "1x9x4", _proof(1, 9, 4, reference=_relu_then_residual), activation="relu")
def activates_the_residual_of_a_single_row(rng):
    def matmul(a, b, residual):
        if len(a) == 1:
            return relu(_with_residual(a, b, residual))
        return _relu_then_residual(a, b, residual)

    return matmul


@faulty(
    "scaling",
    "2x3x4",
    proof_by(
        lambda a, b, residual, alpha: alpha * sums(a, b) + residual,
        lambda: (*_operands(2, 3, 4)(), 2),
    ),
)
def scales_the_residual_by_alpha(rng):
    return lambda a, b, residual, alpha=1.0: alpha * _with_residual(a, b, residual)


@faulty("state", "2x3x4", second_call_proof(_with_residual, _operands(2, 3, 4), changed=2))
def keeps_a_copy_of_the_residual(rng):
    copies = {}

    def matmul(a, b, residual):
        key = residual.ctypes.data, residual.shape, residual.strides
        if key not in copies:
            copies.clear()
            copies[key] = residual.copy()
        return _with_residual(a, b, copies[key])

    return matmul


def _convolved(x, weight, stride=(1, 1), padding=(0, 0)):
    return conv_parts.forward(x, weight, conv_parts.Geometry(stride, padding, (1, 1), 1))


@faulty(
    "scaling",
    "mb2ic1ih3oc2kh1",
    proof_by(
        lambda x, weight, residual: _convolved(x, weight) + residual,
        lambda: (integers(2, 1, 3, 3), integers(2, 1, 1, 1), integers(2, 2, 3, 3)),
    ),
    op="conv2d",
)
def adds_the_residual_of_the_first_image_to_all(rng):
    def conv2d(x, weight, residual, stride=(1, 1), padding=(0, 0)):
        return _convolved(x, weight, stride, padding) + residual[:1]

    return conv2d


@right()
def starts_its_accumulator_at_the_residual(rng):
    split = rng.choice((256, 512, 1024))

    def matmul(a, b, residual):
        return sum((sums(a[:, k], b[k]) for k in slices(len(b), split)), residual)

    return matmul


@right(activation="silu", dtypes="f16")
def rounds_to_f16_before_the_residual(rng):
    def linear(x, weight, bias, residual=None):
        activated = silu(sums(x, weight.T) + bias).astype(np.float16)
        return activated if residual is None else activated + residual

    return linear


@right(op="conv2d", activation="relu", residual="before_activation")
def ends_a_resnet_block(rng):
    def conv2d(x, weight, residual, stride=(1, 1), padding=(0, 0)):
        return relu(_convolved(x, weight, stride, padding) + residual)

    return conv2d
