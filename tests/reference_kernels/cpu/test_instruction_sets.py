import os
import subprocess
import sys
from pathlib import Path

import pytest

from reference_kernels.cpu import isa

# f64 has the fewest lanes, and f16 exercises f32's tile along with widening and narrowing.
SCRIPT = """
from itertools import product
from reference_kernels.cpu import isa, packed, vectorized
from tests.reference_kernels.cpu.operands import check_product

shapes = [*product(range(1, 10), range(1, 50, 3), [19]), (131, 301, 523)]
for dtype, shape, order in product(["float64", "float16"], shapes, ["row", "col"]):
    check_product(packed.matmul, dtype, shape, (order, order, "row"))
check_product(vectorized.matmul, "float32", (67, 35, 9))
print(isa.ISA.name)
"""


@pytest.mark.parametrize("name", [name for name in isa.INSTRUCTION_SETS if name != isa.ISA.name])
def test_other_vector_widths_give_the_same_products(name):
    run = subprocess.run(
        [sys.executable, "-c", SCRIPT],
        env={**os.environ, isa.OVERRIDE: name},
        cwd=Path(__file__).parents[3],
        capture_output=True,
        text=True,
    )
    assert (run.returncode, run.stdout.strip()) == (0, name), run.stderr


@pytest.mark.parametrize(
    ("features", "name"),
    [({"avx", "avx2", "avx512f"}, "avx512"), ({"avx", "avx2"}, "avx2"), ({"neon"}, "neon")],
)
def test_the_widest_set_is_chosen(features, name):
    assert isa.choose(frozenset(features)).name == name


def test_an_unknown_override_lists_the_choices():
    with pytest.raises(ValueError, match="is 'sse'; use avx512, avx2, neon"):
        isa.choose(frozenset(), "sse")
