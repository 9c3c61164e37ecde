"""Each kind of synchronisation and access passes, and is reported after a single mutation."""

import random
import re

import numpy as np
import pytest

from pytest_gemm import KernelFault, UsageError
from pytest_gemm.cuda.emulator.ptx_code import PtxModule
from pytest_gemm.model.errors import Unsupported
from tests.cuda.ptx import MODULE, run

LOAD = "ld.global.u32 %r0, [%own]; st.shared.u32 [%mine], %r0;"
COPY = "cp.async.ca.shared.global [%mine], [%own], 4; cp.async.commit_group;"
MIRROR = """mov.u32 %r1, tile; xor.b32 %r2, %t, 63; mad.lo.u32 %r1, %r2, 4, %r1;
    ld.shared.u32 %r3, [%r1]; st.global.u32 [%own], %r3;"""
INIT = "setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [gate], 64; bar.sync 0;"
WAIT = "W: mbarrier.test_wait.shared.b64 %p1, [gate], %d0; @!%p1 bra W;"
ARRIVE = "mbarrier.arrive.shared.b64 %d0, [gate];"
HALVES = "setp.lt.u32 %p0, %t, 32; @%p0 bar.arrive 1, 64; @!%p0 bar.arrive 2, 64;"

# Each reverses 64 words through shared memory. The second text is then replaced by the third.
MUTATIONS = {
    "barrier": (f"{LOAD} bar.sync 0; {MIRROR}", "bar.sync 0;", "", "data race"),
    "warp": (f"{LOAD} bar.sync 0; {MIRROR}", "bar.sync 0", "bar.warp.sync -1", "data race"),
    "reuse": (f"{LOAD} bar.sync 0; {MIRROR} bar.sync 1; {LOAD}", "bar.sync 1;", "", "data race"),
    "named": (
        f"{LOAD} {HALVES} @%p0 bar.sync 2, 64; @!%p0 bar.sync 1, 64; {MIRROR}",
        "@!%p0 bar.sync 1, 64;",
        "",
        "data race",
    ),
    "lost barrier": (
        f"{LOAD} bar.sync 0; {MIRROR}",
        "bar.sync 0",
        "shr.u32 %r4, %t, 5; bar.sync %r4",
        "never complete",
    ),
    "no wait": (
        f"{COPY} cp.async.wait_group 0; bar.sync 0; {MIRROR}",
        "group 0",
        "group 1",
        "missing wait",
    ),
    "late wait": (
        f"{COPY} cp.async.wait_all; bar.sync 0; {MIRROR}",
        "cp.async.wait_all; bar.sync 0;",
        "bar.sync 0; cp.async.wait_all;",
        "missing wait|data race",
    ),
    "mbarrier": (f"{INIT} {LOAD} {ARRIVE} {WAIT} {MIRROR}", WAIT, "", "data race"),
    "mbarrier of copies": (
        f"{INIT} {COPY} cp.async.mbarrier.arrive.shared.b64 [gate]; {ARRIVE} {WAIT} {MIRROR}",
        "cp.async.mbarrier.arrive.shared.b64 [gate];",
        "",
        "missing wait",
    ),
    "one lane arrives for its warp": (
        f"""{INIT.replace("64;", "2;")} {LOAD} bar.warp.sync -1; and.b32 %r4, %t, 31;
        setp.eq.u32 %p2, %r4, 0; mov.u64 %d0, 0; @%p2 {ARRIVE} {WAIT} {MIRROR}""",
        "bar.warp.sync -1;",
        "",
        "data race",
    ),
    "no arrival": (
        f"{INIT} {LOAD} {ARRIVE} {WAIT} {MIRROR}",
        "[gate], 64;",
        "[gate], 65;",
        "deadlock",
    ),
    "one name in two scopes": (
        f"""{{ .shared .b32 own[64]; mov.u32 %r5, own; }}
        {{ .shared .b32 own[64]; mov.u32 %r6, own; }}
        mad.lo.u32 %r5, %t, 4, %r5; xor.b32 %r7, %t, 63; mad.lo.u32 %r6, %r7, 4, %r6;
        st.shared.u32 [%r5], 1; st.shared.u32 [%r6], 2; {LOAD} bar.sync 0; {MIRROR}""",
        "{ .shared .b32 own[64]; mov.u32 %r6, own; }",
        "mov.u32 %r6, %r5;",
        "data race.*shared own",
    ),
    "global": (
        f"{LOAD} bar.sync 0; {MIRROR}",
        "%r0, [%own]",
        "%r0, [%own+4]",
        "just past the end of x",
    ),
    "shared": (
        f"{LOAD} bar.sync 0; {MIRROR}",
        "[%r1]",
        "[%r1+-4]",
        "4 bytes before .* shared tile",
    ),
    "aligned": (
        f"{LOAD} bar.sync 0; {MIRROR}",
        "u32 %r3, [%r1]",
        "v2.u32 {%r3, %r4}, [%r1]",
        "multiple of 8",
    ),
    "unwritten": (f"{LOAD} bar.sync 0; {MIRROR}", "[%r1]", "[%r1+4]", "unwritten shared memory"),
    "local": (
        f".local .align 4 .b8 own[8]; st.local.u32 [own+4], 1; {LOAD} bar.sync 0; {MIRROR}",
        "own+4",
        "own+8",
        "outside a local array",
    ),
    "absent lanes": (
        f"{LOAD} setp.eq.u32 %p0, %t, 99; @%p0 bra B; bar.warp.sync -1; B: bar.sync 0; {MIRROR}",
        "99",
        "9",
        "lanes of its warp that never arrive",
    ),
    "divergent": (
        f"{LOAD} setp.lt.u32 %p0, %t, 32; @%p0 bar.sync 0;\n.loc 1 8 1\n@!%p0 bar.sync 0; {MIRROR}",
        "%t, 32",
        "%t, 16",
        "waits at this barrier while",
    ),
}


