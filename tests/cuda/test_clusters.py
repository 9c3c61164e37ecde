"""The blocks of a cluster share their memory, and what they leave unordered is found."""

import numpy as np
import pytest

from tests.cuda.asynchronous import (
    BYTES,
    FENCE,
    MEET,
    assert_found,
    assert_mutation_found,
    expect,
    run,
    wait,
)

PAIRS = {"blocks": 4, "cluster": 2}
SHOW = "ld.shared.u32 %r1, [%mine]; st.global.u32 [%own], %r1;"
BLOCK = "mov.u32 %r2, %ctaid.x;"
PEERS = np.repeat([1, 0, 3, 2], 128)
COPY = f"cp.async.bulk.shared::cluster.global.{BYTES}"

REMOTE_LOAD = [
    f"{BLOCK} st.shared.u32 [%mine], %r2;",
    MEET,
    "ld.shared::cluster.u32 %r1, [%peer]; st.global.u32 [%own], %r1;",
    MEET,
]
REMOTE_STORE = [MEET, f"{BLOCK} st.shared::cluster.u32 [%peer], %r2;", MEET, SHOW]
GENERIC_ATOMIC = [
    "st.shared.u32 [%mine], 0;" + MEET,
    f"{BLOCK} cvt.u64.u32 %d0, %peer; cvta.shared::cluster.u64 %d0, %d0; red.add.u32 [%d0], %r2;",
    MEET,
    SHOW,
]
ASYNCHRONOUS_STORE = [
    MEET + expect(512),
    f"{BLOCK} st.async.shared::cluster.{BYTES}.u32 [%peer], %r2, [%peers_gate];",
    wait(),
    SHOW,
]
SHARED_TO_SHARED = [
    f"{BLOCK} st.shared.u32 [%mine+512], %r2; {FENCE} {MEET} {expect(512)}",
    f"@%first cp.async.bulk.shared::cluster.shared::cta.{BYTES} [%peer], [tile+512], 512,"
    " [%peers_gate];",
    wait(),
    SHOW,
    MEET,
]
MULTICAST = [
    MEET,
    expect(512),
    f"@%head {COPY}.multicast::cluster [tile], [%x], 512, [gate], 3;",
    wait(),
    SHOW,
    MEET,
    expect(512, "gate+8") + f"@%head {COPY}.multicast::cluster [tile], [%x], 512, [gate+8], 3;",
    wait(gate="gate+8"),
]
REMOTE_ARRIVAL = [MEET, "@%first mbarrier.arrive.shared::cluster.b64 _, [%peers_gate];", wait()]


@pytest.mark.parametrize(
    "lines", [REMOTE_LOAD, REMOTE_STORE, GENERIC_ATOMIC, ASYNCHRONOUS_STORE, SHARED_TO_SHARED]
)
def test_each_block_gets_a_value_from_its_peer(lines):
    np.testing.assert_array_equal(run(lines, **PAIRS)[:512], PEERS)


def test_multicast():
    np.testing.assert_array_equal(run(MULTICAST, **PAIRS)[:512], np.tile(np.arange(128), 4))


def test_cluster_registers():
    names = [
        "clusterid.x",
        "nclusterid.x",
        "cluster_ctaid.x",
        "cluster_nctaid.x",
        "cluster_nctarank",
    ]
    lines = [
        f"mov.u32 %r1, %{name}; st.global.u32 [%own+{24 * i}], %r1;" for i, name in enumerate(names)
    ]
    got = run(lines, threads=1, blocks=6, cluster=3)[:30].reshape(5, 6)
    assert got.tolist() == [[0, 0, 0, 1, 1, 1], [2] * 6, [0, 1, 2] * 2, [3] * 6, [3] * 6]


