"""Quantisation, as a change to a GEMM or a grouped GEMM.

Each factor gets an `Encoding`, and the epilogue may get a `Requantise` stage. The data is drawn as
quantised values and scales. The contraction, the oracle and everything outside `ops/` are the same.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import product
from math import gcd, lcm
from typing import Any

from pytest_gemm.model.blocks import WHOLE, Blocks
from pytest_gemm.model.case import FACTORS, FIRST, SECOND
from pytest_gemm.model.declaration import Declaration
from pytest_gemm.model.dtypes import DTYPES, DType, DTypes
from pytest_gemm.model.errors import UsageError
from pytest_gemm.model.shapes import Shape
from pytest_gemm.ops.epilogue.addend import Addend
from pytest_gemm.ops.epilogue.requantise import OUT_SCALE, OUT_ZERO, PARAMETER_NAMES, Requantise
from pytest_gemm.ops.epilogue.stage import Stage
from pytest_gemm.ops.interface import WEIGHTS, Convention, Use
from pytest_gemm.ops.operands import Operand, OperandKind
from pytest_gemm.ops.operation import Operation
from pytest_gemm.ops.product.shape import gemm_shape
from pytest_gemm.ops.product.space import ProductShapes
from pytest_gemm.ops.quantisation.encoding import Quantisation, blocks_by_role, quantisation_of
from pytest_gemm.ops.quantisation.explainers import EXPLAINERS
from pytest_gemm.ops.quantisation.generators import generators_for
from pytest_gemm.ops.quantisation.parameters import check_agreement
from pytest_gemm.ops.quantisation.scale_probe import read_scales
from pytest_gemm.ops.shape_space import Catalogue

_QUANTISED_WEIGHT_NAMES = ("q", "qweight", "w_q", "b_q", "wq", "bq", "codes", "packed")


def quantised(plain: Operation) -> Operation:
    """Return a product with the scales, zero points and packing that its declaration names."""
    declaration = plain.declaration
    epilogue = [_with_wide_addend(stage, declaration) for stage in plain.epilogue]
    if declaration.out_scale:
        epilogue.append(Requantise(declaration.out_scale, declaration.out_zero))
    arrays = tuple(_encoded(operand, declaration) for operand in plain.arrays)
    encoded = replace(plain, arrays=arrays, epilogue=tuple(epilogue))
    blocks = blocks_by_role(encoded)
    check_agreement(declaration, [*FACTORS, *blocks])

    assert isinstance(plain.shapes, ProductShapes)
    shapes = replace(
        plain.shapes, more_shapes=_block_shapes(declaration, blocks), packed_k=_packed_k(encoded)
    )
    interface = replace(
        plain.interface,
        usual_arguments=(*plain.interface.usual_arguments, *encoded.operands.scales),
        untried_forms=("1-D and batched operands",),
        conventions=partial(_conventions, declaration, blocks, plain.interface.conventions),
    )
    return replace(
        encoded,
        shapes=shapes,
        interface=interface,
        generators=generators_for(encoded),
        explainers=(*plain.explainers, *EXPLAINERS),
        derivatives={},
        scale_probe=read_scales,
    )


def with_implied_keys(declaration: Declaration, parameters: Collection[str]) -> Declaration:
    """Declare a requantised output for a kernel that has parameters for its scale or zero point."""
    if not declaration.dtypes:
        raise UsageError("the keys of a quantised product need dtypes, as in dtypes=f16xu4:f16")
    usual_dtypes = {OUT_SCALE: DTYPES["f32"], OUT_ZERO: declaration.dtypes[0].c}
    implied: dict[str, Any] = {
        key: getattr(declaration, key) or usual_dtypes[key]
        for key, names in PARAMETER_NAMES.items()
        if not set(names).isdisjoint(parameters)
    }
    return replace(declaration, **implied)


def _encoded(operand: Operand, declaration: Declaration) -> Operand:
    if operand.kind is not OperandKind.FACTOR:
        return operand
    is_b = operand.role == SECOND
    return operand._replace(
        names=(*operand.names, *_QUANTISED_WEIGHT_NAMES) if is_b else operand.names,
        may_broadcast=not (is_b or declaration.quantises or declaration.a_zero is not None),
        encoding=Quantisation(operand, declaration),
    )


def _with_wide_addend(stage: Stage, declaration: Declaration) -> Stage:
    """Return a stage whose bias or residual is in f32, if the output's dtype cannot hold one."""

    def dtype(dtypes: DTypes) -> DType:
        is_narrow = dtypes.output.itemsize == 1 or (dtypes.c.is_integer and declaration.out_scale)
        return DTYPES["f32"] if is_narrow else dtypes.c

    if isinstance(stage, Addend) and stage.operands:
        return replace(stage, operand=stage.operand._replace(dtype=dtype))
    return stage


