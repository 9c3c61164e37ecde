"""Compiles CUDA source with NVIDIA's compiler, for the emulator or for a GPU. It needs no GPU.

A build is looked up by the preprocessor's output, and by the steps that nvcc says it would run.
It is recorded under the preprocessed text that the compilation itself left behind, so a file that
is saved in between cannot put one version's code under another version's key.
"""

import functools
import importlib.util
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pytest_gemm.cuda.architectures import for_a_gpu, for_the_emulator
from pytest_gemm.cuda.nvcc_flags import NvccFlags, with_flags_from_environment
from pytest_gemm.cuda.nvcc_workspace import Workspace
from pytest_gemm.kernels.compiling import compilations
from pytest_gemm.kernels.native.cache import key_of, look_up, record, store
from pytest_gemm.kernels.native.compiler import assembler_reads_files
from pytest_gemm.kernels.native.driver import CompileError, steps_identity
from pytest_gemm.kernels.native.source import entry_for
from pytest_gemm.model.errors import NotInstalled, UsageError

INSTALL_HINT = "run `pip install 'pytest-gemm[emulator]'`"
HOST = Path(__file__).with_name("host")

_STANDARD = "-std=c++17"
_USUAL_FLAGS = ("--expt-relaxed-constexpr", "--extended-lambda", "-w", "-lineinfo")
_FOR_A_LIBRARY = ("-allow-unsupported-compiler", "-Xcompiler=-fPIC,-fvisibility=hidden")
_ASSIGNMENT = re.compile(r"(\w+)=(.*)")


@functools.cache
def find_nvcc() -> Path | None:
    """Return the nvcc of NVIDIA's packages on PyPI, or else an installed toolkit's."""
    spec = importlib.util.find_spec("nvidia")
    folders = (spec and spec.submodule_search_locations) or ()
    if packaged := [path for folder in folders for path in Path(folder).glob("cu*/bin/nvcc")]:
        return max(packaged)
    if not (found := shutil.which("nvcc") or shutil.which("nvcc", path="/usr/local/cuda/bin")):
        return None
    # nvcc finds its toolkit only by its real path, but a link to ccache needs the link's name.
    real = Path(found).resolve()
    return real if real.name == "nvcc" else Path(found).absolute()


