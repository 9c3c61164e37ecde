"""One question put to a kernel. With a seed, a case fixes every byte that the kernel is given."""

import cmath
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, NamedTuple

from pytest_gemm.model.errors import UsageError, unknown
from pytest_gemm.model.layouts import Layout, Layouts, parse_layout
from pytest_gemm.model.shapes import Shape

# Every operation has these roles. Any other row of its table is an extra.
FACTORS = FIRST, SECOND = "a", "b"
OUTPUT = "c"

GRADIENT = "gradient="  # a case of a gradient begins with this, and the operand's role

# What the output holds when beta is 0, or "absent" when it is not passed.
OUTPUTS = ("absent", "poison", "finite", "zero")


class Mode(NamedTuple):
    """A way to make a call, or several."""

    words: str
    fault: str = ""  # what it means when this mode alone fails
    borrowed: Mapping[str, str] = {}  # operands that lie in another's memory, and whose it is
    transposed: bool = False  # whether they read it the other way round
    in_part: bool = False  # and only its first lines
    earlier_calls: int = 0  # each is the same call
    sets_a_scene: bool = False  # they are on changed operands, so their values are not judged
    changes_shape: bool = False  # they are at another shape
    keeps_arrays: bool = False  # and pass the same array objects as the last call
    has_a_script: bool = True


def _only(when: str) -> Mode:
    return Mode(when, f"it is wrong {when}", has_a_script=False)


def _after(calls: str, count: int = 1, **traits: Any) -> Mode:
    return Mode(f"after {calls}", f"it is wrong after {calls}", earlier_calls=count, **traits)


_after_a_change = partial(_after, sets_a_scene=True)
_after_a_shape = partial(_after, changes_shape=True)


PERIODIC = "periodic"
# 7 divides few sizes, and 67 is past the usual lengths of an array with one entry for each thread.
OPENMP_THREADS = {f"{count}-openmp-threads": count for count in (7, 67)}
UNOPTIMISED = "unoptimised"  # An optimiser keeps shared variables in registers, which hides races.
SECOND_FORWARD, LONE_GRADIENT = "with-a-second-forward", "lone-gradient"
_ONE_BUFFER = "it is wrong only when A and B lie on one buffer"
MODES = {
    "once": Mode(""),
    "after-other-data": Mode(
        "after a call with other data at the same addresses",
        "the result depends on an earlier call with other data",
        earlier_calls=1,
    ),
    "after-a-loop": _after(
        "17 calls with other values at the same addresses", 17, keeps_arrays=True
    ),
    "after-a-small-change": _after_a_change(
        "a call on the same arrays, with one element changed", keeps_arrays=True
    ),
    "after-other-scales": _after_a_change(
        "a call with the same codes and other scales", keeps_arrays=True
    ),
    "after-one-other-operand": _after_a_change(
        "a call in which one operand alone has other values"
    ),
    "after-a-rounder-shape": _after_a_shape(
        "a call whose first axis is rounded up to a power of two"
    ),
    "after-a-neighbour": _after_a_shape("a call that differs by one step on one axis"),
    "after-a-turned-shape": _after_a_shape("a call with two axes exchanged"),
    "after-other-geometry": _after_a_shape(
        "a call with another dilation, on operands of the same sizes"
    ),
    "after-nan": _after_a_shape("a slightly larger call on NaN", sets_a_scene=True),
    "repeated": Mode(
        "called again with the same data", "a second call with the same data is wrong"
    ),
    PERIODIC: Mode("with values that repeat along one axis", "it is wrong on a huge operand"),
    "smaller-batch": Mode("compared with a call on its first rows alone", has_a_script=False),
    "threads": Mode(
        "while other threads call it too",
        "it is wrong while other threads call it",
        has_a_script=False,
    ),
    **{mode: _only(f"with {count} OpenMP threads") for mode, count in OPENMP_THREADS.items()},
    UNOPTIMISED: _only("when it is compiled with -O0, where OpenMP's shared variables race"),
    SECOND_FORWARD: _only("when another forward pass comes before the backward pass"),
    LONE_GRADIENT: _only("when no other operand requires grad"),
    "a-times-a": Mode("with A and B the same array", _ONE_BUFFER, {SECOND: FIRST}),
    "a-times-a-transposed": Mode(
        "with B the transpose of A, on one buffer", _ONE_BUFFER, {SECOND: FIRST}, transposed=True
    ),
    "b-is-part-of-a": Mode(
        "with B the transpose of A's first rows", _ONE_BUFFER, {SECOND: FIRST}, True, True
    ),
    "a-is-part-of-b": Mode(
        "with A the transpose of B's first columns", _ONE_BUFFER, {FIRST: SECOND}, True, True
    ),
    "output-is-a": Mode(
        "with A as the output", "it is wrong when the output is A", {OUTPUT: FIRST}
    ),
    "output-is-b": Mode(
        "with B as the output", "it is wrong when the output is B", {OUTPUT: SECOND}
    ),
}