def _packed_k(operation: Operation) -> int:
    """Return the K that fills whole bytes, if both factors are packed and so cannot show K."""
    bits = [quantisation_of(operation, role).packed_bits for role in FACTORS]
    return lcm(*(8 // gcd(8, width) for width in bits)) if all(bits) else 1


def _block_shapes(
    declaration: Declaration, blocks: Mapping[str, Blocks]
) -> dict[Catalogue, Callable[[], Iterable[Shape]]]:
    """Return shapes that have several blocks of scales along each axis, whole and ragged."""
    by_role = {**blocks, FIRST: declaration.quantises} if declaration.quantises else blocks
    rows, columns = (
        max((by_role[role].lines or 1 for role in by_role if role[0] == factor), default=1)
        for factor in FACTORS
    )
    depth = max((block.depth for block in by_role.values()), default=WHOLE) or 8
    several = gemm_shape(max(2 * rows + 1, 19), max(2 * columns + 3, 21), 3 * depth + 5)

    def scale_blocks() -> Iterator[Shape]:
        yield several
        for k in (5 * depth, 2 * depth, depth + 1, depth, max(depth - 1, 1), 9 * depth + 3):
            yield several.resized(k=k)
        yield several.resized(k=33 * depth)
        for m, n in product((1, 4 * rows), (1, 4 * columns, 130)):
            yield gemm_shape(m, n, 4 * depth)

    def every_value() -> list[Shape]:
        return [
            gemm_shape(*sizes) for sizes in ((67, 69, 64), (9, 263, 9), (263, 9, 9), (1, 263, 1))
        ]

    return {"mixed": lambda: [several], "scale-blocks": scale_blocks, "every-code": every_value}


def _conventions(
    declaration: Declaration,
    blocks: Mapping[str, Blocks],
    of_plain_product: Callable[[], Iterable[Convention]],
) -> Iterator[Convention]:
    """Yield each way to transpose B and its scales, with the scales as matrices and as vectors."""
    of_b, transpositions = [role for role in blocks if role[0] == SECOND], list[list[str]]([[]])
    if declaration.transposed is None:
        transpositions += filter(None, ([SECOND, *of_b], [SECOND], of_b))
    has_one_block = any(block.depth == WHOLE for block in blocks.values())
    may_be_vectors = declaration.scale_vectors is None and has_one_block
    for roles, as_vectors in product(transpositions, (False, True) if may_be_vectors else (False,)):
        keys, words = {}, []
        if roles:
            keys["transposed"] = ",".join(roles)
            words.append(f"{' and '.join(roles)} transposed")
        if as_vectors:
            keys["scale_vectors"] = "true"
            words.append("its scales as vectors")
        if keys:
            message, hints = f"it takes {', and '.join(words)}", WEIGHTS if roles else ()
            yield Convention(keys, message, Use.ADOPTED_IF_REFUSED, hints=hints)
    yield from (convention for convention in of_plain_product() if not convention.is_adopted)
