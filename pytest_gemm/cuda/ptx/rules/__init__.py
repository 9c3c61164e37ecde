"""How each PTX instruction is made of the machine's operations, by the first word of its opcode.

A rule takes the modifiers that it honours. Any that is left over makes the instruction lacking.
"""

from collections.abc import Callable

from pytest_gemm.cuda.ptx.rules import (
    arithmetic,
    bits,
    comparisons,
    conversions,
    cooperation,
    matrices,
    memory,
)
from pytest_gemm.cuda.ptx.step import Step

RULES: dict[str, Callable[[Step], None]] = {
    name: rule
    for module in (arithmetic, bits, comparisons, conversions, cooperation, matrices, memory)
    for names, rule in module.RULES.items()
    for name in names.split()
}
