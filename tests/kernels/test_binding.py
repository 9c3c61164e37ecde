"""Arguments are bound by name."""

import numpy as np
import pytest

from pytest_gemm.kernels.binding import bind
from pytest_gemm.kernels.signatures import parameters_of
from pytest_gemm.model.declaration_syntax import parse_declaration
from pytest_gemm.model.settings import Target
from pytest_gemm.ops import operation_for, recognise


def names_in(function):
    return [parameter.name for parameter in parameters_of(function) or ()]


@pytest.mark.parametrize(
    ("function", "keys", "call", "result"),
    [
        (lambda x, y: 0, {}, "f(a, b)", "returns"),
        (lambda m, n: 0, {}, "f(a, b)", "returns"),
        (lambda B, A: 0, {}, "f(b, a)", "returns"),
        (lambda x, y, tile=8: 0, {}, "f(a, b)", "returns"),
        (lambda out, x, y: 0, {}, "f(c, a, b)", "overwrites"),
        (lambda a, b, tile=8, out=None: 0, {}, "f(a, b, out=c)", "overwrites"),
        (lambda a, b, c: 0, {"result": "accumulates"}, "f(a, b, c)", "accumulates"),
        (lambda M, N, K, alpha, A, lda, B, ldb, beta, C, ldc: 0, {},
         "f(m, n, k, alpha, a, lda, b, ldb, beta, c, ldc)", "blas"),
        (lambda *arguments: 0, {}, "f(a, b)", "returns"),
        (max, {"args": "c,a,b,scale=alpha"}, "f(c, a, b, scale=alpha)", "blas"),
        (lambda x, w, b, padding: 0, {}, "f(a, b, bias, padding)", "returns"),
        (lambda a, b, padding: 0, {}, "f(a, b, padding)", "returns"),
        (lambda input_size, w, dy, stride=1: 0, {}, "f(size, b, a, stride=stride)", "returns"),
    ],
)  # fmt: skip
def test_the_call_that_is_made(function, keys, call, result):
    declaration, parameters = parse_declaration(keys), parameters_of(function)
    target = Target("f", "m:f", flag="conv" if "padding" in call else "gemm")
    operation = recognise(names_in(function), declaration, target)
    binding = bind(parameters, operation)
    assert binding.source("f", {role: role for role in operation.synonyms}) == call
    assert binding.result == result


@pytest.mark.parametrize(("registered", "name"), [(True, "gemm"), (False, "conv2d")])
def test_the_convolution_flag_takes_a_registered_product(registered, name):
    target = Target("f", "m:f", flag="conv", registered=registered)
    assert recognise(["a", "b"], parse_declaration({}), target).name == name


@pytest.mark.parametrize(
    ("function", "name"), [(lambda x, w, padding: 0, "conv2d"), (lambda a, b, groups=8: 0, "gemm")]
)
def test_the_product_flag_takes_a_registered_convolution(function, name):
    target = Target("f", "m:f", registered=True)
    assert recognise(names_in(function), parse_declaration({}), target).name == name


def test_an_optional_output_can_be_left_out():
    def matmul(a, b, out=None):
        return np.matmul(a, b, out=out)

    declaration = parse_declaration({})
    binding = bind(parameters_of(matmul), operation_for("gemm", declaration))
    assert not binding.needs_output
    assert binding.source("f", {"a": "a", "b": "b"}) == "f(a, b)"
