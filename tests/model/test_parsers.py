"""Whatever is typed gives a result or a clear error, and never a traceback."""

from contextlib import suppress
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_gemm import UsageError
from pytest_gemm.kernels.registry import resolve
from pytest_gemm.model.declaration import Declaration
from pytest_gemm.model.declaration_syntax import parse_assignments, parse_declaration
from pytest_gemm.model.dtypes import parse_dtypes

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=400)

KEYS = st.sampled_from([field.name for field in fields(Declaration)])
WORDS = ["f32", "u8xi8:i32", "tf32", "row", "a", "k", "square", "8", "0", "-1", "²", "9" * 5000]
TEXT = st.text(max_size=12) | st.lists(st.sampled_from([*WORDS, *",:x=.* "]), max_size=6).map(
    "".join
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=5,
)


@seeded
@given(st.dictionaries(KEYS, VALUES, max_size=2))
def test_declarations(keys):
    with suppress(UsageError):
        assert isinstance(parse_declaration(keys), Declaration)


@seeded
@given(st.lists(st.tuples(KEYS | TEXT, st.sampled_from(["=", ".a=", ""]), TEXT).map("".join)))
def test_assignments(assignments):
    with suppress(UsageError):
        assert isinstance(parse_declaration(parse_assignments(assignments)), Declaration)


@settings(seeded, max_examples=100)
@given(TEXT | st.lists(st.sampled_from(["cpu", "a.py", ".so", *"./:*[]\0"])).map("".join))
def test_targets(text):
    with suppress(UsageError):
        assert all(target.spec for target in resolve([("gemm", text)], {}, Path(__file__).parent))


@pytest.mark.parametrize(
    ("written", "name"),
    [
        ("float32", "f32"),
        (np.complex64, "c64"),
        (np.dtype("int8"), "i8"),
        ("BFloat16:float32", "bf16:f32"),
        ("uint8xint8:int32", "u8xi8:i32"),
        ("float8_e4m3fn", "e4m3"),
    ],
)
def test_names_of_dtypes(written, name):
    assert parse_dtypes(written).name == name


def test_the_three_forms_agree():
    from_python = parse_declaration(
        {"layouts": {"a": ["row"], "B": "col"}, "max_shape": (8, None, 4)}
    )
    typed = parse_assignments(["layouts.a=row", "layouts.b=col", "max_shape=8,any,4"])
    from_toml = {"layouts": {"a": ["row"], "b": ["col"]}, "max_shape": {"m": 8, "k": 4}}
    assert from_python == parse_declaration(typed) == parse_declaration(from_toml)
    assert from_python.max_shape == {"m": 8, "k": 4}


def test_no_size_between_the_limits():
    with pytest.raises(UsageError, match="no multiple_of 16 lies between"):
        parse_declaration({"multiple_of": "16,1,1", "min_shape": "17,1,1", "max_shape": "31,9,9"})


@pytest.mark.parametrize("step", [1, -1])
def test_a_key_is_not_declared_both_whole_and_by_entry(step):
    with pytest.raises(UsageError, match="layouts is declared both whole and by entry"):
        parse_assignments(["layouts=col", "layouts.b=row"][::step])
