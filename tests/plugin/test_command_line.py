"""`pytest --gemm-impl=...` from a user's own directory."""

import shlex
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
FIRST = ("-k", "first_call")


def test_a_correct_kernel_passes_and_gets_a_fingerprint(project):
    result = project.quick("--gemm-impl=numpy:matmul")
    assert result.ret == 0
    result.stdout.fnmatch_lines(["*seed 0*", "numpy:matmul [[]f32]  passed*", "*operands 24 bits*"])
    assert (project.report["format"], project.report["seed"]) == (1, 0)
    kernel = project.kernels["numpy:matmul"]
    assert (kernel["verdict"], kernel["findings"]) == ("passed", [])
    assert kernel["cases"]["run"] > 300
    assert kernel["fingerprint"]["f32"]["accumulator_bits"] == 24
    assert [path.name for path in project.path.glob(".gemm-report*")] == []


def test_the_example_with_an_edge_bug_fails_once(project):
    target = f"{EXAMPLES / 'edge_bug.py'}:matmul"
    result = project.quick(f"--gemm-impl={target}")
    assert (result.ret, result.parseoutcomes()["failed"]) == (1, 1)
    (finding,) = project.kernels[target]["findings"]
    assert (finding["kind"], finding["shape"]) == ("edge", [1, 1, 9])
    assert project.run(*shlex.split(finding["rerun"])[1:]).ret == 1


def test_every_way_to_name_a_kernel(project):
    project.pytester.makepyprojecttoml("""
        [tool.pytest-gemm.kernels.ours.first]
        target = "mine:right"
        dtypes = ["f64"]
        [tool.pytest-gemm.kernels."ours.second"]
        target = "mine.py:blas"
        [tool.pytest-gemm.kernels."cpu.blas"]
        layouts = {a = ["row"]}
    """)
    targets = ["mine:Engine.matmul", "mine.py:in_place", "ours.*", "cpu.blas"]
    assert project.quick(*(f"--gemm-impl={target}" for target in targets), *FIRST).ret == 0
    assert {name: kernel["verdict"] for name, kernel in project.kernels.items()} == dict.fromkeys(
        ["mine:Engine.matmul", "mine.py:in_place", "ours.first", "ours.second", "cpu.blas"],
        "passed",
    )
    assert list(project.kernels["ours.first"]["formats"]) == ["f64"]


def test_an_installed_package_registers_its_kernel(project):
    pytest.importorskip("numba")
    import tomllib

    example = tomllib.loads((EXAMPLES / "tracked" / "pyproject.toml").read_text())
    entries = example["project"]["entry-points"]["pytest_gemm.kernels"]
    metadata = project.pytester.mkdir("tracked_gemm-0.1.0.dist-info")
    (metadata / "METADATA").write_text("Name: tracked-gemm\nVersion: 0.1.0\n")
    lines = ["[pytest_gemm.kernels]", *(f"{name} = {spec}" for name, spec in entries.items())]
    (metadata / "entry_points.txt").write_text("\n".join(lines))
    path = shlex.quote(str(EXAMPLES / "tracked"))
    assert project.quick("--gemm-impl=tracked.blocked", "-o", f"pythonpath={path}").ret == 0
    assert project.kernels["tracked.blocked"]["cases"]["refused"] > 0


def test_the_command_line_wins_over_pyproject_and_that_over_the_decorator(project):
    project.pytester.makepyfile(
        declared="""
        import pytest_gemm

        @pytest_gemm.kernel(dtypes="f32", promises="deterministic", multiple_of=(2, 2, 2))
        def matmul(a, b):
            return a @ b
        """
    )
    project.pytester.makepyprojecttoml("""
        [tool.pytest-gemm.kernels.ours]
        target = "declared:matmul"
        dtypes = ["f64"]
        multiple_of = [4, 4, 4]
    """)
    result = project.run("--gemm-list", "--gemm-impl=ours", "--gemm-declare", "dtypes=c64,c128")
    assert result.ret == 0
    result.stdout.fnmatch_lines(["*dtypes=c64,c128 promises=deterministic multiple_of=4,4,4"])