class Nvcc:
    """Paths start at `directory`. `capability` is a GPU's, or None for the emulator."""

    def __init__(
        self, directory: Path, flags: Sequence[str] = (), capability: str | None = None
    ) -> None:
        if not (program := find_nvcc()):
            raise NotInstalled(f"it needs NVIDIA's compiler; {INSTALL_HINT}")
        self.directory, self._program = directory, program
        self._given_flags = with_flags_from_environment(flags)
        self.flags = NvccFlags(self._given_flags, directory)
        if capability:
            self.architecture = for_a_gpu(self.flags.architectures, int(capability))
            is_exact = self.architecture.capability == int(capability)
            code = str(self.architecture) if is_exact else f"sm_{capability}"
            self._target = ["-gencode", f"arch={self.architecture.virtual},code={code}"]
        else:
            self.architecture = for_the_emulator(self.flags.architectures)
            virtual = self.architecture.virtual
            # Not compressed, so that the PTX can be read when the program registers it.
            self._target = [
                "-gencode",
                f"arch={virtual},code={virtual}",
                "-Xfatbin=-compress=false",
            ]

    @property
    def standard(self) -> str:
        given = re.findall(r"-std[= ](\S+)", " ".join(self.flags.for_compiler))
        return f"-std={given[-1]}" if given else _STANDARD

    def library_folders(self) -> list[Path]:
        """Return the toolkit's folders of libraries. Only nvcc knows them, if it is a wrapper."""
        with self._workspace(Path("kernel.cu")) as workspace:
            variables, _ = _dry_run(workspace, [workspace.source("source.cu", [], "")])
            options = shlex.split(variables["LIBRARIES"])
            folders = [Path(option[2:]).resolve() for option in options if option[:2] == "-L"]
            # Some of NVIDIA's packages on PyPI have `lib`, where their nvcc names `lib64`.
            return folders + [path.with_name("lib") for path in folders if path.name == "lib64"]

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
        """`mode` is `-c`, `-ptx` or `-cuda`. `following` ends the file."""
        if not path.is_file():
            raise UsageError(f"no such file: {path}")
        is_cuda = path.suffix in (".cu", ".cuh")
        suffix = {"-c": ".o", "-ptx": ".ptx", "-cuda": ".ii"}[mode]
        with self._workspace(path) as workspace:
            name = "source.cu" if is_cuda else "source.cpp"
            source = workspace.source(name, [HOST / "launcher.h", path], following)
            arguments = [*self._options(workspace), source]
            output = workspace.folder / "output"
            compiling = [mode, *arguments, "-o", str(output)]
            if not is_cuda:  # The host compiler preprocesses such a file as it compiles it.
                compiling.append("-Xcompiler=-save-temps=obj")
            identity = self._identity(workspace, compiling)

            # -M runs the preprocessor for the host and for the device, and -E for the device only.
            if mode == "-ptx":
                workspace.run(["-E", *arguments, "-o", str(workspace.folder / "device.ii")])
            else:
                workspace.run(["-M", *arguments])
            if known := look_up(key_of([identity, *workspace.take_preprocessed()]), suffix):
                return known

            workspace.run(compiling)
            built, texts = store(output.read_bytes(), suffix), workspace.take_preprocessed()
            if texts and not (mode == "-c" and any(map(assembler_reads_files, texts))):
                record(key_of([identity, *texts]), built)
            return built

    def _identity(self, workspace: Workspace, arguments: Sequence[str]) -> str:
        """Return text that changes if anything but its source could change a command's output."""
        variables, steps = _dry_run(workspace, arguments)
        built_for = set(re.findall(r" -arch (compute_\w+)", "\n".join(steps)))
        if others := sorted(built_for - {self.architecture.virtual}):
            raise UsageError(
                f"{self._program} adds the architecture {others[0]} to {self.architecture};"
                " name the architecture to check in `flags`, and remove it from that script"
            )
        steps = [f'"{workspace.nvcc}"', *steps]
        # The workspace's own files are new each time, so they are hidden from `steps_identity`.
        steps = [step.replace(f"{workspace.folder}/", "workspace/") for step in steps]
        return steps_identity(steps, self.directory, {**os.environ, **variables})

    def _options(self, workspace: Workspace) -> list[str]:
        # The mocks of torch's headers come first. The others serve if the real ones are absent.
        first = [HOST / "include", *self.flags.include_folders]
        includes = workspace.include_flag(first, last=[HOST / "absent"])
        standard = [_STANDARD] if self.standard == _STANDARD else []
        usual = [*standard, *_USUAL_FLAGS, *_FOR_A_LIBRARY, *self._target]
        return [*usual, includes, *self.flags.for_compiler]

    @contextmanager
    def _workspace(self, source: Path) -> Iterator[Workspace]:
        with compilations.one(), tempfile.TemporaryDirectory(prefix="pytest-gemm-") as folder:
            try:
                yield Workspace(Path(folder).resolve(), self._program, self.directory)
            except CompileError as error:
                shown = ["nvcc", *self._given_flags, "-c", str(source)]
                raise CompileError(shown, error.output) from None


def _dry_run(workspace: Workspace, arguments: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """Return the environment variables that nvcc would set, and the commands that it would run."""
    variables, steps = {}, []
    for line in re.findall(r"^#\$ (.*)", workspace.run(["--dryrun", *arguments]), re.MULTILINE):
        if assignment := _ASSIGNMENT.fullmatch(line):
            variables[assignment[1]] = assignment[2]
        else:
            steps.append(line)
    return variables, steps
