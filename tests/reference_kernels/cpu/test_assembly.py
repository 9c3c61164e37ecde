"""The dot-product instructions, compiled for processors that have them, whatever this one is."""

import re
from dataclasses import replace

import llvmlite.binding as llvm
import pytest
from llvmlite import ir
from numba import types

from reference_kernels.cpu.instructions import BF16_DOT, MADD, VNNI
from reference_kernels.cpu.isa import ISA
from reference_kernels.cpu.microkernel import packed_tile
from reference_kernels.cpu.tuning import MR, TILE_VECTORS
from reference_kernels.cpu.vector_ir import BYTES, INDEX, INT32, ArrayRef, Emitter

pytestmark = pytest.mark.skipif(
    not llvm.get_process_triple().startswith("x86_64"), reason="needs LLVM's x86-64 target"
)


def new_function(result, parameters):
    function = ir.Function(ir.Module(), ir.FunctionType(result, parameters), "subject")
    return function, Emitter(ir.IRBuilder(function.append_basic_block()))


def assembly(function, processor):
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple("x86_64-linux-gnu").create_target_machine(processor, opt=3)
    module = llvm.parse_assembly(str(function.module))
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    passes.getModulePassManager().run(module, passes)
    return machine.emit_assembly(module)


@pytest.mark.parametrize(
    ("instruction", "processor", "lanes"),
    [
        *((dot, "cooperlake", lanes) for dot in (VNNI, BF16_DOT) for lanes in (4, 8, 16)),
        (VNNI, "alderlake", 8),
    ],
    ids=lambda value: getattr(value, "name", None),
)
def test_a_is_the_first_source_which_vnni_takes_unsigned(instruction, processor, lanes):
    panel = ir.VectorType(ir.FloatType(), lanes)
    total = ir.VectorType(INT32, lanes) if instruction.sums_integers else panel
    function, emit = new_function(total, [total, panel, panel])
    sums, a, b = function.args
    emit.builder.ret(instruction.in_hardware(emit, a, b, sums))
    r = {4: "%xmm", 8: "%ymm", 16: "%zmm"}[lanes]
    assert f"{instruction.name}\t{r}2, {r}1, {r}0" in assembly(function, processor)


@pytest.mark.parametrize(
    ("instruction", "processor"),
    [
        (MADD, "znver3" if ISA.name == "avx2" else "skylake-avx512"),
        (VNNI, "cascadelake"),
        (BF16_DOT, "cooperlake"),
    ],
    ids=lambda value: getattr(value, "name", None),
)
def test_the_inner_loop_has_one_instruction_for_each_sum_and_spills_none(instruction, processor):
    scalar = ir.DoubleType()
    function, emit = new_function(ir.VoidType(), [BYTES] * 3 + [INDEX] * 2 + [scalar] * 2)
    *pointers, depth, stride, alpha, beta = function.args
    a, b = (ArrayRef(types.float32, pointer, (depth, MR), ()) for pointer in pointers[:2])
    element = types.int32 if instruction.sums_integers else types.float32
    c = ArrayRef(element, pointers[2], (), (stride, 4))
    packed_tile(replace(instruction, present=True), emit, a, b, c, alpha, beta)
    emit.builder.ret_void()

    loops = re.findall(r"(\.LBB\w+):([^:]*)\tj\w+\t\1\n", assembly(function, processor))
    bodies = [body for _, body in loops if instruction.name in body]
    assert bodies
    for body in bodies:
        assert body.count(instruction.name) % (MR * TILE_VECTORS) == 0
        assert "%rsp" not in body
