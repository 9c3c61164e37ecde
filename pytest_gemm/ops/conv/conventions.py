"""Other conventions that a convolution kernel may follow. They are tried if a first call fails."""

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
_BUILT_IN_PADDINGS = {
    "same": "pads to keep the image's size",
    "half": "pads by half of an odd filter",
    "causal": "is causal: it pads on the left only",
    "full": "pads in full",
}


def conventions(declaration: Declaration, axes: ConvAxes, template: str) -> Iterator[Convention]:
    """Yield the likeliest first. `template` is the operation's name, with {} for the rank."""
    if not declaration.op:
        for name in _other_operations(declaration, axes, template):
            yield Convention({"op": name}, f"it is a {name}", Use.ADOPTED_IF_REFUSED)
    if declaration.paddings == Declaration.paddings and not axes.transposed:
        for words in ("same,valid", "SAME,VALID"):
            message = "it takes padding by name"
            yield Convention(
                {"paddings": words}, message, Use.ADOPTED_IF_REFUSED, changes_types=True
            )
    yield from _other_orders(declaration, axes, template)
    for paddings in ("asymmetric", "negative", "asymmetric,negative"):
        yield Convention({"paddings": paddings}, "it takes such padding", Use.ADMITS_SHAPES)


def _other_operations(declaration: Declaration, axes: ConvAxes, template: str) -> list[str]:
    """Return the other ranks that the declared axis orders allow, and any transposed forms."""
    ranks = () if re.search("H(?!W)", declaration.order + declaration.filter_order) else (1, 3)
    names = [template.format(rank) for rank in ranks]
    if template == "conv{}d" and not axes.sparse:
        names += [f"conv_transpose{rank}d" for rank in (axes.rank, *ranks)]
    return names


def _other_orders(declaration: Declaration, axes: ConvAxes, template: str) -> Iterator[Convention]:
    """Yield each order of the axes, in this rank and then in the others."""
    rank, refinements = axes.rank, tuple(_flips_and_paddings(declaration, axes))
    yield from refinements
    for other_rank in dict.fromkeys((rank, 2, 1, 3)):
        for orders in _ORDERS:
            images, filters = (in_rank(order, other_rank) for order in orders)
            keys = {} if other_rank == rank else {"op": template.format(other_rank)}
            words = f"{images} tensors and {filters} filters"
            if orders == ("HW", "HW"):
                words = "one image and one filter, with no channels"
            yield Convention(
                keys | {"order": images, "filter_order": filters},
                f"it is correct for {words}",
                refinements=refinements,
            )


def _flips_and_paddings(declaration: Declaration, axes: ConvAxes) -> Iterator[Convention]:
    """Yield the conventions that the shapes of the operands do not reveal."""
    flip = {"flip": str(not declaration.flip).lower()}
    flips = "does not flip the filter" if declaration.flip else "flips the filter"
    yield Convention(flip, f"it {flips}", kind="geometry")
    if axes.transposed:
        return
    for word, pads in _BUILT_IN_PADDINGS.items():
        keys = {"paddings": word}
        yield Convention(keys, f"it {pads}", without="padding")
        yield Convention(keys | flip, f"it {pads}, and {flips}", without="padding")
        if (
            word == "half" and axes.rank > 1
        ):  # The kernel may use one filter size for all directions.
            square = keys | {"equal": "taps"}
            yield Convention(square, "it pads by half of an odd, square filter", without="padding")
