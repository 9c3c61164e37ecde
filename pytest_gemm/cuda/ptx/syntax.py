"""Parses the text of a PTX module into functions, variables and statements."""

import math
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from pytest_gemm.cuda.formulas import evaluate
from pytest_gemm.model.errors import UsageError

_MAX_VARIABLE_BYTES = 2**32
_MAX_DEPTH = 64
_NAME = r"[\w$%]+"
_COMMENT = re.compile(r'("[^"\n]*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_TOP = re.compile(
    r"""\s*(?:
      \.(?:version|target|address_size)\b[^\n]*
    | \.pragma\b[^;]*;
    | \.file\s+(?P<number>\d+)\s+"(?P<path>[^"\n]*)"[^\n]*
    | \.section\b[^{}]*\{[^{}]*\}
    | (?:\.(?:visible|weak|extern|common)\s+)*
      (?: \.(?P<kind>entry|func)\b \s*(?:\((?P<results>[^()]*)\))? \s*(?P<name>[\w$%]+)
          \s*(?:\((?P<parameters>[^()]*)\))? (?P<directives>(?:\.pragma\b[^;]*;|[^{;])*) [{;]
        | (?P<variable>\.(?:global|const|shared)\b[^;]*); )
    )""",
    re.VERBOSE,
)
_STATEMENT = re.compile(
    r"""\s*(?:
      (?:@(?P<negated>!?)\s*(?P<guard>[\w$%]+)\s+)? (?P<opcode>[a-z](?:\w|::|\s*\.(?=\w))*+)(?!\s*:)
        (?P<operands>[^;]*);
    | \.loc\s+(?P<place>\d+\s+\d+\s+\d+) (?:[^\n]*inlined_at\s+(?P<caller>\d+\s+\d+\s+\d+))? [^\n]*
    | (?P<brace>[{}])
    | (?P<label>[\w$%]+)\s*: (?:\s*\.branchtargets\b(?P<targets>[^;]*);)?
    | (?P<declaration>\.(?:reg|local|shared|param)\b[^;]*);
    | (?:\.(?:pragma|callprototype|calltargets)\b[^;]*)?;
    )""",
    re.VERBOSE,
)
_DECLARATION = re.compile(
    r"\.(?P<space>\w+)(?P<qualifiers>(?:\s*\.(?:align\s+\w+|attribute\([^()]*\)|[a-z]\w*+))+)"
    r"\s*(?P<names>[^=]+?)\s*(?:=(?P<initial>.*))?",
    re.DOTALL,
)
_DECLARATOR = re.compile(rf"\s*({_NAME})\s*(?:<\s*(\d+)\s*>|((?:\[\s*\d*\s*\]\s*)*))\s*")
_OPERAND = re.compile(r"(?:\{[^{}]*\}|\[[^\[\]]*\]|\([^()]*\)|[^,])+")
_TYPE = re.compile(
    r"(?:(?:[bsuf]|bf|tf)(?P<bits>\d+)|(?P<minifloat>u?e\dm\d))(?:x(?P<count>[24]))?"
)


class MalformedPtx(UsageError):
    """The text is not valid PTX."""


class PtxVariable(NamedTuple):
    space: str
    name: str
    type: str
    size: int  # in bytes; 0 for `name[]`
    alignment: int
    numbered: int = 0  # of registers that are declared as `name<count>`
    initial: str = ""


class Instruction(NamedTuple):
    opcode: str
    operands: list[str]
    guard: str | None
    is_negated: bool
    lines: tuple[tuple[int, int], ...]  # a file's number and a line, then those of its callers


@dataclass
class Block:
    """The statements between two braces. A string among them is a label."""

    start: int  # in the module's text
    statements: "list[Instruction | PtxVariable | Block | str]" = field(default_factory=list)
    branch_targets: dict[str, list[str]] = field(default_factory=dict)  # by the name of the list


class Function(NamedTuple):
    name: str
    results: list[PtxVariable]
    parameters: list[PtxVariable]
    directives: str
    start: int  # of its body in the module's text

    def sizes(self, directive: str) -> tuple[int, int, int] | None:
        """Return the sizes after a directive such as `.maxntid`, or None if there is none."""
        if not (found := re.search(rf"\.{directive}\s+([\d,\s]+)", self.directives)):
            return None
        x, y, z = [*map(int, re.findall(r"\d+", found[1])), 1, 1][:3]
        return x, y, z

    def threads(self, directive: str) -> int | None:
        sizes = self.sizes(directive)
        return math.prod(sizes) if sizes else None


