"""Quantised values, scales, zero points and groups."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from pytest_gemm import UsageError, check
from pytest_gemm.ops.quantisation.parameters import packed
from tests.diagnosis.running import PATIENT, finding_of, run_command, run_script
from tests.faults.collection import entries
from tests.faults.quantised_parts import W4, W8A8, down, f32, nibbles, w4
from tests.faults.verdicts import quick_verdict
from tests.installed import needs

pytestmark = pytest.mark.collection

SOURCE = Path(__file__).with_name("quantised.cu")
MESSAGES = {
    "takes_one_scale_from_the_block_before": "in B, block 3 takes the scale of block 2",
    "has_no_scale_for_a_ragged_last_block": "in B, the last block takes the scale of the one",
    "reads_its_scales_transposed": "the scales of B are read transposed",
    "swaps_its_nibbles": "the nibbles of B are swapped",
    "has_a_zero_point_off_by_one": "the zero point of B is one too large",
    "does_not_extend_the_sign_of_a_nibble": "the quantised values of B are read as unsigned",
    "adds_its_bias_before_scaling": "the bias is added before the scales of B",
    "keeps_its_scales_in_16_bits": "the scales of B are rounded to bf16",
    "takes_its_scales_to_be_positive": "the scales of B lose their signs",
    "truncates_as_it_requantises": "the result is rounded down",
    "divides_by_the_scale_of_a_block_of_zeros": "a block of A that is all zeros gives NaN",
    "gives_a_first_row_to_the_group_before": "a group's first row is given to the group before",
    "lets_an_empty_group_shift_the_rest": "an empty group shifts the groups after it",
}


@pytest.mark.parametrize("name", MESSAGES)
def test_the_cause_is_named(name):
    finding = finding_of(name)
    assert finding.kind == entries()[name].kind
    assert finding.message.startswith(MESSAGES[name])
    assert finding.declaration == ("pack=high" if name == "swaps_its_nibbles" else "")


@pytest.mark.parametrize(
    "name",
    ["takes_zero_points_off_last", "quantises_by_a_rounded_reciprocal", "scales_each_expert"],
)
def test_a_correct_kernel_passes(name):
    verdict = quick_verdict(entries()[name])
    assert verdict.finding is None
    assert verdict.calls > 200


@pytest.mark.parametrize("name", ["swaps_its_nibbles", "lets_an_empty_group_shift_the_rest"])
def test_the_script_shows_the_bug(name, tmp_path):
    assert "AssertionError" in run_script(finding_of(name).script, tmp_path).stderr


@pytest.mark.parametrize(
    ("bits", "order", "expected"),
    [
        (4, "low", [0x21, 0x03]),
        (4, "high", [0x12, 0x30]),
        (2, "low", [0b00_11_10_01]),
        (3, "low", [0b11_010_001, 0]),
        (3, "high", [0b001_010_01, 0b1000_0000]),
    ],
)
def test_packing(bits, order, expected):
    assert packed(np.array([1, 2, 3], np.uint8), bits, 0, order).tolist() == expected


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"dtypes": "mxfp8", "b_scale": "f32:64"}, "b_scale=f32:64 contradicts dtypes"),
        ({"dtypes": "f16xu4:f16", "b_offset": "f16"}, "b_offset needs b_scale"),
        ({"dtypes": "f16xu4:f16", "b_zero": 16}, "b_zero=16 is out of the range of u4"),
        ({"dtypes": "e4m3:f32", "a_zero": 1}, "a_zero needs an integer dtype, and dtypes"),
        ({**W8A8, "pack": "low"}, "pack needs values narrower than a byte, and dtypes"),
        ({**W8A8, "quantises": "i8:32"}, "quantises .* its own a_scale"),
        ({**W8A8, "dtypes": "i8:i8"}, "dtypes=.* needs out_scale"),
        ({**W8A8, "b_scale": "f32:0"}, "b_scale: 'f32:0' is not DTYPE:BLOCK"),
    ],
)
def test_a_declaration_that_contradicts_itself(keys, message):
    with pytest.raises(UsageError, match=message):
        check(lambda a, b, a_scale=None, b_scale=None: a @ b, **keys, **PATIENT)


def test_a_wrong_block_size_is_named():
    def in_sixty_fours(a, b, b_scale):
        return a @ (f32(b) * down(b_scale, 64, len(b)))

    (finding,) = check(in_sixty_fours, dtypes="f32xi8:f32", b_scale="f32:32", **PATIENT).findings
    assert finding.declaration == "b_scale=f32:64"


def interleave(b, b_scale):
    return {"b": b[::-1].copy(), "b_scale": 1 / f32(b_scale)}


def test_prepare_gives_a_kernel_its_own_packing():
    def matmul(a, b, b_scale, b_zero):
        weights = f32(nibbles(b[::-1], a.shape[1])) - down(b_zero, 32, a.shape[1])
        return (f32(a) @ (weights / down(b_scale, 32, a.shape[1]))).astype(np.float16)

    assert check(matmul, prepare=interleave, **W4, **PATIENT).passed
    with pytest.raises(UsageError, match="define it at the top of a module"):
        check(matmul, prepare=lambda b: {}, **W4)


def test_the_fingerprint_says_where_scales_are_applied():
    def on_sums(a, b, b_scale):
        return f32(a) @ f32(b) * b_scale

    def on_weights(a, b, b_scale):
        return f32(a) @ f32(b.astype(np.float16) * b_scale)

    keys = {"dtypes": "f16xi8:f32", "b_scale": "f16:row", **PATIENT}
    (first,), (second,) = (
        check(kernel, **keys).fingerprint.values() for kernel in (on_sums, on_weights)
    )
    assert first.scales.startswith("applied to sums")
    assert second.scales.startswith("applied to the weights, which are rounded to f16")


def test_an_accumulated_output_does_not_hide_how_scales_are_applied():
    def accumulating(a, b, b_scale, out):
        out += f32(a) @ f32(b) * b_scale

    keys = {"dtypes": "f16xi8:f32", "b_scale": "f16:row", "result": "accumulates", **PATIENT}
    (fingerprint,) = check(accumulating, **keys).fingerprint.values()
    assert fingerprint.scales.startswith("applied to sums") and "all 11 bits" in fingerprint.scales


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("w8a8.c", marks=pytest.mark.skipif(not shutil.which("cc"), reason="no cc")),
        pytest.param("w8a8.cu", marks=needs("nvidia")),
    ],
)
def test_compiled_kernels(name, tmp_path):
    target, keys = f"{shutil.copy(SOURCE, tmp_path / name)}:w8a8", {"level": "quick", **W8A8}
    assert check(target, flags="-DSTRAY=0", **keys).passed
    (finding,) = check(target, flags="-DSTRAY=1", shapes="2x3x4", **keys).findings
    assert finding.kind == "memory"
    assert re.search("past the end of (the scales of B|b_scale)", finding.message)


@pytest.mark.gemm(device="cpu", layouts="row", **W4)
def test_a_case_holds_every_operand(gemm_case):
    assert len(gemm_case.b) == -(-len(gemm_case.unpacked["b"]) // 2)
    gemm_case.check(w4(**gemm_case.operands).astype(np.float16))


@pytest.mark.parametrize(
    ("target", "keys"), [("w4a16", W4), ("grouped", {"dtypes": "f32", "grouped": "offsets"})]
)
def test_the_kernel_fixture(target, keys, tmp_path):
    (tmp_path / "test_mine.py").write_text(
        "import pytest\n"
        f"@pytest.mark.gemm(device='cpu', layouts='row', **{keys})\n"
        "def test_mine(gemm_kernel, gemm_case):\n"
        "    gemm_case.check(gemm_kernel(**gemm_case.unpacked))\n"
    )
    ran = run_command(f"pytest test_mine.py --gemm-impl=quantised.{target} -k test_mine", tmp_path)
    assert re.search(r"= \d+ passed(, \d+ deselected)? in", ran.stdout), ran.stdout


def test_bandwidth_counts_packed_bytes(tmp_path):
    options = "--gemm-bench --gemm-shape=8x64x128 -k 'bench or first_call' --gemm-report=r.json"
    ran = run_command(
        f"pytest --gemm-impl=quantised.w4a16 {options} -p pytest_benchmark.plugin", tmp_path
    )
    assert ran.returncode == 0, ran.stdout
    (timing,) = json.loads((tmp_path / "r.json").read_text())["kernels"][0]["timings"]
    a, b, scales_and_zeros, c = 8 * 128 * 2, 128 * 64 // 2, 4 * 64 * 3, 8 * 64 * 2
    assert timing["bytes_moved"] == a + b + scales_and_zeros + c
