"""The rungs that need a GPU. Without one, asv finds nothing here."""

from pytest_gemm.cuda.gpu import why_no_gpu
from pytest_gemm.timing.asv import KernelBenchmarks

from .rungs import rungs

if why_no_gpu() is None:

    class Gpu(KernelBenchmarks):
        kernels = rungs("gpu.*", but=tuple(rungs("gpu.conv*")))
        shapes = ["4096x4096x4096"]
        skip_unregistered = True

    class GpuConvolution(KernelBenchmarks):
        kernels = rungs("gpu.conv*")
        shapes = ["mb32ic64ih56oc64kh3ph1"]
        skip_unregistered = True
