"""The HTML report, as headless Chromium sees it."""

import base64
import html
import json
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from pytest_gemm.model.results import CheckResult, Finding, Fingerprint
from pytest_gemm.model.timing import Roofline, Timing
from pytest_gemm.report.report import KernelReport

pytest.importorskip("jinja2")
pytest.importorskip("matplotlib")

from pytest_gemm.report.html_report import render

MARKUP = '_<script>document.title="run"</script><img src=x>$\\x{$ {{7*7}} 行列\x1b'

# The page allows no script, so it is read from a second page that frames it.
VIEWER = """<iframe src="report.html" style="width:1200px"></iframe><pre id="seen"></pre><script>
onload = () => {
  const frame = document.querySelector("iframe"), page = frame.contentDocument;
  const all = (selector, read) => [...page.querySelectorAll(selector)].map(read);
  const overflows = (width) => {
    frame.style.width = width + "px";
    return frame.offsetWidth && page.documentElement.scrollWidth > page.documentElement.clientWidth;
  };
  seen.textContent = JSON.stringify({
    title: page.title,
    text: page.body.textContent,
    sections: all("section", (node) => node.id),
    links: all("a", (node) => node.getAttribute("href")),
    images: all("img", (node) => [node.closest("section").id, node.naturalWidth > 0]),
    sources: all("[src], link", (node) => (node.src || node.href).slice(0, 5)),
    scripts: page.scripts.length,
    cells: all(".map tbody tr", (row) => [...row.cells].slice(1).map((node) => node.innerText)),
    failedColour: all("#verdicts .failed", (node) => getComputedStyle(node).backgroundColor),
    overflows: [1200, 400].map(overflows),
  });
};
</script>"""


def reports():
    seen = Fingerprint(operand_bits=24, accumulator_bits=24, componentwise=True)
    errors = [[8, 0.0, 9], [64, 3.5, 65], [4096, 20, 4097]]
    roof = Roofline(100, 20, "as given")
    correct = KernelReport(MARKUP, 7)
    correct.results = [
        CheckResult(
            MARKUP, "f32", "a.py::test_one", run=5, fingerprint=seen, rounding_errors=errors
        ),
        CheckResult(MARKUP, "f32", "a.py::test_two", "skipped", reason=f'">{MARKUP}'),
    ]
    correct.timings = [
        Timing(
            *(MARKUP, "gemm", "f32", f"{n}x{n}x{n}", "cpu", "a CPU", 2 * n**3, 12 * n**2, 0.01, 0),
            baseline="numpy.matmul",
            baseline_seconds=0.005,
            roofline=roof,
        ).to_data()
        for n in (64, 512)
    ]
    finding = Finding("edge", "the last column is wrong", "f64", error_grid=[[0, 1], [0, 0.01]])
    finding.output = finding.script = finding.rerun = f"</pre>{MARKUP}"
    wrong = KernelReport("wrong", 7)
    wrong.results = [
        CheckResult("wrong", "f64", "a.py::test_two", run=1),
        CheckResult("wrong", "f64", "a.py::test_two", "failed", finding=finding),
    ]
    return [correct, wrong, KernelReport("never run", 7)]


@pytest.fixture(scope="module")
def source():
    return render(reports(), 7)


@pytest.fixture(scope="module")
def page(source, tmp_path_factory):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if browser is None:
        pytest.skip("Chromium is not installed")
    folder = tmp_path_factory.mktemp("page")
    (folder / "report.html").write_text(source, "utf-8")
    (folder / "viewer.html").write_text(VIEWER)
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update"]
    flags += ["--allow-file-access-from-files", f"--user-data-dir={folder / 'profile'}"]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [browser, *flags, "--dump-dom", (folder / "viewer.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120).stdout
    return json.loads(html.unescape(re.search('<pre id="seen">(.*?)</pre>', dom, re.DOTALL)[1]))


def test_every_section_is_there_and_linked(page):
    assert page["sections"] == ["verdicts", "findings", "checks", "fingerprints", "errors", "speed"]
    assert page["links"] == [f"#{name}" for name in page["sections"]]
    for words in ("seed 7", "the last column is wrong", "operands 24 bits", "26.8", "never run"):
        assert words in page["text"]


def test_every_chart_is_drawn_and_nothing_is_fetched(page):
    assert page["images"] == [[name, True] for name in ("findings", "errors", "speed", "speed")]
    assert set(page["sources"]) == {"data:"}


def test_the_map_shows_the_worst_result_of_each_test(page):
    assert page["cells"] == [["✓", "", ""], ["–", "✗", ""]]


def test_names_and_output_stay_text(page):
    assert page["scripts"] == 0 and page["title"] == "pytest-gemm: 3 kernels"
    assert page["text"].count(f"</pre>{MARKUP}") == 3


def test_it_is_styled_and_fits_a_narrow_screen(page):
    assert page["failedColour"] == ["rgb(192, 38, 45)"]
    assert page["overflows"] == [False, False]


def test_charts_are_valid_svg_whatever_the_kernel_is_called(source):
    charts = re.findall('data:image/svg\\+xml;base64,([^"]+)', source)
    assert len(charts) == 4
    assert all(ElementTree.fromstring(base64.b64decode(svg)).tag.endswith("svg") for svg in charts)


def test_a_run_with_no_results_has_only_verdicts():
    assert re.findall('<section id="(.*)">', render([KernelReport("k", 0)], 0)) == ["verdicts"]


def test_pytest_writes_the_page(pytester):
    pytester.makepyfile(mine="def f(a, b): return a[:, 1:] @ b[1:]")
    options = [
        "--gemm-impl=mine.py:f",
        "--gemm-dtype=f32",
        "--gemm-shape=4x4x4",
        "--gemm-in-process",
    ]
    assert pytester.runpytest(*options, "--gemm-report=out/r.html").ret == 1
    assert 'class="finding"' in (pytester.path / "out" / "r.html").read_text("utf-8")


def test_an_unwritable_path_is_refused_before_the_run(pytester):
    pytester.makefile(".txt", file="")
    result = pytester.runpytest("--gemm-impl=numpy:matmul", "--gemm-report=file.txt/r.html")
    assert result.ret == pytest.ExitCode.USAGE_ERROR and "collected" not in result.stdout.str()
    result.stderr.fnmatch_lines(["*cannot write the report*r.html*"])
