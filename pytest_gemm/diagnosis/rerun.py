"""The command that repeats a failure."""

import shlex

from pytest_gemm.checks.plan import Plan
from pytest_gemm.model.case import Case
from pytest_gemm.model.settings import Settings, Target

SUITE_PATH = "gemm-suite"


def rerun_case(target: Target, plan: Plan, case: Case) -> str:
    shape = f"--{plan.operation.flag}-shape={case.shape}"
    options = (shape, f"--gemm-dtype={plan.formats}", f"--gemm-case={case.settings()}")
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
    options += [f"--gemm-shape={shape}" for shape in settings.gemm_shapes]
    options += [f"--conv-shape={shape}" for shape in settings.conv_shapes]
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
