"""TMA moves the bytes that the PTX manual says, and its misuses are found with their lines."""

import numpy as np
import pytest

from pytest_gemm.cuda.emulator.tensor_maps import DataType
from pytest_gemm.kernels.remarks import take_remarks
from pytest_gemm.model.errors import Unsupported
from tests.cuda.asynchronous import (
    BYTES,
    FENCE,
    assert_found,
    assert_mutation_found,
    expect,
    load,
    map_of,
    on_device,
    run,
    store,
    wait,
)

MATRIX = on_device(np.arange(1, 20 * 40 + 1, dtype=np.uint32).reshape(20, 40))
FLUSH = "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
READ = "ld.shared.u32 %r1, [%mine];"
WRITE = "st.shared.u32 [%mine], %t;"


def load_box(*position, mode="", rank=None, map="%map"):
    copy = f"cp.async.bulk.tensor.{rank or len(position)}d.shared::cta.global{mode}.{BYTES}"
    return f"@%first {copy} [tile], [{map}, {{{str(position)[1:-1]}}}], [gate];"


def store_box(column, row, name="cp.async.bulk", operation=""):
    copy = f"{name}.tensor.2d.global.shared::cta{operation}.bulk_group"
    return f"@%first {copy} [%map, {{{column}, {row}}}], [tile]; {FLUSH}"


