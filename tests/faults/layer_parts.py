"""Activations for the linear layers of the collection. Each works in its argument's dtype."""

import numpy as np


def sigmoid(x):
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


def silu(x):
    return x * sigmoid(x)


def relu(x):
    return np.fmax(x, 0)


def erf(x):
    """Approximate erf by Abramowitz and Stegun 7.1.26, with an error of at most 1.5e-7."""
    t = 1 / (1 + 0.3275911 * np.abs(x))
    tail = 1.421413741 + t * (-1.453152027 + t * 1.061405429)
    return np.sign(x) * (1 - t * (0.254829592 + t * (-0.284496736 + t * tail)) * np.exp(-x * x))


def gelu(x):
    return 0.5 * x * (1 + erf(x * 0.7071067811865476))


def gelu_tanh(x):
    return 0.5 * x * (1 + np.tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)))


def leaky(x):
    return np.where(x < 0, 0.01 * x, x)


def squared_relu(x):
    return np.maximum(x, 0) ** 2
