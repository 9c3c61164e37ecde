"""Recognises optional parameters with a well-known meaning, and lists other values to try.

The full tests leave a parameter such as `trans_b=False` or `split_k=1` at its default. This module
finds such parameters by name, and makes a `Variant` of each other value. A variant's *meanings* are
the declarations that say what the kernel should then compute. For example, `trans_b=True` means
`transposed=b`, while `split_k=2` must not change the result.
"""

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
_MAX_ALGORITHMS = 8
_SHORTEST_ALGORITHM_NAME = 3  # characters
_ODD_SPLITS = 3  # It divides few values of K, which leaves a remainder to be handled.
_GUESSED_COUNT, _GUESSED_BLOCK = 2, 16  # tried where the default is None
_SMALLEST_HALVED_BLOCK = 32  # A smaller block size is doubled instead.
_OTHER_SWITCH_VALUE: dict[object, object] = {0: 1, 1: 0, "N": "T", "T": "N", "n": "t", "t": "n"}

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
_USUAL_SLOPES = (0.1, 0.2)  # of a leaky ReLU


def flag_variants(plan: Plan, described: Description) -> Iterator[Variant]:
    """Yield a variant for each other value of a well-known flag that the full tests do not set."""
    untried = [
        parameter
        for parameter in described.parameters or ()
        if parameter.name in plan.binding.untried and parameter.default is not ...
    ]
    operands = plan.operation.operands
    has_plain_matrices = operands[FIRST].axes and not (operands.encoded or operands.fixed)
    if has_plain_matrices:
        yield from _transpositions(plan, untried)
    for parameter in untried:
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
    """Return the variant that passes these values. To opt out, a user declares the defaults."""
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
    """Return a name in lower case, without underscores and dashes."""
    return re.sub("[_-]", "", name).lower()


def _switched(default: object) -> object | None:
    """Return the other value of a switch, or None if this default is not that of a switch."""
    if default is None or isinstance(default, bool):
        return not default
    return None if isinstance(default, float) else _OTHER_SWITCH_VALUE.get(default)


def _is_a_transpose_switch(parameter: Parameter, operand_names: str) -> bool:
    """Return whether a parameter transposes the operand whose names match this pattern."""
    if parameter.default is None:  # `bt=None` and `b_transposed=None` may well be arrays.
        pattern = f"trans(?:pose)?(?:{operand_names})"
    else:
        pattern = (
            f"(?:is)?(?:{_TRANSPOSE}(?:{operand_names})|(?:{operand_names})(?:is)?{_TRANSPOSE})"
        )
    has_two_values = _switched(parameter.default) is not None
    return has_two_values and bool(re.fullmatch(pattern, _bare(parameter.name)))


def _transpositions(plan: Plan, parameters: Sequence[Parameter]) -> Iterator[Variant]:
    """Yield a variant for each transpose switch alone, and one for both together."""
    switches = {
        role: parameter
        for role, names in _OPERANDS.items()
        for parameter in parameters
        if _is_a_transpose_switch(parameter, names)
    }
    choices = [{role} for role in switches]
    if len(switches) > 1:
        choices.append(set(switches))
    for roles in choices:
        values = {switches[role]: _switched(switches[role].default) for role in sorted(roles)}
        transposed = sorted(roles ^ set(plan.declaration.transposed or ()))
        yield _variant(plan, values, [f"transposed={','.join(transposed) or 'none'}"])


def _activations(plan: Plan, parameter: Parameter, hints: Hints) -> Iterator[Variant]:
    """Yield the variants of a parameter such as `fuse_relu`, `use_activation` or `activation`."""
    name, default = _bare(parameter.name), parameter.default
    slopes = [*hints.fractions, *_USUAL_SLOPES]
    switch = re.fullmatch(_SWITCHED_ON, name)
    is_generic = re.fullmatch(_ACTIVATION, name)  # The name does not say which activation it is.
    if isinstance(default, bool) and switch and switch[1] in _NAMES:
        meanings = ["activation=none"] if default else _meanings(switch[1], slopes)
        yield _variant(plan, {parameter: not default}, meanings)
    elif is_generic and isinstance(default, bool):
        every = [meaning for known in ACTIVATIONS for meaning in _meanings(known, slopes)]
        meanings = ["activation=none"] if default else list(dict.fromkeys(every))
        # If the code reads the flag, it may apply an activation that we do not know.
        is_read = parameter.name not in hints.unread_parameters
        yield _variant(plan, {parameter: not default}, meanings, is_a_guess=is_read)
    elif is_generic and (default is None or isinstance(default, str)):
        yield from _named_activations(plan, parameter, hints, slopes)