def loaded(x, map, copy, size, shared_size=None):
    """Return the words of shared memory after a copy of `size` bytes."""
    shown = shared_size or size
    return run([expect(size), copy, wait(), store(shown)], x, map=map)[: shown // 4]


@pytest.mark.parametrize(
    ("mode", "width", "atom"), [(1, 32, 16), (2, 64, 16), (3, 128, 16), (4, 128, 32), (6, 128, 64)]
)
def test_swizzles(mode, width, atom):
    map = map_of(MATRIX, (16, width // 4), swizzle=mode)
    got = loaded(MATRIX, map, load_box(4, 1), 16 * width)
    offsets = 4 * np.arange(got.size)
    swizzled = offsets ^ (offsets // 128 % (width // atom) * atom)
    np.testing.assert_array_equal(got[swizzled // 4], MATRIX[1:17, 4 : 4 + width // 4].ravel())


@pytest.mark.parametrize(("column", "row"), [(-4, -3), (36, 18), (40, 0)])
@pytest.mark.parametrize("fills_with_nan", [False, True])
def test_what_is_out_of_bounds_is_filled(column, row, fills_with_nan):
    x = on_device(MATRIX.astype(np.float32))
    map = map_of(x, (8, 8), DataType.FLOAT32, oob_fill=fills_with_nan)
    padded = np.pad(x, 8, constant_values=np.nan if fills_with_nan else 0)
    got = loaded(x, map, load_box(column, row), 256).view(np.float32).reshape(8, 8)
    np.testing.assert_array_equal(got, padded[row + 8 : row + 16, column + 8 : column + 16])


def test_five_axes_with_steps():
    x = on_device(np.arange(2 * 3 * 2 * 6 * 8, dtype=np.uint32).reshape(2, 3, 2, 6, 8))
    map = map_of(x, (2, 2, 1, 5, 4), steps=(1, 1, 1, 2, 1))
    got = loaded(x, map, load_box(4, 1, 1, 1, 0), 192)
    np.testing.assert_array_equal(got, x[:, 1:, 1:, 1::2, 4:].ravel())


def test_gather():
    copy = load_box(8, 7, 0, 19, 3, mode=".tile::gather4", rank=2)
    got = loaded(MATRIX, map_of(MATRIX, (1, 4)), copy, 64)
    np.testing.assert_array_equal(got, MATRIX[[7, 0, 19, 3], 8:12].ravel())


def test_padded_fp4_counts_its_bytes_in_global_memory():
    x = on_device(np.arange(128, dtype=np.uint8).reshape(2, 64))
    map = map_of(
        np.lib.stride_tricks.as_strided(x, (2, 128), x.strides), (2, 128), DataType.U4_ALIGN16B
    )
    got = loaded(x, map, load_box(0, 0), 128, 256).view(np.uint8).reshape(16, 16)
    np.testing.assert_array_equal(got[:, :8].ravel(), x.ravel())


def test_tf32_is_rounded_on_its_way():
    x = on_device(np.full((1, 4), 1 + 2**-11 + 2**-12, np.float32))
    got = loaded(x, map_of(x, (1, 4), DataType.TFLOAT32), load_box(0, 0), 16)
    assert set(got.view(np.float32)) == {1 + 2**-10}


@pytest.mark.parametrize(
    ("operation", "reduce"),
    [("", lambda old, new: new), (".add", np.add), (".min", np.minimum), (".xor", np.bitwise_xor)],
)
def test_a_store_is_clipped(operation, reduce):
    y, name = on_device(MATRIX % 50), "cp.reduce.async.bulk" if operation else "cp.async.bulk"
    expected = y.copy()
    expected[15:, 36:] = reduce(y[15:, 36:], np.arange(64).reshape(8, 8)[:5, :4])
    lines = [expect(256), load(256), wait(), store_box(36, 15, name, operation)]
    np.testing.assert_array_equal(run(lines, y=y, map=map_of(y, (8, 8))), expected)


def test_a_store_writes_whole_16_bytes_past_a_ragged_row():
    y = on_device(np.zeros((4, 8), np.uint32))[:, :5]
    lines = [expect(128), load(128), wait(), store_box(0, 0)]
    assert_found("in the padding after line 0", [4], lines, y=y, map=map_of(y, (4, 8)))


def test_blocks_reduce_into_the_same_floats():
    x, y = on_device(np.full(8, 1.5, np.float16)), on_device(np.ones(8, np.float16))
    add = (
        "@%first cp.reduce.async.bulk.global.shared::cta.bulk_group.add.noftz.f16 [%y], [tile], 16;"
    )
    assert set(run([expect(16), load(16), wait(), add, FLUSH], x, y, blocks=4)) == {7}


PIPELINE = [
    expect(512),
    load(512),
    wait(),
    READ,
    "bar.sync 0;",
    expect(512, "gate+8") + load(512, gate="gate+8"),
    wait(gate="gate+8"),
]
EPILOGUE = [
    WRITE,
    FENCE,
    "bar.sync 0;",
    "@%first cp.async.bulk.global.shared::cta.bulk_group [%y], [tile], 512;",
    "cp.async.bulk.commit_group;",
    "cp.async.bulk.wait_group.read 0;",
    "bar.sync 0;",
    "st.shared.u32 [%mine], 0;",
]
REDUCTION = [
    f"{WRITE} {FENCE} bar.sync 0;",
    "st.global.u32 [%own], 7;",
    "bar.sync 0;",
    "@%first cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [%y], [tile], 512;",
    f"bar.sync 0; {FLUSH}",
]
OWN_WARP = [*PIPELINE[:4], f"{FENCE} bar.warp.sync -1;", *PIPELINE[5:]]
HALVES = [expect(512), load(256) + load(256, "tile+256", 256), wait(), READ]
MUTATIONS = {
    "no wait": (PIPELINE, 3, "", "read before its wait", [2, 4]),
    "the wrong parity": (PIPELINE, 3, wait(1), "wrong parity|wrong phase", [3]),
    "too many bytes": (PIPELINE, 1, expect(528), "to expect 528 bytes.* bring 512", [1, 3]),
    "too few bytes": (PIPELINE, 1, expect(496), "to expect 496 bytes.* bring 512", [1, 3]),
    "only the first copy's bytes": (
        HALVES,
        1,
        expect(256),
        "expect 256 .* at least 512",
        [1, 2, 4],
    ),
    "a wait with no retry loop": (
        [*PIPELINE[:2], "bar.sync 0;" + wait(), READ],
        3,
        "bar.sync 0; mbarrier.try_wait.parity.shared.b64 %over, [gate], 0;",
        "no retry loop",
        [2, 3, 4],
    ),
    "a reduction before its target is cleared": (
        REDUCTION,
        3,
        "",
        "data race|may still be writing",
        [2, 4],
    ),
    "a reduction after a store that has only been read": (
        [*EPILOGUE[:5], "cp.async.bulk.wait_group 0;", REDUCTION[3]],
        6,
        "cp.async.bulk.wait_group.read 0;",
        "without .read",
        [4, 7],
    ),
    "no arrival": (PIPELINE, 1, "", "no thread arrives", [3]),
    "two arrivals at once": (
        PIPELINE,
        1,
        "@%first mbarrier.arrive.shared.b64 _, [gate], 2;",
        "makes 2 arrivals",
        [1],
    ),
    "a refill with no barrier": (PIPELINE, 5, "", "refilled|overwritten|fence", [4, 6]),
    "no fence": (EPILOGUE, 2, "", "missing proxy fence", [1, 4]),
    "one thread's fence": (EPILOGUE, 2, f"@%first {FENCE}", "missing proxy fence", [1, 4]),
    "a fence for global memory": (EPILOGUE, 2, "fence.proxy.async.global;", "proxy fence", [1, 4]),
    "no barrier before the store": (EPILOGUE, 3, "", "half-written", [1, 4]),
    "no commit": (EPILOGUE, 5, "", "still read.*commit_group", [4, 8]),
    "one group left in flight": (
        EPILOGUE,
        6,
        "cp.async.bulk.wait_group.read 1;",
        "still read.*wait_group",
        [4, 8],
    ),
    "no barrier after the wait": (EPILOGUE, 7, "", "still read|half-written", [4, 8]),
    "a misaligned tile": (PIPELINE, 2, load(512, "tile+8"), "multiple of 16", [2]),
    "an odd size": (PIPELINE, 2, load(504), "copies 504 bytes", [2]),
    "past the input": (PIPELINE, 2, load(512, start=16000), "across the end of x", [2]),
    "past the tile": (PIPELINE, 2, load(512, "tile+16368"), "out of bounds", [2]),
}


@pytest.mark.parametrize("name", MUTATIONS)
def test_mutations(name):
    assert_mutation_found(*MUTATIONS[name])


def test_a_fence_after_the_barrier_serves_too():
    lines = [WRITE, "bar.sync 0;", f"@%first {FENCE}", store(512)]
    np.testing.assert_array_equal(run(lines)[:128], np.arange(128))


def test_a_copy_can_overtake_the_loads_of_its_own_warp():
    assert_mutation_found(OWN_WARP, 5, "bar.warp.sync -1;", "proxy fence", [4, 6], threads=32)


def test_a_store_reaches_global_memory_only_at_a_full_wait():
    lines = [*EPILOGUE[:5], "cp.async.bulk.wait_group 0;", "bar.sync 0;"]
    lines.append("ld.global.u32 %r1, [%own]; st.global.u32 [%own+512], %r1;")
    np.testing.assert_array_equal(run(lines)[128:256], np.arange(128))
    lines[5] = "cp.async.bulk.wait_group.read 0;"
    assert_found("without .read", [4, 8], lines)


def test_a_wait_that_could_come_a_phase_early_orders_nothing():
    """The other warps never wait for phase 0, so a parity of 1 may let them straight through."""
    lines = [
        expect(0) + wait().replace("W:", "@!%leads bra E; W:").replace("}", "E: }"),
        "bar.sync 0;",
        expect(512) + load(512),
        "@!%leads nanosleep.u32 0; @!%leads nanosleep.u32 0; @!%leads nanosleep.u32 0;" + wait(1),
        READ,
    ]
    assert_mutation_found(lines, 2, "", "read before its wait.*wrong parity", [3, 4, 5])


def test_an_mbarrier_serves_one_copy_at_a_time():
    lines = [expect(16) + load(16), wait(), expect(16) + load(16, "tile+16"), wait(1)]
    assert_mutation_found(lines, 2, "", "for its next phase", [1, 3], threads=32)


def test_a_warp_that_could_arrive_twice_in_one_phase():
    """Two warps release two stages. With one mbarrier for both, either could end a phase alone."""
    start = (
        "@%first mbarrier.init.shared.b64 [gate], 2; @%first mbarrier.init.shared.b64 [gate+8], 2;"
    )
    release = "@%p0 mbarrier.arrive.shared.b64 _, [{}];"
    lines = [
        f"{start} bar.sync 0; elect.sync _|%p0, -1;",
        release.format("gate"),
        "nanosleep.u32 0;",
        release.format("gate+8"),
    ]
    assert_mutation_found(lines, 4, lines[1], "counted in the last one", [1, 2, 4], threads=64)


def test_a_box_that_no_shared_memory_could_hold():
    x = on_device(np.zeros((1, 1, 1, 64), np.uint32))
    map = map_of(x, (256, 256, 256, 64))
    assert_found("copies 4,294,967,296 bytes", [1], [load_box(0, 0, 0, 0)], x=x, map=map)


def test_an_exit_during_a_store_is_a_note():
    lines = [
        WRITE,
        FENCE,
        "bar.sync 0;",
        EPILOGUE[3].replace("[%y], [tile], 512", "[%own], [tile], 16"),
    ]
    y = on_device(np.zeros(5000 * 32, np.uint32))
    take_remarks(), run(lines, y=y, threads=32, blocks=5000)
    assert "probe.cu:4: the block may exit" in take_remarks()[0]


def test_st_bulk():
    lines = [
        expect(64) + load(64),
        wait(),
        "bar.sync 0;",
        "@%first st.bulk.weak.shared::cta [tile+8], 24, 0;",
    ]
    assert run([*lines, FENCE, store(48)])[:10].tolist() == [0, 1, *[0] * 6, 8, 9]


def test_an_exit_during_a_load_is_a_bug_once_a_block_could_follow():
    lines = [expect(16), load(16)]
    take_remarks(), run(lines, threads=32)
    assert "probe.cu:2: the block may exit" in take_remarks()[0]
    assert_found("before this TMA copy has finished", [2, 100], lines, threads=32, blocks=5000)


@pytest.mark.parametrize(
    ("copy", "box", "message"),
    [
        (load_box(1, 0), (4, 4), "innermost coordinate is 1"),
        (load_box(0, 0, 0), (4, 4), "3 coordinates for a tensor map of rank 2"),
        (load_box(0, 0), (4, 3), "a map that was refused.*multiple of 16"),
        (load_box(0, 0).replace("[tile]", "[tile+64]"), (4, 4), "multiple of 128"),
        (store_box(0, -1), (4, 4), "the coordinate -1"),
        (f"cvta.shared.u64 %d0, tile; {load_box(0, 0, map='%d0')}", (4, 4), "__grid_constant__"),
        (load_box(0, 0, map="%y"), (4, 4), "never encoded"),
    ],
)
def test_misused_maps(copy, box, message):
    assert_found(message, [1], [copy], x=MATRIX, map=map_of(MATRIX, box))


def test_a_map_of_another_array():
    stale = map_of(MATRIX, (4, 4))
    assert_found("encoded for another call's operands", [1], [load_box(0, 0)], map=stale)


def test_a_kernel_changes_a_map():
    def publish(row):
        replace = (
            f"tensormap.replace.tile.global_address.shared::cta.b1024.b64 [tile+1024], %d{row};"
        )
        copy = "tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu"
        return (
            f"@%first {replace} bar.warp.sync -1; {copy}.sync.aligned [%y+1024], [tile+1024], 128;"
        )

    acquire = "fence.proxy.tensormap::generic.acquire.gpu [%y+1024], 128;"
    lines = [
        "mad.wide.u32 %d0, %t, 4, %map; ld.u32 %r1, [%d0]; st.shared.u32 [%mine+1024], %r1;"
        " add.u64 %d1, %x, 160; add.u64 %d2, %x, 320; add.u64 %d3, %y, 1024; bar.warp.sync -1;",
        publish(1),
        acquire,
        expect(16) + load_box(0, 0, map="%d3"),
        wait(),
        publish(2),
        store(16),
    ]
    launch = {"x": MATRIX, "map": map_of(MATRIX, (1, 4)), "threads": 32}
    np.testing.assert_array_equal(run(lines, **launch)[:4], MATRIX[1, :4])
    assert_mutation_found(lines, 3, "", "fence.proxy.tensormap", [2, 4], **launch)
    assert_mutation_found(lines, 5, "", "changes the tensor map", [4, 6], **launch)
    plain_store = "@%first st.global.u64 [%y+1024], %d2;"
    assert_mutation_found(
        lines, 5, plain_store + wait(), "changes the tensor map", [4, 5], **launch
    )


def test_what_is_not_emulated_is_named():
    with pytest.raises(Unsupported, match=r"cp.async.bulk.tensor.3d.*im2col"):
        run([load_box(0, 0, 0, mode=".im2col")])
    with pytest.raises(Unsupported, match="flipped halves"):
        run([load_box(0, 0)], MATRIX, map=map_of(MATRIX, (4, 4), swizzle=5))