def test_the_list_names_each_kernels_operation(project):
    project.pytester.makepyfile(
        forms="""
        import pytest_gemm

        def gemv(a, x): return a @ x
        def syrk(a): return a @ a.T
        def added(a, b, residual): return a @ b + residual
        scores = pytest_gemm.kernel(einsum="qd,kd->qk")(lambda q, k: q @ k.T)
        """
    )
    targets = (f"--gemm-impl=forms:{name}" for name in ("gemv", "syrk", "added", "scores"))
    project.run("--gemm-list", *targets).stdout.fnmatch_lines(
        ["*op=gemv", "*op=syrk", "*op=gemm", "*einsum=qd,kd->qk"]
    )


def test_the_list_says_why_a_kernel_cannot_run(project):
    project.pytester.makepyfile(needy="import a_library_that_is_absent")
    result = project.run("--gemm-list", "--gemm-impl=needy:matmul")
    result.stdout.fnmatch_lines(["*cannot run here: it needs a_library_that_is_absent*"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--gemm-impl=absent:matmul", "no module named 'absent'"),
        ("--gemm-impl=absent.py:matmul", "no such file"),
        ("--gemm-impl=mine:rigth", "did you mean 'right'?"),
        ("--gemm-impl=mine:not_a_function", "not callable"),
        ("--gemm-impl=mine:not_a_function -n 2", "not callable"),
        ("--gemm-impl=cpu.niave", "did you mean 'cpu.naive'?"),
        ("--gemm-impl=mine:right --gemm-declare dtype=f32", "did you mean 'dtypes'?"),
        (
            "--gemm-impl=mine:right --gemm-declare min_shape=9,9,9 --gemm-declare max_shape=4,9,9",
            "min_shape 9 is above max_shape 4 for M",
        ),
        ("--gemm-impl=mine:right --gemm-dtype=bf61", "did you mean 'bf16'?"),
        ("--gemm-impl=mine:right --gemm-report=mine.py/out.json", "cannot write the report"),
        ("--gemm-impl=mine:right gemm-suite/test_shape.py", "unknown test"),
        ("--gemm-dtype=f33", "did you mean 'f32'?"),
        ("--gemm-list --gemm-impl=absent:f", "no module named"),
        ("--gemm-report=out.json", "needs a kernel"),
    ],
)
def test_a_mistake_is_one_line_and_exit_code_4(project, arguments, message):
    if " -n " in arguments:
        pytest.importorskip("xdist")
    result = project.run(*arguments.split())
    (line,) = filter(None, result.errlines)
    assert result.ret == 4
    assert message in line


def test_with_no_target_the_plugin_is_absent(project):
    project.pytester.makepyfile(
        test_own="import sys\ndef test_light(): assert 'numpy' not in sys.modules"
    )
    result = project.run()
    result.assert_outcomes(passed=1)
    result.stdout.no_fnmatch_line("*seed*")


def test_a_named_kernel_with_nothing_checked_fails(project):
    project.pytester.makepyfile(test_own="def test_other(): assert 1 + 1 == 2")
    result = project.run("--gemm-impl=mine:right", "test_own.py")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["*nothing was checked*"])


def test_an_absent_dependency_skips_a_match_and_is_an_error_for_a_name(project):
    project.pytester.makepyfile(needy="import sys; sys.path.clear(); import pycuda")
    project.pytester.makepyprojecttoml("""
        [tool.pytest-gemm.kernels]
        "ours.needy" = {target = "needy:matmul"}
        "ours.right" = {target = "mine:right"}
    """)
    assert project.quick("--gemm-impl=ours.*", "-k", "first_call or loads").ret == 0
    assert [kernel["verdict"] for kernel in project.kernels.values()] == ["skipped", "passed"]
    assert project.quick("--gemm-impl=ours.needy").ret == 4
    assert project.quick("--gemm-impl=ours.n*").ret == 1


def test_what_was_asked_for_and_is_unsupported_is_named(project):
    declared = ("--gemm-declare=dtypes=f32", "--gemm-declare=multiple_of=2")
    asked = ("--gemm-dtype=f32,f64", "--gemm-shape=2x2x2", "--gemm-shape=3x3x3")
    result = project.quick("--gemm-impl=mine:right", *declared, *asked, *FIRST)
    result.stdout.fnmatch_lines(
        ["*passed, partial*not selected", "*: f64, 3x3x3 (outside its declaration);*"]
    )


def test_only_the_users_shapes_are_judged(project):
    assert project.quick("--gemm-impl=mine:edge", "--gemm-shape=5x3x16").ret == 0
    assert project.quick("--gemm-impl=mine:edge", "--gemm-shape=5x3x17", *FIRST).ret == 1
