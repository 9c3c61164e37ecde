"""The errors that cross layers. Each message is complete without its traceback."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import NamedTuple

_MOST_CHOICES = 24  # that a message lists
# The extra of this package that installs each optional module.
_EXTRAS = {
    "numba": "`kernels`",
    "llvmlite": "`kernels`",
    "cupy": "`cuda12` or `cuda13`",
    "wrapt": "`emulator`",
}


class UsageError(ValueError):
    """A bad target, key or value. pytest prints it as one line and exits with code 4."""


class NamedUsageError(UsageError):
    """A usage error whose message begins with the name of its kernel."""

    def __init__(self, kernel: str, message: object) -> None:
        super().__init__(kernel, str(message))

    def __str__(self) -> str:
        return ": ".join(self.args)


class Unbound(UsageError):
    """A kernel has a parameter for which no value is known."""

    def __init__(self, cause: str, advice: str, guesses: list[str]) -> None:
        """`guesses` are values of `args` that may work. `advice` is for when none does."""
        super().__init__(cause, advice, guesses)
        self.cause, self.advice, self.guesses = cause, advice, guesses

    def __str__(self) -> str:
        return f"{self.cause}; {self.advice}"


class Unsupported(UsageError):
    """A limit or a bug of the emulator or a shim stopped the check. It ends the run in any call."""


class MissingDependency(Unsupported):
    """A kernel needs a module, a program or a library that is absent, and may be misspelt.

    Unlike `NotInstalled`, this is no reason to skip a kernel that a pattern matched.
    """


class Unavailable(RuntimeError):
    """A kernel cannot run here, because its device or an optional dependency is absent."""


class NotInstalled(Unavailable):
    """A package, a program or a library is absent, as opposed to a device."""


class ExcludedByDeclaration(Unavailable):
    """The kernel could run, but supports none of what was asked for."""


class GpuMove(NamedTuple):
    """The emulated GPU to which a kernel is moved."""

    gpu: str
    reason: str = ""  # It is empty if the kernel's own declaration names that GPU.

    @property
    def keys(self) -> dict[str, str]:
        """The declaration that has the same effect."""
        return {"gpu": self.gpu}


class NeedsAnotherGpu(Unsupported, Unavailable):
    """A kernel cannot run on this emulated GPU. Its worker starts again, with another one."""

    def __init__(self, move: GpuMove) -> None:
        super().__init__(move)
        self.move = move

    def __str__(self) -> str:
        return f"{self.move.reason or 'it needs another GPU'}; declare gpu={self.move.gpu}"


class Inexpressible(ValueError):
    """A loader cannot pass these operands without copying them, so the kernel is not called."""


class NoBackward(Inexpressible):
    """A kernel that has not declared gradients offers none of its own for this call."""


class KernelFault(Exception):
    """A bug that is seen during a call, such as a data race. It is a finding, never a refusal."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(kind, message)
        self.kind = kind
        self.message = message

    def __str__(self) -> str:
        return self.message


class OracleError(RuntimeError):
    """The reference product failed its own checksum, so no verdict can be trusted."""


class MachineError(RuntimeError):
    """The system refuses the memory or the process that checking needs."""


def refused(needed: str, error: OSError) -> MachineError:
    return MachineError(f"the system refuses {needed}: {error.strerror}")


def not_installed(module: str | None) -> NotInstalled:
    extra = _EXTRAS.get(module or "")
    advice = f" (pytest-gemm's {extra} extra has it)" if extra else ""
    return NotInstalled(f"it needs {module}, which is not installed{advice}")


def unknown(what: str, name: object, known: Iterable[str], advice: str = "") -> UsageError:
    """Return the error for a name that is not among the known ones, and suggest the nearest."""
    choices = list(known)
    close = get_close_matches(str(name), choices, n=1)
    if close:
        return UsageError(f"unknown {what} {name!r}; did you mean {close[0]!r}?")
    if advice:
        return UsageError(f"unknown {what} {name!r}; {advice}")
    listed = ", ".join(choices[:_MOST_CHOICES]) + (", …" if len(choices) > _MOST_CHOICES else "")
    return UsageError(f"unknown {what} {name!r}" + (f"; choose from {listed}" if listed else ""))
