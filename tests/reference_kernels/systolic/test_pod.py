"""A pod's values, cycles and link traffic."""

import math
from itertools import pairwise

import numpy as np
import pytest

from reference_kernels.systolic import Run, count_pod, pod, simulate, simulate_pod
from reference_kernels.systolic.design import DATAFLOWS
from reference_kernels.systolic.formats import FORMATS
from reference_kernels.systolic.torus import Torus

SMALL = {"rows": 4, "cols": 3}
FREE_LINKS = {"link_bytes_per_cycle": math.inf, "link_latency": 0}

both_methods = pytest.mark.parametrize("method", ["summa", "cannon"])
every_pod = pytest.mark.parametrize(
    ("chips", "method"),
    [
        *(((side, side), "cannon") for side in (1, 2, 3, 4, 5)),
        *((chips, "summa") for chips in [(1, 1), (1, 3), (2, 2), (3, 2), (4, 6)]),
    ],
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def operands(m, n, k, dtype="float32"):
    random = np.random.default_rng([m, n, k])
    return [random.uniform(-100, 100, shape).astype(dtype) for shape in ((m, k), (k, n))]


@every_pod
def test_integer_products_are_exact(chips, method):
    for shape in [(23, 19, 29), (1, 1, 1), (2, 40, 3)]:
        a, b = operands(*shape, "int32")
        run = simulate_pod(a, b, chips, method=method, **SMALL)
        np.testing.assert_array_equal(run.c, a @ b, strict=True)
        assert run.cost.multiplies == math.prod(shape)


@every_pod
def test_stepping_the_fast_mode_and_counting_agree(chips, method):
    a, b = operands(13, 11, 17)
    options = {"format": "bf16", "method": method, **SMALL}
    fast, stepped = (simulate_pod(a, b, chips, mode=m, **options) for m in ("fast", "stepped"))
    counted = count_pod(13, 11, 17, chips, **options)
    assert fast.c.tobytes() == stepped.c.tobytes()
    assert (fast.cost, fast.links) == (stepped.cost, stepped.links) == (counted.cost, counted.links)


@pytest.mark.parametrize("dataflow", DATAFLOWS)
def test_one_core_alone_is_the_plain_array(dataflow):
    a, b = operands(9, 10, 11)
    options = {"dataflow": dataflow, "double_buffered": dataflow != "output_stationary", **SMALL}
    alone = simulate(a, b, **options)
    run = simulate_pod(a, b, (1, 1), cores=1, dataflow=dataflow, **SMALL)
    assert isinstance(run, Run)
    assert (run.c.tobytes(), run.cost, run.link_bytes) == (alone.c.tobytes(), alone.cost, 0)


@both_methods
def test_each_chip_adds_its_panels_in_the_methods_order(method):
    a, b = operands(3, 3, 30)
    panels = [simulate(a[:, p:q], b[p:q], **SMALL).c for p, q in pairwise(range(0, 31, 10))]
    c = simulate_pod(a, b, (3, 3), method=method, **SMALL).c
    for i, j in np.ndindex(3, 3):
        first = i + j if method == "cannon" else 0
        assert c[i, j] == sum(panels[(first + step) % 3][i, j] for step in range(3))


def test_infinities_from_two_panels_make_the_one_nan():
    run = simulate_pod(np.float32([[np.inf, -np.inf]]), np.ones((2, 1), np.float32), (2, 2))
    assert run.c.tobytes() == np.float32(np.nan).tobytes()


@both_methods
def test_an_empty_product_costs_nothing(method):
    for m, n, k in [(0, 5, 5), (5, 0, 5), (5, 5, 0)]:
        run = simulate_pod(*operands(m, n, k), method=method)
        assert (run.c.shape, run.c.any(), run.cycles, run.link_bytes) == ((m, n), False, 0, 0)


@pytest.mark.parametrize(("format", "size"), [*zip(FORMATS, [8, 4, 2, 2, 4, 1], strict=True)])
def test_summa_brings_each_element_once_to_every_other_chip_in_its_line(format, size):
    m, n, k = 50, 70, 90
    assert count_pod(m, n, k, (3, 4), format=format).link_bytes == (3 * m * k + 2 * k * n) * size


def test_cannon_moves_each_block_to_its_start_and_then_round_the_ring():
    links, block = count_pod(40, 40, 40, (4, 4), format="i8", method="cannon").links, 100
    for line, (onward, back) in enumerate([(3, 0), (4, 0), (5, 0), (3, 1)]):
        for other in range(4):
            ways = [((line, other), "west"), ((line, other), "east")]
            ways += [((other, line), "north"), ((other, line), "south")]
            assert [links.get(way, 0) for way in ways] == [onward * block, back * block] * 2


def test_a_message_is_passed_on_as_it_comes_and_waits_for_a_busy_link():
    torus = Torus((1, 3), bytes_per_cycle=4, latency=10)
    assert torus.send((0, 2), "east", 2, 399, 5) == {(0, 0): 115, (0, 1): 125}
    assert torus.send((0, 0), "east", 1, 40, 0) == {(0, 1): 135}
    assert torus.send((0, 1), "west", 1, 40, 0) == {(0, 0): 20}


@pytest.mark.parametrize(("method", "transfers"), [("summa", 1), ("cannon", 2)])
def test_cycles_when_the_cores_are_the_limit_and_when_the_links_are(method, transfers):
    def cycles(**links):
        return count_pod(16, 16, 16, (2, 2), format="i8", method=method, **SMALL, **links).cycles

    # A core takes half the rows of a chip's 8×8×8 task, and a block is 64 bytes.
    task = simulate(*operands(4, 8, 8), double_buffered=True, **SMALL).cycles
    assert cycles(**FREE_LINKS) == 2 * task
    assert cycles(link_bytes_per_cycle=16, link_latency=3) == 7 + 2 * task
    last = 2 * task if method == "summa" else task  # SUMMA's two panels come side by side
    assert cycles(link_bytes_per_cycle=0.125, link_latency=0) == transfers * 512 + last


@both_methods
@pytest.mark.parametrize(("side", "published"), [(2, 180e12), (16, 11.5e15)])
def test_the_peak_is_near_the_published_one(method, side, published):
    n = 16384 * side
    counts = count_pod(n, n, n, (side, side), format="bf16", method=method)
    assert counts.operations_per_second(700e6) == pytest.approx(published, rel=0.03)


def test_the_kernel_rounds_to_bf16_and_reports_its_cycles():
    a, b = np.float32([[1 + 3 * 2**-9] * 8]), np.ones((8, 1), np.float32)
    assert pod.matmul(a, b) == 8 * (1 + 2**-7)
    assert pod.matmul.simulated(a, b)["cycles"] == count_pod(1, 1, 8, format="bf16").cycles


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chips": 4}, "chips must be a pair"),
        ({"chips": (4, 0)}, "each side of chips must be an integer of at least 1, not 0"),
        ({"chips": (2, 3), "method": "cannon"}, "needs a square of chips"),
        ({"method": "fox"}, "choose from summa, cannon"),
        ({"cores": 1.5}, "cores must be an integer"),
        ({"rows": 0}, "rows must be an integer"),
        ({"link_latency": -1}, "link_latency must be an integer of at least 0"),
        ({"link_bytes_per_cycle": math.nan}, "must be a positive number"),
        ({"format": "f8"}, "unknown format 'f8'"),
    ],
)
def test_bad_hardware_is_named(options, message):
    options = {"format": "f32", **options}
    with pytest.raises(ValueError, match=message):
        simulate_pod(*operands(2, 2, 2), **options)
    with pytest.raises(ValueError, match=message):
        count_pod(2, 2, 2, **options)


def test_bad_products_are_named():
    with pytest.raises(ValueError, match="a has 2 columns but b has 3 rows"):
        simulate_pod(np.ones((2, 2)), np.ones((3, 2)))
    with pytest.raises(ValueError, match="k must be an integer of at least 0, not -1"):
        count_pod(1, 1, -1, format="f32")
