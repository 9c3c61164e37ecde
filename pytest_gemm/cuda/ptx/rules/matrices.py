"""Tensor cores. emulator/machine/matrices.h has the fragments' layouts."""

import re
from typing import NamedTuple

from pytest_gemm.cuda.ptx.assembly import Register
from pytest_gemm.cuda.ptx.rules.memory import space_of
from pytest_gemm.cuda.ptx.step import Lacking, Step

# In the machine's order, each with its bits.
_ELEMENTS = {
    "f16": 16,
    "bf16": 16,
    "tf32": 32,
    "f32": 32,
    "f64": 64,
    "e4m3": 8,
    "e5m2": 8,
    "s8": 8,
    "u8": 8,
    "s4": 4,
    "u4": 4,
    "s32": 32,
}
_SUMS = ("f16", "f32", "f64", "s32")
_PARTS = ("a", "b", "c")
_SHAPE = re.compile(r"m(8|16|32)n(8|16|32)k(4|8|16|32|64)")
_LARGEST_TILE = 8192  # bits


class _Tile(NamedTuple):
    part: str
    element: str
    lines: int
    length: int

    @property
    def code(self) -> int:
        return list(_ELEMENTS).index(self.element)

    @property
    def type(self) -> str:
        return "b64" if self.element == "f64" else "b32"

    @property
    def registers(self) -> int:
        bits = self.lines * self.length * _ELEMENTS.get(self.element, 0)
        count, rest = divmod(bits, 32 * int(self.type[1:]))
        if (
            rest
            or not 0 < bits <= _LARGEST_TILE
            or (self.part == "c" and self.element not in _SUMS)
        ):
            raise Lacking
        if self.length * _ELEMENTS[self.element] < 128:  # less than a run for each of four lanes
            raise Lacking
        return count


def _shape(step: Step) -> tuple[int, int, int]:
    step.ignore("sync|aligned")
    found = _SHAPE.fullmatch(step.take(*filter(_SHAPE.fullmatch, step.modifiers)))
    if not found:
        raise Lacking
    m, n, k = map(int, found.groups())
    return m, n, k


def _tile(part: str, element: str, shape: tuple[int, int, int]) -> _Tile:
    m, n, k = shape
    return _Tile(part, element, *{"a": (m, k), "b": (n, k), "c": (m, n)}[part])


def _names(step: Step, text: str, tile: _Tile) -> list[str]:
    """wmma holds a factor in f16 more than once."""
    names = step.elements(text)
    if len(names) < tile.registers or len(names) % tile.registers:
        raise ValueError(f"{text} should have {tile.registers} registers")
    return names


def _held(step: Step, text: str, tile: _Tile) -> list[Register]:
    return [step.source(one, tile.type) for one in _names(step, text, tile)[: tile.registers]]


def _fresh(step: Step, tile: _Tile) -> list[Register]:
    return [step.temporary(tile.type == "b64") for _ in range(tile.registers)]


def _deliver(step: Step, tile: _Tile, values: list[Register]) -> None:
    for index, name in enumerate(_names(step, step.operands[0], tile)):
        step.put(values[index % len(values)], name)


def _multiply(step: Step) -> None:
    shape, types = _shape(step), step.types
    orders = step.take("row", "col"), step.take("row", "col")
    saturates = bool(step.take("satfinite"))
    step.take("rn")
    if step.name == "wmma" and len(types) == 2:
        types = types[0], "f16", "f16", types[1]
    if step.modifiers or (step.name == "mma" and orders != ("row", "col")):
        raise Lacking
    d, *sources = tiles = [_tile(*pair, shape) for pair in zip("cabc", types, strict=True)]
    if saturates and d.element != "s32":
        raise Lacking
    held = [
        register
        for text, tile in zip(step.operands[1:], sources, strict=True)
        for register in _held(step, text, tile)
    ]
    results = _fresh(step, d)
    form = *shape, *(one.code for one in tiles), saturates
    step.emit("mma", len(results), *results, *form, *held, sets=results)
    _deliver(step, d, results)


def _warp_matrix(step: Step) -> None:
    kind = step.take("load", "store", "mma")
    if kind == "mma":
        _multiply(step)
        return
    part = step.take("a", "b", "c", "d").replace("d", "c")
    tile = _tile(part, step.type, _shape(step))
    is_turned = (step.take("row", "col") == "col") != (part == "b")
    if is_turned and _ELEMENTS.get(tile.element, 0) < 8:
        raise Lacking
    is_load = kind == "load"
    registers = _fresh(step, tile) if is_load else _held(step, step.operands[1], tile)
    stride = [*step.operands, str(tile.lines if is_turned else tile.length)][2]
    place = *step.address(step.operands[is_load], space_of(step)), step.source(stride, "u32")
    form = _PARTS.index(part), tile.code, tile.lines, tile.length, is_turned
    step.emit(f"wmma.{kind}", *form, *place, *registers, sets=registers * is_load)
    if is_load:
        _deliver(step, tile, registers)


def _squares(step: Step) -> bool:
    """Whether they are transposed."""
    step.ignore("sync|aligned")
    if not step.take("m8n8") or step.types != ("b16",):
        raise Lacking
    return bool(step.take("trans"))


def _load_squares(step: Step) -> None:
    is_transposed, count = _squares(step), int(step.take("x1", "x2", "x4")[1:])
    results = [step.temporary() for _ in range(count)]
    address = step.address(step.operands[1], space_of(step))
    step.emit("ldmatrix", count, is_transposed, *address, *results, sets=results)
    for name, result in zip(step.elements(step.operands[0]), results, strict=True):
        step.put(result, name)


def _transpose_square(step: Step) -> None:
    _squares(step)
    step.put(step.op("movmatrix", *step.sources("b32")))


RULES = {
    "mma": _multiply,
    "wmma": _warp_matrix,
    "ldmatrix": _load_squares,
    "movmatrix": _transpose_square,
}
