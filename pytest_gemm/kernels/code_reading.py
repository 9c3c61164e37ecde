"""Reads a kernel's code for hints about the inputs that it was written for."""

import dis
import inspect
import re
from dataclasses import dataclass
from types import CodeType, ModuleType

_DTYPE_SIGNS = {
    **dict.fromkeys(("e4m3", "e5m2"), "float8|fp8|e4m3|e5m2"),
    **dict.fromkeys(("c64", "c128"), r"complex|\bconj|\bimag\b"),
    "i8": r"\bint8|\binteger\b",
}
_BATCH_NAMES = {"ndim", "dim", "ndimension", "bmm", "baddbmm"}
_AUTOGRAD_NAMES = {"training", "requires_grad", "is_grad_enabled", "is_inference_mode_enabled"}
# A torch tensor has these attributes, and a NumPy array does not.
_TENSOR_NAMES = {
    *("dim", "numel", "stride", "contiguous", "is_contiguous", "unsqueeze", "permute", "expand"),
    *("t", "mm", "bmm", "addmm", "to", "float", "half", "double", "detach", "clone", "is_cuda"),
    *("new_zeros", "new_empty", "add_", "mul_", "addmm_", "copy_", "zero_", "requires_grad"),
}


@dataclass(frozen=True)
class Hints:
    """What a kernel's code suggests about its inputs. The hints decide which calls are tried."""

    libraries: frozenset[str] = frozenset()  # the packages that it calls
    words: tuple[str, ...] = ()  # its short strings, among which are the values of its flags
    fractions: tuple[float, ...] = ()  # its constants between 0 and 1
    unread_parameters: frozenset[str] = frozenset()
    takes_kwargs: bool = False
    mentioned_dtypes: tuple[str, ...] = ()  # of those that generic code accepts by accident
    mentions_batches: bool = False  # It reads an operand's rank, or counts axes from the end.
    asks_about_autograd: bool = False
    uses_tensor_methods: bool = False


def hints_in(function: object, reached: list[object]) -> Hints:
    """Read the code and the values that can be reached from a kernel."""
    names = names_among(reached)
    words = {text for text in reached if type(text) is str and re.fullmatch(r"[\w-]{1,30}", text)}
    libraries = {item.__name__.partition(".")[0] for item in reached if type(item) is ModuleType}
    dtypes = {str(item) for item in reached if "dtype" in type(item).__name__.lower()}
    dtypes |= {item.__name__ for item in reached if type(item) is type}
    mentioned = " ".join(names | words | dtypes).lower()
    return Hints(
        frozenset(libraries | {"numpy"} if names & {"from_numpy", "numpy"} else libraries),
        tuple(sorted(words)),
        tuple(sorted({number for number in reached if type(number) is float and 0 < number < 1})),
        frozenset(unread_parameters(function)),
        _takes_kwargs(function),
        tuple(name for name, signs in _DTYPE_SIGNS.items() if re.search(signs, mentioned)),
        bool(names & _BATCH_NAMES) or any(type(item) is int and item == -2 for item in reached),
        bool(names & _AUTOGRAD_NAMES),
        bool(names & _TENSOR_NAMES),
    )


def names_among(reached: list[object]) -> set[str]:
    """Return the globals and attributes that the reached code names."""
    return {name for code in reached if type(code) is CodeType for name in code.co_names}


def _takes_kwargs(function: object) -> bool:
    """Return whether a function takes `**kwargs`. A wrapper is judged by its `__signature__`."""
    if not inspect.isfunction(function):
        return False
    parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    return any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)


def unread_parameters(function: object) -> list[str]:
    """Return the parameters that a plain Python function never reads."""
    if not inspect.isfunction(function) or "locals" in function.__code__.co_names:
        return []
    code, read = function.__code__, set(function.__code__.co_cellvars)
    for instruction in dis.get_instructions(code):
        if "LOAD_FAST" in instruction.opname:  # From Python 3.13, it may load two variables.
            names = instruction.argval
            read.update(names if isinstance(names, tuple) else [names])
    arguments = inspect.getargs(code)
    return [name for name in (*arguments.args, arguments.varargs) if name and name not in read]
