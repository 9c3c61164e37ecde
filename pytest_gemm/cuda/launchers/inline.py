"""torch's `load` and `load_inline`, for the emulated GPU."""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pytest_gemm.adapters.native.cache import cached
from pytest_gemm.cuda.launchers.extension import Extension, entry_text
from pytest_gemm.cuda.launchers.program import Program

Texts = str | Sequence[str] | None
# As torch puts before the user's text. `#line` makes findings count from the string's start.
_INCLUDES = "#include <torch/extension.h>\n#include <cuda.h>\n#include <cuda_runtime.h>\n"


def load_inline(
    name: str,
    cpp_sources: Texts = None,
    cuda_sources: Texts = None,
    sycl_sources: Texts = None,
    functions: Texts | Mapping[str, str] = None,
    **options: Any,
) -> Extension:
    host = _joined(cpp_sources)
    if functions is not None:
        definitions = "".join(f'm.def("{one}", {one});\n' for one in _listed(functions))
        host += f"\nPYBIND11_MODULE({name}, m) {{\n{definitions}}}\n"
    files = [_written(host, "cpp_sources"), _written(_joined(cuda_sources), "cuda_sources")]
    return load(name, files, **options)


def load(
    name: str,
    sources: str | Sequence[str | Path],
    extra_cflags: Texts = None,
    extra_cuda_cflags: Texts = None,
    extra_include_paths: Texts = None,
    **_: Any,
) -> Extension:
    directory = Path.cwd()
    flags = [word for one in _listed(extra_cuda_cflags) for word in shlex.split(one)]
    flags += [one for one in _listed(extra_cflags) if one.startswith(("-D", "-I"))]
    flags += [f"-I{one}" for one in _listed(extra_include_paths)]
    files = [directory / one for one in _listed(sources)]
    entry = _written("void pytest_gemm_module(pybind11::module_&);", "the module")
    # The entry is the same for every extension, so it is compiled once, with no flag of the user's.
    plain = Program(entry, entry.parent, (), (), "emulated")
    code = plain.host_object(plain.host_text(), entry_text("pytest_gemm_module(module);"))
    flags.append(f"-DTORCH_EXTENSION_NAME={name}")
    program = Program(entry, directory, files, flags, "emulated")
    return Extension(program.load(program.link(code)))


def _listed(texts: Any) -> list[Any]:
    return [texts] if isinstance(texts, str) else list(texts or ())


def _joined(texts: Texts) -> str:
    return "\n".join(_listed(texts))


def _written(text: str, label: str) -> Path:
    whole = os.fsencode(f'{_INCLUDES}#line 1 "{label}"\n{text}\n')
    return cached(
        [whole], ".cpp" if label == "cpp_sources" else ".cu", lambda x: x.write_bytes(whole)
    )
