"""Kernels with a known verdict, for scoring the suite.

Every `*_faults.py` and `*right*.py` module in this folder registers some kernels:

    @faulty("edge", dtypes="f32")
    def drops_the_last_terms(rng):
        block = rng.choice((4, 8, 16))
        return lambda a, b: a[:, : len(b) // block * block] @ b[: len(b) // block * block]

The keywords are declaration keys, and any operation but a GEMM is named by `op` or `einsum`. The
factory draws block sizes and thresholds from `rng`, so that the suite's shapes cannot be tuned to
them. Each kernel can be checked by itself:

    pytest --gemm-impl=tests.faults.collection:seed_0.drops_the_last_terms
"""

import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path

import pytest_gemm

_REGISTRY = {}
# The titles of the tables that `score` prints.
GEMM, CONVOLUTION, FORMS = FAMILIES = ("GEMM", "Convolution", "Einsum, gemv, syrk and residual")
_MODULES_OF_FORMS = ("einsum_faults", "gemv_faults", "syrk_faults", "residual_faults")


@dataclass(frozen=True)
class Entry:
    name: str
    kind: str | None  # of the expected finding, or None for a correct kernel
    declaration: dict
    factory: Callable[[random.Random], Callable]
    witness: str | None = None  # a shape at which the kernel is wrong
    proof: Callable | None = None  # returns the kernel's result there, and the correct result

    @property
    def module(self):
        return self.factory.__module__.rpartition(".")[2]

    @property
    def flag(self):
        """The prefix of the options that take this kernel and its shapes."""
        return "gemm" if self.declaration.get("op", "gemm") in ("gemm", "gemv", "syrk") else "conv"

    @property
    def family(self):
        if self.module in _MODULES_OF_FORMS:
            return FORMS
        return GEMM if self.flag == "gemm" else CONVOLUTION

    @property
    def is_gemm(self):
        return self.family == GEMM

    def build(self, seed=0):
        function = self.factory(random.Random(f"{self.name} {seed}"))
        return pytest_gemm.kernel(**self.declaration)(function)

    def target(self, seed=0):
        return f"{__name__}:seed_{seed}.{self.name}"


def faulty(kind, witness=None, proof=None, **declaration):
    """Register the factory of a buggy kernel, whose first finding should be of this kind."""

    def register(factory):
        name = factory.__name__
        if name in _REGISTRY:
            raise ValueError(f"two kernels are called {name}")
        _REGISTRY[name] = Entry(name, kind, declaration, factory, witness, proof)
        return factory

    return register


def right(**declaration):
    """Register the factory of a correct kernel, which must pass."""
    return faulty(None, **declaration)


@cache
def entries():
    """Return the whole collection, by name."""
    folder = Path(__file__).parent
    for path in sorted({*folder.glob("*_faults.py"), *folder.glob("*right*.py")}):
        if not path.name.startswith("test_"):
            import_module(f"{__package__}.{path.stem}")
    return dict(_REGISTRY)


class _Seeded:
    """A namespace in which each name is that kernel of the collection, built with one seed."""

    def __init__(self, seed):
        self._seed = seed

    def __getattr__(self, name):
        if name not in entries():
            raise AttributeError(name)
        return entries()[name].build(self._seed)


def __getattr__(name):
    prefix, _, seed = name.partition("_")
    if prefix != "seed" or not seed.isdecimal():
        raise AttributeError(name)
    return _Seeded(int(seed))
