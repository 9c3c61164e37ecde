"""Triton and Gluon kernels that need a GPU after sm_89. They take whole tiles of f16."""

import torch
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.tools.tensor_descriptor import TensorDescriptor

TILE = tl.constexpr(64)


@triton.jit
def _with_pointers(a, b, c, n, k, ROWS: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    columns, depth = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :], tl.arange(0, TILE)
    sums = tl.zeros((ROWS, TILE), tl.float32)
    for start in range(0, k, TILE):
        left = tl.load(a + rows * k + (start + depth)[None, :])
        sums = tl.dot(left, tl.load(b + (start + depth)[:, None] * n + columns), sums)
    tl.store(c + rows * n + columns, sums)


@triton.jit
def _with_descriptors(a, b, c, k):
    row, column = tl.program_id(0) * TILE, tl.program_id(1) * TILE
    sums = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, TILE):
        sums = tl.dot(a.load([row, start]), b.load([start, column]), sums)
    c.store([row, column], sums)


@triton.jit
def _making_descriptors(a, b, c, m, n, k):
    _with_descriptors(
        tl.make_tensor_descriptor(a, [m, k], [k, 1], [TILE, TILE]),
        tl.make_tensor_descriptor(b, [k, n], [n, 1], [TILE, TILE]),
        tl.make_tensor_descriptor(c, [m, n], [n, 1], [TILE, TILE]),
        k,
    )


@gluon.jit
def _in_gluon(a, b, c, n, k):
    loaded: gl.constexpr = gl.BlockedLayout([1, 8], [4, 8], [4, 1], [1, 0])
    summed: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, TILE, 16])
    shared: gl.constexpr = gl.NVMMASharedLayout(128, 16, rank=2)
    down = gl.arange(0, TILE, gl.SliceLayout(1, loaded))[:, None]
    across = gl.arange(0, TILE, gl.SliceLayout(0, loaded))[None, :]
    rows, columns = gl.program_id(0) * TILE + down, gl.program_id(1) * TILE + across
    left = gl.allocate_shared_memory(gl.float16, [TILE, TILE], shared)
    right = gl.allocate_shared_memory(gl.float16, [TILE, TILE], shared)
    sums = gl.zeros([TILE, TILE], gl.float32, summed)
    for start in range(0, k, TILE):
        left.store(gl.load(a + rows * k + start + across))
        right.store(gl.load(b + (start + down) * n + columns))
        hopper.fence_async_shared()
        sums = hopper.warpgroup_mma(left, right, sums)
    gl.store(c + rows * n + columns, gl.convert_layout(sums, loaded))


def _prepared(a, b, rows=TILE.value):
    """Return the output, its grid of tiles, and N and K."""
    c = torch.empty(len(a), b.shape[1], device=a.device)
    return c, (len(c) // rows, c.shape[1] // TILE.value), (c.shape[1], len(b))


def host_descriptors(a, b, row_stride=None):
    c, grid, (_, k) = _prepared(a, b)
    descriptors = [TensorDescriptor.from_tensor(matrix, [TILE.value] * 2) for matrix in (a, b, c)]
    if row_stride:
        descriptors[0].strides = [row_stride, 1]
    _with_descriptors[grid](*descriptors, k)
    return c


def with_an_invalid_map(a, b):
    return host_descriptors(a, b, row_stride=2**40)


def _device_descriptors(a, b, allocator):
    c, grid, sizes = _prepared(a, b)
    triton.set_allocator(allocator)
    _making_descriptors[grid](a, b, c, len(a), *sizes)
    return c


def device_descriptors(a, b):
    return _device_descriptors(a, b, lambda size, *_: a.new_empty(size, dtype=torch.int8))


def with_too_little_scratch(a, b):
    return _device_descriptors(a, b, lambda *_: a.new_empty(128, dtype=torch.int8))


def in_clusters(a, b):
    c, grid, sizes = _prepared(a, b, rows=128)
    _with_pointers[grid](a, b, c, *sizes, 128, num_ctas=2)
    return c


def cooperative(a, b):
    c, grid, sizes = _prepared(a, b)
    _with_pointers[grid](a, b, c, *sizes, TILE, launch_cooperative_grid=True)
    return c


def cooperative_and_too_large(a, b):
    c, _, sizes = _prepared(a, b)
    _with_pointers[(10**4,)](a, b, c, *sizes, TILE, launch_cooperative_grid=True)
    return c


def in_gluon(a, b):
    c, grid, sizes = _prepared(a, b)
    _in_gluon[grid](a, b, c, *sizes)
    return c
