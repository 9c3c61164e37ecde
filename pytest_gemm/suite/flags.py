"""The optional parameters whose meaning is well known, and the other values to try for each."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from pytest_gemm.cases.plan import Plan
from pytest_gemm.kernels.code_reading import Hints
from pytest_gemm.kernels.kernel import Description
from pytest_gemm.kernels.signatures import Parameter
from pytest_gemm.model.activations import ACTIVATIONS, LEAKY, RELU, leak_in
from pytest_gemm.model.case import FIRST, OUTPUT, SECOND
from pytest_gemm.model.keywords import ReluFunction, spell_keywords
from pytest_gemm.model.variant import Variant, Varies

# Each pattern matches a parameter's name in lower case, without its underscores.
_TRANSPOSE = "(?:trans(?:posed?)?|adj(?:oint)?|t)"
_OPERANDS = {FIRST: "a|x|lhs|left|input|mat1", SECOND: "b|y|w|weights?|rhs|right|other|mat2"}
_ACTIVATION = "(?:fused?|with|use|apply)?(?:act|activation|nonlinearity|epilogue)(?:fn|func|type)?"
_SWITCHED_ON = "(?:fused?|with|use|apply|do|has)?(.+)"
_ACCUMULATE = "accumulate|accum|addto(?:c|out|output)?"
_SPLITS = "splitk|k?splits|n(?:um)?k?splits"
_THREADS = "(?:num|n)?(?:threads|workers|jobs)"
_BLOCK = "(?:block|tile|chunk)(?:size)?[mnk]?(?:size)?|b[mnks]"
_STEPS = "unroll(?:factor)?|n(?:um)?(?:stages|warps)|group(?:size)?m"
_SPEED = (
    "(?:use|enable|allow)?(?:parallel|(?:multi)?threaded|fast(?:path)?|vectori[sz]ed?|simd|tiled"
    "|blocked|persistent|deterministic|swizzle|autotune|cached?|blas|numba|triton|tensorcores?|tma)"
)
_ALGORITHM = "method|algo|algorithm|impl|implementation|strategy|variant"
_NORMWISE = "strassen|winograd|fft"
_MOST_ALGORITHMS = 8
_ODD_SPLITS = 3

_GELUS = ("gelu", "gelu_tanh", "gelu_sigmoid")
_OTHER_NAMES = {
    "swish": "silu",
    "quickgelu": "gelu_sigmoid",
    **dict.fromkeys(("gelunew", "geluapprox", "gelufast", "fastgelu"), "gelu_tanh"),
    **dict.fromkeys(("squaredrelu", "relusquared"), "relu2"),
    **dict.fromkeys(("leaky", "lrelu"), LEAKY),
}
_NAMES = {name.replace("_", ""): name for name in ACTIVATIONS} | _OTHER_NAMES
_NO_ACTIVATION = ("", "none", "identity", "linear")
_USUAL_SLOPES = (0.1, 0.2)


def flag_variants(plan: Plan, described: Description) -> Iterator[Variant]:
    """Yield a variant for each other value of a well-known flag that every call leaves alone."""
    idle = [
        parameter
        for parameter in described.parameters or ()
        if parameter.name in plan.binding.untried and parameter.default is not ...
    ]
    operands = plan.operation.operands
    if operands[FIRST].axes and not (
        operands.encoded or operands.fixed
    ):  # They are plain matrices.
        yield from _transpositions(plan, idle)
    for parameter in idle:
        yield from _activations(plan, parameter, described.hints)
        yield from _accumulation(plan, parameter)
        yield from _tunings(plan, parameter, described.hints)


def _variant(
    plan: Plan,
    values: Mapping[Parameter, object],
    meanings: Sequence[str] = ("",),
    *,
    is_a_guess: bool = False,
    varies: Varies = Varies.FLAG,
) -> Variant:
    changed = {parameter.name: value for parameter, value in values.items()}
    defaults = {parameter.name: parameter.default for parameter in values}
    return Variant(
        varies,
        spell_keywords({**plan.declaration.keywords, **defaults}),
        label=spell_keywords(changed).partition("=")[2],
        keywords=tuple(changed.items()),
        meanings=tuple(meanings),
        is_a_guess=is_a_guess,
    )


def _bare(name: str) -> str:
    return re.sub("[_-]", "", name).lower()


def _switched(default: object) -> object | None:
    """Return the other value of a switch, or None if this default is not that of a switch."""
    if default is None or isinstance(default, bool):
        return not default
    others: dict[object, object] = {0: 1, 1: 0, "N": "T", "T": "N", "n": "t", "t": "n"}
    return None if isinstance(default, float) else others.get(default)


def _is_a_transpose_switch(parameter: Parameter, operand_names: str) -> bool:
    if parameter.default is None:  # `bt=None` and `b_transposed=None` may well be arrays
        pattern = f"trans(?:pose)?(?:{operand_names})"
    else:
        pattern = (
            f"(?:is)?(?:{_TRANSPOSE}(?:{operand_names})|(?:{operand_names})(?:is)?{_TRANSPOSE})"
        )
    has_two_values = _switched(parameter.default) is not None
    return has_two_values and bool(re.fullmatch(pattern, _bare(parameter.name)))


def _transpositions(plan: Plan, idle: Sequence[Parameter]) -> Iterator[Variant]:
    switches = {
        role: parameter
        for role, names in _OPERANDS.items()
        for parameter in idle
        if _is_a_transpose_switch(parameter, names)
    }
    both = [set(switches)] if len(switches) > 1 else []
    for roles in [*({role} for role in switches), *both]:
        values = {switches[role]: _switched(switches[role].default) for role in sorted(roles)}
        transposed = sorted(roles ^ set(plan.declaration.transposed or ()))
        yield _variant(plan, values, [f"transposed={','.join(transposed) or 'none'}"])


def _activations(plan: Plan, parameter: Parameter, hints: Hints) -> Iterator[Variant]:
    name, default = _bare(parameter.name), parameter.default
    slopes = [*hints.fractions, *_USUAL_SLOPES]
    switched_on, is_read = (
        re.fullmatch(_SWITCHED_ON, name),
        parameter.name not in hints.unread_parameters,
    )
    if isinstance(default, bool) and switched_on and switched_on[1] in _NAMES:
        meanings = ["activation=none"] if default else _meanings(switched_on[1], slopes)
        yield _variant(plan, {parameter: not default}, meanings)
    elif not re.fullmatch(_ACTIVATION, name):
        return
    elif isinstance(default, bool):
        every = [meaning for known in ACTIVATIONS for meaning in _meanings(known, slopes)]
        meanings = ["activation=none"] if default else list(dict.fromkeys(every))
        yield _variant(plan, {parameter: not default}, meanings, is_a_guess=is_read)
    elif default is None or isinstance(default, str):
        yield from _named_activations(plan, parameter, hints, slopes)


def _named_activations(
    plan: Plan, parameter: Parameter, hints: Hints, slopes: Sequence[float]
) -> Iterator[Variant]:
    """Try the names that the kernel's code has, since many kernels ignore any other name."""
    words = [*hints.words, *re.findall(r"'(\w+)'", parameter.annotation)]
    others = [word for word in dict.fromkeys(words) if word != parameter.default]
    names = [word for word in others if _bare(word) in _NAMES]
    for word in names:
        yield _variant(plan, {parameter: word}, _meanings(word, slopes))
    if _bare(str(parameter.default)) in _NAMES:
        for word in (word for word in others if word.lower() in _NO_ACTIVATION):
            yield _variant(plan, {parameter: word}, ["activation=none"])
    elif not names and parameter.name in hints.unread_parameters:
        yield _variant(plan, {parameter: RELU}, [f"activation={RELU}"])
    elif not names:
        for value in (RELU, ReluFunction()):
            yield _variant(plan, {parameter: value}, [f"activation={RELU}"], is_a_guess=True)


