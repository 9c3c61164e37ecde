import doctest
import re
from pathlib import Path

from pytest_gemm.model.results import Fingerprint

DOCS = Path(__file__).parents[2] / "docs"


def test_the_examples_run():
    blocks = re.findall(r"```pycon\n(.*?)```", (DOCS / "numerics.md").read_text("utf-8"), re.DOTALL)
    examples = doctest.DocTestParser().get_doctest("\n".join(blocks), {}, "numerics.md", None, 0)
    outcome = doctest.DocTestRunner().run(examples)
    assert outcome.attempted
    assert not outcome.failed


def test_every_field_of_the_fingerprint_is_described():
    page = (DOCS / "fingerprint.md").read_text("utf-8")
    assert not [field for field in vars(Fingerprint()) if f"`{field}`" not in page]
