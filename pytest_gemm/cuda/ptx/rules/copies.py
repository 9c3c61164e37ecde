"""Lowers asynchronous copies: `cp.async`, TMA's bulk copies, and changes to tensor maps."""

from pytest_gemm.cuda.ptx.operands import MAP_ELEMENTS, REDUCTIONS, Ordering, Scope
from pytest_gemm.cuda.ptx.rules.kinds import by_sign
from pytest_gemm.cuda.ptx.rules.memory import COMPLETION, HINTS, SCOPES, space_of
from pytest_gemm.cuda.ptx.step import NotEmulated, Step
from pytest_gemm.cuda.ptx.syntax import literal, split
from pytest_gemm.cuda.ptx.tensor_map import TensorMap

_MAX_RANK = 5
# These are the fields that `tensormap.replace` names, with the field of `TensorMap` and its bits.
_MAP_FIELDS = {
    "global_address": ("address", 64),
    "global_stride": ("strides", 64),
    "global_dim": ("sizes", 32),
    "box_dim": ("box", 32),
    "element_stride": ("steps", 32),
    "rank": ("last_axis", 16),
    "elemtype": ("element", 16),
    "interleave_layout": ("interleave", 16),
    "swizzle_mode": ("swizzle", 16),
    "swizzle_atomicity": ("atomicity", 16),
    "fill_mode": ("fills_with_nan", 16),
}


def _copy(step: Step) -> None:
    if not step.take("async"):
        raise NotEmulated
    if step.take("bulk"):
        _bulk(step)
    elif step.take("mbarrier"):
        step.take("arrive")
        address = step.address(step.operands[0], space_of(step))
        step.emit("mbarrier.copies", *address, bool(step.take("noinc")))
    elif waiting := step.take("commit_group", "wait_group", "wait_all"):
        if waiting != "wait_group":
            step.emit("commit")
        if waiting != "commit_group":
            step.emit("wait", literal(step.operands[0], "u32") if step.operands else 0)
    else:
        operands = step.operands[: -1 if step.take("L2::cache_hint") else None]
        step.ignore(HINTS)
        to, from_, size, *read = operands
        whole = length = step.constant(literal(size, "u32"))
        if read and step.is_predicate(read[0]):
            length = step.op("selp.u32", 0, whole, step.source(read[0], "pred"))
        elif read:
            length = step.source(read[0], "u32")
        addresses = (*step.address(to, space_of(step)), *step.address(from_, space_of(step)))
        step.emit(f"copy.{literal(size, 'u32')}", *addresses, length)


def _bulk(step: Step) -> None:
    if step.take("prefetch"):
        step.ignore(".*")
    elif step.take("commit_group"):
        step.emit("bulk.commit")
    elif step.take("wait_group"):
        step.emit("bulk.wait", literal(step.operands[0], "u32"), bool(step.take("read")))
    else:
        _bulk_copy(step)


def _bulk_copy(step: Step) -> None:
    """Emit the operands that `BulkCopy::Form` in emulator/machine/bulk_copies.h lists."""
    step.ignore(rf"{COMPLETION}|bulk_group|tile|\dd|reduce|noftz|weak|cta_group::1|{HINTS}")
    is_a_tensor, gathers = step.take("tensor"), bool(step.take("tile::gather4", "tile::scatter4"))
    is_multicast, signals_a_pair = step.take("multicast::cluster"), bool(step.take("cta_group::2"))
    reduction, to_space, from_space = step.take(*REDUCTIONS), space_of(step), space_of(step)
    if step.modifiers:
        raise NotEmulated
    is_to_shared, is_from_shared = to_space != "global", from_space != "global"
    places, rest = step.operands[:2], step.operands[2:]
    size = zero = step.constant(0)
    coordinates = []
    if is_a_tensor:
        tensor_map, vector = split(places[is_to_shared][1:-1])
        places[is_to_shared] = f"[{tensor_map}]"
        coordinates = [step.source(text, "s32") for text in step.elements(vector)]
    else:
        size = step.source(rest.pop(0), "u32")
    to, from_ = step.address(places[0], to_space), step.address(places[1], from_space)
    barrier = (
        step.address(rest[0], "cluster" if signals_a_pair else to_space) if is_to_shared else to
    )
    if len(coordinates) > _MAX_RANK:
        raise ValueError(f"a tensor has at most {_MAX_RANK} axes")
    step.emit(
        "bulk.copy",
        *(*to, *from_, *barrier, size, step.source(rest[1], "u16") if is_multicast else -1),
        *(is_from_shared, is_to_shared, signals_a_pair, gathers, REDUCTIONS.index(reduction)),
        MAP_ELEMENTS.index(_reduced_type(step.type)) if step.types else 0,
        len(coordinates),
        *[*coordinates, *[zero] * _MAX_RANK][:_MAX_RANK],
    )
    step.is_asynchronous = True


def _reduced_type(type: str) -> str:
    return type if "f" in type else by_sign(type)


def _tensor_map(step: Step) -> None:
    if step.take("cp_fenceproxy"):
        step.ignore(f"tensormap::generic|release|sync|aligned|{SCOPES}")
        to, from_ = (step.address(text, space_of(step)) for text in step.operands[:2])
        step.emit("tensormap.follow", *to)
        step.emit("tensormap.copy", *to, *from_)
        return
    step.ignore("replace|tile")
    if not (name := step.take(*_MAP_FIELDS)):
        raise NotEmulated
    (field, bits), (place, *axis, value) = _MAP_FIELDS[name], step.operands
    offset = getattr(TensorMap, field).offset + (literal(axis[0], "u32") * bits // 8 if axis else 0)
    address = step.address(place, space_of(step))
    step.emit("tensormap.follow", *address)
    store = *address.plus(offset), Ordering.WEAK, Scope.DEVICE, step.source(value, step.types[-1])
    step.emit(f"st.v1.u{bits}", *store)


RULES = {"cp": _copy, "tensormap": _tensor_map}
