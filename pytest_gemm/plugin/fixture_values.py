"""The values over which each fixture runs, and what it builds from them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import pytest

from pytest_gemm.cases.plan import Plan
from pytest_gemm.cuda.gpu import why_absent
from pytest_gemm.kernels.binding import bind
from pytest_gemm.model.case import FIRST
from pytest_gemm.model.declaration_syntax import parse_declaration
from pytest_gemm.model.errors import Inexpressible, Unavailable, UsageError
from pytest_gemm.model.formats import ALL_FORMATS, Array, parse_formats
from pytest_gemm.model.layouts import Layout, parse_layout
from pytest_gemm.model.results import CheckResult
from pytest_gemm.model.settings import Target
from pytest_gemm.ops import USUAL, operation_for
from pytest_gemm.plugin.exits import ending_the_run
from pytest_gemm.plugin.items import RESULTS
from pytest_gemm.plugin.kernels import KERNELS
from pytest_gemm.plugin.settings import settings_of
from pytest_gemm.report.text import headline
from pytest_gemm.suite.bound_kernel import BoundKernel
from pytest_gemm.suite.samples import Device, Sample, sample

_USUAL_FORMATS = (parse_formats("f32"), parse_formats("f64"))
_SPACINGS = ("dense", "padded", "strided", "reversed", "broadcast")


class _Unasked(str):
    """A value that is there by default."""


_IF_PRESENT = _Unasked("cuda")


def parametrise(metafunc: pytest.Metafunc, prefix: str) -> None:
    node = metafunc.definition
    # Kernels vary slowest, since each change of kernel starts another worker.
    for name in sorted(metafunc.fixturenames, key=lambda name: not name.endswith("_kernel")):
        flag, _, what = name.removeprefix(prefix).partition("_")
        if name.startswith(prefix) and flag in USUAL:
            choices: Callable[[Plan], Iterable[Any]]
            choices = partial(_kernels, metafunc.config) if what == "kernel" else _CHOICES[what]
            try:
                values = list(choices(plan_for(node, flag)))
            except UsageError as error:
                pytest.fail(f"{node.nodeid}: {error}", pytrace=False)
            nothing = "name one with --{flag}-impl" if what == "kernel" else "all are declared out"
            skip = pytest.mark.skip(reason=f"no {what}: {nothing.format(flag=flag)}")
            ids = [getattr(value, "name", str(value)) for value in values]
            metafunc.parametrize(
                name, values or [pytest.param(None, marks=skip)], ids=ids or ["none"]
            )


def plan_for(node: pytest.Item, flag: str) -> Plan:
    """For a kernel that takes every argument, under the marks of this test. The nearest wins."""
    marks = reversed(list(node.iter_markers("gemm")))
    declaration = parse_declaration(
        {key: one for mark in marks for key, one in mark.kwargs.items()}
    )
    operation = operation_for(USUAL[flag], declaration)
    if operation.shapes.flag != flag:  # The marker's `op` is meant for the other fixtures.
        operation = operation_for(USUAL[flag], replace(declaration, op=None))
    formats = ((operation.operands.encoded and declaration.dtypes) or _USUAL_FORMATS)[0]
    return Plan(operation, bind(None, operation), formats, settings_of(node.config))


def _dtypes(plan: Plan) -> Iterable[Any]:
    marked = plan.declaration.dtypes
    asked = ALL_FORMATS if plan.settings.all_dtypes and not marked else plan.settings.dtypes
    if marked and asked:
        return [formats for formats in marked if formats in asked]
    return marked or asked or _USUAL_FORMATS


def _devices(plan: Plan) -> Iterable[str]:
    chosen = {plan.declaration.device, plan.settings.device} - {None}
    if not chosen:
        return ("cpu", _IF_PRESENT)
    return map(str, chosen) if len(chosen) == 1 else ()


def needing_an_absent_gpu(config: pytest.Config, items: list[pytest.Item]) -> list[pytest.Item]:
    """Those that nobody asked for. Their ids can still be listed, and named."""
    named = [config.option.keyword, *(argument.partition("::")[2] for argument in config.args)]
    if config.getoption("collectonly") or any("cuda" in text for text in named):
        return []
    calls = ((one, one.callspec) for one in items if hasattr(one, "callspec"))
    unasked = [one for one, call in calls if any(x is _IF_PRESENT for x in call.params.values())]
    return unasked if unasked and why_absent() else []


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
    kernels = config.stash.get(KERNELS, None)
    for target in kernels.targets if kernels else ():
        assert kernels
        suites = kernels.open(target)
        if suites.obstacle:
            matches = target.flag == plan.operation.shapes.flag
        else:
            matches = suites[0].plan.operation.name == plan.operation.name
        if matches:
            yield target


_CHOICES: dict[str, Callable[[Plan], Iterable[Any]]] = {
    "shape": lambda plan: plan.shapes.of("fixture"),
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
    on: Device | str,
) -> Sample:
    """A test that parametrises a fixture itself may give plain tuples and names."""
    plan = plan_for(request.node, flag).but(formats=parse_formats(dtype))
    text = "x".join(map(str, shape)) if type(shape) in (tuple, list) else str(shape)
    plain = plan.cases.at(plan.operation.shapes.parse(text))
    layout = parse_layout(f"{order}+{spacing}")
    layouts = {
        role: layout if plan.layouts.allows(role, layout) else plain.layouts[role]
        for role in plan.operation.operands.factors
    }
    with _skipping():
        return sample(
            plan, plain.laid_out(layouts), device(request, on) if isinstance(on, str) else on
        )


def kernel(request: pytest.FixtureRequest, target: Target, flag: str) -> Callable[..., Array]:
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
