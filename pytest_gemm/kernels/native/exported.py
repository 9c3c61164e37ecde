"""Makes a kernel of a function that a shared library exports."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from pytest_gemm.kernels.binding import bind
from pytest_gemm.kernels.native.binder import SCALARS, UPLO, CBinder, op_of
from pytest_gemm.kernels.native.crashes import print_source_line_on_crash
from pytest_gemm.kernels.native.debug_info import prototype_of
from pytest_gemm.kernels.native.implied_keys import array_library, implied_keys
from pytest_gemm.kernels.native.library import SharedLibrary, offset_of
from pytest_gemm.kernels.native.prototype import (
    CType,
    CVariable,
    Number,
    Pointer,
    Prototype,
    ScalarLike,
)
from pytest_gemm.kernels.native.script import loading_text, script_prelude
from pytest_gemm.kernels.native.storage import assumed_storage
from pytest_gemm.kernels.provenance import Provenance, attach
from pytest_gemm.model.case import OUTPUT
from pytest_gemm.model.declaration import Declaration, kernel
from pytest_gemm.model.errors import Inexpressible, UsageError
from pytest_gemm.ops import operation_for


def find_prototype(library: SharedLibrary, name: str) -> Prototype | None:
    """Return a function's prototype, if the library has debug information for it."""
    if library.file is None:
        return None
    return prototype_of(library.file, name, offset_of(library.handle[name]))


def kernel_from_prototype(
    library: SharedLibrary, name: str, prototype: Prototype, declaration: Declaration, flag: str
) -> Callable[..., None]:
    """Bind a function by the names and types in its debug information."""
    function = library.handle[name]
    binder = CBinder(prototype, declaration, flag)
    print_source_line_on_crash(function)
    provenance = Provenance(
        _prelude(library, name, binder), f"the prototype is {prototype}", takes_pointers=True
    )
    return attach(kernel(**implied_keys(binder))(binder.wrap(function)), provenance)


def kernel_from_args(
    library: SharedLibrary, name: str, declaration: Declaration
) -> Callable[..., None]:
    """Bind a function whose parameters are known only from the declared `args`."""
    if declaration.arrays not in (None, "numpy", "cupy"):
        raise UsageError("arrays: a C function takes pointers; declare only its device")
    binder = CBinder(_assumed_prototype(name, declaration), declaration, "gemm")
    storages = [assumed_storage(binder, matrix) for matrix in binder.matrices]

    def check_strides(values: Mapping[str, Any]) -> bool:
        try:
            for storage in storages:
                storage.leading_dimension(values[storage.role])
        except ValueError as error:
            raise Inexpressible(str(error)) from None
        return True

    keys = {"op": binder.op, "arrays": array_library(binder), **binder.operand_keys()}
    if re.search(rf"(?<![a-z])d{binder.op}", name.lower()):
        keys["dtypes"] = "f64"
    function = kernel(**keys)(binder.wrap(library.handle[name], check_strides))
    return attach(function, Provenance(_prelude(library, name, binder), takes_pointers=True))


def _assumed_prototype(name: str, declaration: Declaration) -> Prototype:
    """Give each entry of `args` the type that its role suggests.

    Integers are passed in 64 bits, of which a function that takes `int` reads the low half.
    """
    operation = operation_for(op_of(name, (), declaration, "gemm"), declaration)
    arguments = bind(None, operation).arguments
    if any(argument.parts or isinstance(argument.constant, float) for argument in arguments):
        raise UsageError("args: a struct or a float constant needs its type; compile with -g")
    roles = [argument.role for argument in arguments]

    def type_for(role: str) -> CType:
        if role in operation.operands:
            return Pointer("void *", 8)
        if role == UPLO:
            return Number("char", 1, "int8")
        if role in SCALARS and OUTPUT in roles:
            return ScalarLike("scalar", position=roles.index(OUTPUT))
        return Number("long", 8, "int64")

    return Prototype(name, tuple(CVariable("", type_for(role)) for role in roles))


def _prelude(library: SharedLibrary, name: str, binder: CBinder) -> str:
    return script_prelude(f"{loading_text(library)}\nfunction = library[{name!r}]", binder.script())
