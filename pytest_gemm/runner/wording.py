"""A case in words, and as the command that repeats it."""

import shlex

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.case import OUTPUT, Case
from pytest_gemm.model.case_syntax import spell_case
from pytest_gemm.model.settings import Settings, Target
from pytest_gemm.runner.scenarios import SCENARIOS

SUITE_PATH = "gemm-suite"


def describe_case(plan: Plan, case: Case) -> str:
    plain = plan.cases.at(case.shape)
    words = [
        plan.operation.shapes.describe(case.shape),
        describe_layouts(plan, case),
        f"{name_of_alpha(plan)} = {case.alpha:g}" if case.alpha != plain.alpha else "",
        f"beta = {case.beta:g}" if case.beta != plain.beta else "",
        _output(plan, case),
        *(f"with {plan.operation.operands[role].label}" for role in sorted(case.given)),
        describe_data(plan, case),
        SCENARIOS[case.scenario].description,
        f"{'with' if case.route.startswith('config-') else 'by route'} {case.route}"
        if case.route
        else "",
    ]
    return ", ".join(filter(None, words))


def name_of_alpha(plan: Plan) -> str:
    """Return what the kernel calls a case's alpha. In the gradient of C, that is beta."""
    gradient = plan.operation.gradient
    return gradient.scalar if gradient and gradient.scalar else "alpha"


def describe_layouts(plan: Plan, case: Case) -> str:
    by_layout: dict[str, list[str]] = {}
    passed = plan.layouts.passed(case)
    for role in filter(passed.__contains__, plan.layouts.strided_roles):
        by_layout.setdefault(passed[role].describe(), []).append(
            plan.operation.operands[role].label
        )
    if len(by_layout) == 1:
        return next(iter(by_layout))
    return ", ".join(f"{' and '.join(labels)} {text}" for text, labels in by_layout.items())


def describe_data(plan: Plan, case: Case) -> str:
    generator, operands = plan.operation.generators[case.data], plan.operation.operands
    role = generator.role
    if role == OUTPUT:  # The data is about whatever is added to the product.
        role = next((role for role in operands.optional if role in case.given), OUTPUT)
    return generator.description.format(operands[role].label if role else "")


def _output(plan: Plan, case: Case) -> str:
    label = plan.operation.operands[OUTPUT].label
    if case.output == "absent" or case.beta:
        return ""
    if case.output == "poison" and not (plan.arithmetic.is_integer or plan.declaration.reads_c):
        return f"NaN in {label}"
    return "" if plan.binding.needs_output else f"{label} given"


def rerun_case(target: Target, plan: Plan, case: Case) -> str:
    gradient = plan.operation.gradient
    settings = spell_case(case, plan.layouts.passed(case), gradient.of if gradient else "")
    shape = f"--{plan.operation.shapes.flag}-shape={case.shape}"
    options = (shape, f"--gemm-dtype={plan.formats}", f"--gemm-case={settings}")
    return _command(target, plan.settings, *options)


def rerun_whole(target: Target, plan: Plan) -> str:
    """For a failure that one case does not repeat."""
    settings, flag = plan.settings, plan.operation.shapes.flag
    options = [f"--gemm-dtype={plan.formats}", f"--gemm-level={plan.settings.level.name.lower()}"]
    options += [f"--{flag}-shape={shape}" for shape in plan.shapes.requested]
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
