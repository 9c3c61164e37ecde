"""One question put to a kernel. With a seed, a case fixes every byte that the kernel is given."""

import cmath
from collections.abc import Callable
from typing import Any, NamedTuple

from pytest_gemm.model.errors import UsageError, unknown
from pytest_gemm.model.layouts import Layout, parse_layout
from pytest_gemm.model.shapes import Shape

ROLES = ("a", "b", "c")

MODES = {
    "once": "",
    "after-other-data": "after a call with other data at the same addresses",
    "repeated": "called again with the same data",
    "smaller-batch": "compared with a call on its first rows alone",
    "threads": "while other threads call it too",
    "a-times-a": "with A and B the same array",
    "a-times-a-transposed": "with B the transpose of A, on one buffer",
    "output-is-a": "with A as the output",
    "output-is-b": "with B as the output",
}

# What C holds when beta is 0, or "absent" when it is not passed.
OUTPUTS = ("absent", "poison", "finite", "zero")


class Case(NamedTuple):
    shape: Shape
    data: str = "integers"
    variant: int = 0  # picks among a data family's forms
    bits: int = 0  # the width that a probe tests for; 0 is the declared one
    draw: int = 0  # other random values of the same form
    a: Layout = Layout()
    b: Layout = Layout()
    c: Layout = Layout()
    alpha: complex = 1
    beta: complex = 0
    output: str = "absent"
    bias: bool = False
    gaps: str = "poison"  # or "zero": what lies between and around the operands' elements
    mode: str = "once"
    route: str = ""  # one of the dialect's other ways to ask for the same product

    def but(self, **changes: Any) -> "Case":
        return self._replace(**changes)

    @property
    def layouts(self) -> dict[str, Layout]:
        """The layout of each operand that is passed."""
        given = {"a": self.a, "b": self.b}
        return given if self.output == "absent" else {**given, "c": self.c}

    def with_all(self, **layout: str) -> "Case":
        """The same change to every operand's layout."""
        return self.but(**{role: getattr(self, role)._replace(**layout) for role in ROLES})

    def with_one(self, role: str, **layout: str) -> "Case":
        return self.but(**{role: getattr(self, role)._replace(**layout)})

    def settings(self) -> str:
        """All but the shape, as `--gemm-case` takes it."""
        usual = Case(self.shape)
        sent = self.but(c=usual.c) if self.output == "absent" else self
        return ",".join(
            f"{name}={str(value).strip('()')}"
            for name, value in sent._asdict().items()
            if name == "data" or value != getattr(usual, name)
        )


def parse_case(shape: Shape, settings: str) -> Case:
    readers: dict[str, Callable[[str], object]] = {
        **dict.fromkeys(("data", "route"), str),
        **dict.fromkeys(("variant", "bits", "draw"), _count),
        **dict.fromkeys(ROLES, parse_layout),
        **dict.fromkeys(("alpha", "beta"), _scalar),
        "output": _one_of("output", *OUTPUTS),
        "bias": lambda text: _one_of("bias", "True", "False")(text) == "True",
        "gaps": _one_of("gaps", "poison", "zero"),
        "mode": _one_of("mode", *MODES),
    }
    case = Case(shape)
    for setting in settings.split(","):
        key, _, text = setting.strip().partition("=")
        if key not in readers:
            raise unknown("case setting", key, readers)
        try:
            case = case.but(**{key: readers[key](text)})
        except ValueError as error:
            raise UsageError(f"case setting {key}={text!r}: {error}") from None
    return case


def _count(text: str) -> int:
    if not 0 <= int(text) < 2**31:
        raise ValueError("it must be a count")
    return int(text)


def _scalar(text: str) -> complex:
    value = complex(text)
    if not cmath.isfinite(value):
        raise ValueError("it must be finite")
    if value.imag:
        return value
    return int(value.real) if value.real.is_integer() else value.real


def _one_of(what: str, *known: str) -> Callable[[str], str]:
    def read(text: str) -> str:
        if text not in known:
            raise unknown(what, text, known)
        return text

    return read
