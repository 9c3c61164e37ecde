"""The whole numbers that a convolution may be passed one by one, as it must be in C."""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache

from pytest_gemm.ops.conv.axes import DIRECTIONS, ConvAxes
from pytest_gemm.ops.conv.shape import (
    SINGLE,
    ConvShape,
)

# For each field of `Axes`, its roles by depth, height and width.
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
    """Of parameters that are numbers. A lone letter means what the other names leave open."""
    roles, plain = dict[str, str](), {name: name.lower().replace("_", "") for name in names}
    for name, text in plain.items():
        open_ = (role for role in _PATTERNS if role not in (*taken, *roles.values()))
        role = next((one for one in open_ if re.fullmatch(_PATTERNS[one], text)), None)
        roles |= {name: role} if role and text not in "dxyz" else {}
    letters = {text: name for name, text in plain.items() if name not in roles}
    has_a_plane = "height" in (*taken, *roles.values())
    is_m_by_n = letters.keys() >= {"m", "n"} and not {"height", "width"} & {*taken, *roles.values()}
    meanings = {
        "b": ["batch"],
        "c": ["in_channels"],
        "r": ["kernel_h"],
        "s": ["kernel_w"] if "r" in letters else ["stride"],
        "p": ["out_h"] if "q" in letters else ["padding"],
        "q": ["out_w"],
        "d": ["depth"] if has_a_plane else ["dilation"],
        "g": ["groups"],
        "n": ["width", "batch"],
        **{letter: ["kernel_w"] * ("r" not in letters) + ["out_channels"] for letter in "kfm"},
        "o": ["out_channels"],
    }
    if is_m_by_n and "k" in letters:  # with no K, M is the length of a filter
        meanings["m"] = ["height"]
    for letter, wanted in meanings.items():
        role = next((one for one in wanted if one not in (*taken, *roles.values())), None)
        roles |= {letters[letter]: role} if role and letter in letters else {}
    return roles


@lru_cache(4096)
def values_by_role(shape: ConvShape) -> dict[str, int]:
    """By role. A direction that the shape lacks has one pixel."""
    values = dict(zip(COUNTS, (shape.n, shape.c, shape.k), strict=True))
    every = (SINGLE, SINGLE, *shape.directions)[-len(DIRECTIONS) :]
    for field, roles in _BY_DIRECTION.items():
        if shape.axes.transposed:
            field = {"pixels": "outputs", "outputs": "pixels"}.get(field, field)
        values |= {role: getattr(one, field) for role, one in zip(roles, every, strict=True)}
    return values


def rank_told(roles: Collection[str]) -> int:
    told = [any(one[axis] in roles for one in _BY_DIRECTION.values()) for axis in range(3)]
    return 3 if told[0] else 2 if told[1] else 1


def parameters_among(roles: Collection[str]) -> list[str]:
    """Those of PyTorch's that these roles give, one direction at a time."""
    fields = {"stride": "stride", "padding": "before", "dilation": "dilation"}
    return [name for name, field in fields.items() if directions_told(field, roles)]


def told_in_part(form: ConvAxes, roles: Collection[str]) -> list[str]:
    """The fields for which one number has to serve every direction."""
    fields = (one for one in _BY_DIRECTION if one != "outputs")
    return [field for field in fields if 0 < directions_told(field, roles) < form.rank]


def directions_told(field: str, roles: Collection[str]) -> int:
    return sum(role in roles for role in _BY_DIRECTION[field])
