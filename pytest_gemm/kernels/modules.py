"""Finds out which linear layer or convolution a torch module is, by building it at two sizes.

The names of the constructor's parameters suggest which size each one takes. The module is built
twice, with every size different. The shapes of its two weights then show the rank, the order of
the axes, and which sizes are fixed. `module_keys.py` derives the declaration from those.
"Taps" are the sizes of the filter.
"""

import inspect
import re
from collections.abc import Callable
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
_DIRECTIONS = {"_d": -3, "_h": -2, "_w": -1}
# Every size differs between the two builds. Outputs are a multiple of inputs, for depthwise layers.
TRIAL_SIZES = ({"inputs": 6, "outputs": 12, "taps": 3}, {"inputs": 10, "outputs": 30, "taps": 5})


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
    def roles(self) -> dict[str, tuple[str, int | None]]:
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

    def takes(self, size: str) -> bool:
        return any(taken == size for taken, _ in self.roles.values())

    def built(self, sizes: dict[str, Any]) -> Any:
        """Return a module of these sizes. Other optional parameters keep their defaults."""
        every_size = DEFAULTS | {"bias": True} | sizes
        optional = {parameter.name for parameter in self.constructor if parameter.optional}
        values = {
            name: every_size[size]
            for name, (size, _) in self.roles.items()
            if size in (*sizes, "bias") or name not in optional
        }
        return self.make(**values)

    @cached_property
    def builds(self) -> list[Any]:
        """The module at each of the two sizes. Its kernel size is a number, or else a tuple."""
        with suppress(TypeError, IndexError):
            return [self.built(sizes) for sizes in TRIAL_SIZES]
        for rank in (2, 3):
            with suppress(TypeError, IndexError, ValueError):
                return [
                    self.built(sizes | {"taps": (sizes["taps"],) * rank}) for sizes in TRIAL_SIZES
                ]
        return [self.built(sizes) for sizes in TRIAL_SIZES]  # This raises the first error again.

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
        return [parameter for parameter in self.constructor if parameter.name not in self.roles]

    def weight_shape_of(self, module: Any) -> tuple[int, ...]:
        return tuple(module.get_parameter(self.names["weight"]).shape)

    @cached_property
    def weight_shapes(self) -> list[tuple[int, ...]]:
        """The shape of the weight in each build."""
        return [self.weight_shape_of(module) for module in self.builds]

    @cached_property
    def weight_owner(self) -> Any:
        """The submodule that holds the weight. A torch layer has its geometry as attributes."""
        return self.builds[0].get_submodule(self.names["weight"].rpartition(".")[0])

    @cached_property
    def is_transposed(self) -> bool:
        """Whether the weight has the inputs first, as in a transposed convolution."""
        by_probe = self.weight_shapes[0][:2] == (
            TRIAL_SIZES[0]["inputs"],
            TRIAL_SIZES[0]["outputs"],
        )
        return bool(getattr(self.weight_owner, "transposed", by_probe))

    @cached_property
    def axes(self) -> ConvAxes:
        return ConvAxes(len(self.weight_shapes[0]) - 2, self.is_transposed)

    @property
    def signature(self) -> inspect.Signature:
        """The signature of the function that stands for the module."""
        usual = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters = [inspect.Parameter(name, usual) for name in ("input", "weight")]
        if "bias" in self.names or self.takes("bias"):
            default = None if self.takes("bias") else inspect.Parameter.empty
            parameters.append(inspect.Parameter("bias", usual, default=default))
        geometry = [name for name in DEFAULTS if self.takes(name)] if self.axes.rank else []
        parameters += [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in geometry]
        if self._residual:
            default = None if self._residual.optional else inspect.Parameter.empty
            keyword = inspect.Parameter.KEYWORD_ONLY
            parameters.append(inspect.Parameter(RESIDUAL, keyword, default=default))
        return inspect.Signature(parameters)