class Case(NamedTuple):
    shape: Shape
    data: str = "integers"
    variant: int = 0  # picks among a data family's forms
    bits: int = 0  # the width that a probe tests for; 0 is the declared one
    draw: int = 0  # other random values of the same form
    layouts: Layouts = Layouts()  # of every row of the operation, whether or not it is passed
    alpha: complex = 1
    beta: complex = 0
    output: str = "absent"
    given: frozenset[str] = frozenset()  # the extras that are in use
    gaps: str = "poison"  # or "zero": what lies between and around the operands' elements
    mode: str = "once"
    route: str = ""  # one of the dialect's other ways to ask for the same product

    def but(self, **changes: Any) -> "Case":
        return self._replace(**changes)

    def laid_out(self, layouts: Mapping[str, Layout]) -> "Case":
        return self._replace(layouts=Layouts({**self.layouts, **layouts}))

    def with_all(self, **change: str) -> "Case":
        """The same change to every operand's layout."""
        return self.laid_out({role: one._replace(**change) for role, one in self.layouts.items()})

    def with_one(self, role: str, **change: str) -> "Case":
        return self.laid_out({role: self.layouts[role]._replace(**change)})

    @property
    def shares_a_factor(self) -> bool:
        return not MODES[self.mode].borrowed.keys().isdisjoint(FACTORS)


def case_settings(case: Case, passed: Mapping[str, Layout]) -> str:
    """All but the shape, as `--gemm-case` takes it. `passed` are the layouts that are in use."""
    plain, settings = Case(case.shape), dict[str, object]()
    for name, value in case._asdict().items():
        if name == "layouts":
            unusual = (role for role in passed if passed[role] != _unwritten_layout(role, passed))
            settings |= {_layout_key(role): passed[role] for role in unusual}
        elif name == "given":
            settings |= dict.fromkeys(sorted(value), True)
        elif name == "data" or value != getattr(plain, name):
            settings[name] = value
    return ",".join(f"{name}={str(value).strip('()')}" for name, value in settings.items())


def parse_case(shape: Shape, settings: str, roles: Collection[str]) -> Case:
    extras = [role for role in roles if role not in (*FACTORS, OUTPUT)]
    readers: dict[str, Callable[[str], Any]] = {
        **dict.fromkeys(("data", "route"), str),
        **dict.fromkeys(("variant", "bits", "draw"), _count),
        **dict.fromkeys(map(_layout_key, roles), parse_layout),
        **dict.fromkeys(("alpha", "beta"), _scalar),
        **{role: _one_of(role, "True", "False") for role in extras},
        "output": _one_of("output", *OUTPUTS),
        "gaps": _one_of("gaps", "poison", "zero"),
        "mode": _one_of("mode", *MODES),
    }
    values = {}
    for setting in settings.split(",")[settings.startswith(GRADIENT) :]:
        key, _, text = setting.strip().partition("=")
        if key not in readers:
            raise unknown("case setting", key, readers)
        try:
            values[key] = readers[key](text)
        except ValueError as error:
            raise UsageError(f"case setting {key}={text!r}: {error}") from None
    layouts = Layouts()
    for role in roles:
        layouts[role] = values.pop(_layout_key(role), _unwritten_layout(role, layouts))
    given = frozenset(role for role in extras if values.pop(role, None) == "True")
    return Case(shape, layouts=layouts, given=given, **values)


def _layout_key(role: str) -> str:
    """An extra's own name says whether it is given."""
    return role if role in (*FACTORS, OUTPUT) else f"{role}_layout"


def _unwritten_layout(role: str, others: Mapping[str, Layout]) -> Layout:
    """An extra is placed as the second factor is."""
    return Layout() if role in (*FACTORS, OUTPUT) else Layout(placement=others[SECOND].placement)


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
