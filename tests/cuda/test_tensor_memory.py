"""Tensor memory and tcgen05. test_tensor_cores.py has the plain products of a single block."""

import ml_dtypes
import numpy as np
import pytest

from pytest_gemm.model.errors import Unsupported
from tests.cuda.asynchronous import (
    FENCE,
    MEET,
    assert_mutation_found,
    expect,
    load,
    on_device,
    run,
    wait,
)

SYNC, STORED = "bar.sync 0;", "tcgen05.wait::st.sync.aligned;"
LOADED = "tcgen05.wait::ld.sync.aligned;"
F32 = 1 << 4


def allocate(columns=64, blocks=1):
    return f"@%leads tcgen05.alloc.cta_group::{blocks}.sync.aligned.b32 [gate+16], {columns};"


def free(columns=64, blocks=1):
    return f"@%leads tcgen05.dealloc.cta_group::{blocks}.sync.aligned.b32 0, {columns};"


def registers(count):
    return f"{{{', '.join(f'%r{1 + index}' for index in range(count))}}}"


def read(count, column=0):
    return f"tcgen05.ld.sync.aligned.32x32b.x{count}.b32 {registers(count)}, [{column}];"


def write(count, column=0):
    return f"tcgen05.st.sync.aligned.32x32b.x{count}.b32 [{column}], {registers(count)};"


def show(count):
    """Store each thread's registers as a row of the output."""
    stores = (f"st.global.u32 [%d3+{4 * index}], %r{1 + index};" for index in range(count))
    return f"sub.u64 %d3, %own, %y; mad.lo.u64 %d3, %d3, {count}, %y; {' '.join(stores)}"


def describe(register, offset):
    """The descriptor is for `squares`, with no swizzle."""
    start = f"mov.u64 {register}, tile+{offset}; bfe.u64 {register}, {register}, 4, 14;"
    return f"{start} or.b64 {register}, {register}, {1 << 46 | 16 << 32 | 8 << 16};"


def squares(lines):
    """Lay out lines of 32 bytes as the 8×16-byte pieces that a descriptor names, in 4 KiB."""
    pieces = lines.view(np.uint8).reshape(-1, 8, 2, 16).swapaxes(1, 2).ravel()
    return np.pad(pieces, (0, 4096 - pieces.size))


def commit(blocks=1):
    signal = f"@%head tcgen05.commit.cta_group::{blocks}.mbarrier::arrive::one.shared::cluster"
    return f"{signal}.multicast::cluster.b64 [gate+8], {2**blocks - 1};"


def shape(m, n):
    return n >> 3 << 17 | m >> 4 << 24


def start(blocks=1):
    """Copy 16 KiB for each block, with A's descriptor in %d0 and B's in %d1."""
    own_input = "mad.wide.u32 %x, %rank, 16384, %x;"
    copy = own_input + expect(16384) + load(16384) + wait()
    return f"{allocate(64, blocks)} {describe('%d0', 0)} {describe('%d1', 4096)} {copy} {MEET}"


def end(count, blocks=1):
    result = read(count) + LOADED + show(count)
    return [commit(blocks), wait(gate="gate+8"), result, MEET, free(64, blocks)]


def image(*blocks):
    """Each block is a list of matrices, which lie 4 KiB apart."""
    pages = [np.concatenate([squares(matrix) for matrix in block]) for block in blocks]
    return on_device(np.concatenate([np.pad(page, (0, 16384 - page.size)) for page in pages]))


def integers(*shape, dtype=np.float16):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


# These are the DstLayouts of CuTe's atoms with two repeats, as (sizes, strides) for the threads and
# for the registers. A stride counts cells, in a tile of 16 lanes and `columns` columns.
@pytest.mark.parametrize(
    ("name", "columns", "of_threads", "of_registers"),
    [
        ("16x256b", 16, ((4, 8), (2, 16)), ((2, 2, 2), (1, 128, 8))),
        ("16x128b", 8, ((4, 8), (1, 8)), ((2, 2), (64, 4))),
        ("16x64b", 4, ((2, 2, 8), (32, 1, 4)), ((2,), (2,))),
        ("16x32bx2", 4, ((16, 2), (4, 2)), ((2,), (1,))),
    ],
)
def test_the_shapes_of_a_load(name, columns, of_threads, of_registers):
    def offsets(sizes, strides):
        return np.dot(strides, np.unravel_index(np.arange(np.prod(sizes)), sizes, order="F"))

    cells = offsets(*of_threads)[:, None] + offsets(*of_registers)
    count, offset = cells.shape[1], ", 2" if name.endswith("x2") else ""
    numbers = " ".join(f"mad.lo.u32 %r{1 + i}, %t, {columns}, {i};" for i in range(columns))
    upper_half = f"tcgen05.ld.sync.aligned.{name}.x2.b32 {registers(count)}, [{16 << 16}]{offset};"
    lines = [allocate(), numbers, write(columns), STORED, upper_half, show(count), free()]
    got = run(lines, threads=32)[: cells.size].reshape(cells.shape)
    np.testing.assert_array_equal(got, 16 * columns + cells)


