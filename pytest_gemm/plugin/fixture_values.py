"""Chooses the values that each fixture is parametrised with, and builds the fixtures' objects."""

from collections import namedtuple
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import pytest

from pytest_gemm.cases.plan import Plan
from pytest_gemm.cuda.gpu import why_no_gpu
from pytest_gemm.kernels.binding import bind
from pytest_gemm.model.case import FIRST
from pytest_gemm.model.declaration_syntax import parse_declaration
from pytest_gemm.model.dtypes import ALL_DTYPES, Array, parse_dtypes
from pytest_gemm.model.errors import Inexpressible, Unavailable, UsageError
from pytest_gemm.model.layouts import Layout, parse_layout
from pytest_gemm.model.results import CheckResult
from pytest_gemm.model.settings import Target
from pytest_gemm.model.shapes import Shape
from pytest_gemm.ops import USUAL, operation_for
from pytest_gemm.plugin.exits import ending_the_run
from pytest_gemm.plugin.items import RESULTS
from pytest_gemm.plugin.kernels import KERNELS
from pytest_gemm.plugin.settings import settings_of
from pytest_gemm.report.text import headline
from pytest_gemm.suite.bound_kernel import BoundKernel
from pytest_gemm.suite.samples import Device, Sample, sample

_USUAL_DTYPES = (parse_dtypes("f32"), parse_dtypes("f64"))
_SPACINGS = ("dense", "padded", "strided", "reversed", "broadcast")


class _DefaultDevice(str):
    """A device that nobody asked for. Its tests are deselected if the device is absent."""


_CUDA_IF_PRESENT = _DefaultDevice("cuda")


def parametrise(metafunc: pytest.Metafunc, prefix: str) -> None:
    """Parametrise each hidden argument of a test, which is named as in `{prefix}gemm_shape`."""
    # Kernels vary slowest, since each change of kernel starts another worker.
    for name in sorted(metafunc.fixturenames, key=lambda name: not name.endswith("_kernel")):
        flag, _, subject = name.removeprefix(prefix).partition("_")
        if not (name.startswith(prefix) and flag in USUAL):
            continue
        if values := _values(metafunc, flag, subject):
            ids = [getattr(value, "name", str(value)) for value in values]
            metafunc.parametrize(name, values, ids=ids)
            continue
        why = (
            f"name one with --{flag}-impl" if subject == "kernel" else "the declaration allows none"
        )
        skip = pytest.mark.skip(reason=f"no {subject}: {why}")
        metafunc.parametrize(name, [pytest.param(None, marks=skip)], ids=["none"])


def _values(metafunc: pytest.Metafunc, flag: str, subject: str) -> list[Any]:
    node = metafunc.definition
    try:
        plan = plan_for(node, flag)
        values = _kernels(metafunc.config, plan) if subject == "kernel" else _CHOICES[subject](plan)
        return list(values)
    except UsageError as error:
        pytest.fail(f"{node.nodeid}: {error}", pytrace=False)


def plan_for(node: pytest.Item, flag: str) -> Plan:
    """Return the plan that a test's `gemm` markers declare. The nearest marker wins."""
    marks = reversed(list(node.iter_markers("gemm")))
    declaration = parse_declaration(
        {key: value for mark in marks for key, value in mark.kwargs.items()}
    )
    operation = operation_for(USUAL[flag], declaration)
    if operation.shapes.flag != flag:  # The marker's `op` is meant for the other fixtures.
        operation = operation_for(USUAL[flag], replace(declaration, op=None))
    dtypes = ((operation.operands.encoded and declaration.dtypes) or _USUAL_DTYPES)[0]
    return Plan(operation, bind(None, operation), dtypes, settings_of(node.config))


def _dtypes(plan: Plan) -> Iterable[Any]:
    marked = plan.declaration.dtypes
    asked = ALL_DTYPES if plan.settings.all_dtypes and not marked else plan.settings.dtypes
    if marked and asked:
        return [dtypes for dtypes in marked if dtypes in asked]
    return marked or asked or _USUAL_DTYPES


def _devices(plan: Plan) -> Iterable[str]:
    chosen = {plan.declaration.device, plan.settings.device} - {None}
    if not chosen:
        return ("cpu", _CUDA_IF_PRESENT)
    return map(str, chosen) if len(chosen) == 1 else ()


