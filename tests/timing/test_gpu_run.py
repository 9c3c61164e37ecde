from benchmarks.gpu_run import SQUARE, table
from pytest_gemm.model.timing import Timing


def bench(kernel, dtype, seconds, shape=SQUARE):
    timing = Timing(kernel, "gemm", dtype, shape, "cuda", "a GPU", 2 * 4096**3, 1, seconds, 0)
    return {kernel: {"kernels": [{"timings": [timing.to_data()]}]}}


def test_each_rung_is_set_against_its_library_and_the_best_has_the_target():
    runs = bench("gpu.naive", "f32", 8) | bench("gpu.warp_tiled", "f32", 2)
    runs |= bench("gpu.conv", "f32", 0.1, "mb1ic1ih1oc1kh1") | bench("gpu.cublas", "f32", 1)
    runs |= bench("gpu.pipelined", "bf16:f32", 1)
    _, _, *rows = table({"hardware": "a GPU", "bench": runs, "bf16_seconds": 0.25})
    assert rows == [
        "| `gpu.naive` | f32 | 17 | 12% |  |",
        "| `gpu.warp_tiled` | f32 | 69 | 50% | 90% |",
        "| `gpu.pipelined` | bf16:f32 | 137 | 25% | 60% |",
    ]
