"""The integers that a convolution kernel may take one by one, as it must in C."""

import re
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache

from pytest_gemm.ops.conv.axes import DIRECTIONS, ConvAxes
from pytest_gemm.ops.conv.shape import SINGLE, ConvShape

# For each field of `Direction`, its roles along the depth, the height and the width.
_BY_DIRECTION = {
    "pixels": ("depth", "height", "width"),
    **{
        field: tuple(f"{word}_{letter}" for letter in "dhw")
        for field, word in (
            ("taps", "kernel"),
            ("outputs", "out"),
            ("stride", "stride"),
            ("before", "pad"),
            ("dilation", "dilation"),
        )
    },
}
COUNTS = ("batch", "in_channels", "out_channels")
ROLES = (*COUNTS, *(role for roles in _BY_DIRECTION.values() for role in roles))

# Names are matched in lower case, without underscores.
_IN, _OUT = "in|input|image|img|signal|src|i|x", "out|output|dst|o|y"
_CHANNELS = "c|ch|chan|chans|channel|channels|planes|maps|features"
_WORDS = {
    "pixels": f"{_IN}|",
    "taps": "k|ker|kern|kernel|f|filt|filter|mask|weight|w",
    "outputs": _OUT,
    "stride": "s|stride",
    "before": "p|pad|padding",
    "dilation": "d|dil|dilation",
}
_DIRECTIONS = ("d|depth|z", "h|height|rows|y", "w|width|cols|columns|x|l|len|length|size|sz|dim")
_PATTERNS = {
    "batch": "batch|batchsize|batches|n(um)?(batch|batches|images)|mb|bs",
    "in_channels": f"(n|num)?(({_IN})({_CHANNELS})|({_CHANNELS})({_IN})|ch|chans|channels)",
    "out_channels": f"(n|num)?(({_OUT})({_CHANNELS})|({_CHANNELS})({_OUT})|filters|kernels)|nf",
    **{
        role: f"({_WORDS[field]})({direction})|({direction})({_WORDS[field]})"
        for field, roles in _BY_DIRECTION.items()
        for role, direction in zip(roles, _DIRECTIONS, strict=True)
    },
}
_PATTERNS["width"] += "|seqlen|seqlength|t"
_PATTERNS["kernel_w"] += "|ks|(n|num)?taps|kernel"


def roles_by_name(names: Sequence[str], taken: Collection[str]) -> dict[str, str]:
    """Return the roles of numeric parameters. A single letter means what longer names leave open.

    `taken` has the roles that other parameters of the kernel already have.
    """
    roles, used = dict[str, str](), set(taken)

    def assign(name: str, candidates: Iterable[str]) -> None:
        if role := next((role for role in candidates if role not in used), None):
            roles[name] = role
            used.add(role)

    spellings = {name: name.lower().replace("_", "") for name in names}
    for name, text in spellings.items():
        if text not in "dxyz":  # These letters are too ambiguous to name a direction.
            assign(name, (role for role in _PATTERNS if re.fullmatch(_PATTERNS[role], text)))
    unassigned = {text: name for name, text in spellings.items() if name not in roles}
    for letter, candidates in _meanings_of_letters(unassigned, used).items():
        if letter in unassigned:
            assign(unassigned[letter], candidates)
    return roles


def _meanings_of_letters(letters: Collection[str], used: Collection[str]) -> dict[str, list[str]]:
    """Return the roles that each letter may have beside the others, with the likeliest first."""
    has_cudnn_filter = "r" in letters  # cuDNN's filters are R×S, and its outputs are P×Q.
    taps_or_filters = ["out_channels"] if has_cudnn_filter else ["kernel_w", "out_channels"]
    # An M×N image with a K×K filter. Without a K, M is the length of a filter.
    is_m_by_n = {"m", "n", "k"} <= set(letters) and {"height", "width"}.isdisjoint(used)
    return {
        "b": ["batch"],
        "c": ["in_channels"],
        "r": ["kernel_h"],
        "s": ["kernel_w"] if has_cudnn_filter else ["stride"],
        "p": ["out_h"] if "q" in letters else ["padding"],
        "q": ["out_w"],
        "d": ["depth"] if "height" in used else ["dilation"],
        "g": ["groups"],
        "n": ["width", "batch"],
        "k": taps_or_filters,
        "f": taps_or_filters,
        "m": ["height"] if is_m_by_n else taps_or_filters,
        "o": ["out_channels"],
    }


@lru_cache(4096)
def values_by_role(shape: ConvShape) -> dict[str, int]:
    """Return the value for each of `ROLES`. A direction that the shape lacks has one pixel."""
    values = dict(zip(COUNTS, (shape.n, shape.c, shape.k), strict=True))
    directions = (SINGLE, SINGLE, *shape.directions)[-len(DIRECTIONS) :]
    for field, roles in _BY_DIRECTION.items():
        if shape.axes.transposed:
            field = {"pixels": "outputs", "outputs": "pixels"}.get(field, field)
        values |= {
            role: getattr(direction, field)
            for role, direction in zip(roles, directions, strict=True)
        }
    return values


def rank_told(roles: Collection[str]) -> int:
    """Return the rank of the convolution that a kernel with these parameters computes."""
    has_depth, has_height = (
        any(by_axis[axis] in roles for by_axis in _BY_DIRECTION.values()) for axis in range(2)
    )
    return 3 if has_depth else 2 if has_height else 1


def parameters_among(roles: Collection[str]) -> list[str]:
    """Return those of PyTorch's parameters that these roles give one direction at a time."""
    fields = {"stride": "stride", "padding": "before", "dilation": "dilation"}
    return [name for name, field in fields.items() if directions_told(field, roles)]


def fields_with_one_value(axes: ConvAxes, roles: Collection[str]) -> list[str]:
    """Return the fields that have too few parameters for each direction to have its own."""
    fields = (field for field in _BY_DIRECTION if field != "outputs")
    return [field for field in fields if 0 < directions_told(field, roles) < axes.rank]


def directions_told(field: str, roles: Collection[str]) -> int:
    """Return the number of directions for which a kernel has a parameter of this field."""
    return sum(role in roles for role in _BY_DIRECTION[field])