MUTATIONS = {
    "a load after __syncthreads": (
        [MEET, *REMOTE_LOAD],
        3,
        "bar.sync 0;",
        "data race",
        [2, 4],
    ),
    "an exit before the peer's load": (REMOTE_LOAD, 4, "", "exits while its cluster", [3, 100]),
    "a store before the peer starts": (REMOTE_STORE, 1, "", "may not have started", [2]),
    "a store that is not waited for": (ASYNCHRONOUS_STORE, 3, "", "before its wait|exits", [2]),
    "an exit while the peer's copy reads": (
        SHARED_TO_SHARED,
        5,
        "st.shared.u32 [%mine+512], 0;",
        "still read",
        [2, 5],
    ),
    "a refill of what the peer reads": (MULTICAST, 6, "bar.sync 0;", "while it is still", [7]),
    "a mask that leaves a block out": (
        MULTICAST,
        3,
        MULTICAST[2].replace(", 3;", ", 1;"),
        "wrong byte count",
        [2, 4],
    ),
    "a mask past the cluster": (MULTICAST, 3, MULTICAST[2].replace(", 3;", ", 7;"), "rank 2", [3]),
    "the peer's mbarrier for its own tile": (
        MULTICAST,
        3,
        f"@%first {COPY} [tile], [%x], 512, [%peers_gate];",
        "names an mbarrier in the block of rank",
        [3],
    ),
    "an arrival that is not waited for": (
        REMOTE_ARRIVAL,
        3,
        "",
        "exits while its cluster",
        [2, 100],
    ),
    "a wait with no arrival": (REMOTE_LOAD, 2, "barrier.cluster.wait;", "never arrive", [2]),
}


@pytest.mark.parametrize("name", MUTATIONS)
def test_mutations(name):
    assert_mutation_found(*MUTATIONS[name], **PAIRS)


def test_st_async_needs_no_proxy_fence():
    own_store = f"st.async.shared::cluster.{BYTES}.u32 [%mine], %t, [gate];"
    got = run([expect(512), SHOW, own_store, wait(), SHOW], **PAIRS)
    np.testing.assert_array_equal(got[:128], np.arange(128))


def test_a_peers_address_is_not_in_the_blocks_own_window():
    lines = [
        f"cvt.u64.u32 %d0, {address}; cvta.shared::cluster.u64 %d0, %d0; isspacep.{space} %p0, %d0;"
        f" selp.u32 %r1, 1, 0, %p0; st.global.u32 [%own+{8 * index}], %r1;"
        for index, (address, space) in enumerate(
            [("%mine", "shared"), ("%peer", "shared"), ("%peer", "shared::cluster")]
        )
    ]
    assert run(lines, threads=1, blocks=2, cluster=2)[:6].tolist() == [1, 1, 0, 0, 1, 1]


def test_a_rank_past_the_cluster():
    assert_found("its cluster has a size of 1", [3], REMOTE_LOAD)


def test_launch_control_runs_each_cluster_once():
    """Each block adds one to the word of every block whose work it does, and counts its turns."""
    query = "clusterlaunchcontrol.query_cancel"
    cancel = (
        f"clusterlaunchcontrol.try_cancel.async.shared::cta.{BYTES}.multicast::cluster::all.b128"
    )
    lines = [
        f"{BLOCK} mov.u32 %r3, 0; NEXT: {MEET}",
        "mad.wide.u32 %d0, %r2, 4, %y; red.global.add.u32 [%d0], 1;",
        expect(16) + f"@%head {cancel} [tile], [gate];",
        wait("%r3") + "add.u32 %r3, %r3, 1; ld.shared.b128 %q, [tile];",
        f"{query}.get_first_ctaid.v4.b32.b128 {{%r2, _, _, _}}, %q; add.u32 %r2, %r2, %rank;",
        f"{query}.is_canceled.pred.b128 %p0, %q; @%p0 bra NEXT;",
        "red.global.max.u32 [%y+64], %r3;",
    ]
    got = run(lines, threads=1, blocks=14, cluster=2)
    assert got[:17].tolist() == [1] * 14 + [0, 0, 3]


def test_an_indexed_branch_and_wide_accesses():
    lines = [
        "rem.u32 %r0, %t, 2; mad.wide.u32 %d0, %t, 32, %x; mad.wide.u32 %d1, %t, 32, %y;",
        "WAYS: .branchtargets EVEN, ODD; brx.idx %r0, WAYS;",
        "EVEN: ld.global.v8.b32 {%r1, %r2, %r3, %r4, %r5, %r6, %r7, %r8}, [%d0];",
        "st.global.v8.b32 [%d1], {%r8, %r7, %r6, %r5, %r4, %r3, %r2, %r1}; ret;",
        "ODD: ld.global.b128 %q, [%d0]; mov.b128 {%d2, %d3}, %q; mov.b128 %q, {%d3, %d2};",
        "st.global.b128 [%d1], %q;",
    ]
    assert run(lines, threads=2)[:12].tolist() == [7, 6, 5, 4, 3, 2, 1, 0, 10, 11, 8, 9]
