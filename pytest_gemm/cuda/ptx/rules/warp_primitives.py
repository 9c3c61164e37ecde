"""Lowers the warp-level primitives: shuffles, votes, reductions, matches and elections."""

from pytest_gemm.cuda.ptx.assembly import Register
from pytest_gemm.cuda.ptx.rules.kinds import CANONICAL_NAN, by_sign, put_each
from pytest_gemm.cuda.ptx.step import NotEmulated, Step

_SHUFFLES = ("up", "down", "bfly", "idx")


def _require_sync(step: Step) -> None:
    if not step.take("sync"):
        raise NotEmulated


def _shuffle(step: Step) -> None:
    _require_sync(step)
    results, sources = [step.temporary(), step.temporary()], step.sources(*["u32"] * 4)
    step.emit(f"shfl.{step.take(*_SHUFFLES)}", *results, *sources, sets=results)
    put_each(step, *results)


def _vote(step: Step) -> None:
    _require_sync(step)
    vote, members = step.sources("pred", "u32")

    def none_true(vote: Register) -> Register:
        return step.op("eq.u32", step.op("ballot", vote, members), 0)

    kind = step.take("ballot", "all", "any", "uni")
    if kind == "ballot":
        step.put(step.op("ballot", vote, members))
    elif kind == "any":
        step.put(step.op("not.u32", none_true(vote)))
    else:
        all_true = none_true(step.op("not.u32", vote))
        step.put(all_true if kind == "all" else step.op("or.u32", all_true, none_true(vote)))


def _reduce(step: Step) -> None:
    _require_sync(step)
    name = step.take("add", "min", "max", "and", "or", "xor")
    value, members = step.sources(step.type, "u32")
    if step.type == "f32":
        step.put(_float_extremum(step, name, value, members))
    else:
        step.put(step.op(f"redux.{name}.{by_sign(step.type)}", value, members))


def _float_extremum(step: Step, name: str, value: Register, members: Register) -> Register:
    """Reduce floats as the signed integers that have the same order."""

    def reordered(bits: Register) -> Register:
        """Flip the magnitude bits of a negative value. This is its own inverse."""
        return step.op("xor.u32", bits, step.op("shr.u32", step.op("shr.s32", bits, 31), 1))

    def with_nan_as(nan: int, value: Register) -> Register:
        return step.op("selp.u32", value, nan, step.op("num.f32", value, value))

    if step.take("abs"):
        value = step.op("abs.f32", value)
    # The canonical NaN is the greatest of all values in this order, and its negation is the least.
    is_nan_greatest = bool(step.take("NaN")) == (name == "max")
    key = reordered(with_nan_as(CANONICAL_NAN if is_nan_greatest else -1, value))
    return with_nan_as(CANONICAL_NAN, reordered(step.op(f"redux.{name}.s32", key, members)))


def _match(step: Step) -> None:
    _require_sync(step)
    value, members = step.sources(step.type, "u32")
    words = [value, step.op("shr.u64", value, 32)] if value.is_wide else []
    words = [step.op("cut.u32", word, wide=False) for word in words] or [value]
    matches = [step.op("match", word, members) for word in words]
    alike = step.op("and.u32", matches[0], matches[-1])
    if step.take("any", "all") == "all":
        are_all_alike = step.op("eq.u32", alike, _present(step, members))
        put_each(step, step.op("selp.u32", alike, 0, are_all_alike), are_all_alike)
    else:
        step.put(alike)


def _elect(step: Step) -> None:
    """Elect the lowest member lane. The manual promises only the same lane for the same mask."""
    _require_sync(step)
    present = _present(step, *step.sources("u32"))
    leader = step.op("clz.u32", step.op("brev.u32", present))
    put_each(step, leader, step.op("eq.u32", leader, step.source("%laneid", "u32")))


def _present(step: Step, members: Register) -> Register:
    """Wait for the members, and return the mask of those that have not exited."""
    return step.op("ballot", 1, members)


def _active_lanes(step: Step) -> None:
    step.put(step.op("activemask", wide=False))


RULES = {
    "shfl": _shuffle,
    "vote": _vote,
    "redux": _reduce,
    "match": _match,
    "elect": _elect,
    "activemask": _active_lanes,
}