def _named_activations(
    plan: Plan, parameter: Parameter, hints: Hints, slopes: Sequence[float]
) -> Iterator[Variant]:
    """Yield a variant for each activation that the kernel's code names, or else try ReLU.

    Other names are not tried, since many kernels ignore a name that they do not know.
    """
    words = [*hints.words, *re.findall(r"'(\w+)'", parameter.annotation)]
    others = [word for word in dict.fromkeys(words) if word != parameter.default]
    names = [word for word in others if _bare(word) in _NAMES]
    for word in names:
        yield _variant(plan, {parameter: word}, _meanings(word, slopes))
    if _bare(str(parameter.default)) in _NAMES:
        for word in others:
            if word.lower() in _NO_ACTIVATION:
                yield _variant(plan, {parameter: word}, ["activation=none"])
    elif not names and parameter.name in hints.unread_parameters:
        yield _variant(plan, {parameter: RELU}, [f"activation={RELU}"])
    elif not names:
        for value in (RELU, ReluFunction()):
            yield _variant(plan, {parameter: value}, [f"activation={RELU}"], is_a_guess=True)


def _meanings(word: str, slopes: Sequence[float]) -> list[str]:
    """Return the declarations that the name of an activation may stand for, the likeliest first."""
    name = _NAMES[_bare(word)]
    names = [name]
    if name == LEAKY:
        names += filter(leak_in, (f"{LEAKY}:{slope}" for slope in slopes))
    elif name in _GELUS:
        names += [other for other in _GELUS if other != name]
    return [f"activation={meant}" for meant in names]


def _accumulation(plan: Plan, parameter: Parameter) -> Iterator[Variant]:
    """Yield the variant of a switch such as `accumulate`, which adds the product to C."""
    has_only_an_output = OUTPUT in plan.roles and "beta" not in plan.roles
    is_a_switch = isinstance(parameter.default, bool)
    if has_only_an_output and is_a_switch and re.fullmatch(_ACCUMULATE, _bare(parameter.name)):
        result = "overwrites" if parameter.default else "accumulates"
        yield _variant(plan, {parameter: not parameter.default}, [f"result={result}"])


def _tunings(plan: Plan, parameter: Parameter, hints: Hints) -> Iterator[Variant]:
    """Yield the variants of a parameter that should change only the speed, such as a block size."""
    name, default = _bare(parameter.name), parameter.default
    size = default if type(default) is int and default > 0 else None
    is_a_size = size is not None or default is None
    tuning = partial(_variant, plan, varies=Varies.TUNING)
    if is_a_size and re.fullmatch(f"{_SPLITS}|{_THREADS}|{_STEPS}", name):
        yield tuning({parameter: 2 * size if size else _GUESSED_COUNT}, is_a_guess=not size)
        if re.fullmatch(_SPLITS, name) and size != _ODD_SPLITS:
            yield tuning({parameter: _ODD_SPLITS}, is_a_guess=not size)
    elif is_a_size and re.fullmatch(_BLOCK, name):
        yield tuning({parameter: _other_block_size(size)}, is_a_guess=not size)
    elif isinstance(default, bool) and re.fullmatch(_SPEED, name):
        yield tuning({parameter: not default})
    elif isinstance(default, str) and re.fullmatch(_ALGORITHM, name):
        # Any string in the kernel's code may be the name of another algorithm.
        words = [word for word in hints.words if len(word) >= _SHORTEST_ALGORITHM_NAME]
        others = [word for word in words if word != default]
        for word in others[:_MAX_ALGORITHMS]:
            meaning = "accuracy=normwise" if re.search(_NORMWISE, word.lower()) else ""
            yield tuning({parameter: word}, [meaning], is_a_guess=True)


def _other_block_size(default: int | None) -> int:
    if default is None:
        return _GUESSED_BLOCK
    return default // 2 if default >= _SMALLEST_HALVED_BLOCK else 2 * default
