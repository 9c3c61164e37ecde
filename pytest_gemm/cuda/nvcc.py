"""Compiles CUDA source with NVIDIA's compiler, for the emulator or for a GPU. It needs no GPU."""

import functools
import importlib.util
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pytest_gemm.adapters.native.cache import cached, path_for
from pytest_gemm.adapters.native.compiler import CompileError, run
from pytest_gemm.adapters.native.source import entry_for
from pytest_gemm.cuda.launch import CAPABILITY
from pytest_gemm.model.errors import NotInstalled, UsageError

INSTALL_HINT = "run `pip install 'pytest-gemm[emulator]'`"
HOST = Path(__file__).with_name("host")

_USUAL_FLAGS = ("-std=c++17", "--expt-relaxed-constexpr", "--extended-lambda", "-w", "-lineinfo")
_FOR_A_LIBRARY = ("-allow-unsupported-compiler", "-Xcompiler=-fPIC,-fvisibility=hidden")
_ARCHITECTURE = re.compile(r"--?(arch|code|gencode|gpu-architecture|gpu-code|generate-code)(=.*)?")
# Headers that people include out of habit. Each stands for the one that is named with it.
_STAND_INS = {
    "torch/extension.h": (
        *("torch/types.h", "torch/torch.h", "torch/all.h", "torch/library.h", "torch/script.h"),
        *("torch/python.h", "ATen/ATen.h", "ATen/Dispatch.h", "ATen/AccumulateType.h"),
        *("ATen/cuda/CUDAContext.h", "ATen/cuda/Exceptions.h", "ATen/cuda/CUDAUtils.h"),
        *("c10/cuda/CUDAGuard.h", "c10/cuda/CUDAStream.h", "c10/cuda/CUDAException.h"),
        *("c10/util/Half.h", "c10/util/BFloat16.h", "c10/util/Optional.h", "c10/util/Exception.h"),
        *("pybind11/pybind11.h", "pybind11/stl.h"),
    ),
    "cublas_v2.h": ("cublas.h", "cublasLt.h"),
    "cuda_runtime.h": (
        *(
            "cudnn.h",
            "curand.h",
            "curand_kernel.h",
            "cusparse.h",
        ),
        *("nvToolsExt.h", "nvtx3/nvToolsExt.h"),
    ),
}


@functools.cache
def find_nvcc() -> Path | None:
    """That of NVIDIA's packages on PyPI, or else an installed toolkit's."""
    spec = importlib.util.find_spec("nvidia")
    folders = (spec and spec.submodule_search_locations) or ()
    packaged = sorted(one for folder in folders for one in Path(folder).glob("cu*/bin/nvcc"))
    installed = shutil.which("nvcc") or shutil.which("nvcc", path="/usr/local/cuda/bin")
    return packaged[-1] if packaged else Path(installed).resolve() if installed else None