@pytest.mark.parametrize("name", MUTATIONS)
def test_correct_code_passes_and_its_mutant_is_reported(name):
    body, text, replacement, message = MUTATIONS[name]
    assert run(body, np.arange(64, dtype="f4"), launches=3).tolist() == list(range(63, -1, -1))
    assert text in body
    with pytest.raises(KernelFault, match=rf"^probe\.cu:[78]: .*({message})"):
        run(body.replace(text, replacement), np.arange(64, dtype="f4"), launches=2)


def test_a_short_copy_reads_only_its_bytes_and_fills_with_zeros():
    body = """cp.async.cg.shared.global [tile], [%x], 16, 12; cp.async.wait_all;
        ld.shared.v4.u32 {%r0, %r1, %r2, %r3}, [tile]; st.global.v2.u32 [%x], {%r2, %r3};"""
    assert run(body, np.array([[1, 2, 3]], "u4")).tolist() == [[3, 0, 3]]


def test_blocks_exchange_data_only_through_a_fence():
    body = """mov.u32 %r0, %ctaid.x; mad.wide.u32 %d0, %r0, 4, %x; add.u32 %r0, %r0, 5;
        st.global.u32 [%d0+4], %r0; membar.gl; atom.global.add.u32 %r1, [%x], 1;
        setp.eq.u32 %p0, %r1, 0; @%p0 ret;
        ld.global.u32 %r2, [%x+4]; ld.global.u32 %r3, [%x+8]; add.u32 %r2, %r2, %r3;
        st.global.u32 [%x+12], %r2;"""
    assert run(body, np.zeros((1, 4), "u4"), blocks=2).tolist() == [[2, 5, 6, 11]]
    with pytest.raises(KernelFault, match="which another block wrote"):
        run(body.replace("membar.gl;", ""), np.zeros((1, 4), "u4"), blocks=2)


def test_atomics_come_in_both_orders():
    body = "atom.global.add.u32 %r0, [%x+256], 1; st.global.u32 [%own], %r0;"
    firsts = [run(body, np.zeros(65, "u4"), 64, launches=count)[0] for count in (1, 2)]
    assert firsts == [0, 127]


def test_a_loop_on_a_volatile_local_is_not_a_wait_for_another_block():
    body = """.local .align 4 .b8 own[4]; st.volatile.local.u32 [own], 1; mov.u32 %r1, 0;
        W: ld.volatile.local.u32 %r0, [own]; add.u32 %r1, %r1, %r0;
        setp.lt.u32 %p0, %r1, 200000; @%p0 bra W;
        mov.u32 %r2, %ctaid.x; setp.eq.u32 %p1, %r2, 0; @%p1 st.global.u32 [%own], %r1;"""
    assert run(body, np.zeros(1, "u4"), 1, blocks=2)[0] == 200000


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ("tcgen05.shift.down [%r0];", "the instruction tcgen05.shift.down"),
        ("fence.proxy.fabric;", "the instruction fence.proxy.fabric"),
        ("add.novel.f32 %r0, %r1, %r2;", "the instruction add.novel.f32"),
        ("mov.u32 %r0, %pm0;", "the register %pm0"),
        ("call.uni (), malloc, ();", "a call of malloc"),
    ],
)
def test_what_is_not_emulated_is_named_if_it_is_reached(body, named):
    with pytest.raises(
        Unsupported, match=re.escape(f"probe.cu:7: the emulator cannot run {named}")
    ):
        run(body, np.zeros(1, "u4"), blocks=2)
    assert not run(f"ret; {body}", np.zeros(1, "u4")).any()


def test_the_parser_gives_a_program_or_a_clear_error_for_any_mutation():
    mma = "mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%r0,%r1}, {%r2,%r3}, {%r4}, {%r0,%r1};"
    others = "cvt.rn.f16x2.f32 %r0, %r1, 0f3F800000; mov.b64 {%r0, %r1}, %d0;"
    body = " ".join([MUTATIONS["mbarrier of copies"][0], MUTATIONS["local"][0], mma, others])
    tokens, rng = re.findall(r"\w+|\W", MODULE.format(body=body, step=4)), random.Random(0)
    refused = 0
    for _ in range(1500):
        mutated = list(tokens)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(mutated))
            others = [[], [rng.choice(tokens)], [mutated[at]] * 2, ["9" * 30], ["\0é"]]
            mutated[at : at + 1] = rng.choice(others)
        try:
            PtxModule("".join(mutated)).kernel("probe")
        except UsageError as error:
            refused += 1
            assert len(str(error)) < 300 and "\n" not in str(error)
    assert 500 < refused < 1500
