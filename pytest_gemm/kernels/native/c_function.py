"""Any C function, given the order of its parameters."""

import re
from collections.abc import Callable
from typing import Any

from pytest_gemm.kernels.binding import bind
from pytest_gemm.kernels.native import c_call
from pytest_gemm.kernels.native.library import SharedLibrary
from pytest_gemm.kernels.native.prelude import prelude
from pytest_gemm.kernels.provenance import Provenance, attach
from pytest_gemm.kernels.strides import leading_dimension_in
from pytest_gemm.model.declaration import Declaration, kernel
from pytest_gemm.model.errors import Inexpressible, UsageError
from pytest_gemm.model.formats import Array
from pytest_gemm.ops import operation_for

_MATRICES = ("a", "b", "c")
_SCRIPT = """\
def kernel(*values):
    call_c(library[{name!r}], {roles!r}, values)
"""


def c_kernel(library: SharedLibrary, name: str, declaration: Declaration) -> Callable[..., None]:
    """Operands are dense and row-major, unless declared `col` or given a leading dimension."""
    roles = _roles(declaration)
    paddable = {role: f"ld{role}" in roles for role in _MATRICES}
    orders = {role: _order(role, declaration, paddable[role]) for role in _MATRICES}
    function = library.handle[name]

    def gemm(*values: Any) -> None:
        for role in _MATRICES:
            _check_strides(values[roles.index(role)], orders[role], paddable[role])
        c_call.call_c(function, roles, values)

    keys: dict[str, Any] = {
        "op": "gemm",
        "arrays": "cupy" if declaration.device == "cuda" else "numpy",
        "layouts": {role: "row,padded" if paddable[role] else "row" for role in _MATRICES},
    }
    keys["layouts"] |= {"bias": "row"} if "bias" in roles else {}
    if re.search(r"(?<![a-z])dgemm", name.lower()):
        keys["dtypes"] = "f64"
    script = prelude(library, [c_call], _SCRIPT.format(name=name, roles=roles))
    return attach(kernel(**keys)(gemm), Provenance(script, takes_pointers=True))


def _roles(declaration: Declaration) -> list[str]:
    arguments = bind(None, operation_for("gemm", declaration)).arguments
    if any(argument.keyword for argument in arguments):
        raise UsageError("args: a C function takes no keywords")
    if any(argument.parts or isinstance(argument.constant, float) for argument in arguments):
        raise UsageError("args: a structure or a fraction needs the types; compile with -g")
    roles = [argument.role for argument in arguments]
    if "c" not in roles or declaration.result == "returns":
        raise UsageError("a C function writes its result through a pointer: `c` in `args`")
    if declaration.arrays not in (None, "numpy", "cupy"):
        raise UsageError("arrays: a C function takes pointers; declare only its device")
    return roles


def _order(role: str, declaration: Declaration, paddable: bool) -> str:
    """The one order that the function assumes, since nothing tells it of another."""
    declared = declaration.layouts_of(role)
    order = "col" if "col" in declared else "row"
    if beyond := declared - {order, "dense", "padded"}:
        raise UsageError(
            f"layouts: no argument can tell a C function whether {role} is {order}"
            f" or {' or '.join(sorted(beyond))}"
        )
    if "padded" in declared and not paddable:
        raise UsageError(f"layouts: {role} can be padded only with ld{role} in `args`")
    return order


def _check_strides(matrix: Array, order: str, paddable: bool) -> None:
    step = leading_dimension_in(order, matrix)
    dense_step = max(matrix.shape[1 if order == "row" else 0], 1)
    if step is None or (step != dense_step and not paddable):
        raise Inexpressible("its arguments cannot describe these strides")
