"""Finds out which linear layer or convolution a torch module is, by building it at two sizes.

The names of the constructor's parameters suggest which size each one takes. The module is built
twice, with every size different. The shapes of its two weights then show the rank, the order of
the axes, and which sizes are fixed. `Layer.keys` is the declaration that follows from those.
"Taps" are the sizes of the filter.
"""

import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pytest_gemm.kernels.code_reading import names_among
from pytest_gemm.kernels.constants import reached_from
from pytest_gemm.kernels.signatures import Parameter, parameters_of
from pytest_gemm.model.errors import UsageError
from pytest_gemm.ops.conv.axes import DEFAULTS, ConvAxes
from pytest_gemm.ops.epilogue import RESIDUAL

# The names that constructors use for each size.
_SIZES = {
    "inputs": r"(in|input)_?(features|channels|size|dim|planes|ch)|[dcn]_?in|channels|dim|k",
    "outputs": r"(out|output|hidden)_?(features|channels|size|dim|planes|ch)|[dcn]_?out|n",
    "taps": r"(kernel|filter)_size|kernel|ksize",
    "bias": r"(use_|has_|with_)?bias",
    **{name: name for name in DEFAULTS},
}
_RANDOM = re.compile("drop|rand|noise|bernoulli|normal_?$|uniform|rrelu")
_TO_A_TUPLE = re.compile(r"_?(to_|as_|make_)?(pair|triple|[n23]?tuple)|isinstance")
_DIRECTIONS = {"_d": -3, "_h": -2, "_w": -1}
_BY_DIRECTION = ("taps", "stride", "padding", "dilation", "output_padding")
# Every size differs between the two builds. Outputs are a multiple of inputs, for depthwise layers.
_PROBES = ({"inputs": 6, "outputs": 12, "taps": 3}, {"inputs": 10, "outputs": 30, "taps": 5})
_ODD_NUMBER = 7  # It is in neither build, so it can be recognised among a module's attributes.


def _is_a_weight(tensor: Any) -> bool:
    """Return whether a tensor has two axes longer than 1, which a bias does not."""
    return bool(tensor.ndim > 1 and sorted(tensor.shape)[-2] > 1)


