"""nvcc's builds are never stale, are for the named architecture, and work with any path."""

import ctypes
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from pytest_gemm import Unavailable, UsageError, check, cuda_kernel
from pytest_gemm.cuda import gpu
from pytest_gemm.cuda import nvcc as nvcc_module
from pytest_gemm.cuda.emulator.model_choice import emulating
from pytest_gemm.cuda.launchers import inline, program
from pytest_gemm.cuda.models import MODELS
from pytest_gemm.cuda.nvcc import Nvcc, find_nvcc
from pytest_gemm.cuda.nvrtc import compile_for_gpu
from tests.cuda.conftest import pass_through
from tests.kernels.building import PARAMETERS, value_written, write_archive, write_script


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def wrap_nvcc(tmp_path, monkeypatch):
    """Return a function that replaces nvcc with a script, in which `real` runs nvcc."""

    def wrap(text):
        real = f'real() {{ {shlex.quote(str(find_nvcc()))} "$@"; }}'
        script = write_script(tmp_path / "bin" / "nvcc", f"{real}\n{text}")
        monkeypatch.setattr(nvcc_module, "find_nvcc", lambda: script)

    return wrap


def write_kernel(expression, before="", name="kernel.cu"):
    Path(name).write_text(f"{before}\n__global__ void probe(float* x) {{ *x = {expression}; }}\n")


def device_value(flags=""):
    """Build and launch the kernel in kernel.cu, and return what it stores."""
    kernel = cuda_kernel("kernel.cu", "probe", grid=1, block=1, host=pass_through, flags=flags)
    kernel(x=(x := np.zeros(1, "f")))
    return x.item()


@pytest.mark.parametrize("steps", ['real "$@"; save', 'save; real "$@"'], ids=["late", "early"])
def test_a_file_saved_while_nvcc_runs_does_not_poison_the_cache(wrap_nvcc, steps):
    wrap_nvcc(f"""save() {{ [ ! -f saved ] || mv saved kernel.cu; }}
        case "$*" in *--dryrun*) real "$@";; *-ptx*) {steps};; *) real "$@";; esac""")
    write_kernel(1)
    write_kernel(2, name="saved")
    device_value()
    assert device_value() == 2
    write_kernel(1)
    assert device_value() == 1


def test_parameters_that_only_exchange_their_names_are_read_again():
    """Both versions compile to the same PTX."""
    for first, second in ("xy", "yx"):
        text = f"__global__ void probe(int* {first}, int {second}) {{ *{first} = {second}; }}"
        Path("kernel.cu").write_text(text)
        prototype = Nvcc(Path.cwd()).kernel(Path("kernel.cu").absolute(), "probe").prototype
        assert str(prototype) == f"probe(int *{first}, int {second})"


def test_a_new_header_shadows_an_old_one(tmp_path, monkeypatch):
    write_kernel("VALUE", '#include "value.h"')
    monkeypatch.setenv("CPATH", str(tmp_path / "far"))
    for value, folder in enumerate(("far", "near", "."), 1):
        Path(folder).mkdir(exist_ok=True)
        Path(folder, "value.h").write_text(f"#define VALUE {value}")
        assert device_value("-Inear") == value


def test_a_header_that_only_host_code_tests_for_is_seen(source):
    file = source(f"""
        #if !defined __CUDA_ARCH__ && __has_include("new.h")
        void gemm({PARAMETERS}) {{ *c = 2; }}
        #else
        void gemm({PARAMETERS}) {{ *c = 1; }}
        #endif""")
    assert value_written(file, device="emulated") == 1
    Path("new.h").touch()
    assert value_written(file, device="emulated") == 2


@pytest.mark.parametrize("place", ["NVCC_APPEND_FLAGS", "NVCC_PREPEND_FLAGS", "file", "wrapper"])
def test_an_option_is_seen_wherever_it_is_given(place, wrap_nvcc, monkeypatch):
    """The option changes the code, and leaves the preprocessed text as it is."""
    write_kernel("(*x + 1e-30f) * 1e-10f")
    wrap_nvcc('real "$@" $wrapper')
    for option, is_flushed in (("-ftz=false", False), ("-ftz=true", True)):
        monkeypatch.setenv(place, option)
        Path("options").write_text(option if place == "file" else "-O3")
        assert (device_value("--options-file options") == 0) == is_flushed


def test_a_rebuilt_static_library_is_linked(source, tmp_path, monkeypatch):
    file = source(f'extern "C" int value();\nvoid gemm({PARAMETERS}) {{ *c = value(); }}')
    monkeypatch.setenv("LIBRARY_PATH", str(tmp_path / "lib"))
    spellings = [
        *[{"flags": "-lcustom"}] * 2,
        {"flags": "-L lib -l:libcustom.a"},
        {"flags": "-Xlinker lib/libcustom.a"},
        {"flags": "lib/libcustom.a"},
        {"sources": "lib/libcustom.a"},
    ]
    for value, keys in enumerate(spellings):
        write_archive(Path("lib/libcustom.a"), value)
        assert value_written(file, device="emulated", **keys) == value


