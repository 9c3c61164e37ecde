"""Writes and reads the value of `--gemm-case`, which is all of a case but its shape."""

import cmath
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from pytest_gemm.model.case import FACTORS, ONCE, OUTPUT, OUTPUTS, Case
from pytest_gemm.model.errors import UsageError, unknown
from pytest_gemm.model.layouts import Layout, Layouts, parse_layout
from pytest_gemm.model.shapes import Shape

_GRADIENT_KEY, _SCENARIO_KEY = "gradient", "mode"
_MAIN_ROLES = (*FACTORS, OUTPUT)


class CaseOption(NamedTuple):
    """The settings of `--gemm-case`. Only the kernel's operation can say if they are valid."""

    settings: tuple[tuple[str, str], ...]

    @classmethod
    def parse(cls, text: str) -> "CaseOption":
        pairs = (setting.strip().partition("=") for setting in text.split(","))
        return cls(tuple((key, value) for key, _, value in pairs))

    @property
    def gradient(self) -> str | None:
        """The role of the operand whose gradient the case is about."""
        return dict(self.settings).get(_GRADIENT_KEY)

    @property
    def scenario(self) -> str:
        return dict(self.settings).get(_SCENARIO_KEY, ONCE)

    def at(self, shape: Shape, roles: Collection[str], scenarios: Collection[str]) -> Case:
        """Return the case at a shape, for an operation whose operands have these roles."""
        optional = [role for role in roles if role not in _MAIN_ROLES]
        readers: dict[str, Callable[[str], Any]] = {
            **dict.fromkeys(("data", "route"), str),
            **dict.fromkeys(("variant", "bits", "draw"), _count),
            **dict.fromkeys(map(_layout_key, roles), parse_layout),
            **dict.fromkeys(("alpha", "beta"), _scalar),
            **{role: _choice(role, "True", "False") for role in optional},
            "output": _choice("output", *OUTPUTS),
            "gaps": _choice("gaps", "poison", "zero"),
            _SCENARIO_KEY: _choice(_SCENARIO_KEY, *scenarios),
        }
        values = {}
        for key, text in self.settings:
            if key == _GRADIENT_KEY:
                continue
            if key not in readers:
                raise unknown("case setting", key, readers)
            try:
                values[key] = readers[key](text)
            except ValueError as error:
                raise UsageError(f"case setting {key}={text!r}: {error}") from None
        layouts = Layouts()
        for role in roles:
            layouts[role] = values.pop(_layout_key(role), _default_layout(role, layouts))
        given = frozenset(role for role in optional if values.pop(role, None) == "True")
        scenario = values.pop(_SCENARIO_KEY, ONCE)
        return Case(shape, layouts=layouts, given=given, scenario=scenario, **values)


def spell_case(case: Case, passed: Mapping[str, Layout], gradient: str = "") -> str:
    """Return the value of `--gemm-case`. `passed` has the layouts of the operands in use."""
    default = Case(case.shape)
    settings: dict[str, object] = {_GRADIENT_KEY: gradient} if gradient else {}
    for name, value in case._asdict().items():
        if name == "layouts":
            unusual = (role for role in passed if passed[role] != _default_layout(role, passed))
            settings |= {_layout_key(role): passed[role] for role in unusual}
        elif name == "given":
            settings |= dict.fromkeys(sorted(value), True)
        elif name == "data" or value != getattr(default, name):
            settings[_SCENARIO_KEY if name == "scenario" else name] = value
    return ",".join(f"{name}={str(value).strip('()')}" for name, value in settings.items())


def _layout_key(role: str) -> str:
    """Return the key of an operand's layout. An optional one's role says whether it is given."""
    return role if role in _MAIN_ROLES else f"{role}_layout"


def _default_layout(role: str, others: Mapping[str, Layout]) -> Layout:
    """Return the layout that is not written. Further operands are placed as the last factor is."""
    if role in _MAIN_ROLES:
        return Layout()
    return Layout(
        placement=[others[factor] for factor in FACTORS if factor in others][-1].placement
    )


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


def _choice(what: str, *known: str) -> Callable[[str], str]:
    def read(text: str) -> str:
        if text not in known:
            raise unknown(what, text, known)
        return text

    return read
