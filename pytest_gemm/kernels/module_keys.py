"""Derives a torch module's declaration from the shapes of its weight in two builds."""

from collections.abc import Iterator
from typing import Any

from pytest_gemm.kernels.module_sizes import SizeParameters
from pytest_gemm.kernels.modules import TRIAL_SIZES, Layer
from pytest_gemm.ops.conv.axes import DEFAULTS


def keys_of(layer: Layer, size_parameters: SizeParameters) -> dict[str, Any]:
    """Return the module's declaration. Its weight and bias are always dense."""
    keys: dict[str, Any] = {"arrays": "torch", "layouts": {"b": "row", "bias": "row"}}
    fixed = dict(_fixed_sizes(layer))
    if not layer.axes.rank:
        keys |= {"op": "gemm", "transposed": "none" if layer.is_transposed else "b"}
        return keys | {"min_shape": fixed or None, "max_shape": fixed or None}
    family = "conv_transpose" if layer.is_transposed else "conv"
    keys["op"] = f"{family}{layer.axes.rank}d"
    most = fixed | ({"c_per_group": 1} if _is_depthwise(layer) else {})
    return keys | {
        "scalar_geometry": False,  # `size_parameters` picks the entries for the constructor.
        "min_shape": fixed or None,
        "max_shape": most or None,
        "equal": list(_ties(layer, size_parameters)),
        **({"paddings": _padding_word(layer)} if _padding_word(layer) else {}),
    }


def _padding_word(layer: Layer) -> str:
    """Return `same` or `half`, if the module derives its padding from the filter's size."""
    path = layer.names["weight"].rpartition(".")[0]
    first, second = (getattr(module.get_submodule(path), "padding", 0) for module in layer.builds)
    if layer.takes("padding") or layer.is_transposed:
        return ""
    if first == "same":
        return "same"
    return "half" if first != second else ""


def _is_depthwise(layer: Layer) -> bool:
    return layer.takes("inputs") and not layer.is_transposed and layer.weight_shapes[1][1] == 1


def _fixed_sizes(layer: Layer) -> Iterator[tuple[str, int]]:
    """Yield each axis that no parameter of the constructor changes, with its size."""
    form, (first, second) = layer.axes, layer.weight_shapes
    channels = ["k", "c"] if form.rank else ["n", "k"]
    if layer.is_transposed:
        channels.reverse()
    groups = 1 if layer.takes("groups") else getattr(layer.weight_owner, "groups", 1)
    axes = [*channels, *(form.each("taps") if form.rank else ())]
    for place, axis in enumerate(axes):
        is_per_group = place == 1
        if first[place] == second[place] and not (is_per_group and _is_depthwise(layer)):
            yield axis, first[place] * (groups if is_per_group else 1)
    if form.rank:
        yield from _fixed_geometry(layer)


def _fixed_geometry(layer: Layer) -> Iterator[tuple[str, int]]:
    for name, axes in layer.axes.parameters.items():
        value = getattr(layer.weight_owner, name, DEFAULTS[name])
        follows_another_size = (
            isinstance(value, str)
            or (name == "padding" and _padding_word(layer))
            or (name == "groups" and _is_depthwise(layer))
        )
        if layer.takes(name) or follows_another_size:
            continue
        by_direction = value if isinstance(value, tuple) else (value,) * layer.axes.rank
        axes_per_direction = 2 if name == "padding" else 1
        for place, axis in enumerate(axes):
            yield axis, by_direction[place // axes_per_direction]


def _ties(layer: Layer, size_parameters: SizeParameters) -> Iterator[str]:
    """Yield the entries of the `equal` key: the axes that share one constructor argument."""
    fixed = dict(_fixed_sizes(layer))
    outputs = layer.weight_shapes[1][1 if layer.is_transposed else 0]
    if layer.takes("inputs") and outputs == TRIAL_SIZES[1]["inputs"]:
        yield "c+k"
    for name, (size, index) in size_parameters.items():
        serves_every_direction = isinstance(index, int) and layer.roles[name][1] is None
        if serves_every_direction and size == "taps":
            yield "+".join(axis for axis in layer.axes.each("taps") if axis not in fixed)
        elif serves_every_direction:
            yield size
