"""Checks each configuration of a Triton autotuner, and excludes compilation from the timeout."""

import gc
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import cycle
from typing import Any

from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime import Autotuner, JITFunction
from triton.runtime.errors import OutOfResources, PTXASError

from pytest_gemm.cuda.emulator.gpu import gpu
from pytest_gemm.cuda.emulator.model_choice import emulating
from pytest_gemm.cuda.models import NEWER_MODELS, GpuModel
from pytest_gemm.cuda.shims.patching import patch
from pytest_gemm.kernels.compiling import compilations
from pytest_gemm.kernels.constants import reached_from
from pytest_gemm.kernels.kernel import Backend, Kernel
from pytest_gemm.kernels.provenance import Route
from pytest_gemm.kernels.shim_boundary import forward
from pytest_gemm.kernels.triton_search import can_launch_triton
from pytest_gemm.model.errors import Inexpressible

_PREFIX = "config-"
_run = partial(forward, Autotuner.run)
_compile = partial(forward, JITFunction._do_compile)
_SKIPPED = (OutOfResources, CompileTimeAssertionFailure, PTXASError)  # by Triton's own autotuner


def with_each_configuration(kernel: Kernel) -> Kernel:
    """Return the kernel with a route for each configuration of its largest autotuner."""
    tuners = [item for item in reached_from(kernel.function) if isinstance(item, Autotuner)]
    tuners = tuners or [item for item in gc.get_objects() if issubclass(type(item), Autotuner)]
    configurations: list[Any] = max((tuner.configs for tuner in tuners), key=len, default=[])
    names = [_name(index, config) for index, config in enumerate(configurations)]
    routes = tuple(Route(name, is_a_configuration=True) for name in names if len(names) > 1)
    described, notes = kernel.description, [kernel.description.note]
    if routes:
        notes.append(f"a case that names no configuration gets the first that runs: {names[0]}")
        if described.backends[0].device == "emulated" and gpu.sanitizer.model.is_provisional:
            notes.append(
                f"a named configuration may use the shared memory of {NEWER_MODELS[0].name}"
            )

    specialises = bool(routes) or can_launch_triton(kernel.function)  # torch imports Triton too

    def tuned(backend: Backend) -> Backend:
        return backend._replace(routes=routes or backend.routes, specialises=specialises)

    description = replace(
        described,
        backends=tuple(map(tuned, described.backends)),
        blind_spots={tuned(backend): spot for backend, spot in described.blind_spots.items()},
        note="; ".join(filter(None, notes)) or None,
    )
    return Kernel(kernel.function, description, (_call, *kernel.settings))


def _name(index: int, configuration: Any) -> str:
    entries = {
        **configuration.kwargs,
        "warps": configuration.num_warps,
        "stages": configuration.num_stages,
    }
    words = "/".join(f"{key}:{value}" for key, value in entries.items())
    return f"{_PREFIX}{index}/{''.join(words.replace(',', ';').split())}"


def choose(cleanup: ExitStack, route: str = "") -> None:
    """Make every autotuner use the configuration that a route names, or the first that runs."""
    index = (
        int(route.removeprefix(_PREFIX).partition("/")[0]) if route.startswith(_PREFIX) else None
    )
    patch(cleanup, Autotuner, run=lambda tuner, *args, **kwargs: _tuned(index, tuner, args, kwargs))
    patch(cleanup, JITFunction, _do_compile=_compiled)


def _call(call: Callable[[], Any], values: Mapping[str, Any]) -> Any:
    with ExitStack() as cleanup:
        choose(cleanup, values.get("route", ""))
        return forward(call)


def _compiled(*args: Any, **kwargs: Any) -> Any:
    with compilations.one():
        return _compile(*args, **kwargs)


def _tuned(index: int | None, tuner: Any, args: Any, kwargs: Any) -> Any:
    if len(tuner.configs) == 1:
        return _run(tuner, *args, **kwargs)
    tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
    possible = forward(tuner.prune_configs, kwargs)
    run = partial(_run_in, tuner, args, kwargs)
    model = gpu.sanitizer.model
    if index is None:
        for configuration in possible[:-1]:
            # A configuration that is too large is skipped, and does not move the kernel.
            with suppress(*_SKIPPED), emulating(replace(model, moves_for_shared_memory=False)):
                return run(configuration)
        return run(possible[-1])
    configuration = tuner.configs[index % len(tuner.configs)]
    if configuration not in possible:
        raise Inexpressible("the autotuner prunes this configuration")
    try:
        with emulating(_with_room_for_any_configuration(model)):
            return run(configuration)
    except _SKIPPED as error:
        raise Inexpressible(f"the autotuner skips this configuration: {error}") from None


def _with_room_for_any_configuration(model: GpuModel) -> GpuModel:
    """Give a provisional GPU the most shared memory that any GPU has.

    An autotuner has configurations for many GPUs, so each is checked if some GPU could run it.
    """
    if not model.is_provisional:
        return model
    most = max(newer.shared_per_multiprocessor for newer in NEWER_MODELS)
    return replace(model, shared_per_multiprocessor=most, moves_for_shared_memory=False)


def _run_in(tuner: Any, args: Any, kwargs: Any, configuration: Any) -> Any:
    """Run a configuration after a single trial run, which exposes a missing `reset_to_zero`."""
    turns = cycle((True, False))

    def trial(call: Callable[[], Any], **options: Any) -> list[float]:
        if next(turns):
            forward(call)
        return [1.0] * 3

    caches = vars(tuner).setdefault("caches_by_configuration", {})
    with ExitStack() as cleanup:
        patch(cleanup, tuner, do_bench=trial, cache_results=False)
        patch(cleanup, tuner, cache=caches.setdefault(id(configuration), {}))
        patch(cleanup, tuner, prune_configs=lambda kwargs: [configuration, copy(configuration)])
        return _run(tuner, *args, **kwargs)
