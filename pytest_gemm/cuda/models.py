"""Lists the GPUs that the emulator can be, with the limits of each.

The limits are those in CUDA's `<cuda/__device/arch_traits.h>`.
"""

from dataclasses import dataclass

from pytest_gemm.model.declaration import DEFAULT_GPUS, GPU_ALIASES

_KIB = 1024

# Kernels are told that the GPU has this few multiprocessors, whatever the model. A persistent
# kernel then takes several tiles per block even at small sizes, which exposes its bugs.
MULTIPROCESSORS = 16


@dataclass(frozen=True)
class GpuModel:
    """The limits of one GPU. Sizes are in bytes."""

    capability: int  # such as 90
    card: str
    multiprocessors: int  # on the real card; kernels are told `MULTIPROCESSORS`
    shared_per_multiprocessor: int
    threads_per_multiprocessor: int
    blocks_per_multiprocessor: int
    registers_per_multiprocessor: int = 65536  # One block may use all of them.
    # Whether nobody has named a GPU, so that a kernel which needs another one may move to it.
    is_provisional: bool = False
    # Whether a provisional GPU is also left for more shared memory. An autotuner does not do that.
    moves_for_shared_memory: bool = True
    # The capability that kernels are compiled for, if `flags` name one. It may be an older GPU's.
    code_capability: int | None = None

    @property
    def name(self) -> str:
        return f"sm_{self.capability}"

    @property
    def has_hopper_features(self) -> bool:
        """Whether it has clusters and TMA, as every GPU from sm_90 on does."""
        return self.capability >= 90

    @property
    def reserved_shared_per_block(self) -> int:
        """The shared memory that the driver takes for itself in each block."""
        return _KIB if self.capability >= 80 else 0

    @property
    def shared_per_block(self) -> int:
        """The most shared memory that a block can opt in to, static and dynamic together."""
        return self.shared_per_multiprocessor - self.reserved_shared_per_block


_GPUS = (
    GpuModel(70, "V100", 80, 96 * _KIB, 2048, 32),
    GpuModel(75, "T4", 40, 64 * _KIB, 1024, 16),
    GpuModel(80, "A100", 108, 164 * _KIB, 2048, 32),
    GpuModel(86, "RTX 3090", 82, 100 * _KIB, 1536, 16),
    GpuModel(87, "Jetson AGX Orin", 16, 164 * _KIB, 1536, 16),
    GpuModel(89, "RTX 4090", 128, 100 * _KIB, 1536, 24),
    GpuModel(90, "H100", 132, 228 * _KIB, 2048, 32),
    GpuModel(100, "B200", 148, 228 * _KIB, 2048, 32),
    GpuModel(103, "B300", 148, 228 * _KIB, 2048, 32),
    GpuModel(110, "Jetson Thor", 20, 228 * _KIB, 1536, 24),
    GpuModel(120, "RTX 5090", 170, 100 * _KIB, 1536, 24),
    GpuModel(121, "DGX Spark", 48, 100 * _KIB, 1536, 24),
)
MODELS = {model.name: model for model in _GPUS}
MODELS |= {alias: MODELS[name] for alias, name in GPU_ALIASES.items()}
DEFAULT_MODEL, *NEWER_MODELS = (MODELS[name] for name in DEFAULT_GPUS)