@pytest.mark.parametrize(("m", "blocks"), [(64, 1), (128, 2), (256, 2)])
def test_where_the_sums_lie(m, blocks):
    a, b = integers(m, 16), integers(16, 16)
    x = image(*zip(np.split(a, blocks), np.split(b, blocks), strict=True))
    product = (
        f"@%head tcgen05.mma.cta_group::{blocks}.kind::f16 [0], %d0, %d1, {F32 | shape(m, 16)}, 0;"
    )
    got = run([start(blocks), product, *end(16, blocks)], x, blocks=blocks, cluster=blocks)
    lanes = got[: blocks * 2048].view(np.float32).reshape(-1, 16)
    if m == 64:
        lanes = lanes.reshape(4, 32, 16)[:, :16]
    elif m == 128:  # The right half of each block's rows is in its upper lanes.
        lanes = lanes.reshape(2, 2, 64, 16)[..., :8].swapaxes(1, 2)
    np.testing.assert_array_equal(lanes.reshape(m, 16), a @ b.T)


def test_sums_that_start_at_any_column():
    a, b = integers(128, 16), integers(8, 16)
    products = multiply(column=4).replace(", 1;", ", 0;") + multiply(column=4)
    got = run([start(), products, *end(16)], image([a, b]))[:2048].view(np.float32)
    np.testing.assert_array_equal(got.reshape(128, 16)[:, 4:12], 2 * (a @ b.T))


def test_a_in_tensor_memory_and_a_scaled_accumulator():
    a, b = integers(128, 16), integers(8, 16)
    product = f"@%head tcgen05.mma.cta_group::1.kind::f16 [0], [32], %d1, {F32 | shape(128, 8)}"
    copy = "@%head tcgen05.cp.cta_group::1.128x256b [32], %d0;"
    lines = [start(), copy, f"{product}, 0;", f"{product}, {{0, 0, 0, 0}}, 1, 2;", *end(8)]
    got = run(lines, image([a, b]))[:1024].view(np.float32)
    np.testing.assert_array_equal(got.reshape(128, 8), 1.25 * (a @ b.T))


E4M3, E2M1, E3M2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float4_e2m1fn, ml_dtypes.float6_e3m2fn


def packed(values, is_padded):
    """Pack the bits of each 16 values, and pad them to 16 bytes if asked."""
    width = ml_dtypes.finfo(values.dtype).bits
    bits = np.unpackbits(values.view(np.uint8)[..., None], axis=-1, count=width, bitorder="little")
    groups = np.packbits(bits.reshape(len(values), -1, 16 * width), axis=-1, bitorder="little")
    padding = (0, 0), (0, 0), (0, 16 - 2 * width if is_padded else 0)
    return np.pad(groups, padding).reshape(len(values), 32)


