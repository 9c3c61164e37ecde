"""The report's charts. Each is a matplotlib figure, made without pyplot or a display."""

import base64
import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle, product

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter, PercentFormatter

from pytest_gemm.model.timing import Roofline, Timing
from pytest_gemm.report.timing_text import figure as as_figure

_BLUE, _GREY, _RED, _INK = "#2563a8", "#9aa3ad", "#c0262d", "#1f2630"
_LONGEST_LABEL = 44


@contextmanager
def style() -> Iterator[None]:
    """Apply the report's style to the charts made inside, whatever the user's settings are."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(
            {
                "font.size": 9,
                "text.parse_math": False,  # a kernel's name may hold a dollar sign
                "svg.hashsalt": "pytest-gemm",  # so that equal results give equal files
                "axes.spines.top": False,
                "axes.spines.right": False,
                "axes.axisbelow": True,
                "grid.color": "#e6e9ed",
                "legend.frameon": False,
                "figure.constrained_layout.use": True,
            }
        )
        yield


def data_url(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"


def heat_map(grid: Sequence[Sequence[float]]) -> Figure:
    """Return a map of where an output is wrong, given the share of wrong elements in each cell."""
    figure = Figure((3.8, 2.9))
    axes = figure.add_subplot()
    # A cell with one wrong element in thousands must still stand out from a correct one.
    reds = LinearSegmentedColormap.from_list("wrong", ["#f6b8a8", _RED])
    colours = reds.with_extremes(bad="#eef1f4")
    shares = np.ma.masked_where(np.asarray(grid) == 0, grid)
    image = axes.imshow(shares, colours, vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    axes.set(xticks=[], yticks=[], xlabel="columns of the output", ylabel="rows")
    axes.spines[:].set(visible=True, color=_GREY)
    figure.colorbar(image, format=PercentFormatter(1), label="wrong (grey is correct)")
    return figure


def error_against_length(errors: Sequence[Sequence[float]]) -> Figure:
    """Return a chart of rounding errors, each of which is [K, largest error, bound]."""
    figure = Figure((4.6, 3.0))
    axes = figure.add_subplot()
    lengths, seen, bounds = np.array(errors).T
    distinct = np.unique(lengths)
    allowed = [bounds[lengths == length].max() for length in distinct]
    axes.plot(distinct, allowed, color=_RED, marker="_", label="allowed")
    axes.scatter(
        lengths[seen > 0], seen[seen > 0], 12, _BLUE, alpha=0.6, lw=0, label="largest seen"
    )
    _logarithmic(axes, "x", "y")
    axes.set(xlabel="K, the products in a sum", ylabel="error, in u·|A||B|")
    axes.set_xlim(0.8, max(2 * lengths.max(), 12))
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderaxespad=0)
    return figure


def ladder(timings: Sequence[Timing]) -> Figure:
    """Return a chart with a bar for each kernel, at the largest shape at which it was timed."""
    largest = {
        timing.kernel: timing for timing in sorted(timings, key=lambda timing: timing.operations)
    }
    bars = [
        (_label(timing.kernel), timing.gflops, timing.shape, _BLUE) for timing in largest.values()
    ]
    bars.sort(key=lambda bar: bar[1])
    compared = max(timings, key=lambda timing: (timing.baseline is not None, timing.operations))
    if compared.baseline and compared.baseline_seconds:
        rate = compared.operations / compared.baseline_seconds / 1e9
        bars.append((f"{_label(compared.baseline)} (baseline)", rate, compared.shape, _GREY))
    names, rates, shapes, colours = zip(*bars, strict=True)

    figure = Figure((8.6, 1.1 + 0.3 * len(bars)))
    axes = figure.add_subplot()
    _logarithmic(axes, "x")
    drawn = axes.barh(range(len(bars)), rates, 0.68, color=colours, tick_label=names)
    axes.bar_label(
        drawn, list(map(as_figure, rates)), padding=4, bbox={"fc": "w", "lw": 0, "pad": 1}
    )
    axes.invert_yaxis()
    beside = axes.secondary_yaxis("right")
    beside.set_ticks(range(len(bars)), shapes, color="#66707c")
    beside.tick_params(length=0)
    beside.spines[:].set_visible(False)
    highest = max(rates)
    if roof := compared.roofline:
        highest = max(highest, roof.peak_gflops)
        axes.axvline(roof.peak_gflops, color=_RED, linestyle="--", linewidth=1)
        words = f"measured peak, {as_figure(roof.peak_gflops)}"
        above = axes.get_xaxis_transform()
        axes.text(roof.peak_gflops, 1.01, words, transform=above, color=_RED, ha="right")
    axes.set(xlabel="GFLOP/s, on a logarithmic scale", xlim=(min(rates) / 20, highest * 2.5))
    return figure


def roofline(timings: Sequence[Timing], roof: Roofline) -> Figure:
    """Return a chart of every timing under the machine's roofline."""
    figure = Figure((8.6, 4.2))
    axes = figure.add_subplot()
    ridge = roof.peak_gflops / roof.bandwidth_gbs
    intensities = [ridge, *(timing.intensity for timing in timings)]
    corners = [min(intensities) / 3, ridge, max(intensities) * 2]
    lines = axes.plot(corners, list(map(roof.gflops_at, corners)), color=_INK)
    kernels = list(dict.fromkeys(timing.kernel for timing in timings))
    looks = cycle(product("os^Dv", range(10)))
    for kernel, (marker, colour) in zip(kernels, looks, strict=False):
        points = sorted(
            (timing.intensity, timing.gflops) for timing in timings if timing.kernel == kernel
        )
        lines += axes.plot(*np.array(points).T, marker, color=f"C{colour}", markersize=5)
    _logarithmic(axes, "x", "y")
    axes.set(xlabel="operations for each byte of the operands", ylabel="GFLOP/s")
    # A legend hides a label that starts with an underscore.
    labels = [f" {_label(name)}" for name in ("measured roofline", *kernels)]
    figure.legend(lines, labels, loc="outside right upper")
    return figure


def _logarithmic(axes: Axes, *which: str) -> None:
    for letter in which:
        axes.set(**{f"{letter}scale": "log"})
        axis = axes.xaxis if letter == "x" else axes.yaxis
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
        axis.set_minor_formatter(NullFormatter())
        axis.grid(True)


def _label(name: str) -> str:
    """Return the end of a long name, without control characters, which SVG does not allow."""
    name = "".join(char if char.isprintable() else "?" for char in name)
    return name if len(name) <= _LONGEST_LABEL else f"…{name[1 - _LONGEST_LABEL :]}"
