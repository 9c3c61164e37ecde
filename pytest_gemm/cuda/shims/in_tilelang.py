"""Runs TileLang's kernels through its NVRTC backend, whose launches are written in Python.

TileLang finds the emulated GPU through torch. Its default backend launches from compiled code.
"""

from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import tilelang
from cuda.bindings.driver import CUresult
from cuda.pathfinder import find_nvidia_header_directory
from tilelang.autotuner import AutoTuner
from tilelang.backend.module import BackendModule
from tilelang.jit.adapter.nvrtc import adapter, libgen, wrapper
from tvm import tirx

from pytest_gemm.cuda.emulator.function import Function
from pytest_gemm.cuda.emulator.gpu import gpu
from pytest_gemm.cuda.launch import LaunchPlan
from pytest_gemm.cuda.nvcc import Nvcc
from pytest_gemm.cuda.ptx.tensor_map import TensorMap
from pytest_gemm.cuda.shims.driver import (
    encode_tiled,
    launch,
    load_module,
    opt_in_to_shared_memory,
    refuse,
)
from pytest_gemm.cuda.shims.patching import patch
from pytest_gemm.kernels.compiling import compilations
from pytest_gemm.kernels.native.cache import cache_folder, store
from pytest_gemm.kernels.shim_boundary import forward, recorded

_SUCCESS = CUresult.CUDA_SUCCESS
_resolve_backend = BackendModule.resolve_execution_backend
_compile_cuda = libgen.compile_cuda
_create_kernel = tilelang.JITKernel.__init__
_generate_host_code = wrapper.TLNVRTCSourceWrapper.create_dispatch_func
_call = adapter.NVRTCKernelAdapter._forward_from_prebuild_lib


def _nvrtc_backend(module: Any, requested: str | None, target: Any) -> Any:
    if "cutedsl" in target.keys:
        refuse("TileLang's CuTe DSL backend")
    is_cuda = target.kind.name == "cuda"
    return forward(_resolve_backend, module, "nvrtc" if is_cuda else requested, target)


def _create_kernel_untimed(*args: Any, **kwargs: Any) -> None:
    with compilations.one():
        forward(_create_kernel, *args, **kwargs)


@recorded
def _compile_to_ptx(code: str, target_format: str, options: Any, verbose: bool) -> Any:
    """The PTX stands for the binary. Its lines name a saved copy of the generated CUDA."""
    file, model = store(code.encode(), ".cu"), gpu.sanitizer.model
    folders = filter(None, map(find_nvidia_header_directory, ("cudart", "cccl")))
    includes = [f"-I{folder}" for folder in folders]  # CUDA_HOME may lack them.
    with suppress(RuntimeError):
        numbered = f'#line 1 "{file}"\n{code}'
        return _compile_cuda(numbered, "ptx", model.capability, [*options, *includes])
    # nvcc is slower, but the default backend uses it, so a kernel may need its flags or headers.
    flags = [option for option in options if not option.startswith("-D__CUDACC_VER")]
    return Nvcc(Path.cwd(), flags, model=model).compiled(file, "-ptx").read_bytes()


def _host_code_with_clusters(generator: Any, *args: Any) -> str:
    """Append each kernel's cluster size, which only the default backend passes to its launches."""
    return (
        f"{forward(_generate_host_code, generator, *args)}\nclusters = {generator.cluster_dims}\n"
    )


def _load(library: Any, lib_path: str | None = None) -> None:
    library.libpath = lib_path or library.libpath
    library.pypath = str(Path(library.libpath).with_suffix(".py"))
    library.pymodule = library.import_from_file("kernel", library.pypath)
    host_code = vars(library.pymodule)
    host_code |= {
        "cuTensorMapEncodeTiled": _encode_tiled,
        "cuTensorMapEncodeIm2col": partial(refuse, "cuTensorMapEncodeIm2col"),
        "cuKernelSetAttribute": _set_shared_memory,
        "cuLaunchKernelEx": partial(_launch, host_code["clusters"]),
    }
    library.culib = _Library(Path(library.libpath).read_text().rstrip("\0"))


class _Library:
    def __init__(self, ptx: str) -> None:
        self._module = load_module(ptx)

    def get_kernel(self, name: bytes) -> tuple[Any, Function]:
        function = Function(self._module.kernel(name.decode()))
        function.allows_large_clusters = True
        return _SUCCESS, function

    def __bool__(self) -> bool:
        return False  # TileLang asks the real driver to unload any library that is true.


