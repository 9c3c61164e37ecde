"""What a compiled convolution takes, going by the sizes that it is told."""

import re
from collections.abc import Collection
from typing import Any

from pytest_gemm.kernels.native import vectors
from pytest_gemm.kernels.native.prototype import Prototype
from pytest_gemm.model.declaration import Declaration
from pytest_gemm.model.errors import UsageError
from pytest_gemm.ops.conv.sizes import directions_told, rank_told


def keys_of_a_convolution(
    prototype: Prototype, declaration: Declaration, roles: Collection[str], is_by_rows: bool
) -> dict[str, Any]:
    """`is_by_rows` says that its arrays are matrices, and so single planes."""
    if is_by_rows:
        return {"op": "conv2d", "order": "HW", "filter_order": "HW"}
    is_sized = directions_told("pixels", roles) or directions_told("outputs", roles)
    has_vectors = any(vectors.is_copied(one.type) for one in prototype.parameters)
    is_limited = declaration.shapes or declaration.max_shape
    if not (is_limited or has_vectors or (is_sized and directions_told("taps", roles))):
        raise UsageError(
            f"{prototype} is not told the sizes of its image and its filter; declare any that are"
            " fixed, as in min_shape=taps:3 and max_shape=taps:3, or shapes=mb1ic3ih32oc8kh3"
        )
    name = prototype.name.lower()
    in_its_name = re.search(r"([123])_?d(?![a-z])", name)
    rank = int(in_its_name[1]) if in_its_name else rank_told(roles)
    keys: dict[str, Any] = {"op": f"conv{'_transpose' * ('transpos' in name)}{rank}d"}
    counts = {"n": "batch", "c": "in_channels", "k": "out_channels"}
    untold = [] if declaration.shapes else [x for x, role in counts.items() if role not in roles]
    if "k" in untold and "c" not in untold:  # each channel has a filter of its own
        untold.remove("k")
        keys["filter_order"] = "OHW"
    if "n" in untold:
        keys["min_shape"] = {"n": 1}
    return keys | {"max_shape": dict.fromkeys(untold, 1) or None}
