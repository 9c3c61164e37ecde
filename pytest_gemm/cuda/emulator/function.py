"""Is a kernel as CUDA's driver holds it, for C++ launchers and for Python libraries alike."""

import math

from pytest_gemm.cuda.emulator import limits
from pytest_gemm.cuda.emulator.gpu import gpu
from pytest_gemm.cuda.emulator.ptx_code import PtxKernel
from pytest_gemm.cuda.launch import (
    MAX_CLUSTER,
    MAX_PORTABLE_CLUSTER,
    MAX_STATIC_SHARED,
    Configuration,
    Dim3,
)
from pytest_gemm.cuda.models import MULTIPROCESSORS


class Function:
    """A loaded kernel, with the attributes that host code has set for it."""

    def __init__(self, kernel: PtxKernel) -> None:
        self.kernel = kernel
        self.static_shared_bytes = limits.static_shared_bytes(kernel)
        self.max_dynamic_shared_bytes = MAX_STATIC_SHARED - self.static_shared_bytes
        self.allows_large_clusters = False
        self.required_cluster = list(kernel.required_cluster or (0, 0, 0))  # 0 if it is not set

    @property
    def max_threads(self) -> int:
        return limits.max_threads_per_block(self.kernel, gpu.sanitizer.model)

    @property
    def registers(self) -> int:
        return limits.resources_of(self.kernel).registers

    def opt_in_to_shared_memory(self, size: int) -> None:
        """Set the limit on dynamic shared memory, or raise `OutOfResources`."""
        self._check_shared_memory(size)
        self.max_dynamic_shared_bytes = size

    def blocks_per_multiprocessor(self, threads: int, shared_bytes: int) -> int:
        try:
            self._check_shared_memory(shared_bytes)
        except limits.OutOfResources:
            return 0
        model = gpu.sanitizer.model
        return limits.blocks_per_multiprocessor(self.kernel, threads, shared_bytes, model)

    def max_cooperative_blocks(
        self, threads: int, shared_bytes: int, multiprocessors: int | None = None
    ) -> int:
        """By default this is for the real card's multiprocessors, for which a grid may be meant."""
        resident = self.blocks_per_multiprocessor(threads, shared_bytes)
        return resident * (multiprocessors or gpu.sanitizer.model.multiprocessors)

    def is_resident(self, launch: Configuration, multiprocessors: int | None = None) -> bool:
        """Return whether all blocks of a launch fit on the GPU at once."""
        threads, shared_bytes = math.prod(launch.block), launch.shared_bytes
        limit = self.max_cooperative_blocks(threads, shared_bytes, multiprocessors)
        return math.prod(launch.grid) <= limit

    def largest_cluster(self, threads: int, shared_bytes: int) -> int:
        """Return the most blocks that a cluster of this kernel can have."""
        if not self.blocks_per_multiprocessor(threads, shared_bytes):
            return 0
        return math.prod(self.required_cluster) or self._cluster_limit

    def active_clusters(self, threads: int, shared_bytes: int, cluster: Dim3 | None) -> int | None:
        """Return how many clusters are resident at once, or None if their size is invalid."""
        cluster = self._cluster_for(cluster)
        if not cluster or limits.cluster_problem(self.kernel, cluster, gpu.sanitizer.model):
            return None
        if (size := math.prod(cluster)) > self._cluster_limit:
            return None
        return self.max_cooperative_blocks(threads, shared_bytes, MULTIPROCESSORS) // size

    def checked(self, launch: Configuration, may_be_large: bool | None = None) -> Configuration:
        """Return a launch with its cluster size, or raise ValueError if the GPU would refuse it.

        `may_be_large` overrides `allows_large_clusters`, as an attribute of the launch does.
        """
        launch = launch._replace(cluster=self._cluster_for(launch.cluster))
        limits.check_launch(self.kernel, launch, gpu.sanitizer.model)
        may_be_large = self.allows_large_clusters if may_be_large is None else may_be_large
        if launch.cluster and math.prod(launch.cluster) > MAX_PORTABLE_CLUSTER and not may_be_large:
            raise ValueError(
                f"a cluster of {launch.cluster} has more than {MAX_PORTABLE_CLUSTER} blocks, which"
                " needs cudaFuncAttributeNonPortableClusterSizeAllowed"
            )
        if launch.shared_bytes > self.max_dynamic_shared_bytes:
            raise ValueError(
                f"it launches with {launch.shared_bytes:,} bytes of dynamic shared memory, where"
                f" {self.max_dynamic_shared_bytes:,} are allowed; raise the limit with"
                " cudaFuncSetAttribute, or CuPy's max_dynamic_shared_size_bytes"
            )
        return launch

    @property
    def _cluster_limit(self) -> int:
        return MAX_CLUSTER if self.allows_large_clusters else MAX_PORTABLE_CLUSTER

    def _cluster_for(self, named: Dim3 | None) -> Dim3 | None:
        x, y, z = self.required_cluster
        return named or ((x, y, z) if x or y or z else None)

    def _check_shared_memory(self, dynamic_bytes: int) -> None:
        limits.check_shared_memory(self.static_shared_bytes + dynamic_bytes, gpu.sanitizer.model)
