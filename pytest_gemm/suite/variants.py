"""Lists what a kernel may accept beyond what was declared or asked for."""

from collections.abc import Iterator
from dataclasses import replace

from pytest_gemm.kernels.binding import bind
from pytest_gemm.kernels.kernel import Description
from pytest_gemm.model.case import SECOND
from pytest_gemm.model.declaration import GRAD_MODES
from pytest_gemm.model.formats import parse_formats
from pytest_gemm.model.keywords import spell_keywords
from pytest_gemm.model.variant import Variant, Varies
from pytest_gemm.ops import is_a_plain_product
from pytest_gemm.ops.gradient import BIAS
from pytest_gemm.ops.operation import WEIGHTS
from pytest_gemm.runner.plan import Plan
from pytest_gemm.suite.flags import flag_variants

REAL_DTYPES = ("f32", "f64", "f16", "bf16")
_COMPLEX_DTYPES = ("c64", "c128")
_MOST_LISTED_SHAPES = 4
LARGEST_WORK = 2**28  # multiply-adds; NumPy takes a second for that many in f16


def variants_of(plan: Plan, described: Description) -> Iterator[Variant]:
    if plan.settings.case is None:
        yield from _other_dtypes(plan, described)
        yield from _batches(plan, described)
        yield from flag_variants(plan, described)
        yield from _other_convolutions(plan, described)
        yield from _grad_modes(plan, described)
        yield from _null_bias(plan, described)


def plans_for(plan: Plan, described: Description, variant: Variant) -> list[Plan]:
    """Return a plan for each meaning of a variant, or none if no shape is small enough for one."""
    settled = (replace(variant, meanings=(meaning,)) for meaning in variant.meanings)
    return list(filter(None, (_plan_for(plan, described, meant) for meant in settled)))


def _plan_for(plan: Plan, described: Description, variant: Variant) -> Plan | None:
    plan = plan.assigning(variant.meanings[0]).but(variant=variant)
    if variant.dtype:
        plan = plan.but(formats=parse_formats(variant.dtype))
    if variant.keywords:
        plan = plan.assigning(
            spell_keywords({**plan.declaration.keywords, **dict(variant.keywords)})
        )
        plan = plan.but(binding=bind(described.parameters, plan.operation))
    if plan.declaration.scalar_geometry:
        plan = plan.but(dialect=plan.dialect._replace(pairs=False))
    if plan.own_shapes is not None:
        smallest = sorted(plan.own_shapes, key=plan.operation.work)[:_MOST_LISTED_SHAPES]
        texts = tuple(
            str(shape) for shape in smallest if plan.operation.work(shape) <= LARGEST_WORK
        )
        if not texts:
            return None
        plan = plan.but(settings=replace(plan.settings, shapes={plan.operation.flag: texts}))
    return plan if plan.first_case and plan.arithmetic.takes_its_activation else None


def _other_dtypes(plan: Plan, described: Description) -> Iterator[Variant]:
    if plan.dtype_was_found and not described.takes_pointers:
        for name in dtypes_to_try(plan, described):
            if name != plan.formats.name:
                yield Variant(Varies.DTYPE, f"dtypes={plan.formats}", dtype=name)


def dtypes_to_try(plan: Plan, described: Description) -> list[str]:
    """Generic code takes fp8, complex and integer arrays by accident, so they need a mention."""
    siblings = _COMPLEX_DTYPES if plan.arithmetic.is_complex else ()
    return list(dict.fromkeys((*REAL_DTYPES, *siblings, *described.hints.mentioned_dtypes)))


def _batches(plan: Plan, described: Description) -> Iterator[Variant]:
    """A kernel that is told M, N and K has no way to learn of a batch."""
    is_told_the_sizes = described.takes_pointers or not plan.roles.isdisjoint("mnk")
    is_open = plan.declaration.batched is None and plan.own_shapes is None
    if is_a_plain_product(plan.operation) and is_open and not is_told_the_sizes:
        meaning = "batched=a" if plan.binding.name_of(SECOND) in WEIGHTS else "batched=true"
        yield Variant(
            Varies.BATCH, "batched=false", "batched", meanings=(meaning,), is_a_guess=True
        )


def _grad_modes(plan: Plan, described: Description) -> Iterator[Variant]:
    if plan.dialect.arrays == "torch" and plan.declaration.grad_mode is None:
        is_sampled = not described.hints.asks_about_autograd
        for mode in GRAD_MODES:
            meanings = (f"grad_mode={mode}",)
            yield Variant(
                Varies.GRAD_MODE, "grad_mode=plain", mode, meanings=meanings, is_sampled=is_sampled
            )


def _null_bias(plan: Plan, described: Description) -> Iterator[Variant]:
    """The test for null may be in another function of the file, so a crash only rejects it."""
    name = dict(plan.binding.names).get(BIAS, "")
    if name in described.tested_for_null and not plan.declaration.args:
        in_order = ",".join(argument.role for argument in plan.binding.arguments)
        yield Variant(
            Varies.CONVENTION,
            f"args={in_order}",
            f"{name}=NULL",
            keywords=((name, None),),
            is_a_guess=True,
        )


def _other_convolutions(plan: Plan, described: Description) -> Iterator[Variant]:
    """Yield the other ways in which PyTorch's convolution may be called."""

    def variant(label: str, opt_out: str, more_keys: str = "") -> Variant:
        meanings = (f"{label} {more_keys}",)
        return Variant(Varies.CONVENTION, opt_out, label, meanings=meanings, is_a_guess=True)

    operation, declared, hints = plan.operation, described.keys, described.hints
    if not operation.parameter_axes or described.takes_pointers or plan.own_shapes is not None:
        return
    has_geometry = not plan.roles.isdisjoint(("stride", "padding", "dilation"))
    if has_geometry and plan.dialect.pairs and "scalar_geometry" not in declared:
        yield variant("scalar_geometry=true", "scalar_geometry=false")
    words = [word for word in hints.words if word in ("same", "valid", "SAME", "VALID")]
    if words and "padding" in plan.roles and plan.declaration.paddings == ("symmetric",):
        # Libraries disagree about "same" with a stride, but "SAME" is always TensorFlow's.
        limits = {**plan.declaration.max_shape, "stride": 1}.items() if "same" in words else ()
        max_shape = ",".join(f"{axis}:{size}" for axis, size in limits)
        max_shape = max_shape and f"max_shape={max_shape}"
        if "paddings" not in declared:
            yield variant(f"paddings=symmetric,{','.join(words)}", "paddings=symmetric", max_shape)
    if hints.mentions_batches:  # it looks at the rank of its operands
        if "order" not in declared:
            yield variant("order=CHW", "order=NCHW")
        for other in operation.other_conventions():
            if other.is_adopted and "op" in other.keys:
                yield variant(other.declaration, f"op={operation.name}")
