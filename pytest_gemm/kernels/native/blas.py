"""Makes a single kernel of a BLAS routine in all its dtypes and both its interfaces.

To support another routine, add a row to `ROUTINES`, and a function to `blas_call.py` that works
out the value of each of its parameters from the operands.
"""

import ctypes
import inspect
import re
import sys
from collections.abc import Callable, Mapping
from itertools import product
from typing import Any, NamedTuple

from pytest_gemm.kernels import strides
from pytest_gemm.kernels.annotations import signature_of
from pytest_gemm.kernels.native import blas_call
from pytest_gemm.kernels.native.library import SharedLibrary
from pytest_gemm.kernels.native.script import loading_text, script_prelude
from pytest_gemm.kernels.provenance import Provenance, Route, attach
from pytest_gemm.model.case import FACTORS, FIRST, OUTPUT, SECOND
from pytest_gemm.model.declaration import Declaration, kernel
from pytest_gemm.model.errors import Inexpressible, Unavailable, UsageError
from pytest_gemm.ops.product.parts import transposed_factors


class BlasRoutine(NamedTuple):
    name: str  # without the dtype's letter. It is also the `op` of the declaration.
    parameters: str  # as the Fortran interface orders them. CBLAS puts `layout` first.
    # This takes the interface, the form of call and then the kernel's own parameters.
    arguments_for: Callable[..., dict[str, Any]]
    layouts: str | Mapping[str, str]  # as the declaration key of that name
    conjugations: tuple[str, ...] = ()  # the inputs that have a conjugate transpose, such as `a`
    cblas_forms: tuple[str, ...] = ()  # the forms of a CBLAS call that no layout selects


_MATRIX_LAYOUTS, _VECTOR_LAYOUTS = "row,col,padded", "row,strided,reversed"
ROUTINES = {
    routine.name: routine
    for routine in (
        BlasRoutine(
            "gemm",
            "transa transb m n k alpha a lda b ldb beta c ldc",
            blas_call.gemm_arguments,
            _MATRIX_LAYOUTS,
            conjugations=("a", "b", "both"),
        ),
        BlasRoutine(
            "gemv",
            "transa m n alpha a lda x incx beta y incy",
            blas_call.gemv_arguments,
            {FIRST: _MATRIX_LAYOUTS, SECOND: _VECTOR_LAYOUTS, OUTPUT: _VECTOR_LAYOUTS},
            conjugations=("a",),
            cblas_forms=("transpose-a",),
        ),
        BlasRoutine(
            "syrk",
            "uplo transa n k alpha a lda beta c ldc",
            blas_call.syrk_arguments,
            _MATRIX_LAYOUTS,
        ),
    )
}

_DTYPES = {"s": "float32", "d": "float64", "c": "complex64", "z": "complex128"}
_STEM = rf"(?P<letter>[sdcz])(?P<routine>{'|'.join(ROUTINES)})"
# A Fortran name needs its underscore, because `bli_sgemm` and others have different parameters.
_SYMBOLS = {
    "cblas": re.compile(rf"(?P<prefix>\w*)cblas_{_STEM}(_?64_?)?"),
    "fortran": re.compile(rf"(?P<prefix>(\w+_)?){_STEM}(_|_64_?)"),
}
_SCRIPT = """\
def kernel(*operands, blas_route=None):
    functions = {{key: library[name] for key, name in {names!r}.items()}}
    call_blas(functions, {parameters!r}, {arguments_for}, operands, blas_route, {transposed!r})
"""


class BlasSymbol(NamedTuple):
    name: str
    routine: BlasRoutine
    interface: str  # cblas or fortran
    letter: str
    prefix: str


def parse_symbol(name: str) -> BlasSymbol | None:
    """Return the parts of a name such as `scipy_cblas_sgemm64_`, or None if it is not BLAS's."""
    for interface, pattern in _SYMBOLS.items():
        if match := pattern.fullmatch(name):
            routine = ROUTINES[match["routine"]]
            return BlasSymbol(name, routine, interface, match["letter"], match["prefix"])
    return None


def find_symbols(library: SharedLibrary, routine: BlasRoutine) -> list[BlasSymbol]:
    """Return the library's shortest symbol for a routine, in each interface and dtype."""
    stems = [letter + routine.name for letter in _DTYPES]
    usual = [spelling.format(stem) for spelling in ("cblas_{}", "{}_") for stem in stems]
    names = [*filter(library.defines, usual), *library.symbols_containing(routine.name)]
    found = [symbol for symbol in map(parse_symbol, names) if symbol and symbol.routine is routine]
    if not found:
        return []
    # Symbols with any other prefix are the library's internals, which take other arguments.
    prefix = min(found, key=lambda symbol: symbol.interface != "cblas").prefix
    shortest: dict[tuple[str, str], BlasSymbol] = {}
    for symbol in found:
        if symbol.prefix == prefix:
            shortest.setdefault((symbol.interface, symbol.letter), symbol)
    return [shortest[key] for key in product(_SYMBOLS, _DTYPES) if key in shortest]