class Nvcc:
    """Paths start at `directory`. `capability` is a GPU's, or None for the emulator."""

    def __init__(
        self, directory: Path, flags: Sequence[str] = (), capability: str | None = None
    ) -> None:
        if not (program := find_nvcc()):
            raise NotInstalled(f"it needs NVIDIA's compiler; {INSTALL_HINT}")
        self.directory, self.toolkit, self._program = directory, program.parents[1], str(program)
        self.flags, asked = without_architectures(flags)
        if capability:
            own = next((one for one in asked if one.rstrip("af") == capability), capability)
            self._target = ["-gencode", f"arch=compute_{own},code=sm_{own}"]
        else:
            known = [one for one in asked if one.isdecimal() and 75 <= int(one) <= CAPABILITY]
            own = max(known or [x for x in asked if x > str(CAPABILITY)] or [str(CAPABILITY)])
            # Not compressed, so that the PTX can be read when the program registers it.
            self._target = [
                "-gencode",
                f"arch=compute_{own},code=compute_{own}",
                "-Xfatbin=-compress=false",
            ]

    def kernel(self, path: Path, name: str) -> tuple[str, str]:
        """The PTX of a file, and the symbol there of one of its kernels."""
        entry_for(name, is_c=False)  # which refuses what is not a name
        chosen = f"__device__ void* pytest_gemm_chosen = (void*){name};\n"
        ptx = self.compiled(path, "-ptx", chosen).read_text(errors="replace")
        found = re.search(r"pytest_gemm_chosen = ([\w$]+)", ptx)
        if not found:
            raise UsageError(f"{name} is not a kernel in {path}")
        return ptx, found[1]

    def compiled(self, path: Path, mode: str, following: str = "") -> Path:
        """`mode` is `-c`, `-ptx`, `-cubin` or `-cuda`. `following` ends the file."""
        if not path.is_file():
            raise UsageError(f"no such file: {path}")
        if re.search(r'["\n]', str(path)):
            raise UsageError("C cannot include a file with a quote or a newline in its path")
        command = [self._program, mode, *self._options()]
        start = [
            *command,
            str(self.directory),
            str(path),
            following,
            str(os.stat(self._program).st_mtime),
        ]
        # Preprocessing takes a second, so the last build's list of headers is used in its place.
        listing = path_for(start, ".headers")
        with suppress(OSError):
            headers = os.fsdecode(listing.read_bytes()).splitlines()
            if (kept := path_for([*start, *_contents(headers)], mode)).exists():
                return kept

        def build(scratch: Path) -> None:
            source = scratch.with_name(
                "source.cu" if path.suffix in (".cu", ".cuh") else "source.cpp"
            )
            source.write_bytes(os.fsencode(f'#include "{path}"\n{following}'))
            made, rules = scratch.with_name("made"), scratch.with_name("rules")
            try:
                run(
                    [*command, "-MD", "-MF", str(rules), str(source), "-o", str(made)],
                    self.directory,
                )
            except CompileError as error:
                raise CompileError(["nvcc", *self.flags, "-c", str(path)], error.output) from None
            names = shlex.split(
                os.fsdecode(rules.read_bytes()).replace("\\\n", " ").replace("'", "\\'")
            )
            headers = [str(self.directory / one) for one in names[2:] if one != str(source)]
            headers = list(filter(os.path.isfile, headers))  # `#line` may name what is no file
            made.replace(path_for([*start, *_contents(headers)], mode))
            scratch.write_bytes(os.fsencode("\n".join(headers)))

        listing.unlink(missing_ok=True)
        headers = os.fsdecode(cached(start, ".headers", build).read_bytes()).splitlines()
        return path_for([*start, *_contents(headers)], mode)

    def _options(self) -> list[str]:
        usual = [x for x in _USUAL_FLAGS if not (x[:4] == "-std" and self.standard != x)]
        # Ours for torch come first. The others serve only where the real ones are absent.
        folders = _stand_ins()
        last = [f"-Xcompiler=-idirafter,{one}" for one in (HOST / "absent", folders / "absent")]
        first = [
            f"-I{HOST / 'include'}",
            f"-I{folders / 'include'}",
            f"-include={HOST / 'launcher.h'}",
        ]
        return [*usual, *_FOR_A_LIBRARY, *self._target, *first, *self.flags, *last]

    @property
    def standard(self) -> str:
        given = re.findall(r"-std[= ](\S+)", " ".join(self.flags))
        return f"-std={given[-1]}" if given else _USUAL_FLAGS[0]


def _contents(paths: Sequence[str]) -> Iterator[bytes]:
    return (Path(one).read_bytes() for one in paths)


def without_architectures(flags: Sequence[str]) -> tuple[list[str], list[str]]:
    """The other flags, and the architectures that were asked for, such as `90a`."""
    others, asked, words = [], [], iter(flags)
    for word in words:
        if found := _ARCHITECTURE.fullmatch(word):
            asked += re.findall(r"(?:sm|compute)_(\d+[af]?)", found[2] or next(words, ""))
        else:
            others.append(word)
    return others, asked


def _stand_ins() -> Path:
    def build(folder: Path) -> None:
        for real, names in _STAND_INS.items():
            for name in names:
                path = folder / ("include" if real.startswith("torch") else "absent") / name
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(f"#include <{real}>\n")

    return cached([repr(_STAND_INS)], ".include", build)