class Module:
    """A parsed module. The body of a function is parsed only when it is needed."""

    def __init__(self, text: str) -> None:
        self._text = _COMMENT.sub(_without_comment, text).rstrip()
        self.files: dict[int, str] = {}
        self.variables: dict[str, PtxVariable] = {}
        self.functions: dict[str, Function] = {}
        at = 0
        while at < len(self._text):
            found = self._matching(_TOP, at)
            at = found.end()
            if found["path"]:
                self.files[int(found["number"])] = found["path"]
            elif found["variable"]:
                self.variables |= {
                    variable.name: variable for variable in _variables(found["variable"])
                }
            elif found["kind"] and found[0].endswith("{"):
                results, parameters = map(_parameters, found.group("results", "parameters"))
                name = found["name"]
                self.functions[name] = Function(name, results, parameters, found["directives"], at)
                at = self._end_of_body(at)

    def body(self, function: Function) -> Block:
        blocks, at = [Block(function.start)], function.start
        lines: tuple[tuple[int, int], ...] = ()
        chains: dict[tuple[int, ...], tuple[tuple[int, int], ...]] = {}
        while True:
            found = self._matching(_STATEMENT, at)
            at, statements = found.end(), blocks[-1].statements
            if found["opcode"]:
                opcode = "".join(found["opcode"].split())  # A modifier may follow a space.
                operands, is_negated = split(found["operands"]), bool(found["negated"])
                statements.append(Instruction(opcode, operands, found["guard"], is_negated, lines))
            elif found["place"]:
                place, caller = map(_integers, found.group("place", "caller"))
                callers = chains.get(caller, ((caller[0], caller[1]),)) if caller else ()
                chains[place] = ((place[0], place[1]), *callers)
                lines = chains[place] if place[1] else lines
            elif found["targets"]:
                blocks[-1].branch_targets[found["label"]] = split(found["targets"])
            elif found["label"]:
                statements.append(found["label"])
            elif found["declaration"]:
                statements += _variables(found["declaration"])
            elif found["brace"] == "{":
                if len(blocks) > _MAX_DEPTH:
                    raise MalformedPtx(f"PTX braces are nested more than {_MAX_DEPTH} deep")
                statements.append(inner := Block(at))
                blocks.append(inner)
            elif found["brace"]:
                if len(blocks) == 1:
                    return blocks[0]
                blocks.pop()

    def _end_of_body(self, start: int) -> int:
        depth = 1
        for brace in re.compile("[{}]").finditer(self._text, start):
            depth += 1 if brace[0] == "{" else -1
            if not depth:
                return brace.end()
        raise MalformedPtx(f"the PTX function at line {self._line(start)} has no end")

    def _matching(self, pattern: re.Pattern[str], at: int) -> re.Match[str]:
        if found := pattern.match(self._text, at):
            return found
        rest = self._text[at:].lstrip()
        line = self._line(len(self._text) - len(rest))
        raise MalformedPtx(
            f"cannot read line {line} of the PTX: {rest.partition(chr(10))[0][:80]!r}"
        )

    def _line(self, at: int) -> int:
        return self._text.count("\n", 0, at) + 1


def _without_comment(match: re.Match[str]) -> str:
    """Keep a string as it is, and replace a comment with its line breaks."""
    return match[1] or "\n" * match[0].count("\n")


def _integers(text: str | None) -> tuple[int, ...]:
    return tuple(map(int, (text or "").split()))


def _parameters(text: str | None) -> list[PtxVariable]:
    return [variable for declaration in split(text or "") for variable in _variables(declaration)]


def split(operands: str) -> list[str]:
    """Split text at the commas that are outside brackets."""
    return [operand for piece in _OPERAND.findall(operands) if (operand := piece.strip())]


def bits_of(type: str) -> int:
    """Return the width of a PTX type, or 0 for a word that is not a type."""
    found = _TYPE.fullmatch(type)
    if not found:
        return 1 if type == "pred" else 0
    # In a register, a float of 6 bits is padded to a byte.
    element_bits = int(found["bits"] or (4 if found["minifloat"] == "e2m1" else 8))
    return element_bits * int(found["count"] or 1)


def literal(text: str, type: str) -> int:
    """Return the bits of a constant, or raise ValueError."""
    digits, sign = text.lstrip("-"), -1 if text.startswith("-") else 1
    if digits[:2].lower() in ("0f", "0d"):
        is_double = digits[1].lower() == "d"
        bits = int(digits[2:], 16) ^ (sign < 0) << (63 if is_double else 31)
        if is_double == (bits_of(type) == 64):
            return bits
        (value,) = struct.unpack(">d" if is_double else ">f", bytes.fromhex(digits[2:]))
        return _float_bits(sign * value, type)
    if re.fullmatch(r"\d*\.\d*(e[-+]?\d+)?|\d+e[-+]?\d+", digits, re.IGNORECASE):
        return _float_bits(float(text), type)
    in_python = re.sub(r"\b0(?=\d)", "0o", re.sub(r"(?<=[\da-fA-F])U\b", "", text))
    (number,) = evaluate(in_python, {"warp_sz": 32})
    return int(number)


def _float_bits(value: float, type: str) -> int:
    return int.from_bytes(struct.pack(">d" if bits_of(type) == 64 else ">f", value))


def _variables(text: str) -> Iterator[PtxVariable]:
    malformed = MalformedPtx(f"cannot read the PTX declaration {' '.join(text.split())[:80]!r}")
    found = _DECLARATION.fullmatch(text.strip())
    words = re.findall(r"\w+", found["qualifiers"]) if found else []
    type = next(filter(bits_of, words), None)
    if not (found and type):
        raise malformed
    element = max(bits_of(type) // 8, 1) * (4 if "v4" in words else 2 if "v2" in words else 1)
    aligned = re.search(r"\.align\s+([1-9]\d*)", found["qualifiers"].partition(".ptr")[0])
    for declarator in found["names"].split(","):
        if not (parts := _DECLARATOR.fullmatch(declarator)):
            raise malformed
        name, count, axes = parts.groups("")
        size = element * math.prod(int(length or 0) for length in re.findall(r"\[\s*(\d*)", axes))
        alignment = int(aligned[1]) if aligned else element
        if max(size, alignment) > _MAX_VARIABLE_BYTES:
            raise malformed
        initial = found["initial"] or ""
        yield PtxVariable(found["space"], name, type, size, alignment, int(count or 0), initial)
