"""The options, the test ids, the fixtures and the rerun commands."""

import re

import pytest

from tests.compatibility.stored import stored_data

QUICK = "--gemm-level=quick --gemm-in-process --gemm-report=report.json"
RERUN_COMMANDS = stored_data("rerun_commands")
# The tests that a GEMM kernel or a convolution gets, by file.
TESTS = {
    "interface": "first_call",
    "shapes": "every_small_size ragged_and_round_corners around_block_sizes vectors batches"
    " geometry network_layers",
    "empty": "empty_axes",
    "layouts": "each_operand_alone operands_in_pairs all_operands_across_blocks"
    " unaligned_operands operands_on_one_buffer",
    "scaling": "alpha_and_beta scalars_in_every_tile old_output_is_ignored",
    "memory": "nothing_past_the_end nothing_before_the_start",
    "state": "new_data_at_an_old_address every_repeat_is_right",
    "precision": "operands_keep_their_bits products_keep_their_bits accumulator_keeps_its_bits"
    " small_values_beside_large_ones output_is_rounded_as_declared real_data_is_within_the_bound",
    "special_values": "nan_and_infinity overflow_of_a_16_bit_output",
    "sizes": "one_long_axis several_large_axes",
    "promises": "deterministic batch_invariant fma alpha_zero zero_times_nan subnormals aliasing"
    " thread_safe",
    "fingerprint": "measured_arithmetic",
}


def test_the_options_reach_the_run(run, project):
    (project.path / "shapes.txt").write_text("2x3x4\n5x6x7\n")
    run(
        f"{QUICK} --gemm-impl=plain.py:matmul --gemm-impl mine --gemm-dtype=f32,f64"
        " --gemm-shapes=shapes.txt --gemm-shape=8x9x10 --gemm-layout=row --gemm-device=cpu"
        " --gemm-seed=12 --gemm-budget=500 --gemm-timeout=100 --gemm-complete"
        " --gemm-declare max_shape=any,any,10"
    )
    assert list(project.kernels) == ["plain.py:matmul", "mine"]
    assert (project.report["seed"], project.kernels["mine"]["level"]) == (12, "quick")
    assert set(project.kernels["mine"]["formats"]) == {"f32", "f64"}


def test_a_registered_kernel_is_listed_and_the_ini_key_selects_it(run):
    assert "plain:matmul" in run("--gemm-list").stdout.str()
    collected = run(f"{QUICK} --collect-only -q -o gemm_impls=mine").outlines
    assert "gemm-suite/test_interface.py::test_first_call[mine-f64]" in collected


def test_a_bad_target_exits_with_4(run):
    run(f"{QUICK} --gemm-impl=plain:absent", exit_code=4)


def test_the_test_ids(run):
    promises = ",".join(TESTS["promises"].split())
    collect = "--collect-only -q --gemm-in-process --gemm-dtype=f16"
    gemm = run(
        f"{collect} --gemm-impl=plain:blas --gemm-declare batched=true"
        f" --gemm-declare promises={promises}"
    )
    conv = run(f"{collect} --conv-impl=plain:conv")
    collected = {line.partition("[")[0] for line in gemm.outlines + conv.outlines}
    expected = {
        f"gemm-suite/test_{file}.py::test_{name}"
        for file, names in TESTS.items()
        for name in names.split()
    }
    assert expected - collected == set()


def test_a_pasted_id_runs_that_test_alone(run, project):
    pasted = "gemm-suite/test_shapes.py::test_vectors[plain:matmul-f32]"
    run(f"{QUICK} --gemm-impl=plain:matmul {pasted}")
    tests = project.kernels["plain:matmul"]["tests"]
    assert [(test["test_id"], test["status"]) for test in tests] == [(pasted, "passed")]


def test_the_fixtures(run, project):
    kernels = "--gemm-impl=plain:matmul --conv-impl=plain:conv --gemm-in-process"
    output = run(f"fixture_users.py {kernels} --gemm-device=cpu -rp").stdout.str()
    source = (project.path / "fixture_users.py").read_text()
    passed = set(re.findall(r"^PASSED \S+::(\w+)", output, re.MULTILINE))
    assert passed == set(re.findall(r"^def (test_\w+)", source, re.MULTILINE))
    for parameters in ("[5x3x7]", "[mb2ic3ih7iw9oc5kh3kw3ph1pw1]", "[bf16:f32]", "[cpu]"):
        assert parameters in output


@pytest.mark.parametrize("kind", RERUN_COMMANDS)
def test_a_stored_rerun_command_fails_with_the_same_kind(run, project, kind):
    # A worker is slow to start, so only a crash and a hang get one.
    extra = {"crash": "", "hang": "--gemm-timeout=0.1"}.get(kind, "--gemm-in-process")
    options = RERUN_COMMANDS[kind].removeprefix("pytest ")
    run(f"{options} {extra} --gemm-report=report.json", exit_code=1)
    (kernel,) = project.report["kernels"]
    assert [finding["kind"] for finding in kernel["findings"]] == [kind]
