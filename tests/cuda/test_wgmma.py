"""The registers and groups of wgmma. test_tensor_cores.py has its layouts and its bits."""

import numpy as np
import pytest

from pytest_gemm.kernels.remarks import take_remarks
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
    wait,
)

ONES = {"x": on_device(np.ones(4096, np.float16)), "gpu": "sm_90"}
DESCRIBE = f"mov.u64 %d0, tile; bfe.u64 %d0, %d0, 4, 14; or.b64 %d0, %d0, {16 << 32 | 8 << 16};"
COMMIT, SUMS = "wgmma.commit_group.sync.aligned;", "{%r1, %r2, %r3, %r4}"


def multiply(a="%d0", rest="0, 1, 1, 0, 0", sums=SUMS):
    return f"wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {sums}, {a}, %d0, {rest};"


def finish(groups=0):
    return f"wgmma.wait_group.sync.aligned {groups};"


PRODUCT = [
    DESCRIBE + expect(2048) + load(2048),
    wait() + "wgmma.fence.sync.aligned;",
    multiply(),
    COMMIT,
    "mov.b64 %d1, {%r1, %r2}; mov.b64 {%r5, %r6}, %d1;",  # A move is not a use.
    finish(),
    "st.global.u32 [%own], %r5;",
    expect(2048, "gate+8") + load(2048, gate="gate+8") + wait(gate="gate+8"),
]
FROM_STORES = [
    DESCRIBE + "mad.lo.u32 %r0, %t, 12, %mine; st.shared.v4.u32 [%r0], {0, 0, 0, 0};",
    FENCE,
    "bar.sync 0;",
    multiply() + COMMIT + finish(),
]


@pytest.mark.parametrize(
    ("products", "expected"),
    [
        (multiply(), 16),
        (multiply() + multiply(rest="1, 1, 1, 0, 0"), 32),
        (multiply(rest="0, -1, 1, 0, 0"), -16),
        (multiply(rest="0, -1, -1, 0, 0"), 16),
        ("mov.b32 %r9, 0x40003c00;" + multiply("{%r9, %r9, %r9, %r9}", "0, 1, 1, 0"), 24),
    ],
)
def test_scales_and_a_in_registers(products, expected):
    got = run([*PRODUCT[:2], products, *PRODUCT[3:]], **ONES)
    assert set(got[:128].view(np.float32)) == {expected}


MUTATIONS = {
    "no wait": (PRODUCT, 6, "", "accumulator is read before its wait.*wait_group", [3, 7]),
    "a group left in flight": (PRODUCT, 6, finish(1), "accumulator is read before", [3, 7]),
    "no commit": (PRODUCT, 4, "", "no wgmma.commit_group", [3, 7]),
    "arithmetic before the wait": (PRODUCT, 5, "add.f32 %r5, %r1, %r2;", "accumulator", [3, 5]),
    "a result as the next A": (
        PRODUCT,
        5,
        multiply(SUMS, "0, 1, 1, 0", "{%r5, %r6, %r7, %r8}"),
        "accumulator",
        [3, 5],
    ),
    "a tile that is not waited for": (PRODUCT, 2, "", "read before its wait", [1, 3]),
    "a refill before the wait": (
        PRODUCT,
        5,
        "bar.sync 0;" + PRODUCT[7],
        "refilled while it is still read.*only after wgmma",
        [3, 5],
    ),
    "a warp that leaves": (PRODUCT, 2, PRODUCT[1] + "@%leads ret;", "all four warps", [6]),
    "no proxy fence": (FROM_STORES, 2, "", "missing proxy fence", [1, 4]),
    "no barrier": (FROM_STORES, 3, "", "half-written", [1, 4]),
}


@pytest.mark.parametrize("name", MUTATIONS)
def test_mutations(name):
    assert_mutation_found(*MUTATIONS[name], **ONES)


@pytest.mark.parametrize(("rows", "is_used"), [(1792, False), (256, True)])
def test_a_race_on_rows_that_are_not_stored_may_be_declared(rows, is_used):
    """Only the first warp stores its sums, and a copy overwrites eight rows of A."""
    overwrite = expect(256, "gate+8") + load(256, f"tile+{rows}", gate="gate+8")
    lines = [*PRODUCT[:2], overwrite, *PRODUCT[2:6], "@%leads st.global.u32 [%own], %r3;"]
    lines.append(wait(gate="gate+8"))
    assert_found("before its wait|still read", [3, 4], lines, **ONES)
    if is_used:
        assert_found("depends on what is read", [3, 4], lines, benign_races=True, **ONES)
    else:
        assert set(run(lines, benign_races=True, **ONES)[:32].view(np.float32)) == {16}


def test_a_missing_wgmma_fence_is_a_note():
    take_remarks(), run(PRODUCT, **ONES)
    assert not take_remarks()
    run(FROM_STORES, **ONES)
    assert "probe.cu:4: the PTX manual asks for a wgmma.fence" in take_remarks()[0]


def test_a_missing_proxy_fence_after_cp_async_is_a_note():
    copy = "mad.lo.u32 %r0, %t, 12, %mine; cp.async.cg.shared.global [%r0], [%x], 16;"
    lines = [f"{DESCRIBE} {copy} cp.async.wait_all; wgmma.fence.sync.aligned;", *FROM_STORES[1:]]
    take_remarks(), run(lines, **ONES)
    assert not take_remarks()
    run([lines[0], *lines[2:]], **ONES)
    assert "probe.cu:1: the PTX manual asks for a fence.proxy.async" in take_remarks()[0]


def test_more_registers_than_a_block_has():
    """The first warp waits at an mbarrier for the others, which is not the cause."""
    lines = [
        "setmaxnreg.inc.sync.aligned.u32 168;",
        "@%leads bar.arrive 1, 384; @!%leads bar.sync 1, 384;",
        f"setp.eq.u32 %p0, %t, 32; @%p0 mbarrier.arrive.shared.b64 _, [gate]; {wait()}",
    ]
    too_many = lines[0].replace("168", "176")
    assert_mutation_found(lines, 1, too_many, "waits at setmaxnreg", [1], threads=384)


def test_an_exit_gives_no_registers_back():
    leave = "setp.lt.u32 %p0, %t, 128; @%p0 setmaxnreg.dec.sync.aligned.u32 24; @%p0 ret;"
    lines = [leave, "setmaxnreg.inc.sync.aligned.u32 240;"]
    assert_mutation_found(
        lines, 1, leave.replace("24;", "40;"), "waits at setmaxnreg", [], threads=384
    )


def test_stores_of_any_width_replace_the_swizzle_of_a_tile():
    x = on_device(np.ones((16, 32), np.uint32))
    name = f"cp.async.bulk.tensor.2d.shared::cta.global.{BYTES}"
    copy = f"@%first {name} [tile], [%map, {{0, 0}}], [gate];"
    stores = " ".join(f"st.shared.u32 [%mine+{512 * index}], 0;" for index in range(4))
    lines = [DESCRIBE + expect(2048) + copy + wait(), stores, *FROM_STORES[1:]]
    launch = {"x": x, "map": map_of(x, (16, 32), swizzle=3), "gpu": "sm_90"}
    assert_mutation_found(lines, 2, "", "no swizzle.*a swizzle of 128 bytes", [1, 5], **launch)
