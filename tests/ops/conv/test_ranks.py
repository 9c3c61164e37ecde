"""Every rank, transposed or not, against torch; and sparse connections against a loop."""

import pickle

import numpy as np
import pytest

from pytest_gemm import assert_conv_close
from pytest_gemm.model.settings import Level
from pytest_gemm.ops.conv.connections import table_of
from pytest_gemm.ops.conv.descriptor import parse_descriptor
from tests.ops.conv.definition import operands, operation

NAMES = [f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)]


@pytest.mark.parametrize("name", NAMES)
def test_the_catalogue_agrees_with_torch_and_with_its_own_descriptors(name):
    torch = pytest.importorskip("torch")
    conv = operation(name)
    limits = conv.shapes.limits(conv.synonyms)
    shapes = [limits.fit(shape) for shape in conv.shapes.catalogue("geometry", Level.QUICK)]
    assert len(shapes) > 40
    for shape in shapes:
        (a, b), keywords = operands(conv, shape), conv.interface.keywords(shape)
        from_torch = getattr(torch, name)(torch.tensor(a), torch.tensor(b), **keywords)
        np.testing.assert_array_equal(
            conv.contraction.evaluate(shape, a, b, np.matmul), from_torch, strict=True
        )
        assert_conv_close(from_torch, a, b, op=name, **keywords)
        assert parse_descriptor(str(shape)) == shape == pickle.loads(pickle.dumps(shape))


@pytest.mark.parametrize(
    ("text", "whole"),
    [
        ("ic3iw8oc4kw3", "mb2ic3iw8oc4kw3"),
        ("ic3id8oc4kd3sd2", "mb2ic3id8ih8iw8oc4kd3kh3kw3sd2sh2sw2"),
        ("deconv_ic3iw4oc2ow8kw3sw2pw1", "deconv_mb2ic3iw4oc2kw3sw2pw1ew1"),
    ],
)
def test_descriptors(text, whole):
    assert str(parse_descriptor(text)) == whole


def test_sparse_passes_are_adjoint_and_read_the_table():
    passes = [
        operation(f"conv1d{suffix}", connections=True)
        for suffix in ("", "_grad_input", "_grad_weight")
    ]
    shape = passes[0].shapes.parse("g6ov2mb2ic6iw3oc12kw1")
    (x, w), (y, _) = operands(passes[0], shape), operands(passes[1], shape)
    table = table_of(shape)
    assert np.bincount(table.ravel()).tolist() == [2] * 6
    by_loop = np.stack(
        [np.einsum("ncw,c->nw", x[:, table[k // 2]], w[k, :, 0]) for k in range(12)], 1
    )
    results = [
        conv.contraction.evaluate(shape, *pair, np.matmul)
        for conv, pair in zip(passes, [(x, w), (y, w), (x, y)], strict=True)
    ]
    np.testing.assert_array_equal(results[0], by_loop)
    assert (results[0] * y).sum() == (results[1] * x).sum() == (results[2] * w).sum()
