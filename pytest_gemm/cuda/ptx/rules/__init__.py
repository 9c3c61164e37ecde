"""Maps the first word of each PTX opcode to the rule that emits machine operations for it.

A rule removes the modifiers that it implements. If any is left, the instruction is not emulated.
"""

from collections.abc import Callable

from pytest_gemm.cuda.ptx.rules import (
    arithmetic,
    bits,
    clusters,
    comparisons,
    conversions,
    cooperation,
    copies,
    matrices,
    memory,
    tcgen05,
    warp_primitives,
    wgmma,
)
from pytest_gemm.cuda.ptx.step import Step

RULES: dict[str, Callable[[Step], None]] = {
    name: rule
    for module in (
        arithmetic,
        bits,
        clusters,
        comparisons,
        conversions,
        cooperation,
        copies,
        matrices,
        memory,
        tcgen05,
        warp_primitives,
        wgmma,
    )
    for names, rule in module.RULES.items()
    for name in names.split()
}
