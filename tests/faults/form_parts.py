"""Helpers for the einsum, gemv, syrk and residual kernels of the collection.

A proof, as `faulty` takes it, is a function that calls a kernel directly. It returns the
kernel's result together with the correct one.
"""

import numpy as np


def integers(*shape, dtype=np.float32, order="C"):
    """Return small non-zero integers, whose sums are exact in any order."""
    values = np.random.default_rng(shape).choice((-2, -1, 1, 2, 3), shape)
    return np.asarray(values, dtype, order)


def full_significands(*shape):
    """Return f32 integers that need more bits than TF32, f16 or bf16 has."""
    return integers(*shape) * 4096 + 1


def proof_by(reference, make_arguments):
    """Return a proof that compares a kernel with a reference on the same arguments."""
    return lambda kernel: (kernel(*make_arguments()), reference(*make_arguments()))


def in_place_proof(reference, make_arguments):
    """Return a proof for a kernel that writes its result into its last argument."""

    def proof(kernel):
        arguments = make_arguments()
        kernel(*arguments)
        return arguments[-1], reference(*make_arguments())

    return proof


def second_call_proof(reference, make_arguments, changed):
    """Return a proof that calls a kernel again after updating argument `changed` in place."""

    def proof(kernel):
        arguments = make_arguments()
        kernel(*arguments)
        arguments[changed][...] += 1
        return kernel(*arguments), reference(*arguments)

    return proof


def scaled_sum(alpha, product, beta, old):
    """Return alpha·product + beta·old. As in BLAS, `old` is not read if beta is 0."""
    return alpha * product + beta * old if beta else alpha * product
