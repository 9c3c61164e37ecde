"""Lowers tensor-core instructions. emulator/machine/fragments.h has the fragment layouts."""

import re
from typing import NamedTuple

from pytest_gemm.cuda.ptx.assembly import Register
from pytest_gemm.cuda.ptx.operands import ELEMENT_BITS, MAX_INPUT_ELEMENTS, MAX_TILE_BITS
from pytest_gemm.cuda.ptx.rules.memory import space_of
from pytest_gemm.cuda.ptx.step import NotEmulated, Step

_ACCUMULATORS = ("f16", "f32", "f64", "s32")
_KINDS = {"f64": "double", **dict.fromkeys(("s8", "u8", "s4", "u4", "s32"), "integer")}
_PARTS = ("a", "b", "c")
_SHAPE = re.compile(r"m(8|16|32)n(8|16|32)k(4|8|16|32|64)")


class _Tile(NamedTuple):
    part: str
    element: str
    lines: int
    length: int

    @property
    def code(self) -> int:
        return list(ELEMENT_BITS).index(self.element)

    @property
    def type(self) -> str:
        return "b64" if self.element == "f64" else "b32"

    @property
    def registers(self) -> int:
        bits = self.lines * self.length * ELEMENT_BITS.get(self.element, 0)
        count, rest = divmod(bits, 32 * int(self.type[1:]))
        if (
            rest
            or not 0 < bits <= MAX_TILE_BITS
            or (self.part == "c" and self.element not in _ACCUMULATORS)
        ):
            raise NotEmulated
        if (
            self.length * ELEMENT_BITS[self.element] < 128
        ):  # A line must fill four lanes' registers.
            raise NotEmulated
        return count


def _shape(step: Step) -> tuple[int, int, int]:
    step.ignore("sync|aligned")
    found = _SHAPE.fullmatch(step.take(*filter(_SHAPE.fullmatch, step.modifiers)))
    if not found:
        raise NotEmulated
    m, n, k = map(int, found.groups())
    return m, n, k


def _tile(part: str, element: str, shape: tuple[int, int, int]) -> _Tile:
    m, n, k = shape
    return _Tile(part, element, *{"a": (m, k), "b": (n, k), "c": (m, n)}[part])


def _names(step: Step, text: str, tile: _Tile) -> list[str]:
    """Return a fragment's registers. wmma holds an f16 input more than once."""
    names = step.elements(text)
    if len(names) < tile.registers or len(names) % tile.registers:
        raise ValueError(f"{text} should have {tile.registers} registers")
    return names


def _read_fragment(step: Step, text: str, tile: _Tile) -> list[Register]:
    return [step.source(name, tile.type) for name in _names(step, text, tile)[: tile.registers]]


def _new_fragment(step: Step, tile: _Tile) -> list[Register]:
    return [step.temporary(tile.type == "b64") for _ in range(tile.registers)]


def _write_fragment(step: Step, tile: _Tile, values: list[Register]) -> None:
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
        raise NotEmulated
    d, *sources = tiles = [_tile(*pair, shape) for pair in zip("cabc", types, strict=True)]
    (m, n, k), (_, a, b, _) = shape, types
    kinds = {_KINDS.get(element, "float") for element in types}
    is_unknown = max(m, n) * k > MAX_INPUT_ELEMENTS or ELEMENT_BITS[a] != ELEMENT_BITS[b]
    if len(kinds) > 1 or {a, b} & {"f32", "s32"} or is_unknown:
        raise NotEmulated
    if saturates and d.element != "s32":
        raise NotEmulated
    held = [
        register
        for text, tile in zip(step.operands[1:], sources, strict=True)
        for register in _read_fragment(step, text, tile)
    ]
    results = _new_fragment(step, d)
    form = *shape, *(tile.code for tile in tiles), saturates
    step.emit("mma", len(results), *results, *form, *held, sets=results)
    _write_fragment(step, d, results)


def _warp_matrix(step: Step) -> None:
    kind = step.take("load", "store", "mma")
    if kind == "mma":
        _multiply(step)
        return
    part = step.take("a", "b", "c", "d").replace("d", "c")
    tile = _tile(part, step.type, _shape(step))
    is_transposed = (step.take("row", "col") == "col") != (part == "b")
    if is_transposed and ELEMENT_BITS.get(tile.element, 0) < 8:
        raise NotEmulated
    is_load = kind == "load"
    registers = (
        _new_fragment(step, tile) if is_load else _read_fragment(step, step.operands[1], tile)
    )
    stride = [*step.operands, str(tile.lines if is_transposed else tile.length)][2]
    place = (
        *step.address(step.operands[1 if is_load else 0], space_of(step)),
        step.source(stride, "u32"),
    )
    form = _PARTS.index(part), tile.code, tile.lines, tile.length, is_transposed
    step.emit(f"wmma.{kind}", *form, *place, *registers, sets=registers if is_load else ())
    if is_load:
        _write_fragment(step, tile, registers)


def _squares(step: Step) -> bool:
    """Check that the instruction moves 8×8 matrices, and return whether it transposes them."""
    step.ignore("sync|aligned")
    if not step.take("m8n8") or step.types != ("b16",):
        raise NotEmulated
    return bool(step.take("trans"))


def _load_squares(step: Step) -> None:
    is_transposed, count = _squares(step), int(step.take("x1", "x2", "x4")[1:])
    results = [step.temporary() for _ in range(count)]
    address = step.address(step.operands[1], space_of(step))
    step.emit("ldmatrix", count, is_transposed, *address, *results, sets=results)
    for name, result in zip(step.elements(step.operands[0]), results, strict=True):
        step.put(result, name)


def _store_squares(step: Step) -> None:
    is_transposed, count = _squares(step), int(step.take("x1", "x2", "x4")[1:])
    sources = [step.source(name, "b32") for name in step.elements(step.operands[1])]
    if len(sources) != count:
        raise ValueError(f"it should have {count} registers")
    address = step.address(step.operands[0], space_of(step))
    step.emit("stmatrix", count, is_transposed, *address, *sources)


def _transpose_square(step: Step) -> None:
    _squares(step)
    step.put(step.op("movmatrix", *step.sources("b32")))


RULES = {
    "mma": _multiply,
    "wmma": _warp_matrix,
    "ldmatrix": _load_squares,
    "stmatrix": _store_squares,
    "movmatrix": _transpose_square,
}
