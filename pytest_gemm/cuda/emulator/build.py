"""Builds the PTX machine; or, from CUDA source, a library with the kernel and its runtime."""

import platform
import re
from collections.abc import Sequence
from pathlib import Path

from pytest_gemm.cuda.architectures import for_the_emulator
from pytest_gemm.cuda.emulator.toolchain import Toolchain, ToolError, run
from pytest_gemm.cuda.emulator.translate import entry_point, place_shared_memory
from pytest_gemm.cuda.launch import CAPABILITY
from pytest_gemm.cuda.nvcc import INSTALL_HINT
from pytest_gemm.cuda.nvcc_flags import NvccFlags
from pytest_gemm.cuda.prototype import Prototype
from pytest_gemm.kernels.native.cache import build_afresh, cached, store
from pytest_gemm.kernels.native.compiler import assembler_reads_files
from pytest_gemm.kernels.native.driver import compiler_identity
from pytest_gemm.model.errors import Unavailable, Unsupported, UsageError

INCLUDE = Path(__file__).with_name("include")
RUNTIME, MACHINE, WATCHER = map(Path(__file__).with_name, ("runtime", "machine", "watcher"))

_COMMON_FLAGS = (
    *("-std=c++17", "-fPIC", "-fvisibility=hidden", "-fno-strict-aliasing", "-fsigned-char"),
    "-ffp-contract=off",  # the same bits on every host
    "-fcf-protection=none",  # a shadow stack would object to the switch between threads
)
# Merging two identical entry points would hide who called them.
RUNTIME_FLAGS = (*_COMMON_FLAGS, "-O3", "-fno-ipa-icf")
_MACHINE_FLAGS = (
    *_COMMON_FLAGS,
    *("-std=c++20", "-O2", "-ftree-vectorize", "-fvect-cost-model=dynamic", "-fwrapv"),
    *("-fno-math-errno", "-fno-trapping-math"),
)
_FOR_PROCESSOR = {
    "x86_64": ("-march=native", "-mprefer-vector-width=512"),
    "aarch64": ("-mcpu=native",),
}
KERNEL_FLAGS = (
    *_COMMON_FLAGS,
    # Higher levels split, merge and move accesses; the hooks have to see those of the source.
    # (addr2line 2.40 names the wrong file with DWARF 5.)
    *(
        "-Og",
        "-gdwarf-4",
        "-g1",
        "-w",
        "-fmax-errors=3",
        "-fno-exceptions",
        "-fno-threadsafe-statics",
    ),
    *("-fsanitize=thread", "--param=tsan-instrument-func-entry-exit=0"),
    "-fsanitize=alignment",  # a float4 that is built in place is written a float at a time
    "-fsanitize=object-size",  # for local arrays
    "-ftree-pta",  # lets the compiler leave the hooks off locals
    *("-ffunction-sections", "-fdata-sections"),
)
LINK_FLAGS = (
    "-Wl,--gc-sections,--no-undefined,--wrap=__assert_fail",
    "-Wl,--sort-section=alignment",  # shared variables first, with no others in their gaps
)

# Signs in the compiler's output of CUDA that is right, but beyond the emulator.
_UNSUPPORTED = {
    r"\basm\b": "inline PTX",
    r"<<<|\bcuda[A-Z]\w+|cublas": "host code",
    r"cooperative_groups": "cooperative groups",
    r"cuda/|cuda_pipeline|cuda_awbarrier": "asynchronous copies or the rest of libcu++",
    r"cutlass/|cute/|cub/|thrust/": "CUTLASS, CUB or Thrust",
    r"__threadfence": "memory fences",
    r"__activemask": "__activemask, since lanes do not run in step",
    r"cuda_fp[468]|cuComplex": "complex types, or floats narrower than 16 bits",
}


def build_library(toolchain: Toolchain, prototype: Prototype, flags: Sequence[str] = ()) -> Path:
    runtime = _build_runtime(toolchain)
    compiler = toolchain.compiler

    def build(library: Path) -> None:
        code, scratch = library.with_suffix(".o"), library.parent
        command = (compiler, *KERNEL_FLAGS, "-x", "c++-cpp-output", "-c", "-", "-o", code)
        run(*command, stdin=source, scratch=scratch)
        run(compiler, "-shared", *LINK_FLAGS, code, runtime, "-o", library, scratch=scratch)

    try:
        source = host_source(compiler, prototype, flags)
        if assembler_reads_files(source):
            return build_afresh(".so", build)
        inputs = [_identity(toolchain, KERNEL_FLAGS), *LINK_FLAGS, runtime.name, source]
        return cached(inputs, ".so", build)
    except ToolError as error:
        raise _explained(prototype, str(error)) from None


