"""Puts together the parts that all matrix products share."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any, Self

import numpy as np

from pytest_gemm.model.case import BIAS, FACTORS, FIRST, OUTPUT, SECOND
from pytest_gemm.model.dtypes import Array
from pytest_gemm.model.errors import UsageError
from pytest_gemm.model.shapes import Shape
from pytest_gemm.ops.contraction import Contraction
from pytest_gemm.ops.data import GENERATORS
from pytest_gemm.ops.epilogue import RESIDUAL, epilogue_for
from pytest_gemm.ops.epilogue.addend import Addend
from pytest_gemm.ops.gradient import Reduction
from pytest_gemm.ops.interface import Interface
from pytest_gemm.ops.operands import Operand, OperandKind
from pytest_gemm.ops.operation import Derivative, Operation
from pytest_gemm.ops.oracle import exact_oracle
from pytest_gemm.ops.product.einsum import Einsum, Subscripts
from pytest_gemm.ops.product.space import ADDEND_GRADIENT, BIAS_GRADIENT, ProductShapes

MATRIX_NAMES = {
    FIRST: ("a", "lhs", "mat1", "mat_a", "batch1"),
    SECOND: ("b", "rhs", "mat2", "mat_b", "batch2"),
    OUTPUT: ("c", "out", "output", "result", "dst", "mat_c"),
}


def by_own_name(*roles: str) -> dict[str, tuple[str, ...]]:
    """Return the parameter names of roles whose parameters are named as the role is."""
    return {role: (role,) for role in roles}


@dataclass(frozen=True, kw_only=True)
class ProductInterface(Interface):
    """Passes each size under the name of its axis."""

    shapes: ProductShapes
    orders: tuple[str, ...] = ("row", "col")
    usual_arguments: tuple[str, ...] = FACTORS

    @property
    def size_axes(self) -> Mapping[str, str]:
        return {axis: axis for axis in self.shapes.axes.names if len(axis) == 1}

    def arguments(self, shape: Shape, takes_tuples: bool, route: str = "") -> dict[str, Any]:
        return {**shape.sizes, **{role: shape[axis] for role, axis in self.size_axes.items()}}

    def _sizes_of(self, a: tuple[int, ...], b: tuple[int, ...]) -> dict[str, int]:
        """Return the size of each axis, given the shapes of the two factors."""
        subscripts, sizes = self.shapes.subscripts, dict[str, int]()
        for axes, array_shape in ((subscripts.a, a), (subscripts.b, b)):
            pairs = zip(axes, array_shape, strict=False)
            agree = all(sizes.setdefault(axis, size) == size for axis, size in pairs)
            if len(axes) != len(array_shape) or not agree:
                raise ValueError(f"arrays of shapes {a} and {b} cannot be multiplied")
        return sizes

    def shape_of(self, a: Array, b: Array, **keywords: Any) -> Shape:
        return self.shapes.probe(1, 1, 1).resized(self._sizes_of(a.shape, b.shape))

    def converted(self, role: str, values: Array, source: Self) -> Array:
        wanted, given = self.shapes.subscripts, source.shapes.subscripts
        if role not in FACTORS or wanted.of(role) == given.of(role):
            return values
        return values.mT.copy("F" if values.ndim == 2 and np.isfortran(values) else "C")


def product_operation(
    name: str,
    shapes: ProductShapes,
    interface: Interface,
    contraction: Contraction,
    names: Mapping[str, tuple[str, ...]] = MATRIX_NAMES,
    bias: Addend | None = None,
) -> Operation:
    """Return a product with the usual epilogue, data and oracle.

    `names` has the parameter names of each array. The first of those is also its label.
    """
    arrays = [_operand(role, names[role], shapes.subscripts, contraction) for role in names]
    output = arrays[-1]
    along_last_axis = Operand(
        BIAS,
        OperandKind.OPTIONAL,
        "the bias",
        ("bias", "biases"),
        shape=lambda shape: output.shape(shape)[-1:],
        dtype=attrgetter(OUTPUT),
        is_vector=True,
    )
    return Operation(
        name=name,
        declaration=shapes.declaration,
        arrays=tuple(arrays),
        shapes=shapes,
        interface=interface,
        contraction=contraction,
        epilogue=epilogue_for(shapes.declaration, output, bias or Addend(along_last_axis)),
        oracle=exact_oracle,
        generators=GENERATORS,
    )


def _operand(
    role: str, names: tuple[str, ...], subscripts: Subscripts, contraction: Contraction
) -> Operand:
    is_vector = len(subscripts.of(role)) == 1
    return Operand(
        role,
        OperandKind.OUTPUT if role == OUTPUT else OperandKind.FACTOR,
        names[0] if is_vector else names[0].upper(),
        names,
        shape=partial(contraction.array_shape, role),
        dtype=attrgetter(role),
        axes=subscripts.of(role),
        is_vector=is_vector,
        stride_role=f"ld{role}",
    )


def with_gradients(operation: Operation) -> Operation:
    """Return an einsum with the derivative of each factor and of each addend."""
    einsum, shapes = operation.contraction, operation.shapes
    assert isinstance(einsum, Einsum) and isinstance(shapes, ProductShapes)
    derivatives = {
        role: Derivative(einsum.gradient(role), replace(shapes, gradient=role)) for role in FACTORS
    }
    of_bias, of_addend = (replace(shapes, gradient=use) for use in (BIAS_GRADIENT, ADDEND_GRADIENT))
    derivatives[BIAS] = Derivative(Reduction(einsum, axis=-1), of_bias, scalar=None)
    derivatives[RESIDUAL] = Derivative(Reduction(einsum), of_addend, scalar=None)
    if not operation.declaration.activation:  # Its slope would depend on beta.
        derivatives[OUTPUT] = Derivative(Reduction(einsum), of_addend, scalar="beta")
    return replace(operation, derivatives=derivatives)


def transposed_factors(transposed: tuple[str, ...] | None) -> tuple[str, ...]:
    return tuple(role for role in FACTORS if role in (transposed or ()))


def refuse_keys(operation: str, **keys: object) -> None:
    """Raise `UsageError` if any of these declaration keys is set."""
    for key, value in keys.items():
        if value:
            raise UsageError(f"{key} cannot be combined with {operation}")
