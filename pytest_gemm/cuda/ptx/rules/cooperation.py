"""Lowers branches and barriers."""

from pytest_gemm.cuda.ptx.rules.memory import SCOPES, space_of
from pytest_gemm.cuda.ptx.step import NotEmulated, Step

RETURN = "return label"  # where the function that is being lowered ends


def _branch(step: Step) -> None:
    step.take("uni")
    step.emit("bra", step.label(RETURN if step.name == "ret" else step.operands[0]))


def _indexed_branch(step: Step) -> None:
    step.ignore("idx|uni")
    targets = step.branch_targets(step.operands[1])
    step.emit("brx", step.source(step.operands[0], "u32"), len(targets), *targets)


def _without_operands(step: Step) -> None:
    step.emit({"nanosleep": "yield", "brkpt": "trap"}.get(step.name, step.name))


def _barrier(step: Step) -> None:
    if step.take("cluster"):
        step.ignore("aligned|release|acquire|relaxed")
        step.emit(f"cluster.{step.take('arrive', 'wait')}")
        return
    step.take("cta")
    is_aligned = bool(step.take("aligned")) or step.name == "bar"
    is_of_a_warp, kind = step.take("warp"), step.take("sync", "arrive", "red")
    logic = step.take("popc", "and", "or")
    if step.modifiers:
        raise NotEmulated
    sources = step.operands[1:] if kind == "red" else step.operands
    numbers = [step.source(text, "u32") for text in sources]
    if is_of_a_warp:
        step.emit("syncwarp", numbers[0])
        return
    vote = numbers.pop() if kind == "red" else step.constant(0)
    which, threads = [*numbers, step.constant(0)][:2]
    if kind == "arrive":
        step.emit("barrier.arrive", which, threads, step.constant(-1))
    else:
        step.emit("barrier", which, threads, vote, is_aligned)
    if kind == "red":
        votes, voters = step.temporary(), step.temporary()
        step.emit("barrier.votes", votes, voters, sets=[votes, voters])
        if logic != "popc":
            votes = (
                step.op("eq.u32", votes, voters) if logic == "and" else step.op("ne.u32", votes, 0)
            )
        step.put(votes)


def _memory_barrier(step: Step) -> None:
    space = space_of(step)
    step.ignore(f"{SCOPES}|release|acquire|relaxed|noComplete")
    kind = step.take("init", "inval", "arrive", "arrive_drop", "test_wait", "try_wait")
    if not (kind or {"expect_tx", "complete_tx"} & set(step.modifiers)):
        raise NotEmulated
    if kind == "init":
        address, count = step.operands
        step.emit("mbarrier.init", *step.address(address, space), step.source(count, "u32"))
    elif kind.startswith("arrive") or not kind:
        _arrive(step, space, kind)
    elif kind.endswith("wait"):
        step.take("parity")  # The machine compares only the parity of a phase.
        place, parity = step.address(step.operands[1], space), step.source(step.operands[2], "u32")
        step.emit("mbarrier.test", is_over := step.temporary(), *place, parity, sets=[is_over])
        step.put(is_over)


def _arrive(step: Step, space: str, kind: str) -> None:
    """With no `kind`, the instruction only counts bytes, and has no result."""
    address, number = [*step.operands[bool(kind) :], "1"][:2]
    counts = {"": int(bool(kind)), "expect_tx": 0, "complete_tx": 0}
    sources = {name: step.constant(count) for name, count in counts.items()}
    sources[step.take("expect_tx", "complete_tx")] = step.source(number, "u32")
    phase, place, drops_out = step.temporary(True), step.address(address, space), "drop" in kind
    step.emit("mbarrier.arrive", phase, *place, *sources.values(), drops_out, sets=[phase])
    if kind:
        step.put(phase)


RULES = {
    "brx": _indexed_branch,
    "bra ret": _branch,
    "exit trap brkpt nanosleep": _without_operands,
    "bar barrier": _barrier,
    "mbarrier": _memory_barrier,
}
