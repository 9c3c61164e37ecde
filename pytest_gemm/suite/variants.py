"""Lists what a kernel may accept beyond what was declared or asked for."""

from collections.abc import Iterator
from dataclasses import replace

from pytest_gemm.adapters.binding import bind
from pytest_gemm.adapters.kernel import Description
from pytest_gemm.engine.plan import Plan
from pytest_gemm.model.case import SECOND
from pytest_gemm.model.formats import parse_formats
from pytest_gemm.model.variant import Variant, Varies
from pytest_gemm.ops import is_a_plain_product
from pytest_gemm.ops.operation import WEIGHTS
from pytest_gemm.suite.flags import flag_variants

_REAL_DTYPES = ("f32", "f64", "f16", "bf16")
# Generic code takes these by accident, and then overflows or rounds in its own bookkeeping.
_FP8_DTYPES = ("e4m3", "e5m2")
_COMPLEX_DTYPES = ("c64", "c128")
_MOST_LISTED_SHAPES = 4
LARGEST_WORK = 2**28  # multiply-adds; NumPy takes a second for that many in f16


def variants_of(plan: Plan, described: Description) -> Iterator[Variant]:
    if plan.settings.case is None:
        yield from _other_dtypes(plan, described)
        yield from _batches(plan, described)
        yield from flag_variants(plan, described)


def plan_for(plan: Plan, described: Description, variant: Variant, meaning: str) -> Plan | None:
    """Return the plan of a variant's short pass, or None if no shape is small enough for one."""
    plan = plan.assigning(meaning).but(variant=variant)
    if variant.varies is Varies.DTYPE:
        plan = plan.but(formats=parse_formats(variant.name))
    elif variant.varies is Varies.FLAG:
        plan = plan.but(binding=bind(described.parameters, plan.operation))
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
        names: tuple[str, ...] = (
            _REAL_DTYPES + _COMPLEX_DTYPES if plan.arithmetic.is_complex else _REAL_DTYPES
        )
        names += _FP8_DTYPES if described.hints.mentions_fp8 else ()
        for name in (name for name in names if name != plan.formats.name):
            yield Variant(Varies.DTYPE, name, opt_out=f"dtypes={plan.formats}")


def _batches(plan: Plan, described: Description) -> Iterator[Variant]:
    """A kernel that is told M, N and K has no way to learn of a batch."""
    is_told_the_sizes = described.takes_pointers or not plan.roles.isdisjoint("mnk")
    is_open = plan.declaration.batched is None and plan.own_shapes is None
    if is_a_plain_product(plan.operation) and is_open and not is_told_the_sizes:
        forms = "a" if plan.binding.name_of(SECOND) in WEIGHTS else "true"
        yield Variant(
            Varies.BATCH, "batched", "batched=false", (f"batched={forms}",), is_a_guess=True
        )
