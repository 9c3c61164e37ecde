"""Resolves the names in a PTX block to registers, labels and variables."""

from typing import NamedTuple

from pytest_gemm.cuda.ptx.assembly import Label, Register
from pytest_gemm.cuda.ptx.syntax import PtxVariable, bits_of


class Location(NamedTuple):
    """A variable in memory, whose address is `offset` past that of `symbol`."""

    space: str  # global, shared or local
    offset: int = 0
    symbol: str = ""


Meaning = Register | Label | Location | list[str]  # The last is a list of branch targets.

# A 128-bit register is held as two of 64 bits, whose names end with these.
HALF_SUFFIXES = (".low", ".high")


class Scope:
    def __init__(self, outer: "Scope | None" = None) -> None:
        self.names: dict[str, Meaning] = {}
        self._outer = outer
        self._numbered: dict[str, PtxVariable] = {}

    def declare_registers(self, variable: PtxVariable) -> None:
        if bits_of(variable.type) == 128:
            for number in map(str, range(variable.numbered)) if variable.numbered else [""]:
                for suffix in HALF_SUFFIXES:
                    self.names[f"{variable.name}{number}{suffix}"] = Register(is_wide=True)
        elif variable.numbered:
            self._numbered[variable.name] = variable
        else:
            self.names[variable.name] = _register(variable.type)

    def find(self, name: str) -> Meaning | None:
        if name in self.names:
            return self.names[name]
        stem = name.rstrip("0123456789")
        family = self._numbered.get(stem)
        if family and stem != name and int(name[len(stem) :]) < family.numbered:
            return self.names.setdefault(name, _register(family.type))
        return self._outer.find(name) if self._outer else None


def _register(type: str) -> Register:
    return Register(bits_of(type) == 64, is_predicate=type == "pred")