def _meanings(word: str, slopes: Sequence[float]) -> list[str]:
    """Return the declarations that the name of an activation may stand for."""
    name = _NAMES[_bare(word)]
    if name == LEAKY:
        names = [name, *filter(leak_in, (f"{LEAKY}:{slope}" for slope in slopes))]
    else:
        names = [name, *(other for other in _GELUS if name in _GELUS and other != name)]
    return [f"activation={name}" for name in names]


def _accumulation(plan: Plan, parameter: Parameter) -> Iterator[Variant]:
    has_only_an_output = OUTPUT in plan.roles and "beta" not in plan.roles
    is_a_switch = isinstance(parameter.default, bool)
    if has_only_an_output and is_a_switch and re.fullmatch(_ACCUMULATE, _bare(parameter.name)):
        result = "overwrites" if parameter.default else "accumulates"
        yield _variant(plan, {parameter: not parameter.default}, [f"result={result}"])


def _tunings(plan: Plan, parameter: Parameter, hints: Hints) -> Iterator[Variant]:
    name, default = _bare(parameter.name), parameter.default
    size = default if type(default) is int and default > 0 else 0
    tuning = partial(_variant, plan, varies=Varies.TUNING)
    if re.fullmatch(f"{_SPLITS}|{_THREADS}|{_STEPS}", name) and (size or default is None):
        yield tuning({parameter: 2 * size or 2}, is_a_guess=not size)
        if re.fullmatch(_SPLITS, name) and size != _ODD_SPLITS:
            yield tuning({parameter: _ODD_SPLITS}, is_a_guess=not size)
    elif re.fullmatch(_BLOCK, name) and (size or default is None):
        yield tuning({parameter: size // 2 if size >= 32 else 2 * size or 16}, is_a_guess=not size)
    elif re.fullmatch(_SPEED, name) and isinstance(default, bool):
        yield tuning({parameter: not default})
    elif re.fullmatch(_ALGORITHM, name) and isinstance(default, str):
        words = [word for word in hints.words if word != default and len(word) > 2]
        for word in words[:_MOST_ALGORITHMS]:
            meaning = "accuracy=normwise" if re.search(_NORMWISE, word.lower()) else ""
            yield tuning({parameter: word}, [meaning], is_a_guess=True)
