"""Runs a few lines of PTX for Hopper or Blackwell. Each line of a body is a line of probe.cu."""

import ctypes
import re

import numpy as np
import pytest

from pytest_gemm import KernelFault
from pytest_gemm.cuda.emulator.areas import Area, aligned_bytes
from pytest_gemm.cuda.emulator.checks import Sanitizer
from pytest_gemm.cuda.emulator.ptx_code import PtxModule
from pytest_gemm.cuda.emulator.records import Space
from pytest_gemm.cuda.emulator.tensor_maps import DataType, encode_tiled
from pytest_gemm.cuda.launch import Configuration
from pytest_gemm.cuda.models import MODELS
from pytest_gemm.cuda.ptx.tensor_map import TensorMap

# %x is the input, %y the output and %map the tensor map. %own and %mine are the thread's own word
# in the output and in `tile`. The mbarriers `gate` and `gate+8` each take one arrival.
MODULE = """.version 8.7
.target sm_100a
.address_size 64
.shared .align 1024 .b8 tile[16384];
.shared .align 8 .b8 gate[32];
.visible .entry probe(.param .u64 x, .param .u64 y, .param .align 64 .b8 map[128]) {{
.reg .pred %p<4>, %first, %leads, %head, %over;
.reg .b32 %r<33>, %t, %rank, %mine, %peer, %peers_gate;
.reg .b64 %d<4>, %x, %y, %map, %own; .reg .b128 %q;
.loc 1 99 1
ld.param.u64 %x, [x]; ld.param.u64 %y, [y]; mov.b64 %map, map; cvta.param.u64 %map, %map;
mov.u32 %t, %tid.x; setp.eq.u32 %first, %t, 0; setp.lt.u32 %leads, %t, 32;
mov.u32 %rank, %cluster_ctarank; setp.eq.and.u32 %head, %rank, 0, %first;
mad.lo.u32 %r0, %ctaid.x, %ntid.x, %t; mad.wide.u32 %own, %r0, 4, %y;
mov.u32 %mine, tile; mad.lo.u32 %mine, %t, 4, %mine;
xor.b32 %r0, %rank, 1;
mapa.shared::cluster.u32 %peer, %mine, %r0; mapa.shared::cluster.u32 %peers_gate, gate, %r0;
@%first mbarrier.init.shared.b64 [gate], 1; @%first mbarrier.init.shared.b64 [gate+8], 1;
bar.sync 0;
{body}
.loc 1 100 1
ret;
}}
.file 1 "probe.cu"
"""
MEET = "barrier.cluster.arrive; barrier.cluster.wait;"
BYTES = "mbarrier::complete_tx::bytes"
FENCE = "fence.proxy.async;"


def expect(size, gate="gate"):
    return f"@%first mbarrier.arrive.expect_tx.shared.b64 _, [{gate}], {size};"


def wait(parity=0, gate="gate"):
    test = f"mbarrier.try_wait.parity.shared.b64 %over, [{gate}], {parity};"
    return f"{{ W: {test} @!%over bra W; }}"


def load(size, to="tile", start=0, gate="gate"):
    """Copy bytes of the input to shared memory."""
    copy = f"cp.async.bulk.shared::cluster.global.{BYTES}"
    return f"@%first {copy} [{to}], [%x+{start}], {size}, [{gate}];"


def store(size):
    """Copy the start of `tile` to the output, and wait for that."""
    copy = f"@%first cp.async.bulk.global.shared::cta.bulk_group [%y], [tile], {size};"
    return f"{copy} cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"


def on_device(values):
    values = np.asarray(values)
    array = np.ndarray(values.shape, values.dtype, aligned_bytes(values.nbytes))
    array[...] = values
    return array


def map_of(array, box, data_type=DataType.UINT32, steps=None, **options):
    """Return a tensor map. The box and the steps are in NumPy's order of axes."""
    sizes, strides, steps = array.shape[::-1], array.strides[-2::-1], steps or [1] * array.ndim
    address = array.ctypes.data
    return encode_tiled(data_type, address, sizes, strides, box[::-1], steps[::-1], **options)


def run(lines, x=None, y=None, map=None, threads=128, blocks=1, cluster=None, gpu="sm_100", **keys):
    """Run the lines in both orders of the threads and blocks, and return the output."""
    x = on_device(np.arange(4096, dtype=np.uint32)) if x is None else x
    y = on_device(np.zeros(4096, np.uint32)) if y is None else y
    body = "\n".join(f".loc 1 {number} 1\n{line}" for number, line in enumerate(lines, 1))
    kernel = PtxModule(MODULE.format(body=body)).kernel("probe")
    pointers, map = np.array([x.ctypes.data, y.ctypes.data], np.uint64), map or TensorMap()
    arguments = [pointers.ctypes.data, pointers.ctypes.data + 8, ctypes.addressof(map)]
    areas = [Area.of_array("x", x, Space.INPUT), Area.of_array("y", y, Space.OUTPUT)]
    launch = Configuration((blocks, 1, 1), (threads, 1, 1), 0, cluster and (cluster, 1, 1))
    sanitizer, before, outcomes = Sanitizer(model=MODELS[gpu], **keys), y.copy(), []
    for _ in range(2):
        y[...] = before
        try:
            sanitizer.call(lambda: sanitizer.run(kernel, launch, arguments, areas), [y])
            outcomes.append(y.tobytes())
        except KernelFault as fault:
            outcomes.append(fault)
    if all(isinstance(outcome, KernelFault) for outcome in outcomes):
        raise ExceptionGroup("both orders fail", outcomes)
    assert outcomes[0] == outcomes[1], [str(outcome)[:300] for outcome in outcomes]
    return y


def assert_found(message, named_lines, lines, **launch):
    """Check that a bug is found in both orders, and that each message names these lines."""
    with pytest.raises(ExceptionGroup) as caught:
        run(lines, **launch)
    for fault in map(str, caught.value.exceptions):
        assert re.search(message, fault), fault
        assert set(named_lines) <= set(map(int, re.findall(r"probe.cu:(\d+)", fault))), fault


def assert_mutation_found(lines, line, replacement, message, named_lines, **launch):
    """Check that some lines are correct, and that they are not once one of them is replaced."""
    run(lines, **launch)
    assert_found(message, named_lines, [*lines[: line - 1], replacement, *lines[line:]], **launch)
