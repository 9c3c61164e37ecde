"""Lowers loads, stores, atomics and fences."""

from pytest_gemm.cuda.ptx.assembly import Register
from pytest_gemm.cuda.ptx.operands import MAP_ELEMENTS, REDUCTIONS, Ordering, Scope
from pytest_gemm.cuda.ptx.rules.kinds import FLOATS, by_sign
from pytest_gemm.cuda.ptx.step import NotEmulated, Step
from pytest_gemm.cuda.ptx.syntax import bits_of

SCOPES = "cta|cluster|gpu|sys|gl"
COMPLETION = "mbarrier::complete_tx::bytes"
HINTS = r"c[agsv]|lu|w[bt]|weak|L[12]::\w+"
_ORDERINGS = {
    "": Ordering.WEAK,
    "nc": Ordering.NON_COHERENT,
    **dict.fromkeys(("volatile", "relaxed"), Ordering.RELAXED),
    "acquire": Ordering.ACQUIRE,
    **dict.fromkeys(("release", "acq_rel"), Ordering.RELEASE),  # Every strong read acquires.
}


def space_of(step: Step) -> str:
    """Take the instruction's state space, which is empty for a generic address."""
    spaces = ("global", "shared", "shared::cta", "local", "const", "param", "param::entry")
    space = step.take(*spaces, "param::func", "shared::cluster")
    if space == "shared::cluster":
        step.is_asynchronous = True
        return "cluster"
    return space.partition("::")[0]


def _scope(step: Step) -> Scope:
    return Scope.BLOCK if step.take(*SCOPES.split("|")) == "cta" else Scope.DEVICE


def _semantics(step: Step) -> tuple[Ordering, Scope]:
    step.ignore(HINTS)
    return _ORDERINGS[step.take(*_ORDERINGS)], _scope(step)


def _vector(step: Step, operand: str) -> tuple[list[str], str, int]:
    """Return an operand's elements, their type, and how many the machine moves as one word."""
    count, elements = int((step.take("v2", "v4", "v8") or "v1")[1]), step.elements(operand)
    if not step.modifiers and len(elements) != count:
        raise ValueError(f"{operand} does not have {count} elements")
    if bits_of(step.type) == 128:
        return [half for name in elements for half in step.halves(name)], "b64", 1
    if count == 8 and bits_of(step.type) != 32:
        raise NotEmulated
    return elements, step.type, 2 if count == 8 else 1


def _load(step: Step) -> None:
    space, semantics = space_of(step), _semantics(step)
    targets, type, in_a_word = _vector(step, step.operands[0])
    bits = bits_of(type) * in_a_word
    values = [step.temporary(bits == 64) for _ in targets[::in_a_word]]
    address = step.address(step.operands[1], space)
    repeats = 1, 0, step.site  # load_groups.py may add others.
    step.emit(f"ld.v{len(values)}.u{bits}", *address, *semantics, *repeats, *values, sets=values)
    step.may_wait = semantics[0] >= Ordering.RELAXED and space != "shared"
    for index, target in enumerate(targets):
        value = values[index // in_a_word]
        if in_a_word == 2:
            value = step.op("cut.u32", step.op("shr.u64", value, index % 2 * 32), wide=False)
        if type in ("s8", "s16"):
            value = step.op("bfe.s32", value, 0, bits_of(type))
        step.put(value, target, type)


def _store(step: Step) -> None:
    if step.take("async"):
        _store_asynchronously(step)
        return
    space, semantics = space_of(step), _semantics(step)
    if step.take("bulk"):
        address, size, _ = step.operands
        step.emit("zeros", *step.address(address, space), step.source(size, "u32"))
        return
    sources, type, in_a_word = _vector(step, step.operands[1])
    values = [step.source(text, type) for text in sources]
    if in_a_word == 2:
        pairs = zip(values[::2], values[1::2], strict=True)
        values = [step.op("join.u64", *pair, wide=True) for pair in pairs]
    name = f"st.v{len(values)}.u{bits_of(type) * in_a_word}"
    step.emit(name, *step.address(step.operands[0], space), *semantics, *values)


def _store_asynchronously(step: Step) -> None:
    """Lower `st.async` or `red.async`, which signal an mbarrier in the block that they write to."""
    step.ignore(f"weak|relaxed|cluster|{COMPLETION}")
    space, reduction = space_of(step), step.take(*REDUCTIONS)
    sources, type, _ = _vector(step, step.operands[1])
    if step.modifiers or len(step.operands) != 3:
        raise NotEmulated
    words: list[Register] = []
    for value in (step.source(text, type) for text in sources):
        if value.is_wide:
            halves = value, step.op("shr.u64", value, 32)
            words += (step.op("cut.u32", half, wide=False) for half in halves)
        else:
            words.append(value)
    if len(words) > 4:
        raise ValueError("it stores more than 16 bytes")
    to, barrier = (step.address(text, space) for text in step.operands[::2])
    operation = REDUCTIONS.index(reduction), MAP_ELEMENTS.index(by_sign(type))
    step.emit("bulk.store", *to, *barrier, *operation, len(words), *words)
    step.is_asynchronous = True


def _atomic(step: Step) -> None:
    if step.take("async"):
        _store_asynchronously(step)
        return
    space, type = space_of(step), step.type
    name = step.take("add", "min", "max", "and", "or", "xor", "exch", "cas", "inc", "dec")
    semantics = _semantics(step)
    step.ignore("noftz|v[248]")
    if step.modifiers or bits_of(type) > 64:
        raise NotEmulated
    has_result, may_be_a_flag = step.name == "atom", type not in FLOATS
    address, *rest = step.operands[1:] if has_result else step.operands
    place, second = step.address(address, space), rest[1] if name == "cas" else ""
    if (name, type, space) == ("add", "f32", "global"):
        name = "add.ftz"
    name = f"atom.{name}.{by_sign(type) if may_be_a_flag else type}"
    step.may_wait = has_result and space != "shared"
    olds = []
    for index, text in enumerate(step.elements(rest[0])):  # Each element is atomic by itself.
        sources = step.source(text, type), step.source(second or text, type)
        olds.append(old := step.temporary(bits_of(type) == 64))
        element = place.plus(index * bits_of(type) // 8)
        step.emit(name, old, *element, *semantics, *sources, may_be_a_flag, has_result, sets=[old])
    if has_result:
        for target, old in zip(step.elements(step.operands[0]), olds, strict=True):
            step.put(old, target, type)


def _fence(step: Step) -> None:
    step.ignore("sc|acq_rel|release|sync_restrict::.*|mbarrier_init")
    scope, acquires = _scope(step), step.take("acquire")
    if not step.take("proxy"):
        if not acquires:  # Such a fence publishes nothing, and every strong read acquires.
            step.emit("fence", scope)
    elif step.take("tensormap::generic"):
        if acquires:
            step.emit("tensormap.acquire", *step.address(step.operands[0], ""))
    # Only the proxies of shared memory are checked.
    elif step.take("async", "async::generic", "alias") != "alias" and space_of(step) != "global":
        step.emit("fence.proxy")


def _hint(step: Step) -> None:
    """Ignore a cache hint, which changes nothing that a kernel can see."""
    step.ignore(".*")


RULES = {
    "ld ldu": _load,
    "st": _store,
    "atom red": _atomic,
    "fence membar": _fence,
    "prefetch prefetchu createpolicy applypriority": _hint,
}
