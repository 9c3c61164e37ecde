"""What a run was asked to do."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from pytest_gemm.model.formats import Formats


class Level(IntEnum):
    QUICK = 0
    STANDARD = 1
    THOROUGH = 2


@dataclass(frozen=True)
class Target:
    """A kernel as it was named, before anything is imported."""

    name: str
    spec: str  # `module:callable`, `file.py:callable`, or a shared library
    keys: Mapping[str, Any] = field(default_factory=dict)  # these win over the decorator's
    flag: str = "gemm"  # `gemm` or `conv`: the option that named it
    registered: bool = False
    by_pattern: bool = False
    directory: str = "."  # where a relative `spec` starts; it is importable too
    pickled: bytes | None = None  # a callable that has no importable name
    function: Callable[..., Any] | None = None  # that callable itself, for use in this process

    @property
    def is_importable(self) -> bool:
        return self.pickled is None and self.function is None


@dataclass(frozen=True)
class Settings:
    level: Level = Level.STANDARD
    seed: int = 0
    budget: float = 60.0
    timeout: float = 30.0
    in_process: bool = False
    dtypes: tuple[Formats, ...] = ()
    all_dtypes: bool = False
    layouts: frozenset[str] = frozenset()
    device: str | None = None
    gemm_shapes: tuple[str, ...] = ()
    conv_shapes: tuple[str, ...] = ()
    case: str | None = None
    declared: tuple[str, ...] = ()  # `--gemm-declare`, as typed, for rerun commands

    @property
    def is_narrowed(self) -> bool:
        """Whether options leave out cases that a plain run has in each format."""
        chosen = (self.layouts, self.gemm_shapes, self.conv_shapes, self.case)
        return self.level < Level.STANDARD or any(chosen)