def blas_kernel(
    library: SharedLibrary, symbols: list[BlasSymbol], declaration: Declaration
) -> Callable[..., None]:
    """Return a kernel that calls CBLAS if it can. Any other way to call is a route."""
    if sys.byteorder != "little" or sys.maxsize < 2**32:
        raise Unavailable("BLAS libraries are called only on 64-bit little-endian machines")
    routine, letters = symbols[0].routine, {symbol.letter for symbol in symbols}
    dtypes = [dtype for letter, dtype in _DTYPES.items() if letter in letters]
    if declaration.op not in (None, routine.name):
        raise UsageError(f"op: {symbols[0].name} is a {routine.name}, not a {declaration.op}")
    _check_declared_dtypes(declaration, dtypes)
    transposed = [FACTORS.index(role) for role in transposed_factors(declaration.transposed)]
    names = {(symbol.interface, _DTYPES[symbol.letter]): symbol.name for symbol in symbols}
    functions = {key: library.handle[name] for key, name in names.items()}
    bits = _integer_bits(library, symbols[0])

    def call(*operands: Any, blas_route: str | None = None) -> None:
        sizes = (size for operand in operands for size in getattr(operand, "shape", ()))
        if bits != 64 and max(sizes) >= 2**31:
            raise Inexpressible("a size does not fit the library's 32-bit integers")
        blas_call.call_blas(
            functions, routine.parameters, routine.arguments_for, operands, blas_route, transposed
        )

    vars(call)["__signature__"] = _kernel_signature(routine)
    width = f", with {bits}-bit integers" if bits else ""
    script = _SCRIPT.format(
        names=names,
        parameters=routine.parameters,
        arguments_for=routine.arguments_for.__name__,
        transposed=transposed,
    )
    loading = f"{loading_text(library)}\nInexpressible = ValueError"
    provenance = Provenance(
        script_prelude(loading, script, [strides, blas_call]),
        note=f"called through {', '.join(names.values())}{width}",
        routes=_other_routes(symbols),
    )
    keys = {"layouts": routine.layouts, "promises": "alpha_zero", "arrays": "numpy"}
    return attach(kernel(op=routine.name, dtypes=dtypes, **keys)(call), provenance)


def _kernel_signature(routine: BlasRoutine) -> inspect.Signature:
    _interface, _form, *operands = signature_of(routine.arguments_for).parameters.values()
    route = inspect.Parameter("blas_route", inspect.Parameter.KEYWORD_ONLY, default=None)
    positional = (operand.replace(kind=operand.POSITIONAL_ONLY) for operand in operands)
    return inspect.Signature([*positional, route])


def _other_routes(symbols: list[BlasSymbol]) -> tuple[Route, ...]:
    interfaces = list(dict.fromkeys(symbol.interface for symbol in symbols))
    conjugating = (
        Route(f"{interface}+conjugate-{inputs}", ("a", "b") if inputs == "both" else (inputs,))
        for interface, inputs in product(interfaces, symbols[0].routine.conjugations)
    )
    cblas_forms = symbols[0].routine.cblas_forms if "cblas" in interfaces else ()
    names = [*interfaces[1:], *(f"cblas+{form}" for form in cblas_forms)]
    return (*map(Route, names), *conjugating)


def _integer_bits(library: SharedLibrary, symbol: BlasSymbol) -> int | None:
    """Ask `isamax` about a length that is 3 in 32 bits and negative in 64. Both are harmless."""
    name = symbol.name.replace(symbol.letter + symbol.routine.name, "isamax")
    if not library.defines(name):
        return None
    length, increment = ctypes.c_int64(3 - 2**32), ctypes.c_int64(1)
    values = (ctypes.c_float * 3)(1, 2, 3)
    if symbol.interface == "fortran":
        index = library.handle[name](ctypes.byref(length), values, ctypes.byref(increment))
    else:
        index = library.handle[name](length, values, increment)
    return 32 if index > 0 else 64


def _check_declared_dtypes(declaration: Declaration, dtypes: list[str]) -> None:
    for declared in declaration.dtypes:
        if declared.input.name not in dtypes or not declared.a == declared.b == declared.c:
            raise UsageError(
                f"dtypes: the library has routines for {', '.join(dtypes)}, not for {declared}"
            )
