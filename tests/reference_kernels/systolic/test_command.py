"""The command that shows the wavefront, and the page that walks through it."""

import doctest
import re
from pathlib import Path

import pytest

from reference_kernels.systolic.__main__ import main
from reference_kernels.systolic.design import DATAFLOWS

PAGE = Path(__file__).parents[3] / "docs" / "systolic.md"


def test_the_page_shows_what_the_command_prints(capsys):
    main([])
    printed = capsys.readouterr().out
    blocks = re.findall(r"```text\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)
    assert blocks
    for block in blocks:
        assert block in printed


def test_the_pages_examples_run():
    failed, attempted = doctest.testfile(str(PAGE), module_relative=False, encoding="utf-8")
    assert attempted
    assert not failed


@pytest.mark.parametrize("dataflow", DATAFLOWS)
def test_a_folded_product_ends_with_y(dataflow, capsys):
    main(["--weights=1,2,3/4,5,-6", "--inputs=1,1,1/0,2,1", "--rows=2", f"--dataflow={dataflow}"])
    *_, first, second, _ = capsys.readouterr().out.splitlines()
    assert [line.split("│")[1].split() for line in (first, second)] == [["6", "3"], ["7", "4"]]


def test_the_animation_has_a_frame_for_each_cycle(tmp_path):
    pytest.importorskip("matplotlib")
    from PIL import Image

    main(["--dataflow=output_stationary", f"--gif={tmp_path / 'wave.gif'}"])
    with Image.open(tmp_path / "wave.gif") as animation:
        assert animation.n_frames == 7


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--rows=0"], "rows must be an integer"),
        (["--cols=9"], "up to 8×8 cells"),
        (["--weights=1,2/3"], "not rows of equally many numbers"),
        (["--weights=1,2"], "W has 2 columns, but each x has 3 elements"),
        (["--inputs=" + "/".join(["1,2,3"] * 200)], "more than the 200 cycles"),
        (["--gif=notes.txt"], "must end in .gif"),
    ],
)
def test_bad_options_are_named(arguments, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert message in capsys.readouterr().err