@pytest.mark.parametrize(
    ("name", "mode"), [("a.cu", "-ptx"), ("a.cu", "-cuda"), ("a.cu", "-c"), ("a.cpp", "-c")]
)
def test_an_unchanged_file_is_compiled_once(name, mode, wrap_nvcc, tmp_path):
    wrap_nvcc(f'case " $*" in *--dryrun*) ;; *" {mode} "*) echo compiled >> log;; esac; real "$@"')
    Path(name).write_text("int value() { return 1; }")
    first, second = (Nvcc(tmp_path).compiled(tmp_path / name, mode) for _ in range(2))
    assert first == second and Path("log").read_text() == "compiled\n"


def test_paths_may_hold_any_character_of_the_shell(tmp_path, monkeypatch):
    """The package, the toolkit, the cache, the source and its headers are all in such a folder."""
    folder = tmp_path / "a b,'\"$x`;\\"
    host = shutil.copytree(nvcc_module.HOST, folder / "pytest_gemm" / "host")
    toolkit = find_nvcc().parents[1]
    if (toolkit / "bin" / "nvcc.profile").exists():
        (folder / "cuda").symlink_to(toolkit)
        monkeypatch.setattr(nvcc_module, "find_nvcc", lambda: folder / "cuda" / "bin" / "nvcc")
    for module in (nvcc_module, program):
        monkeypatch.setattr(module, "HOST", host)
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    (headers := tmp_path / "c d,'$x`;\\").mkdir()
    (headers / "value.h").write_text("#include <cublas.h>\n#define VALUE 3")
    (file := folder / "kernel.cu").write_text(f"""#include <value.h>
        __global__ void store(float* c) {{ *c = VALUE; }}
        void gemm({PARAMETERS}) {{ store<<<1, 1>>>(c); }}""")
    assert value_written(file, device="emulated", flags=[f"-I{headers}"]) == 3
    with pytest.raises(UsageError, match=r"name one of its functions(?s:.*)gemm\(int m"):
        check(str(file), device="emulated", flags=[f"-I{headers}"], in_process=True)


def test_the_toolkit_behind_a_wrapper_script_is_found(wrap_nvcc, source, monkeypatch):
    wrap_nvcc('real "$@"')
    monkeypatch.delenv("LIBRARY_PATH", raising=False)
    monkeypatch.setattr(gpu, "why_no_gpu", lambda: None)
    monkeypatch.setattr(gpu, "capability", lambda: "90")
    file = source(f"void gemm({PARAMETERS}) {{ cudaGetLastError(); }}")
    built = program.CudaProgram(file, file.parent, (), (), "cuda")
    library = built.link(built.host_object(built.host_text()))
    assert b"CUDA driver version is insufficient" in library.read_bytes()  # from libcudart_static


@pytest.mark.parametrize(
    ("flags", "environment", "expected"),
    [
        ("-arch=sm_100a", "", 1000),
        ("--gpu-architecture sm_120", "", 1200),
        ("-gencode arch=compute_80,code=sm_80 -gencode=arch=compute_100,code=sm_100", "", 1000),
        ("-gencode arch=compute_80,code=sm_86", "", 800),
        ("-arch=sm_86", "-arch=sm_90a", 900),
    ],
)
def test_the_named_architecture_is_compiled(flags, environment, expected, monkeypatch):
    monkeypatch.setenv("NVCC_APPEND_FLAGS", environment)
    write_kernel("__CUDA_ARCH__", "#ifndef __CUDA_ARCH__\n#define __CUDA_ARCH__ 0\n#endif")
    assert device_value(flags) == expected


@pytest.mark.parametrize(
    ("flags", "message"),
    [("-arch=sm_35", "compute_35"), ("-arch=sm90", "'sm90' is not a GPU architecture")],
)
def test_an_architecture_that_cannot_be_compiled_is_refused(flags, message):
    write_kernel(1)
    with pytest.raises(UsageError, match=message):
        device_value(flags)


def test_an_architecture_that_a_wrapper_script_adds_is_refused(wrap_nvcc, source):
    wrap_nvcc('real "$@" -gencode arch=compute_90,code=compute_90')
    with pytest.raises(UsageError, match="adds the architecture compute_90"):
        value_written(source(f"void gemm({PARAMETERS}) {{}}"), device="emulated")


def test_a_gpu_runs_only_an_architecture_that_was_named(tmp_path):
    write_kernel(1)
    with pytest.raises(UsageError, match="sm_100a, which an sm_90 GPU cannot run"):
        Nvcc(tmp_path, ["-arch=sm_100a"], "90")
    flags = [f"-gencode=arch=compute_{number},code=compute_{number}" for number in (80, 120)]
    assert ".target sm_80" in Nvcc(tmp_path, flags, "90").kernel(tmp_path / "kernel.cu", "probe")[0]


