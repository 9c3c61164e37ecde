"""The dot-product kernels, on the real instruction if the processor has it, or else emulated."""

import itertools
from dataclasses import replace
from functools import partial

import numba
import numpy as np
import pytest

from reference_kernels.cpu import instructions, parallel
from reference_kernels.cpu.formats import BF16 as BF16_FORMAT
from reference_kernels.cpu.formats import F16, I8
from reference_kernels.cpu.tuning import KC_32_BIT, MR, NR_BYTES, STAGE

from .operands import BF16, LAYOUTS, check_product, load

NR = NR_BYTES // 4
FORMATS = {"madd": "int8", "vnni": "int8", "bf16_dot": "bfloat16"}
integer_kernels = pytest.mark.parametrize("module_name", ["madd", "vnni"])


@pytest.fixture(params=FORMATS)
def check(request):
    return partial(check_product, load(request.param), FORMATS[request.param])


def test_every_edge_tile(check):
    for m, n in itertools.product(range(MR + 2), range(NR + 2)):
        check((m, n, 5), ("row", "row", "padded"), beta=(m + n) % 2)


def test_every_ragged_word_and_vector_of_k(check):
    for k, layout in itertools.product(range(70), ["row", "col", "stepped"]):
        check((MR + 1, NR + 1, k), (layout, layout, "row"))


def test_every_layout_of_every_operand(check):
    for index, layouts in enumerate(itertools.product(LAYOUTS, repeat=3)):
        for shape in [(19, 53, 71), (1, 35, 37), (35, 1, 37)]:
            check(shape, layouts, at_end=index % 2 == 0)


def test_several_blocks_on_one_thread_and_on_several(check, monkeypatch):
    shapes = [(21, 600, 8 * KC_32_BIT + 3), (3, 9000, 61), (STAGE + 3, STAGE + 5, 2)]
    for shape, threads in itertools.product(shapes, [1, 3]):
        monkeypatch.setattr(numba, "get_num_threads", lambda threads=threads: threads)
        check(shape, ("row", "row", "row"))
        check(shape, ("col", "col", "stepped"))


@integer_kernels
@pytest.mark.parametrize("order", ["C", "F"])
def test_every_pair_of_bytes_is_exact_in_every_place_of_a_word(module_name, order):
    values = np.arange(-128, 128).astype(np.int8)
    for places in [*np.eye(4, dtype=np.int8), np.ones(4, np.int8)]:
        a, b = np.outer(values, places).copy(order), np.outer(places, values).copy(order)
        assert np.array_equal(load(module_name)(a, b), a.astype(int) @ b.astype(int))


@integer_kernels
def test_sums_wrap_and_never_saturate(module_name):
    a = np.full((2, 140_001), -128, np.int8)
    a[1] = 127
    assert np.array_equal(
        load(module_name)(a, a.T), (a.astype(int) @ a.T.astype(int)).astype(np.int32)
    )


def test_bf16_keeps_every_value_but_the_subnormals():
    values = np.arange(2**16, dtype=np.uint16).view(BF16).reshape(1, -1)
    with np.errstate(invalid="ignore"):
        wide = values.astype("float32")
        expected = np.where(abs(wide) < 2.0**-126, 0, wide)
    result = load("bf16_dot")(np.ones((1, 1), BF16), values)
    assert np.array_equal(result.astype("float32"), expected, equal_nan=True)


def test_matmul_keeps_subnormals_unless_it_may_flush_them():
    tiny = np.full((2, 2), 2.0**-65, BF16)
    assert (load("bf16_dot")(tiny, tiny) == 0).all()
    assert (parallel.matmul(tiny, tiny) == 2.0**-129).all()
    flushed = parallel.matmul(tiny, tiny, flush_subnormals=True)
    assert (flushed == (0 if instructions.BF16_DOT.present else 2.0**-129)).all()


@pytest.mark.parametrize("module_name", FORMATS)
def test_another_dtype_is_refused_by_name(module_name):
    with pytest.raises(TypeError, match=f"among {FORMATS[module_name]}; got float32"):
        load(module_name)(np.ones((2, 2), "float32"), np.ones((2, 2), "float32"))


@pytest.mark.parametrize(
    ("present", "for_int8", "for_flushed_bf16"),
    [
        ([], "fma", "fma"),
        (["MADD"], "vpmaddwd", "fma"),
        (["MADD", "VNNI", "BF16_DOT"], "vpdpbusd", "vdpbf16ps"),
    ],
)
def test_matmul_never_chooses_a_stand_in(monkeypatch, present, for_int8, for_flushed_bf16):
    for name in ("MADD", "VNNI", "BF16_DOT"):
        changed = replace(getattr(instructions, name), present=name in present)
        monkeypatch.setattr(instructions, name, changed)
    assert instructions.fastest(I8).name == for_int8
    assert instructions.fastest(BF16_FORMAT, flush_subnormals=True).name == for_flushed_bf16
    assert instructions.fastest(BF16_FORMAT).name == instructions.fastest(F16, True).name == "fma"


ZEN_3 = {"avx2"}
SKYLAKE = ZEN_3 | {"avx512f", "avx512bw", "avx512vl"}


@pytest.mark.parametrize(
    ("features", "vector_bytes", "names"),
    [
        ({"neon"}, 16, ""),
        (ZEN_3, 32, "vpmaddwd"),
        (ZEN_3, 64, ""),
        (ZEN_3 | {"avxvnni"}, 32, "vpmaddwd vpdpbusd"),
        (ZEN_3 | {"avxvnni"}, 64, ""),
        (SKYLAKE, 64, "vpmaddwd"),
        (SKYLAKE | {"avx512vnni"}, 64, "vpmaddwd vpdpbusd"),
        (SKYLAKE | {"avx512vnni", "avx512bf16"}, 32, "vpmaddwd vpdpbusd vdpbf16ps"),
    ],
)
def test_what_a_processor_offers(features, vector_bytes, names):
    assert instructions.offered(frozenset(features), vector_bytes) == set(names.split())