@pytest.mark.parametrize(
    ("kind", "dtype", "code", "k", "block", "first_byte"),
    [
        ("mxf8f6f4.block_scale", E4M3, 0, 32, 32, 3),
        ("mxf8f6f4.block_scale", E3M2, 4, 32, 32, 1),
        ("mxf8f6f4.block_scale", E2M1, 5, 32, 32, 0),
        ("mxf4.block_scale", E2M1, 1, 64, 32, 2),
        ("mxf4nvf4.block_scale.scale_vec::4X", E2M1, 1, 64, 16, 0),
    ],
)
def test_block_scales(kind, dtype, code, k, block, first_byte):
    rng, is_ue8m0 = np.random.default_rng(0), block == 32
    a, b = (rng.uniform(-6, 6, (lines, k)).astype(E2M1).astype(dtype) for lines in (128, 16))
    choices = [0.5, 1, 4] if is_ue8m0 else [0.75, 1, 3.5]
    scales = rng.choice(choices, (2, 128, 4)).astype(ml_dtypes.float8_e8m0fnu if is_ue8m0 else E4M3)
    # A row of the copy has the four scales of lines i, 32 + i, 64 + i and 96 + i.
    rows = scales.view(np.uint8).reshape(2, 4, 32, 4).swapaxes(1, 2).reshape(2, 32, 16)
    x = image([packed(a, k == 32), packed(b, k == 32), *np.pad(rows, ((0, 0), (0, 0), (0, 16)))])
    copy = "@%head tcgen05.cp.cta_group::1.32x128b.warpx4"
    types = code << 7 | code << 10 | is_ue8m0 << 23 | first_byte << 4 | first_byte << 29
    lines = [
        start(),
        f"{describe('%d2', 8192)} {copy} [32], %d2; {describe('%d2', 12288)} {copy} [36], %d2;",
        f"@%head tcgen05.mma.cta_group::1.kind::{kind} [0], %d0, %d1, {types | shape(128, 16)},"
        " [32], [36], 0;",
        *end(16),
    ]
    factors = scales.astype(float)[..., first_byte : first_byte + k // block].repeat(block, axis=-1)
    expected = (a.astype(float) * factors[0]) @ (b.astype(float) * factors[1, :16]).T
    np.testing.assert_array_equal(run(lines, x)[:2048].view(np.float32).reshape(128, 16), expected)


SMALLEST = F32 | shape(128, 8)


def multiply(descriptor=SMALLEST, column=0):
    return f"@%head tcgen05.mma.cta_group::1.kind::f16 [{column}], %d0, %d1, {descriptor}, 1;"


TWO_TILES = [
    start(),
    write(8),
    STORED,
    SYNC,
    multiply(),
    commit(),
    wait(gate="gate+8"),
    read(8),
    LOADED,
    SYNC,
    multiply() + commit(),
    wait(1, "gate+8"),
    free(),
]
MUTATIONS = {
    "a store that is not waited for": (3, "", "still written.*wait::st", [2, 5]),
    "a load before the product ends": (7, SYNC, "read before its wait.*tcgen05.commit", [5, 8]),
    "an arrival in place of a commit": (
        6,
        "@%first mbarrier.arrive.shared.b64 _, [gate+8];",
        "read before its wait",
        [5, 8],
    ),
    "a load that is not waited for": (9, "", "still read.*wait::ld", [8, 11]),
    "a free before the product ends": (12, SYNC, "frees the memory", [11, 13]),
    "a refill before the product ends": (
        12,
        expect(16) + load(16),
        "refilled while it is still read",
        [11, 12],
    ),
    "no free": (13, "", "without tcgen05.dealloc", [1]),
    "columns that are not allocated": (5, multiply(column=64), "columns 64 to 71", [5]),
    "an invalid shape": (5, multiply(F32 | shape(96, 8)), "instruction descriptor 0x06", [5]),
    "an odd allocation": (4, allocate(96), "96 columns", [4]),
    "too many columns": (4, allocate(512), "waits for 512 columns", [4]),
    "an allocation that was given up": (
        4,
        "tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;" + allocate(32),
        "after tcgen05.relinquish",
        [4],
    ),
}


@pytest.mark.parametrize("name", MUTATIONS)
def test_mutations(name):
    assert_mutation_found(TWO_TILES, *MUTATIONS[name])


def test_cp_async_needs_a_proxy_fence():
    copy = "mad.lo.u32 %r0, %t, 12, %mine; cp.async.cg.shared.global [%r0], [%x], 16;"
    lines = [start(), f"{copy} cp.async.wait_all;", FENCE, SYNC, multiply(), *end(8)]
    assert_mutation_found(lines, 3, "", "missing proxy fence", [2, 5])


def test_an_accumulator_that_is_never_cleared():
    lines = [start(), multiply().replace(", 1;", ", 0;"), *end(8)]
    arrays = {"x": on_device(np.zeros(16384, np.uint8)), "y": on_device(np.zeros(1024, np.float32))}
    assert_mutation_found(lines, 2, multiply(), "unwritten tensor memory", [2], **arrays)


def test_a_wait_for_only_the_last_of_two_commits():
    step = multiply() + commit()
    lines = [
        start(),
        step,
        wait(gate="gate+8"),
        step + SYNC,
        wait(1, "gate+8"),
        read(8),
        *end(8)[3:],
    ]
    lines[5] += LOADED
    assert_mutation_found(lines, 3, "", "read before its wait", [4, 6])


def test_a_load_has_finished_once_its_result_is_used():
    lines = [*TWO_TILES[:8], "st.global.u32 [%own], %r8;", *TWO_TILES[9:]]
    assert_mutation_found(lines, 9, "mov.b32 %r9, %r8;", "wait::ld", [8, 11])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (multiply(4 | SMALLEST), "it is sparse"),
        (multiply().replace("mma", "mma.ws"), "ws"),
    ],
)
def test_what_is_not_emulated_is_named(line, message):
    with pytest.raises(Unsupported, match=message):
        run([start(), line])