def test_a_launcher_is_told_of_the_named_gpu_and_has_its_shared_memory(source):
    file = source(f"""
        __global__ void store(float* c, int value) {{ *c = value; }}
        void gemm({PARAMETERS}) {{
          cudaDeviceProp device;
          cudaGetDeviceProperties(&device, 0);
          cudaFuncSetAttribute(store, cudaFuncAttributeMaxDynamicSharedMemorySize, 200000);
          store<<<1, 1, 200000>>>(c, device.major);
        }}""")
    assert value_written(file, device="emulated", flags="-arch=sm_100a") == 10


def test_a_kernel_that_the_emulator_cannot_run_is_neither_passed_nor_failed(pytester):
    file = pytester.makefile(
        ".cu",
        f"""
        __global__ void multiply({PARAMETERS}) {{
        #if __CUDA_ARCH__ >= 1000
          asm volatile("tcgen05.shift.cta_group::1.down [%0];" ::"r"(0));
        #endif
          for (int i = 0; i < m * n; ++i) {{
            c[i] = 0;
            for (int p = 0; p < k; ++p) c[i] += a[i / n * k + p] * b[p * n + i % n];
          }}
        }}
        void with_a_fallback({PARAMETERS}) {{ multiply<<<1, 1>>>(m, n, k, a, b, c); }}
        void with_tma({PARAMETERS}) {{
          void* encode = nullptr;
          cudaGetDriverEntryPointByVersion("cuTensorMapEncodeIm2col", &encode, 12000, 0);
          ((void (*)())encode)();
        }}""",
    )
    options = "--gemm-declare=flags=-arch=sm_100a", "--gemm-device=emulated", "-k", "first_call"
    for name, missing in (("with_a_fallback", "tcgen05"), ("with_tma", "EncodeIm2col")):
        result = pytester.runpytest_subprocess(f"--gemm-impl={file}:{name}", *options)
        assert result.ret == 4 and missing in result.stderr.str()


def test_an_extension_follows_torchs_list_of_architectures(source, monkeypatch):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "Ampere;10.0a+PTX")
    file = source('#if __CUDA_ARCH__ == 1000\n#error "compiled for Blackwell"\n#endif')
    with emulating(MODELS["b200"]), pytest.raises(UsageError, match="compiled for Blackwell"):
        inline.load("mine", [file])


def test_nvrtc_compiles_only_an_architecture_that_was_named(tmp_path):
    write_kernel(1)
    try:
        compiled = compile_for_gpu(tmp_path / "kernel.cu", "probe", "sm_90", ["-arch=sm_80"])
    except Unavailable as reason:
        pytest.skip(str(reason))
    assert ".target sm_80" in compiled.ptx
    with pytest.raises(UsageError, match="sm_100a, which an sm_90 GPU cannot run"):
        compile_for_gpu(tmp_path / "kernel.cu", "probe", "sm_90", ["-arch=sm_100a"])


# As on a GPU, this runtime has one error code for an empty grid and for a block that is too large.
MOCK_RUNTIME = """
#include <cuda_runtime_api.h>
static cudaError_t last_error;
extern "C" {
cudaError_t cudaLaunchKernel(const void*, dim3 grid, dim3 block, void**, size_t, cudaStream_t) {
  return grid.x && block.x <= 1024 ? cudaSuccess : last_error = cudaErrorInvalidConfiguration;
}
cudaError_t cudaGetLastError() { auto error = last_error; return last_error = cudaSuccess, error; }
const char* cudaGetErrorString(cudaError_t) { return "invalid configuration argument"; }
}
"""
TWO_LAUNCHES = """
#include <cuda_runtime_api.h>
extern "C" [[gnu::visibility("default")]] void launch(int blocks, int threads) {
  pytest_gemm::guard([&] {
    cudaLaunchKernel(nullptr, blocks, threads, nullptr, 0, nullptr);
    cudaLaunchKernel(nullptr, 0, 32, nullptr, 0, nullptr);
  });
}
"""


def test_a_refused_launch_is_not_taken_for_an_empty_grid(tmp_path):
    (tmp_path / "runtime.cpp").write_text(MOCK_RUNTIME)
    (tmp_path / "launcher.cpp").write_text(TWO_LAUNCHES)
    files = tmp_path / "runtime.cpp", tmp_path / "launcher.cpp", nvcc_module.HOST / "guard.cpp"
    objects = [Nvcc(tmp_path).compiled(file, "-c") for file in files]
    unused = "-Wl,--unresolved-symbols=ignore-all"
    subprocess.run(["c++", *program.LINK_FLAGS, unused, *objects, "-o", "mock.so"], check=True)
    loaded = program.LoadedProgram(ctypes.CDLL(str(tmp_path / "mock.so"), os.RTLD_LAZY), None)
    loaded.call(loaded.handle.launch, 1, 32)
    with pytest.raises(RuntimeError, match=r"block \(2048, 1, 1\).*invalid configuration"):
        loaded.call(loaded.handle.launch, 1, 2048)
    loaded.call(loaded.handle.launch, 0, 32)
