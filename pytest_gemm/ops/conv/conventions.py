"""The other ways in which a convolution may have been meant, to be tried if a first call fails."""

import re
from collections.abc import Iterator
from itertools import product

from pytest_gemm.model.declaration import Declaration
from pytest_gemm.ops.conv.axes import ConvAxes
from pytest_gemm.ops.conv.orders import in_rank
from pytest_gemm.ops.interface import Convention, Use

_FILTERS = ("OIHW", "OHWI", "HWIO", "IHWO", "IOHW")
_ORDERS = (
    *product(("NCHW", "NHWC", "CNHW", "CHWN"), _FILTERS),
    ("HW", "HW"),
    *product(("CHW", "HWC"), _FILTERS[:3]),
    *product(("NCHW", "NHWC", "CHW", "HWC"), ("OHW", "HWO")),
)
_BUILT_IN = {
    "same": "pads to keep the image's size",
    "half": "pads by half of an odd filter",
    "causal": "is causal: it pads on the left only",
    "full": "pads in full",
}


def conventions(declared: Declaration, form: ConvAxes, named: str) -> Iterator[Convention]:
    """Yield the likeliest first. `named` is the operation's name, with {} for the rank."""
    for name in () if declared.op else _other_operations(declared, form, named):
        yield Convention({"op": name}, f"it is a {name}", Use.ADOPTED_IF_REFUSED)
    if declared.paddings == Declaration.paddings and not form.transposed:
        for words in ("same,valid", "SAME,VALID"):
            message = "it takes padding by name"
            yield Convention(
                {"paddings": words}, message, Use.ADOPTED_IF_REFUSED, changes_types=True
            )
    yield from _other_orders(declared, form, named)
    for paddings in ("asymmetric", "negative", "asymmetric,negative"):
        yield Convention({"paddings": paddings}, "it takes such padding", Use.ADMITS_SHAPES)


def _other_operations(declared: Declaration, form: ConvAxes, named: str) -> list[str]:
    """Return the other ranks that the declared axis orders allow, and any transposed forms."""
    ranks = () if re.search("H(?!W)", declared.order + declared.filter_order) else (1, 3)
    names = [named.format(rank) for rank in ranks]
    if named == "conv{}d" and not form.sparse:
        names += [f"conv_transpose{rank}d" for rank in (form.rank, *ranks)]
    return names


def _other_orders(declared: Declaration, form: ConvAxes, named: str) -> Iterator[Convention]:
    rank, of_the_filter = form.rank, tuple(_of_the_filter(declared, form))
    yield from of_the_filter
    for its_rank in dict.fromkeys((rank, 2, 1, 3)):
        for orders in _ORDERS:
            images, filters = (in_rank(one, its_rank) for one in orders)
            keys = {} if its_rank == rank else {"op": named.format(its_rank)}
            words = f"{images} tensors and {filters} filters"
            words = (
                "one image and one filter, with no channels" if orders == ("HW", "HW") else words
            )
            yield Convention(
                keys | {"order": images, "filter_order": filters},
                f"it is right for {words}",
                refinements=of_the_filter,
            )


def _of_the_filter(declared: Declaration, form: ConvAxes) -> Iterator[Convention]:
    """Neither shows in the shapes of the operands."""
    flip = {"flip": str(not declared.flip).lower()}
    flips = "does not flip the filter" if declared.flip else "flips the filter"
    yield Convention(flip, f"it {flips}", kind="geometry")
    for word, pads in () if form.transposed else _BUILT_IN.items():
        keys = {"paddings": word}
        yield Convention(keys, f"it {pads}", without="padding")
        yield Convention(keys | flip, f"it {pads}, and {flips}", without="padding")
        if word == "half" and form.rank > 1:  # of one side, which then serves for all
            square = keys | {"equal": "taps"}
            yield Convention(square, "it pads by half of an odd, square filter", without="padding")
