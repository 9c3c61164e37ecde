"""Works out the declaration that a C prototype implies: its layouts, dtypes and shapes."""

import re
from collections.abc import Iterator
from typing import Any

from pytest_gemm.kernels.native import vectors
from pytest_gemm.kernels.native.binder import CBinder
from pytest_gemm.kernels.native.conversions import matrix_fields
from pytest_gemm.kernels.native.prototype import CArray, CType, Pointer, dereferenced
from pytest_gemm.model.errors import UsageError
from pytest_gemm.ops.conv.sizes import directions_told, rank_told


def implied_keys(binder: CBinder) -> dict[str, Any]:
    """Return the keys that the parameters imply. The user's own keys override them."""
    shape_keys = _product_keys(binder) if binder.is_product else _convolution_keys(binder)
    return {"arrays": array_library(binder)} | binder.operand_keys() | shape_keys


def array_library(binder: CBinder) -> str:
    return "cupy" if binder.declaration.device == "cuda" else "numpy"


def _product_keys(binder: CBinder) -> dict[str, Any]:
    types, declaration = binder.types, binder.declaration
    keys: dict[str, Any] = {"op": binder.op}
    if "batch" in types:
        keys["batched"] = "only"
    if declaration.batched not in (None, False, keys.get("batched")):
        raise UsageError("batched: a C function can take only a single batch axis, with its count")
    if any(map(vectors.is_nested, types.values())):
        keys["min_shape"] = (1, 1, 1)  # An empty vector of rows does not give the row length.
    size_axes, fixed = binder.operation.interface.size_axes, dict(_fixed_sizes(binder))
    passed = {axis for role, axis in size_axes.items() if role in types}
    if fixed:
        keys |= {"min_shape": fixed, "max_shape": fixed}
    if declaration.grid or any(
        _carries_its_shape(types[matrix.role]) for matrix in binder.matrices
    ):
        return keys
    if not (passed or fixed or declaration.shapes):
        raise UsageError(
            f"{binder.prototype} takes no size; declare its fixed shape, as in shapes=64x64x64"
        )
    missing = sorted(set(size_axes.values()) - passed - fixed.keys())
    if missing and not declaration.shapes:  # A single size then serves for several axes.
        keys["equal"] = "+".join([min(passed or fixed), *missing])
    return keys


def _fixed_sizes(binder: CBinder) -> Iterator[tuple[str, int]]:
    """Yield each axis whose size is part of a type, as N is in `float b[][64]`."""
    for matrix in binder.matrices:
        row = dereferenced(binder.types[matrix.role])
        if isinstance(row, CArray) and row.length:
            yield matrix.axes[-1], row.length


def _convolution_keys(binder: CBinder) -> dict[str, Any]:
    prototype, declaration, roles = binder.prototype, binder.declaration, binder.types
    if any(_is_two_dimensional(roles[array.role]) for array in binder.main_operands):
        # It has a single channel.
        return {"op": "conv2d", "order": "HW", "filter_order": "HW"}
    has_image_sizes = directions_told("pixels", roles) or directions_told("outputs", roles)
    has_sizes = has_image_sizes and directions_told("taps", roles)
    has_vectors = any(vectors.is_copied(parameter.type) for parameter in prototype.parameters)
    if not (has_sizes or has_vectors or declaration.shapes or declaration.max_shape):
        raise UsageError(
            f"{prototype} is not told the sizes of its image and its filter; declare any that are"
            " fixed, as in min_shape=taps:3 and max_shape=taps:3, or shapes=mb1ic3ih32oc8kh3"
        )
    name = prototype.name.lower()
    rank_in_name = re.search(r"([123])_?d(?![a-z])", name)
    rank = int(rank_in_name[1]) if rank_in_name else rank_told(roles)
    family = "conv_transpose" if "transpos" in name else "conv"
    keys: dict[str, Any] = {"op": f"{family}{rank}d"}
    counts = {"n": "batch", "c": "in_channels", "k": "out_channels"}
    missing = [axis for axis, role in counts.items() if role not in roles]
    if declaration.shapes:
        missing = []
    if "k" in missing and "c" not in missing:  # The convolution is depthwise.
        missing.remove("k")
        keys["filter_order"] = "OHW"
    if "n" in missing:
        keys["min_shape"] = {"n": 1}
    return keys | {"max_shape": dict.fromkeys(missing, 1) or None}


def _carries_its_shape(type: CType) -> bool:
    return bool(matrix_fields(type)) and not vectors.is_flat(type)


def _is_two_dimensional(type: CType) -> bool:
    return _carries_its_shape(type) or isinstance(dereferenced(type), Pointer | CArray)