def _set_shared_memory(attribute: Any, size: int, function: Function, device: Any) -> tuple[Any]:
    opt_in_to_shared_memory(function, size)
    return (_SUCCESS,)


def _encode_tiled(data_type: Any, rank: int, address: int, *rest: Any) -> tuple[Any, TensorMap]:
    *arrays, interleave, swizzle, _, oob_fill = rest
    sequences = ([int(number) for number in array] for array in arrays)
    modes = map(int, (interleave, swizzle, oob_fill))
    return _SUCCESS, encode_tiled(int(data_type), address, *sequences, *modes)


def _launch(
    clusters: dict[str, Any], config: Any, function: Function, arguments: Any, extra: int
) -> tuple[Any]:
    grid = config.gridDimX, config.gridDimY, config.gridDimZ
    block = config.blockDimX, config.blockDimY, config.blockDimZ
    plan = LaunchPlan(grid, block, config.sharedMemBytes, clusters.get(function.kernel.name))
    pairs = zip(*arguments, strict=True)  # A tensor map has None for its type.
    values = [bytes(c_type(value) if c_type else value) for value, c_type in pairs]
    launch(function, plan, values, int(config.hStream))
    return (_SUCCESS,)


def _call_checked(kernel: Any, *args: Any, stream: Any = None) -> Any:
    """Reject the tensors that the default backend rejects. The NVRTC backend checks nothing."""
    function, sizes = kernel.prim_func, dict[Any, int]()
    for parameter, dtype, tensor in zip(function.params, kernel.param_dtypes, args, strict=False):
        buffer = function.buffer_map.get(parameter)
        if buffer is None or tensor is None:
            continue
        if not (tensor.is_cuda and tensor.dtype == dtype and _fits(buffer, tensor, sizes)):
            raise RuntimeError(
                f"the TileLang kernel's {buffer.name} is a CUDA tensor of {dtype} with shape"
                f" {buffer.shape} and strides {buffer.strides}"
            )
    return forward(_call, kernel, *args, stream=stream)


def _fits(buffer: Any, tensor: Any, sizes: dict[Any, int]) -> bool:
    """Compare a tensor's shape and strides with a buffer's. `sizes` binds each symbolic size."""
    if tensor.ndim != len(buffer.shape) or not (buffer.strides or tensor.is_contiguous()):
        return False
    strides = zip(buffer.strides, tensor.stride(), tensor.shape, strict=False)
    pairs = [
        *zip(buffer.shape, tensor.shape, strict=True),
        *((declared, stride) for declared, stride, size in strides if size > 1),
    ]
    for declared, actual in pairs:
        if isinstance(declared, tirx.Var):
            sizes.setdefault(declared, actual)
    values = {variable: tirx.const(size, variable.dtype) for variable, size in sizes.items()}
    simplify = tilelang.tvm.arith.Analyzer().simplify
    expected = (simplify(tirx.stmt_functor.substitute(declared, values)) for declared, _ in pairs)
    return all(
        not isinstance(size, tirx.IntImm) or size.value == actual
        for size, (_, actual) in zip(expected, pairs, strict=True)
    )


_DRIVER = SimpleNamespace(CUresult=CUresult, cuLibraryGetKernel=_Library.get_kernel)


def install(cleanup: ExitStack) -> None:
    patch(cleanup, BackendModule, resolve_execution_backend=_nvrtc_backend)
    patch(cleanup, tilelang.JITKernel, __init__=_create_kernel_untimed)
    patch(cleanup, libgen, compile_cuda=_compile_to_ptx)
    patch(cleanup, libgen.NVRTCLibraryGenerator, load_lib=_load)
    patch(cleanup, wrapper.TLNVRTCSourceWrapper, create_dispatch_func=_host_code_with_clusters)
    patch(cleanup, adapter, cuda=_DRIVER)
    patch(cleanup, adapter.NVRTCKernelAdapter, _forward_from_prebuild_lib=_call_checked)
    patch(cleanup, AutoTuner, run=partial(refuse, "TileLang's autotuner"))
    # These kernels hold PTX in place of a binary, so they are kept apart from those for a GPU.
    patch(cleanup, type(tilelang.env), TILELANG_CACHE_DIR=str(cache_folder() / "tilelang-ptx"))
