"""A few lines of Python that repeat a failure without this package.

A user's names and paths appear in them only as identifiers or as literals.
"""

import keyword
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pytest_gemm.diagnosis.script import assertions
from pytest_gemm.diagnosis.script.calls import CallText, NoScript
from pytest_gemm.diagnosis.script.values import with_short_data
from pytest_gemm.kernels import preparing
from pytest_gemm.kernels.loading import package_of
from pytest_gemm.kernels.provenance import quoted
from pytest_gemm.kernels.registry import split_spec
from pytest_gemm.model.case import ONCE, Case
from pytest_gemm.model.symptom import Sign
from pytest_gemm.runner.outcome import Outcome
from pytest_gemm.runner.scenarios import SCENARIOS
from pytest_gemm.runner.scenarios.earlier_calls import AfterEarlierCalls
from pytest_gemm.runner.scenarios.same_bits import Repeated
from pytest_gemm.runner.session import Session

_MOST_EARLIER_CALLS = 4
_REPEATS = 20
_MODULES = ("copy", "ctypes", "faulthandler", "mmap", "os", "zlib", "base64", "ml_dtypes")
_ARRAY_LIBRARIES = ("torch", "jax", "cupy")


def script(
    session: Session, failure: Outcome, earlier: Sequence[Case] = (), repeats: int = 0
) -> str:
    """Empty where none can be written. It may need `earlier` calls, or some `repeats`, to fail."""
    case = failure.case
    if not SCENARIOS[case.scenario].has_a_script or len(earlier) > _MOST_EARLIER_CALLS:
        return ""
    if not (earlier or repeats):
        failure = with_short_data(session, failure)
    try:
        body = [line for one in earlier for line in _call_of(session, one).in_full()]
        body += _failing_lines(session, failure, repeats)
    except NoScript:
        return ""
    wrapping = (session.worker.description.wrapping or "").splitlines()
    if session.plan.binding.prepare:
        wrapping += ["import inspect, pkgutil", *"\n".join(quoted(preparing)).splitlines()]
    if any(route.is_a_configuration for route in session.plan.dialect.routes):
        wrapping.append("import contextlib, pytest_gemm.cuda.triton_tuning as tuning")
        wrapping.append(f"tuning.choose(contextlib.ExitStack(), {failure.case.route!r})")
    return "\n".join([*_imports(body), *_kernel_definition(session), *wrapping, *body]) + "\n"


def _call_of(session: Session, case: Case) -> CallText:
    problem = session.problems.of(case)
    if problem is None:
        raise NoScript
    return CallText(session, problem)


def _strays(session: Session, failure: Outcome) -> bool:
    """Whether it writes around its operands, or gives other values when zeros lie there."""
    if failure.sign is not Sign.WRONG_VALUE or failure.case.scenario != ONCE:
        return failure.sign is Sign.STRAY_ACCESS
    assert failure.problem and failure.result is not None
    among_zeros = replace(failure.problem, case=failure.case.but(gaps="zero"))
    result = session.call(among_zeros).result
    return result is None or result.tobytes() != failure.result.tobytes()


def _failing_lines(session: Session, failure: Outcome, repeats: int) -> list[str]:
    assert failure.problem
    call = CallText(
        session, failure.problem, failure.sign, not repeats and _strays(session, failure)
    )
    case = failure.problem.case
    if isinstance(scenario := SCENARIOS[failure.case.scenario], AfterEarlierCalls):
        earlier, count = (
            scenario.earlier(session.plan, session.problems, failure.problem),
            scenario.count,
        )
        if earlier is None:
            raise NoScript
        first = CallText(session, earlier)
        if failure.sign is Sign.RESULT_OVERWRITTEN:
            return first.operands() + assertions.results_are_kept(first, count, call)
        again = call.refill() if earlier.case.shape == case.shape else call.operands()
        scene = first.operands() + assertions.in_a_loop(first.invocation(), count)
        return scene + again + assertions.about(call, failure)
    if failure.sign is Sign.BITS_DIFFER or isinstance(scenario, Repeated) or repeats:
        return call.operands() + assertions.repeats_agree(call, repeats or _REPEATS)
    return call.operands() + assertions.about(call, failure)


def _imports(body: Sequence[str]) -> list[str]:
    text = "\n".join(body)
    used = [name for name in _MODULES + _ARRAY_LIBRARIES if re.search(rf"\b{name}\.", text)]
    return [f"import {', '.join([*used, 'numpy as np'])}"]


def _kernel_definition(session: Session) -> list[str]:
    target, prelude = session.worker.target, session.worker.description.prelude
    if prelude:
        return prelude.splitlines()
    if not target.is_importable:
        return [f"kernel = {target.name if _is_dotted_name(target.name) else '...'}  # yours"]
    place, name = split_spec(target.spec)
    root, module = _module_of(Path(target.directory), place)
    lines = [f"import sys; sys.path.insert(0, {str(root)!r})"] if root else []
    lines += _importing(module, name)
    if launch_keys := session.worker.description.launch_keys:
        lines.append(f"kernel = kernel.declaring(**{launch_keys!r})")
    if session.plan.dialect.device == "emulated":
        lines.append('kernel = kernel.on_device("emulated")')
    return lines


def _module_of(directory: Path, place: str) -> tuple[Path | None, str]:
    """The folder that must be importable, if one must, and the module's name from there."""
    if not place.endswith(".py"):
        top = place.partition(".")[0]
        is_local = (directory / top).is_dir() or (directory / f"{top}.py").is_file()
        return directory.resolve() if is_local else None, place
    path = (directory / place).resolve()
    return package_of(path)


def _importing(module: str, name: str) -> list[str]:
    if not _is_dotted_name(f"{module}.{name}"):
        return [
            "import importlib, operator",
            f"kernel = operator.attrgetter({name!r})(importlib.import_module({module!r}))",
        ]
    owner, _, rest = name.partition(".")
    if not rest:
        return [f"from {module} import {name} as kernel"]
    lines = [f"from {module} import {owner} as owner", f"kernel = owner.{rest}"]
    if owner[0].isupper():
        is_method = 'getattr(kernel, "__code__", None) and "self" in kernel.__code__.co_varnames'
        lines.append(f"if isinstance(owner, type) and {is_method}: kernel = owner().{rest}")
    return lines


def _is_dotted_name(text: str) -> bool:
    return all(part.isidentifier() and not keyword.iskeyword(part) for part in text.split("."))