def host_source(compiler: str, prototype: Prototype, flags: Sequence[str] = ()) -> str:
    """The kernel as preprocessed C++. It holds every header, so it is the whole cache key."""
    given = NvccFlags(flags, prototype.path.parent)
    headers = [INCLUDE / "cuda_runtime.h", *_architecture_header(given), prototype.path]
    included = [f"-I{INCLUDE}", *(word for header in headers for word in ("-include", str(header)))]
    macros_and_paths = [flag for flag in given.for_compiler if flag.startswith(("-D", "-U"))]
    macros_and_paths += [f"-I{folder}" for folder in given.include_folders]
    command: tuple[str | Path, ...] = (
        compiler,
        *KERNEL_FLAGS,
        *macros_and_paths,
        *included,
        "-fno-working-directory",
        "-x",
        "c++",
        "-E",
        "-",
    )
    return place_shared_memory(run(*command, stdin=entry_point(prototype)))


def _architecture_header(flags: NvccFlags) -> list[Path]:
    """Return a header that sets `__CUDA_ARCH__`, if the flags name an architecture."""
    if not flags.architectures:
        return []
    architecture = for_the_emulator(flags.architectures)
    if architecture.capability > CAPABILITY:
        raise Unsupported(
            f"with g++ alone, the emulator cannot compile for {architecture}; {INSTALL_HINT}"
        )
    text = f"#undef __CUDA_ARCH__\n#define __CUDA_ARCH__ {architecture.capability}0\n"
    return [store(text.encode(), ".h")]


def _identity(toolchain: Toolchain, flags: Sequence[str]) -> str:
    return compiler_identity([toolchain.compiler, *flags, "-x", "c++"], INCLUDE)


def _build_runtime(toolchain: Toolchain) -> Path:
    def build(code: Path) -> None:
        command = (toolchain.compiler, *RUNTIME_FLAGS, "-c", RUNTIME / "runtime.cpp", "-o", code)
        run(*command, scratch=code.parent)

    sources = sorted([*RUNTIME.iterdir(), *WATCHER.iterdir(), *INCLUDE.iterdir()])
    try:
        return cached([_identity(toolchain, RUNTIME_FLAGS), *sources], ".o", build)
    except ToolError as error:
        raise Unavailable(f"{toolchain.compiler} cannot build the emulator:\n{error}") from None


def build_machine(toolchain: Toolchain) -> Path:
    """For this processor, whose features are therefore part of the key."""
    flags = (*_MACHINE_FLAGS, *_FOR_PROCESSOR[platform.machine()])

    def build(library: Path) -> None:
        source = MACHINE / "machine.cpp"
        run(toolchain.compiler, *flags, "-shared", source, "-o", library, scratch=library.parent)

    sources = sorted([*MACHINE.iterdir(), *WATCHER.iterdir(), *INCLUDE.iterdir()])
    try:
        return cached([_identity(toolchain, flags), *sources], ".so", build)
    except ToolError as error:
        raise Unavailable(f"{toolchain.compiler} cannot build the emulator:\n{error}") from None


def _explained(prototype: Prototype, output: str) -> UsageError:
    """Only the first error counts, without its path, the source that it quotes, or a guess."""
    first = re.search(
        r"(?:[Ee]rror: |undefined reference to )(.*?)(?:; did you mean.*)?$", output, re.M
    )
    quoted = re.search(r"error: expected.*\n.*(<<<|\basm\b)", output)
    signs = f"{first[0] if first else ''} {quoted[1] if quoted else ''}".partition("; did you")[0]
    signs += " asm" * ("Assembler messages" in output or "constraint" in signs)
    for sign, construct in _UNSUPPORTED.items():
        if re.search(sign, signs):
            return UsageError(
                f"{prototype.path}: with g++ alone, the emulator cannot run {construct};"
                f" {INSTALL_HINT}\n{output}"
            )
    return UsageError(f"{prototype.path} does not compile under the emulator:\n{output}")
