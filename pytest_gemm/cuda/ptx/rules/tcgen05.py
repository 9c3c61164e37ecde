"""Lowers Blackwell's tensor-core instructions. emulator/machine/tcgen05.h carries them out."""

from collections.abc import Callable
from functools import reduce

from pytest_gemm.cuda.ptx.assembly import Register
from pytest_gemm.cuda.ptx.operands import TENSOR_MEMORY_SHAPES, ProductKind
from pytest_gemm.cuda.ptx.rules.memory import space_of
from pytest_gemm.cuda.ptx.step import NotEmulated, Step
from pytest_gemm.cuda.ptx.syntax import literal

_SCALES_IN_A_LINE = {"scale_vec::1X": 1, "scale_vec::2X": 2, "scale_vec::4X": 4, "block16": 4}
# For each shape of a copy, these are the 16-byte cells in a row, and the row that each warp gets
# first.
_COPIES = {
    ("128x256b", ""): (2, 0, 32, 64, 96),
    ("128x128b", ""): (1, 0, 32, 64, 96),
    ("64x128b", "warpx2::02_13"): (1, 0, 32, 0, 32),
    ("64x128b", "warpx2::01_23"): (1, 0, 0, 32, 32),
    ("32x128b", "warpx4"): (1, 0, 0, 0, 0),
}


def _blocks(step: Step) -> int:
    return 2 if step.take("cta_group::1", "cta_group::2").endswith("2") else 1


def _tensor_address(step: Step, text: str) -> Register:
    base, _, offset = text.strip("[]").partition("+")
    address = step.source(base.strip(), "u32")
    return step.op("add.u32", address, literal(offset.strip(), "s32")) if offset else address


def _allocate(step: Step) -> None:
    destination, columns = step.operands
    step.emit(
        "tmem.allocate", *step.address(destination, space_of(step)), step.source(columns, "u32")
    )
    if _blocks(step) == 2:
        step.emit("tmem.meet_peer")


def _free(step: Step) -> None:
    _blocks(step)
    step.emit("tmem.free", *(step.source(text, "u32") for text in step.operands))


def _relinquish(step: Step) -> None:
    _blocks(step)
    step.emit("tmem.relinquish")


def _move(step: Step, is_load: bool) -> None:
    shape, is_packed = step.take(*TENSOR_MEMORY_SHAPES), bool(step.take("pack::16b", "unpack::16b"))
    step.ignore(r"x\d+")
    if step.modifiers:
        raise NotEmulated
    operands = list(step.operands)
    names = step.elements(operands.pop(0 if is_load else -1))
    address, upper_offset = [*operands, "0"][:2]
    form = is_load, TENSOR_MEMORY_SHAPES.index(shape), is_packed, literal(upper_offset, "u32")
    registers = [step.temporary() if is_load else step.source(name, "b32") for name in names]
    results = registers if is_load else []
    step.emit(
        "tmem.move", *form, _tensor_address(step, address), len(names), *registers, sets=results
    )
    for name, result in zip(names, results, strict=False):
        step.put(result, name)


def _multiply(step: Step) -> None:
    step.ignore("collector::a::.*")
    blocks, is_scaled = _blocks(step), step.take("block_scale")
    kind_name = step.take(*(f"kind::{name.lower()}" for name in ProductKind.__members__))
    size = step.take(*_SCALES_IN_A_LINE, "block32")
    if step.modifiers or not kind_name:
        raise NotEmulated
    kind = ProductKind[kind_name.removeprefix("kind::").upper()]
    scales_in_a_line = _SCALES_IN_A_LINE.get(size, 1 if kind == ProductKind.MXF8F6F4 else 2)
    d, a, b, descriptor, *rest = step.operands
    a_scales = b_scales = disabled_lanes = step.constant(0)
    if is_scaled:
        a_scales, b_scales = (_tensor_address(step, rest.pop(0)) for _ in "ab")
    elif rest[0].startswith("{"):
        masks = [step.source(text, "u32") for text in step.elements(rest.pop(0))]
        disabled_lanes = reduce(lambda union, mask: step.op("or.u32", union, mask), masks)
    adds, shift = [*rest, "0"][:2]
    is_a_in_tensor_memory = a.startswith("[")
    step.emit(
        "tcgen05.mma",
        *(kind, blocks, is_a_in_tensor_memory, scales_in_a_line, literal(shift, "u32")),
        _tensor_address(step, d),
        _tensor_address(step, a) if is_a_in_tensor_memory else step.source(a, "b64"),
        *(step.source(b, "b64"), step.source(descriptor, "b32"), step.source(adds, "pred")),
        *(a_scales, b_scales, disabled_lanes),
    )


def _copy(step: Step) -> None:
    shapes, multicasts = zip(*_COPIES, strict=True)
    if not (layout := _COPIES.get((step.take(*shapes), step.take(*multicasts)))):
        raise NotEmulated
    address, descriptor = step.operands
    operands = _tensor_address(step, address), step.source(descriptor, "b64")
    step.emit("tcgen05.cp", _blocks(step), *layout, *operands)


def _commit(step: Step) -> None:
    _blocks(step), step.take("mbarrier::arrive::one")
    mask = step.source(step.operands[1], "u16") if step.take("multicast::cluster") else -1
    step.emit("tcgen05.commit", *step.address(step.operands[0], space_of(step)), mask)


_RULES: dict[str, Callable[[Step], None]] = {
    "alloc": _allocate,
    "dealloc": _free,
    "relinquish_alloc_permit": _relinquish,
    "ld": lambda step: _move(step, is_load=True),
    "st": lambda step: _move(step, is_load=False),
    "wait::ld": lambda step: step.emit("tmem.wait.ld"),
    "wait::st": lambda step: step.emit("tmem.wait.st"),
    "mma": _multiply,
    "cp": _copy,
    "commit": _commit,
    "fence::before_thread_sync": lambda step: None,
    "fence::after_thread_sync": lambda step: step.emit("tcgen05.fence"),
}


def _tensor_core(step: Step) -> None:
    step.ignore("sync|aligned")
    if not (name := step.take(*_RULES)):
        raise NotEmulated
    _RULES[name](step)
    step.is_asynchronous = True


RULES = {"tcgen05": _tensor_core}
