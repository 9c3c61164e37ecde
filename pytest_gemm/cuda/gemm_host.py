"""Provides the host code of a GEMM kernel for which the user has written none."""

import inspect
from dataclasses import replace
from typing import Any

from pytest_gemm.cuda.launcher import DeviceArray, Launcher, flattened, is_tensor_map
from pytest_gemm.kernels.native.binder import SCALARS, CBinder
from pytest_gemm.kernels.native.prototype import (
    CVariable,
    Number,
    Pointer,
    Prototype,
    Struct,
    dereferenced,
)
from pytest_gemm.kernels.native.storage import assumed_storage
from pytest_gemm.model.case import FACTORS, OUTPUT
from pytest_gemm.model.declaration import Declaration
from pytest_gemm.model.errors import UsageError

_MATRICES = (*FACTORS, OUTPUT)
_ROLES = (*_MATRICES, "m", "n", "k", *SCALARS, "lda", "ldb", "ldc")


class GemmHost:
    """Turns three matrices into pointers, sizes and leading dimensions, and launches a kernel.

    Its signature is `(launch, a, b, c, alpha, beta)`, without the scalars that the kernel lacks.
    """

    def __init__(self, prototype: Prototype, declaration: Declaration) -> None:
        variables = flattened(prototype)
        if any(is_tensor_map(variable.type) for variable in variables):
            raise UsageError(
                f"{prototype.name} takes a CUtensorMap, so cuda_kernel() needs `host` code that"
                " calls launch.tensor_map"
            )
        binder = CBinder(replace(prototype, parameters=variables), declaration, "gemm")
        if binder.op != "gemm":
            raise UsageError(
                f"{prototype.name} is a {binder.op}, so cuda_kernel() needs `host`"
                " code; or name it as FILE.cu:NAME, and declare its grid and block"
            )
        roles = [argument.role for argument in binder.arguments]
        for (name, type), role in zip(variables, roles, strict=True):
            is_pointer = isinstance(type, Pointer)
            is_typed = isinstance(dereferenced(type), Number)
            if role not in _ROLES or is_pointer != (role in _MATRICES) or not is_typed:
                raise UsageError(
                    f"cannot tell what to pass for {name!r} of {prototype.name}. Name the typed"
                    f" pointers a, b, c and the numbers {', '.join(_ROLES[3:])}, or list those"
                    ' roles in order, as in args="a,b,c,m,n,k", or write `host` code'
                )
        self.prototype = _named_for_roles(prototype, roles)
        self.implied_keys = {"op": "gemm", **binder.operand_keys()}
        self._storage = {matrix.role: assumed_storage(binder, matrix) for matrix in binder.matrices}
        self._output_dtype: str = getattr(dereferenced(binder.types["c"]), "dtype", "")
        self.__signature__ = inspect.Signature(
            [
                parameter.replace(annotation=parameter.empty)
                for parameter in inspect.signature(self.__call__).parameters.values()
                if parameter.name in roles or parameter.name not in SCALARS
            ]
        )

    def __call__(
        self,
        launch: Launcher,
        a: DeviceArray,
        b: DeviceArray,
        c: DeviceArray = None,
        alpha: Any = 1,
        beta: Any = 0,
    ) -> DeviceArray:
        for matrix in (a, b) if c is None else (a, b, c):
            launch.kernel.address(matrix)  # This rejects an array that is not on the device.
        if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[0]:
            raise ValueError(f"cannot multiply shapes {a.shape} and {b.shape}")
        (m, k), n = a.shape, b.shape[1]
        if c is None:
            if beta != 0:
                raise ValueError(f"beta is {beta}, but there is no c to scale")
            dtype, is_row_major = self._output_dtype, self._storage["c"].is_row_major
            c = launch.zeros((m, n), dtype) if is_row_major else launch.zeros((n, m), dtype).T
        elif c.shape != (m, n):
            raise ValueError(f"c has shape {c.shape}, but the product has {(m, n)}")
        matrices = {"a": a, "b": b, "c": c}
        leading = {
            f"ld{role}": self._storage[role].leading_dimension(matrix)
            for role, matrix in matrices.items()
        }
        launch((m, n, k), m=m, n=n, k=k, alpha=alpha, beta=beta, **matrices, **leading)
        return c


def _named_for_roles(prototype: Prototype, roles: list[str]) -> Prototype:
    """Rename each parameter or field for its role. Only C is left writable."""
    remaining = iter(roles)

    def renamed(variable: CVariable) -> CVariable:
        name, type = variable
        if isinstance(type, Struct):
            return CVariable(name, replace(type, fields=tuple(map(renamed, type.fields))))
        role = next(remaining)
        if isinstance(type, Pointer):
            type = replace(type, to_const=role != "c")
        return CVariable(role, type)

    return replace(prototype, parameters=tuple(map(renamed, prototype.parameters)))
