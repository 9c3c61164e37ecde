"""A case in words, and as the command that repeats it."""

import shlex

from pytest_gemm.model.case import GRADIENT, MODES, OUTPUT, Case, case_settings
from pytest_gemm.model.settings import Settings, Target
from pytest_gemm.numerics.data import FAMILIES
from pytest_gemm.runner.plan import Plan

SUITE_PATH = "gemm-suite"


def describe_case(plan: Plan, case: Case) -> str:
    plain = plan.case(case.shape)
    words = [
        plan.operation.describe(case.shape),
        describe_layouts(plan, case),
        f"alpha = {case.alpha:g}" if case.alpha != plain.alpha else "",
        f"beta = {case.beta:g}" if case.beta != plain.beta else "",
        _output(plan, case),
        *(f"with {plan.operation.labels[role]}" for role in sorted(case.given)),
        describe_data(plan, case),
        MODES[case.mode].words,
        f"{'with' if case.route.startswith('config-') else 'by route'} {case.route}"
        if case.route
        else "",
    ]
    return ", ".join(filter(None, words))


def describe_layouts(plan: Plan, case: Case) -> str:
    by_layout: dict[str, list[str]] = {}
    passed = plan.passed(case)
    for role in filter(passed.__contains__, plan.strided_roles):
        by_layout.setdefault(passed[role].describe(), []).append(plan.operation.labels[role])
    if len(by_layout) == 1:
        return next(iter(by_layout))
    return ", ".join(f"{' and '.join(labels)} {text}" for text, labels in by_layout.items())


def describe_data(plan: Plan, case: Case) -> str:
    family = FAMILIES[case.data]
    role = min(case.given) if family.role == OUTPUT and case.given else family.role
    return family.words.format(plan.operation.labels.get(role))


def _output(plan: Plan, case: Case) -> str:
    label = plan.operation.labels[OUTPUT]
    if case.output == "absent" or case.beta:
        return ""
    if case.output == "poison" and not (plan.arithmetic.is_integer or plan.declaration.reads_c):
        return f"NaN in {label}"
    return "" if plan.binding.needs_output else f"{label} given"


def rerun_case(target: Target, plan: Plan, case: Case) -> str:
    settings = case_settings(case, plan.passed(case))
    if role := plan.operation.differentiates:
        settings = f"{GRADIENT}{role},{settings}"
    shape = f"--{plan.operation.flag}-shape={case.shape}"
    options = (shape, f"--gemm-dtype={plan.formats}", f"--gemm-case={settings}")
    return _command(target, plan.settings, *options)


def rerun_whole(target: Target, plan: Plan) -> str:
    """For a failure that one case does not repeat."""
    settings, flag = plan.settings, plan.operation.flag
    options = [f"--gemm-dtype={plan.formats}", f"--gemm-level={plan.level.name.lower()}"]
    options += [f"--{flag}-shape={shape}" for shape in plan.asked_shapes]
    return _command(target, settings, *options)


def rerun_as_asked(target: Target, settings: Settings) -> str:
    """For a kernel that could not be examined, perhaps because of what the options left of it."""
    options = [f"--gemm-dtype={formats}" for formats in settings.dtypes]
    options += [
        f"--{flag}-shape={one}" for flag, shapes in settings.shapes.items() for one in shapes
    ]
    if settings.level != Settings.level:
        options.append(f"--gemm-level={settings.level.name.lower()}")
    return _command(target, settings, *options)


def _command(target: Target, settings: Settings, *options: str) -> str:
    if not target.is_importable:
        return ""  # a callable that was passed to check() has no name on a command line
    words = ["pytest", f"--{target.flag}-impl={target.name}", *options]
    words += [f"--gemm-layout={','.join(sorted(settings.layouts))}"] if settings.layouts else []
    words += [f"--gemm-declare={assignment}" for assignment in settings.declared]
    words += [f"--gemm-device={settings.device}"] if settings.device else []
    words += [f"--gemm-seed={settings.seed}"] if settings.seed else []
    words += (
        [f"--gemm-timeout={settings.timeout:g}"] if settings.timeout != Settings.timeout else []
    )
    return shlex.join(words)
