"""The lines of a script that define `kernel`, and that set it up as the suite did."""

import keyword
from pathlib import Path

from pytest_gemm.kernels import preparing
from pytest_gemm.kernels.loading import package_of
from pytest_gemm.kernels.provenance import quoted
from pytest_gemm.kernels.registry import split_spec
from pytest_gemm.model.case import Case
from pytest_gemm.runner.session import Session


def kernel_lines(session: Session, case: Case) -> list[str]:
    """Return the lines after which `kernel` is ready to be called on a case."""
    lines = _definition(session) + (session.worker.description.wrapping or "").splitlines()
    if session.plan.binding.prepare:
        lines += ["import inspect, pkgutil", *"\n".join(quoted(preparing)).splitlines()]
    if any(route.is_a_configuration for route in session.plan.backend.routes):
        lines.append("import contextlib, pytest_gemm.cuda.triton_tuning as tuning")
        lines.append(f"tuning.choose(contextlib.ExitStack(), {case.route!r})")
    return lines


def _definition(session: Session) -> list[str]:
    target, prelude = session.worker.target, session.worker.description.prelude
    if prelude:
        return prelude.splitlines()
    if not target.is_importable:
        return [f"kernel = {target.name if _is_dotted_name(target.name) else '...'}  # yours"]
    place, name = split_spec(target.spec)
    root, module = _module_of(Path(target.directory), place)
    lines = [f"import sys; sys.path.insert(0, {str(root)!r})"] if root else []
    lines += _import_lines(module, name)
    if launch_keys := session.worker.description.launch_keys:
        lines.append(f"kernel = kernel.declaring(**{launch_keys!r})")
    if session.plan.backend.device == "emulated":
        lines.append('kernel = kernel.on_device("emulated")')
    return lines


def _module_of(directory: Path, place: str) -> tuple[Path | None, str]:
    """Return the folder to add to `sys.path`, if one is needed, and the module's name."""
    if not place.endswith(".py"):
        top_package = place.partition(".")[0]
        is_local = (directory / top_package).is_dir() or (directory / f"{top_package}.py").is_file()
        return directory.resolve() if is_local else None, place
    return package_of((directory / place).resolve())


def _import_lines(module: str, name: str) -> list[str]:
    """Return lines that import a function, or a method of a class or of an object, as `kernel`."""
    if not _is_dotted_name(f"{module}.{name}"):
        return [
            "import importlib, operator",
            f"kernel = operator.attrgetter({name!r})(importlib.import_module({module!r}))",
        ]
    owner, _, attribute = name.partition(".")
    if not attribute:
        return [f"from {module} import {name} as kernel"]
    lines = [f"from {module} import {owner} as owner", f"kernel = owner.{attribute}"]
    if owner[0].isupper():
        is_method = 'getattr(kernel, "__code__", None) and "self" in kernel.__code__.co_varnames'
        lines.append(f"if isinstance(owner, type) and {is_method}: kernel = owner().{attribute}")
    return lines


def _is_dotted_name(text: str) -> bool:
    return all(part.isidentifier() and not keyword.iskeyword(part) for part in text.split("."))