def needing_an_absent_gpu(config: pytest.Config, items: list[pytest.Item]) -> list[pytest.Item]:
    """Return the tests that use a GPU only by default, if there is none.

    Nothing is returned if the command line lists tests or names `cuda`, so their ids stay usable.
    """
    named = [config.option.keyword, *(argument.partition("::")[2] for argument in config.args)]
    if config.getoption("collectonly") or any("cuda" in text for text in named):
        return []
    on_the_gpu = list(filter(_uses_a_gpu_by_default, items))
    return on_the_gpu if on_the_gpu and why_no_gpu() else []


def _uses_a_gpu_by_default(item: pytest.Item) -> bool:
    values = item.callspec.params.values() if hasattr(item, "callspec") else ()
    return any(value is _CUDA_IF_PRESENT for value in values)


def _shapes(plan: Plan) -> Iterable[tuple[int, ...]]:
    return map(_as_named_tuple, plan.shapes.of("fixture"))


def _as_named_tuple(shape: Shape) -> tuple[int, ...]:
    """Return a shape as users' tests get it. It prints as the shape does, so it can be parsed."""

    class Sizes(namedtuple("Sizes", shape.sizes)):  # type: ignore[misc]
        def __str__(self) -> str:
            return str(shape)

    return Sizes(**shape.sizes)


def _orders(plan: Plan) -> Iterable[str]:
    return (
        order
        for order in plan.operation.interface.orders
        if plan.layouts.allows(FIRST, Layout(order))
    )


def _spacings(plan: Plan) -> Iterable[str]:
    order = plan.layouts.base[FIRST].order
    return (spacing for spacing in _SPACINGS if plan.layouts.allows(FIRST, Layout(order, spacing)))


def _kernels(config: pytest.Config, plan: Plan) -> Iterable[Any]:
    """Yield the targets whose operation is that of the plan."""
    kernels = config.stash.get(KERNELS, None)
    if kernels is None:
        return
    for target in kernels.targets:
        suites = kernels.open(target)
        if suites.obstacle:
            matches = target.flag == plan.operation.shapes.flag
        else:
            matches = suites[0].plan.operation.name == plan.operation.name
        if matches:
            yield target


_CHOICES: dict[str, Callable[[Plan], Iterable[Any]]] = {
    "shape": _shapes,
    "layout": _orders,
    "strides": _spacings,
    "dtype": _dtypes,
    "device": _devices,
}


def device(request: pytest.FixtureRequest, name: str) -> Device:
    with _skipping():
        return Device.named(name, plan_for(request.node, "gemm").declaration.arrays)


def case(
    request: pytest.FixtureRequest,
    flag: str,
    shape: Any,
    order: str,
    spacing: str,
    dtype: Any,
    place: Device | str,
) -> Sample:
    """Return a test's operands. A test that parametrises a fixture may give tuples and names."""
    plan = plan_for(request.node, flag).but(dtypes=parse_dtypes(dtype))
    text = "x".join(map(str, shape)) if type(shape) in (tuple, list) else str(shape)
    plain = plan.cases.at(plan.operation.shapes.parse(text))
    layout = parse_layout(f"{order}+{spacing}")
    layouts = {
        role: layout if plan.layouts.allows(role, layout) else plain.layouts[role]
        for role in plan.operation.operands.factors
    }
    with _skipping():
        return sample(
            plan,
            plain.laid_out(layouts),
            device(request, place) if isinstance(place, str) else place,
        )


def kernel(request: pytest.FixtureRequest, target: Target, flag: str) -> Callable[..., Array]:
    """Return a function that calls a target in its worker, and records the calls for its report."""
    kernels = request.config.stash[KERNELS]
    suites = kernels.open(target)
    if suites.obstacle and suites.obstacle.finding:
        pytest.fail(headline(target.name, suites.obstacle.finding), pytrace=False)
    if suites.obstacle:
        pytest.skip(suites.obstacle.reason)
    tally = CheckResult(target.name, "", request.node.nodeid)
    request.node.stash.setdefault(RESULTS, []).append(tally)
    bound = BoundKernel(suites, plan_for(request.node, flag).operation, tally)

    def call(*operands: Any, **parameters: Any) -> Array:
        __tracebackhide__ = True
        kernels.open(target)
        with _skipping(), ending_the_run(request.session):
            return bound(*operands, **parameters)

    call.__name__ = call.__qualname__ = target.name
    return call


@contextmanager
def _skipping() -> Iterator[None]:
    __tracebackhide__ = True
    try:
        yield
    except (Inexpressible, Unavailable) as reason:
        pytest.skip(str(reason))
