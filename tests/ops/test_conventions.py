"""A convention is our own guess, so it must never make a declaration invalid."""

from dataclasses import replace

import pytest

from pytest_gemm.model.declaration_syntax import parse_assignments, parse_declaration
from pytest_gemm.model.settings import Target
from pytest_gemm.ops import recognise


def under(convention, operation):
    declared = parse_declaration(convention.keys)
    keys = {key: getattr(declared, key) for key in convention.keys}
    return operation.declaring(replace(operation.declaration, **keys))


@pytest.mark.parametrize(
    ("name", "parameters", "declared"),
    [
        ("matmul", "a b", ""),
        ("matmul", "a b", "batched=true"),
        ("matmul", "a b offsets", "grouped=offsets"),
        ("matmul", "a b a_scale b_scale", "dtypes=i8:f32 a_scale=f32:row b_scale=f32:row"),
        ("kernel", "A x", ""),
        ("gemv", "A x", ""),
        ("syrk", "alpha A beta C", ""),
        ("conv2d", "x w stride padding", ""),
    ],
)
def test_any_convention_can_follow_one_that_was_adopted(name, parameters, declared):
    declaration = parse_declaration(parse_assignments(declared.split()))
    operation = recognise(parameters.split(), declaration, Target(name, name))
    conventions = operation.interface.conventions()
    adopted = [under(convention, operation) for convention in conventions if convention.is_adopted]
    guessed = [
        under(convention, base)  # raises UsageError for keys that conflict
        for base in (operation, *adopted)
        for convention in base.interface.conventions()
    ]
    assert any(guess.declaration != declaration for guess in guessed)
