"""Lists the variants of a kernel: inputs that it may accept, though they were not declared."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from pytest_gemm.cases.plan import Plan
from pytest_gemm.kernels.binding import bind
from pytest_gemm.kernels.kernel import Description
from pytest_gemm.model.case import BIAS, SECOND
from pytest_gemm.model.declaration import GRAD_MODES
from pytest_gemm.model.dtypes import parse_dtypes
from pytest_gemm.model.keywords import spell_keywords
from pytest_gemm.model.variant import Variant, Varies
from pytest_gemm.ops.interface import Clues
from pytest_gemm.suite.flags import flag_variants

REAL_DTYPES = ("f32", "f64", "f16", "bf16")
_COMPLEX_DTYPES = ("c64", "c128")
_MAX_LISTED_SHAPES = 4  # of the user's own, in a short pass
LARGEST_WORK = 2**28  # multiply-adds; NumPy takes a second for that many in f16


def variants_of(plan: Plan, described: Description) -> Iterator[Variant]:
    """Yield every variant to try. `--gemm-case` runs one case, so then there are none."""
    if plan.settings.case is None:
        yield from _other_dtypes(plan, described)
        yield from _other_forms(plan, described)
        yield from flag_variants(plan, described)
        yield from _grad_modes(plan, described)
        yield from _null_bias(plan, described)


def plans_for(plan: Plan, described: Description, variant: Variant) -> list[Plan]:
    """Return a plan for each meaning of a variant, or none if no shape is small enough for one."""
    settled = (replace(variant, meanings=(meaning,)) for meaning in variant.meanings)
    return list(filter(None, (_plan_for(plan, described, meant) for meant in settled)))


def _plan_for(plan: Plan, described: Description, variant: Variant) -> Plan | None:
    """Return the plan for a variant that has one meaning, or None if it has no case to run."""
    plan = plan.assigning(variant.meanings[0]).but(variant=variant)
    if variant.dtype:
        plan = plan.but(dtypes=parse_dtypes(variant.dtype))
    if variant.keywords:
        keywords = {**plan.declaration.keywords, **dict(variant.keywords)}
        plan = plan.assigning(spell_keywords(keywords))
        plan = plan.but(binding=bind(described.parameters, plan.operation))
    if plan.declaration.scalar_geometry:
        plan = plan.but(backend=plan.backend._replace(takes_tuples=False))
    if plan.shapes.listed is not None:
        work = plan.operation.counts.multiply_adds
        smallest = sorted(plan.shapes.listed, key=work)[:_MAX_LISTED_SHAPES]
        texts = tuple(str(shape) for shape in smallest if work(shape) <= LARGEST_WORK)
        if not texts:
            return None
        plan = plan.but(settings=replace(plan.settings, shapes={plan.operation.shapes.flag: texts}))
    return plan if plan.first_case and plan.arithmetic.supports_its_activation else None


def _other_dtypes(plan: Plan, described: Description) -> Iterator[Variant]:
    if plan.dtype_was_found and not described.takes_pointers:
        for name in dtypes_to_try(plan, described):
            if name != plan.dtypes.name:
                yield Variant(Varies.DTYPE, f"dtypes={plan.dtypes}", dtype=name)


def dtypes_to_try(plan: Plan, described: Description) -> list[str]:
    """Return the names of the dtypes that get a short pass.

    Generic code accepts fp8, complex and integer arrays by accident, so those are tried only if the
    kernel's code mentions them.
    """
    siblings = _COMPLEX_DTYPES if plan.arithmetic.is_complex else ()
    return list(dict.fromkeys((*REAL_DTYPES, *siblings, *described.hints.mentioned_dtypes)))


def _other_forms(plan: Plan, described: Description) -> Iterable[Variant]:
    """Return the operation's own variants, such as batches.

    A kernel that takes bare pointers cannot see that its input has changed, so it gets none.
    """
    if described.takes_pointers or plan.shapes.listed is not None:
        return ()
    hints, second_factor = described.hints, plan.binding.name_of(SECOND)
    clues = Clues(
        plan.roles,
        second_factor,
        described.keys,
        hints.words,
        hints.mentions_batches,
        plan.backend.takes_tuples,
    )
    return plan.operation.interface.variants(clues)


def _grad_modes(plan: Plan, described: Description) -> Iterator[Variant]:
    """Yield torch's grad modes. A kernel that never asks about autograd gets fewer cases."""
    if plan.backend.arrays == "torch" and plan.declaration.grad_mode is None:
        is_sampled = not described.hints.asks_about_autograd
        for mode in GRAD_MODES:
            meanings = (f"grad_mode={mode}",)
            yield Variant(
                Varies.GRAD_MODE, "grad_mode=plain", mode, meanings=meanings, is_sampled=is_sampled
            )


def _null_bias(plan: Plan, described: Description) -> Iterator[Variant]:
    """Yield a variant with a null bias pointer, if the kernel's source tests it for null.

    That test may be in another function of the file, so a crash only counts as a rejection.
    """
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