@dataclass
class Layer:
    """A torch module, with what can be learned of it by building it."""

    make: Callable[..., Any]
    constructor: list[Parameter]

    @cached_property
    def _forward(self) -> list[Parameter]:
        return parameters_of(self.builds[0].forward) or []

    @cached_property
    def _residual(self) -> Parameter | None:
        """The parameter of `forward` that takes a residual, if one follows the input."""
        named = (parameter for parameter in self._forward[1:] if parameter.name == RESIDUAL)
        residual = next(named, None)
        if residual is None or not residual.by_keyword:
            return None
        is_a_switch = residual.optional and residual.default is not None  # as in `residual=False`
        return None if is_a_switch else residual

    @property
    def forward_options(self) -> list[Parameter]:
        """The optional parameters of `forward`, other than a residual."""
        optional = (parameter for parameter in self._forward if parameter.optional)
        return [parameter for parameter in optional if parameter != self._residual]

    @property
    def has_a_weight(self) -> bool:
        """Whether the module holds one factor itself, and `forward` takes the other."""
        tensors = list(self.builds[0].parameters())
        required = (parameter for parameter in self._forward if not parameter.optional)
        inputs = [parameter.name for parameter in required if parameter != self._residual]
        if len(inputs) > 1 and any(map(_is_a_weight, tensors)):
            raise UsageError(
                f"the module has a weight, and its forward also requires {inputs[1]!r};"
                f" only the input and a tensor named {RESIDUAL!r} can be passed to it"
            )
        return len(inputs) == 1 and bool(tensors)

    @cached_property
    def _roles(self) -> dict[str, tuple[str, int | None]]:
        """The size that each constructor parameter takes, with its direction if it has one."""
        roles: dict[str, tuple[str, int | None]] = {}
        for parameter in self.constructor:
            index = _DIRECTIONS.get(parameter.name[-2:])
            name = parameter.name[: -2 if index else None].lower()
            size = next((size for size, names in _SIZES.items() if re.fullmatch(names, name)), None)
            if size and (size, index) not in roles.values():
                roles[parameter.name] = size, index
            elif not parameter.optional:
                raise UsageError(
                    f"no value is known for {parameter.name!r} in its constructor;"
                    " give it a default, or name an instance"
                )
        return roles

    def _has(self, size: str) -> bool:
        return any(taken == size for taken, _ in self._roles.values())

    def _built(self, sizes: dict[str, Any]) -> Any:
        """Return a module of these sizes. Other optional parameters keep their defaults."""
        every_size = DEFAULTS | {"bias": True} | sizes
        optional = {parameter.name for parameter in self.constructor if parameter.optional}
        values = {
            name: every_size[size]
            for name, (size, _) in self._roles.items()
            if size in (*sizes, "bias") or name not in optional
        }
        return self.make(**values)

    @cached_property
    def builds(self) -> list[Any]:
        """The module at each of the two sizes. Its kernel size is a number, or else a tuple."""
        with suppress(TypeError, IndexError):
            return [self._built(sizes) for sizes in _PROBES]
        for rank in (2, 3):
            with suppress(TypeError, IndexError, ValueError):
                return [self._built(sizes | {"taps": (sizes["taps"],) * rank}) for sizes in _PROBES]
        return [self._built(sizes) for sizes in _PROBES]  # This raises the first error again.

    @cached_property
    def names(self) -> dict[str, str]:
        """The module's own names for its weight and for any bias."""
        tensors = dict(self.builds[0].named_parameters())
        weights = [name for name, tensor in tensors.items() if _is_a_weight(tensor)]
        others = [name for name in tensors if name not in weights]
        if len(weights) != 1 or len(others) > 1:
            raise UsageError(
                "a module can be checked only if it has one weight and at most one bias,"
                f" but its parameters are {', '.join(tensors)}"
            )
        return dict(zip(("weight", "bias"), weights + others, strict=False))

    @property
    def may_train(self) -> bool:
        """Whether training mode gives the same result. It does not with dropout or noise."""
        for module in self.builds[0].modules():
            names = names_among(reached_from(type(module).forward))
            names -= dict(module.named_children()).keys()
            if getattr(module, "p", None) != 0 and any(map(_RANDOM.search, names)):
                return False
        return True

    @property
    def unsized(self) -> list[Parameter]:
        """The parameters of its constructor that take no size, and so keep their defaults."""
        return [parameter for parameter in self.constructor if parameter.name not in self._roles]

    def _weight_of(self, module: Any) -> tuple[int, ...]:
        return tuple(module.get_parameter(self.names["weight"]).shape)

    @cached_property
    def _weights(self) -> list[tuple[int, ...]]:
        """The shape of the weight in each build."""
        return [self._weight_of(module) for module in self.builds]

    @cached_property
    def _owner(self) -> Any:
        """The submodule that holds the weight. A torch layer has its geometry as attributes."""
        return self.builds[0].get_submodule(self.names["weight"].rpartition(".")[0])

    @cached_property
    def is_transposed(self) -> bool:
        """Whether the weight has the inputs first, as in a transposed convolution."""
        by_probe = self._weights[0][:2] == (_PROBES[0]["inputs"], _PROBES[0]["outputs"])
        return bool(getattr(self._owner, "transposed", by_probe))

    @cached_property
    def _form(self) -> ConvAxes:
        return ConvAxes(len(self._weights[0]) - 2, self.is_transposed)

    def _takes_a_tuple(self, parameter: Parameter) -> bool:
        """Return whether a parameter's annotation or default shows that it takes a tuple."""
        has_one_by_default = parameter.optional and parameter.default is ...
        words = ("tuple", "list", "size_", "sequence")
        return has_one_by_default or any(word in parameter.annotation.lower() for word in words)

    def _builds_with_a_tuple(self, size: str) -> bool:
        taps = (4, 2, 3)[: self._form.rank]
        with suppress(Exception):
            if size == "taps":
                return self._weight_of(self._built(_PROBES[0] | {size: taps}))[2:] == taps
            return self._expands_to_a_tuple(size)
        return False

    def _builds_with_a_number(self) -> bool:
        with suppress(Exception):
            return self._weight_of(self._built(_PROBES[0])) == self._weights[0]
        return False

    def _expands_to_a_tuple(self, size: str) -> bool:
        """Return whether the constructor keeps a number only as a tuple, and keeps a tuple too."""

        def kept(value: object) -> list[object]:
            modules = self._built(_PROBES[0] | {size: value}).modules()
            attributes = (held for module in modules for held in vars(module).values())
            return [held for held in attributes if isinstance(held, int | tuple)]

        unequal = (_ODD_NUMBER, 2, 1)[: self._form.rank]
        of_a_number = kept(_ODD_NUMBER)
        is_expanded = (_ODD_NUMBER,) * len(unequal) in of_a_number
        return is_expanded and _ODD_NUMBER not in of_a_number and unequal in kept(unequal)

    @cached_property
    def size_parameters(self) -> dict[str, tuple[str, int | str | None]]:
        """The size that each constructor parameter takes, as `constructor_arguments` reads it."""
        size_parameters: dict[str, tuple[str, int | str | None]] = dict(self._roles)
        for parameter in self.constructor:
            size, index = self._roles.get(parameter.name, ("", None))
            if size in _BY_DIRECTION and not (index or self._takes_a_tuple(parameter)):
                size_parameters[parameter.name] = size, self._entry_taken(parameter, size)
        return size_parameters

    def _entry_taken(self, parameter: Parameter, size: str) -> int | str | None:
        """Return which entry of a size a parameter takes: an index, None for all, or "either"."""
        # A torch layer inside would accept any tuple, though `forward` may read only one entry.
        names = names_among(reached_from(type(self.builds[0]).__init__))
        expands_them = any(map(_TO_A_TUPLE.fullmatch, names))
        is_open = expands_them or (size == "taps" and not parameter.annotation)
        if is_open and self._builds_with_a_tuple(size):
            return "either" if self._builds_with_a_number() else None
        by_axis = enumerate(zip(*(shape[2:] for shape in self._weights), strict=True))
        varying = [axis for axis, (first, second) in by_axis if first != second]
        return varying[0] if size == "taps" and varying else 0

    @property
    def signature(self) -> inspect.Signature:
        """The signature of the function that stands for the module."""
        usual = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters = [inspect.Parameter(name, usual) for name in ("input", "weight")]
        if "bias" in self.names or self._has("bias"):
            default = None if self._has("bias") else inspect.Parameter.empty
            parameters.append(inspect.Parameter("bias", usual, default=default))
        geometry = [name for name in DEFAULTS if self._has(name)] if self._form.rank else []
        parameters += [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in geometry]
        if self._residual:
            default = None if self._residual.optional else inspect.Parameter.empty
            keyword = inspect.Parameter.KEYWORD_ONLY
            parameters.append(inspect.Parameter(RESIDUAL, keyword, default=default))
        return inspect.Signature(parameters)

    @property
    def keys(self) -> dict[str, Any]:
        """The module's declaration. Its weight and bias are always dense."""
        keys: dict[str, Any] = {"arrays": "torch", "layouts": {"b": "row", "bias": "row"}}
        fixed = dict(self._fixed_sizes())
        if not self._form.rank:
            keys |= {"op": "gemm", "transposed": "none" if self.is_transposed else "b"}
            return keys | {"min_shape": fixed or None, "max_shape": fixed or None}
        family = "conv_transpose" if self.is_transposed else "conv"
        keys["op"] = f"{family}{self._form.rank}d"
        most = fixed | ({"c_per_group": 1} if self._is_depthwise else {})
        return keys | {
            "scalar_geometry": False,  # `size_parameters` picks the entries for the constructor.
            "min_shape": fixed or None,
            "max_shape": most or None,
            "equal": list(self._ties()),
            **({"paddings": self._padding_word} if self._padding_word else {}),
        }

    @cached_property
    def _padding_word(self) -> str:
        """`same` or `half`, if the module derives its padding from the filter's size."""
        path = self.names["weight"].rpartition(".")[0]
        first, second = (
            getattr(module.get_submodule(path), "padding", 0) for module in self.builds
        )
        if self._has("padding") or self.is_transposed:
            return ""
        if first == "same":
            return "same"
        return "half" if first != second else ""

    @property
    def _is_depthwise(self) -> bool:
        return self._has("inputs") and not self.is_transposed and self._weights[1][1] == 1

    def _fixed_sizes(self) -> Iterator[tuple[str, int]]:
        """Yield each axis that no parameter of the constructor changes, with its size."""
        form, (first, second) = self._form, self._weights
        channels = ["k", "c"] if form.rank else ["n", "k"]
        if self.is_transposed:
            channels.reverse()
        groups = 1 if self._has("groups") else getattr(self._owner, "groups", 1)
        axes = [*channels, *(form.each("taps") if form.rank else ())]
        for place, axis in enumerate(axes):
            is_per_group = place == 1
            if first[place] == second[place] and not (is_per_group and self._is_depthwise):
                yield axis, first[place] * (groups if is_per_group else 1)
        if form.rank:
            yield from self._fixed_geometry()

    def _fixed_geometry(self) -> Iterator[tuple[str, int]]:
        for name, axes in self._form.parameters.items():
            value = getattr(self._owner, name, DEFAULTS[name])
            follows_another_size = (
                isinstance(value, str)
                or (name == "padding" and self._padding_word)
                or (name == "groups" and self._is_depthwise)
            )
            if self._has(name) or follows_another_size:
                continue
            by_direction = value if isinstance(value, tuple) else (value,) * self._form.rank
            axes_per_direction = 2 if name == "padding" else 1
            for place, axis in enumerate(axes):
                yield axis, by_direction[place // axes_per_direction]

    def _ties(self) -> Iterator[str]:
        """Yield the entries of the `equal` key: the axes that share one constructor argument."""
        fixed = dict(self._fixed_sizes())
        outputs = self._weights[1][1 if self.is_transposed else 0]
        if self._has("inputs") and outputs == _PROBES[1]["inputs"]:
            yield "c+k"
        for name, (size, index) in self.size_parameters.items():
            serves_every_direction = isinstance(index, int) and self._roles[name][1] is None
            if serves_every_direction and size == "taps":
                yield "+".join(axis for axis in self._form.each("taps") if axis not in fixed)
            elif serves_every_direction:
                yield size
