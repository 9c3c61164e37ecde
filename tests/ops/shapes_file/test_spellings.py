"""Shapes files written in many ways. Each is read correctly or refused, and never misread."""

import random
import re
from collections import Counter

import pytest

from pytest_gemm import UsageError
from pytest_gemm.ops.product.shape import gemm_shape
from pytest_gemm.ops.shapes_file import read_shapes

FILES = 1500
NAMES = ["qkv", "ffn_up", "fc1", "blk.0.attn", "softmax", "Größe", "conv 2", "layer #3", "kmn"]
TITLES = ["Shapes", "Mixtral 8x7B", "Exported 2024-12-25 10:30", "Llama 3.1 70B", "# by hand"]
REMARKS = ["# attention", "#ffn", "# was 4x5x6", "# m=7 n=8 k=9", "# large K, small M and N"]
DELIMITERS = [",", ", ", ";", "\t", " | ", " ", "   "]
ORDER_LINES = [
    *("{}x{}x{}", "# {} × {} × {}", "# ({}, {}, {})", "# columns: {}, {}, {}", "# {} {} {}"),
    *("name,shape ({},{},{})", "# {}, {}, {}", "// [{}, {}, {}]", "# {} by {} by {}", "# {}{}{}"),
    *("# each line lists {}, {} and {}", "# {} = first, {} = second, {} = third", "# {}/{}/{}"),
]
BY_POSITION = [
    *("{}x{}x{}", "{} × {} × {}", "{}*{}*{}", "({}, {}, {})", "[{},{},{}],", "{},{},{}"),
    *("{} {} {}", "{};{};{}", "{}\t{}\t{}", "NAME,{}x{}x{}", 'NAME,"({},{},{})"', "NAME;{};{};{}"),
]
BY_LABEL = [
    ("{}={}", " "),
    ("{} = {}", ", "),
    ("-{} {}", " "),
    ("--{}={}", " "),
    ("{} {}", " "),
    ('"{}": {}', ", "),
    ("{}{}", ""),
    ("{}{}", "_"),
]


def table(draw, order):
    """The lines above the rows, and a function that writes a row."""
    delimiter, headings = draw.choice(DELIMITERS), list(order)
    for extra in draw.sample(["layer", "count"], draw.randint(0, 2)):
        headings.insert(draw.randint(0, len(headings)), extra)
    size = draw.choice(["{}", "{}", '"{:,}"', "{}.0", "{:.6e}"])

    def row(shape):
        cells = {axis: size.format(value) for axis, value in shape.items()}
        cells |= {"layer": draw.choice(NAMES), "count": str(draw.randint(1, 99))}
        return delimiter.join(map(cells.get, headings))

    return [draw.choice(["", "", "# ", "#"]) + delimiter.join(headings)], row


def by_position(draw, order):
    above = [] if order == list("MNK") else [draw.choice(ORDER_LINES).format(*order)]
    form = draw.choice(BY_POSITION).replace("NAME", draw.choice(NAMES))
    return above, lambda shape: form.format(*map(shape.get, order))


def by_label(draw, order):
    form, between = draw.choice(BY_LABEL)
    return [], lambda shape: between.join(form.format(axis, shape[axis]) for axis in order)


def as_matrices(draw, order):
    name = draw.choice(["", '_n"encoder:qk*12"', "nfc1"])
    return [], lambda shape: "{M}x{K}:{K}x{N}".format(**shape) + name


def random_shape(draw):
    return dict(zip("MNK", draw.sample(range(1, draw.choice([10, 999, 60000])), 3), strict=True))


def mistyped(draw, row, shape):
    """A letter in place of one digit of a size, or None if the size is not spelled out."""
    places = list(re.finditer(rf"(?<![0-9]){draw.choice([*shape.values()])}(?![0-9])", row))
    if len(places) != 1:
        return None
    place = draw.randrange(*places[0].span())
    return row[:place] + draw.choice("lOS") + row[place + 1 :]


def write(draw, style, with_a_typo):
    """The bytes of a file, and its shapes. They are None if one was mistyped."""
    shapes = [random_shape(draw) for _ in range(draw.randint(2, 4))]
    above, row = style(draw, draw.sample("MNK", 3))
    rows = [row(shape) for shape in shapes]
    expected = list(dict.fromkeys(gemm_shape(*map(sizes.get, "MNK")) for sizes in shapes))
    if with_a_typo and (typo := mistyped(draw, rows[0], shapes[0])):
        rows[0], expected = typo, None
    lines = [*draw.sample(TITLES, draw.randint(0, 1)), *above]
    for text in rows:
        left_out = draw.choice(["#", "# ", "//"]) + row(random_shape(draw))
        lines += draw.choices([[], [""], [draw.choice(REMARKS)], [left_out]], [5, 1, 1, 1])[0]
        lines.append(text + draw.choices(["", " ", f"  {draw.choice(REMARKS)}"], [4, 1, 1])[0])
    text = draw.choice(["\n", "\r\n", "\r"]).join(lines)
    text = draw.choice([str, str.lower])(text)
    return text.encode(draw.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])), expected


@pytest.mark.parametrize("style", [table, by_position, by_label, as_matrices])
def test_a_file_is_read_correctly_or_refused_by_line(tmp_path, style):
    path, outcomes = tmp_path / "shapes.txt", Counter()
    for seed in range(FILES):
        content, expected = write(random.Random(seed), style, with_a_typo=seed % 4 == 0)
        path.write_bytes(content)
        try:
            shapes = [listed.shape for listed in read_shapes(path)]
        except UsageError as error:
            assert re.search(r", line \d+: ", str(error)), content
            outcomes["refused" if expected else "mistyped"] += 1
        else:
            assert shapes == expected, content
            outcomes["read"] += 1
    assert outcomes["read"] > 3 * outcomes["refused"]
    assert outcomes["mistyped"]
