"""Every kernel compiles for real GPUs, into the instructions that it claims."""

import re

import pytest

from pytest_gemm import Unavailable, UsageError
from pytest_gemm.cuda.nvrtc import compile_for_gpu
from pytest_gemm.model.declaration import declared_keys
from reference_kernels.gpu import conv
from tests.reference_kernels.gpu.ladder import ASYNCHRONOUS, LADDER, VARIANTS

PASSES = (conv.conv2d, conv.conv2d_grad_input, conv.conv2d_grad_weight)
KERNELS = {**LADDER, **{kernel.__name__: kernel for kernel in PASSES}}
REGISTERS_IN_A_BLOCK = 65536

WIDE = r"(\.\w+)*\.(v4\.[bfu]32|v2\.[bu]64)"
VECTORS = [rf"{access}{WIDE}" for access in (r"ld\.global", r"st\.global", r"ld\.shared")]
CLAIMS = {
    **{name: [r"ldmatrix", r"mma\.sync"] for name in ("mma", "swizzled")},
    **{name: [r"cp\.async\.cg", r"mma\.sync"] for name in ("pipelined", "split_k")},
    "vectorized": VECTORS,
    "warp_tiled": VECTORS,
    "tensor_core": [VECTORS[0], rf"st\.shared{WIDE}", r"wmma\.mma\.sync\S*\.f32\.bf16\.bf16\.f32"],
    "wgmma": [r"wgmma\.mma_async", VECTORS[0]],
    "tma": [r"wgmma\.mma_async", r"cp\.async\.bulk\.tensor"],
    "warp_specialized": [r"wgmma\.mma_async", r"setmaxnreg"],
    "persistent": [r"multicast::cluster", r"stmatrix", r"tensor\.2d\.global\.shared"],
    "tcgen05": [r"tcgen05\.mma", r"tcgen05\.ld"],
}


@pytest.fixture(autouse=True)
def emulator():
    """These tests need no host compiler."""


def compiled(path, name, architecture, flags=()):
    try:
        return compile_for_gpu(path, name, architecture, flags)
    except Unavailable as reason:
        if "cannot be loaded" not in str(reason):
            raise
        pytest.skip(str(reason))


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize("name", KERNELS)
def test_compiles_without_spills(name, architecture):
    assert_as_claimed(name, KERNELS[name], compiled(KERNELS[name].path, name, architecture))


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("name", ASYNCHRONOUS)
def test_asynchronous_instructions_are_not_serialised(name, variant):
    kernel = getattr(ASYNCHRONOUS[name], variant)
    architecture = "sm_100" if name == "tcgen05" else "sm_90"
    result = compiled(kernel.path, kernel.__name__, architecture, declared_keys(kernel)["flags"])
    assert_as_claimed(name, kernel, result)
    # These are ptxas's notes on a wgmma that it serialises and on a setmaxnreg that it ignores.
    assert not re.search(r"Performance Loss|C75\d\d|warning", result.log)


def assert_as_claimed(name, kernel, result):
    assert result.cubin.startswith(b"\x7fELF")
    report = result.log.partition(f"Function properties for {result.symbol}")[2]
    stack, stores, loads, registers = map(int, re.findall(r"(\d+) (?:bytes|registers)", report)[:4])
    assert (stack, stores, loads) == (0, 0, 0)
    block = kernel.plan.block
    threads = block if isinstance(block, int) else block[0] * block[1]
    assert registers * threads <= REGISTERS_IN_A_BLOCK
    assert [claim for claim in CLAIMS.get(name, []) if not re.search(claim, result.ptx)] == []


@pytest.mark.parametrize("capability", [80, 90])
def test_the_triton_kernel_compiles_without_spills(capability, monkeypatch, tmp_path, capsys):
    triton = pytest.importorskip("triton")
    from triton.backends.compiler import GPUTarget

    from reference_kernels.gpu import in_triton

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TRITON_DUMP_PTXAS_LOG", "1")
    types = {"a": "*bf16", "b": "*bf16", "c": "*fp32"} | dict.fromkeys(
        ["m", "n", "k", "lda", "ldb"], "i32"
    )
    aligned = {(index,): [["tt.divisibility", 16]] for index in range(len(types))}
    tiles = {"TILE": in_triton.TILE, "DEPTH": in_triton.DEPTH}
    types |= dict.fromkeys(tiles, "constexpr")
    source = triton.compiler.ASTSource(in_triton._one_tile, types, tiles, aligned)
    options = {"num_warps": 8, "num_stages": 3}
    kernel = triton.compile(source, GPUTarget("cuda", capability, 32), options)
    assert "cp.async" in kernel.asm["ptx"]
    assert " 0 bytes spill stores, 0 bytes spill loads" in capsys.readouterr().out


def test_compile_error_names_the_line(tmp_path):
    path = tmp_path / "broken.cu"
    path.write_text("\n__global__ void broken() { missing(); }")
    with pytest.raises(UsageError, match=r"broken\.cu\(2\).*missing"):
        compiled(path, "broken", "sm_80")
