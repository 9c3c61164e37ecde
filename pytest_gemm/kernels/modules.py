"""Finds out which layer a torch module is, by building it at two sizes."""

import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pytest_gemm.kernels.code_reading import names_among
from pytest_gemm.kernels.constants import reached_from
from pytest_gemm.kernels.signatures import Parameter
from pytest_gemm.model.errors import UsageError
from pytest_gemm.ops.conv.axes import DEFAULTS, ConvAxes

# The constructor's names for each size.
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
# Two builds in which every size differs. Each count of outputs suits a depthwise layer.
_PROBES = ({"inputs": 6, "outputs": 12, "taps": 3}, {"inputs": 10, "outputs": 30, "taps": 5})
_ODD_NUMBER = 7  # It is in neither build, so it can be recognised among a module's attributes.


@dataclass
class Layer:
    make: Callable[..., Any]
    constructor: list[Parameter]

    @cached_property
    def _roles(self) -> dict[str, tuple[str, int | None]]:
        """The size that each parameter of the constructor takes, and any direction of it."""
        roles: dict[str, tuple[str, int | None]] = {}
        for one in self.constructor:
            index = _DIRECTIONS.get(one.name[-2:])
            name = one.name[: -2 if index else None].lower()
            size = next((size for size, names in _SIZES.items() if re.fullmatch(names, name)), None)
            if size and (size, index) not in roles.values():
                roles[one.name] = size, index
            elif not one.optional:
                raise UsageError(
                    f"no value is known for {one.name!r} in its constructor;"
                    " give it a default, or name an instance"
                )
        return roles

    def _has(self, size: str) -> bool:
        return any(ours == size for ours, _ in self._roles.values())

    def _built(self, sizes: dict[str, Any]) -> Any:
        """Parameters that `sizes` leaves out are at their defaults."""
        every, optional = (
            DEFAULTS | {"bias": True} | sizes,
            {one.name for one in self.constructor if one.optional},
        )
        values = {
            name: every[size]
            for name, (size, _) in self._roles.items()
            if size in (*sizes, "bias") or name not in optional
        }
        return self.make(**values)

    @cached_property
    def builds(self) -> list[Any]:
        """A kernel size is a number if that will do, and else a tuple."""
        for count in (0, 2, 3):
            with suppress(TypeError, IndexError, ValueError if count else TypeError):
                return [
                    self._built(one | {"taps": (one["taps"],) * count or one["taps"]})
                    for one in _PROBES
                ]
        return [self._built(one) for one in _PROBES]

    @cached_property
    def names(self) -> dict[str, str]:
        every = dict(self.builds[0].named_parameters())
        weights = [
            name for name, one in every.items() if one.ndim > 1 and sorted(one.shape)[-2] > 1
        ]
        others = [name for name in every if name not in weights]
        if len(weights) != 1 or len(others) > 1:
            raise UsageError(
                f"it is more than one product and its bias: its parameters are {', '.join(every)}"
            )
        return dict(zip(("weight", "bias"), weights + others, strict=False))

    @property
    def may_train(self) -> bool:
        """Whether training mode should give the same result, which it does not if it is random."""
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
        return [self._weight_of(one) for one in self.builds]

    @cached_property
    def _owner(self) -> Any:
        """The module that holds the weight. One of torch's own layers says what its geometry is."""
        return self.builds[0].get_submodule(self.names["weight"].rpartition(".")[0])

    @cached_property
    def is_turned(self) -> bool:
        """Whether the weight has the inputs first, as in a transposed convolution."""
        by_probe = self._weights[0][:2] == (_PROBES[0]["inputs"], _PROBES[0]["outputs"])
        return bool(getattr(self._owner, "transposed", by_probe))

    @cached_property
    def _form(self) -> ConvAxes:
        return ConvAxes(len(self._weights[0]) - 2, self.is_turned)

    def _takes_a_tuple(self, parameter: Parameter) -> bool:
        """Return whether its annotation or its default says so."""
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
    def knobs(self) -> dict[str, tuple[str, int | str | None]]:
        """The size that each parameter of the constructor takes, as `knob_values` reads it."""
        knobs: dict[str, tuple[str, int | str | None]] = dict(self._roles)
        for parameter in self.constructor:
            size, index = self._roles.get(parameter.name, ("", None))
            if size in _BY_DIRECTION and not (index or self._takes_a_tuple(parameter)):
                knobs[parameter.name] = size, self._entry_taken(parameter, size)
        return knobs

    def _entry_taken(self, parameter: Parameter, size: str) -> int | str | None:
        # One of torch's layers would take any tuple, though `forward` may read only one entry.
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
        usual = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters = [inspect.Parameter(name, usual) for name in ("input", "weight")]
        if "bias" in self.names or self._has("bias"):
            default = None if self._has("bias") else inspect.Parameter.empty
            parameters.append(inspect.Parameter("bias", usual, default=default))
        geometry = [name for name in DEFAULTS if self._has(name)] if self._form.rank else []
        parameters += [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in geometry]
        return inspect.Signature(parameters)

    @property
    def keys(self) -> dict[str, Any]:
        """Its own parameters are dense, whatever else it takes."""
        keys: dict[str, Any] = {"arrays": "torch", "layouts": {"b": "row", "bias": "row"}}
        fixed = dict(self._fixed_sizes())
        if not self._form.rank:
            keys |= {"op": "gemm", "transposed": "none" if self.is_turned else "b"}
            return keys | {"min_shape": fixed or None, "max_shape": fixed or None}
        keys["op"] = f"conv{'_transpose' * self.is_turned}{self._form.rank}d"
        most = fixed | ({"c_per_group": 1} if self._is_depthwise else {})
        return keys | {
            "scalar_geometry": False,  # `knobs` says which entries the constructor gets
            "min_shape": fixed or None,
            "max_shape": most or None,
            "equal": list(self._ties()),
            **({"paddings": self._own_padding} if self._own_padding else {}),
        }

    @cached_property
    def _own_padding(self) -> str:
        """The word for padding that follows the size of the filter."""
        path = self.names["weight"].rpartition(".")[0]
        first, second = (getattr(one.get_submodule(path), "padding", 0) for one in self.builds)
        if self._has("padding") or self.is_turned:
            return ""
        return "same" if first == "same" else "half" if first != second else ""

    @property
    def _is_depthwise(self) -> bool:
        return self._has("inputs") and not self.is_turned and self._weights[1][1] == 1

    def _fixed_sizes(self) -> Iterator[tuple[str, int]]:
        """Those that are the same in both builds, and geometry that the constructor lacks."""
        form, (first, second) = self._form, self._weights
        counts = ["k", "c"] if form.rank else ["n", "k"]
        counts = counts[::-1] if self.is_turned else counts
        groups = 1 if self._has("groups") else getattr(self._owner, "groups", 1)
        axes = [*counts, *(form.each("taps") if form.rank else ())]
        for place, axis in enumerate(axes):
            if first[place] == second[place] and not (place == 1 and self._is_depthwise):
                yield axis, first[place] * (groups if place == 1 else 1)
        for name, axes_of_it in form.parameters.items() if form.rank else ():
            value = getattr(self._owner, name, DEFAULTS[name])
            if not (
                self._has(name)
                or isinstance(value, str)
                or (name == "padding" and self._own_padding)
                or (name == "groups" and self._is_depthwise)
            ):
                each = value if isinstance(value, tuple) else (value,) * form.rank
                for at, axis in enumerate(axes_of_it):
                    yield axis, each[at // 2 if name == "padding" else at]

    def _ties(self) -> Iterator[str]:
        """One number in the constructor serves every direction."""
        fixed = dict(self._fixed_sizes())
        if self._has("inputs") and self._weights[1][self.is_turned] == _PROBES[1]["inputs"]:
            yield "c+k"
        for name, (size, index) in self.knobs.items():
            if size == "taps" and isinstance(index, int) and self._roles[name][1] is None:
                yield "+".join(axis for axis in self._form.each("taps") if axis not in fixed)
            elif isinstance(index, int) and self._roles[name][1] is None:
                yield size
