"""Writes docs/reference.md from the code's own options, keys, fixtures and functions."""

import ast
import inspect
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import pytest_gemm
from pytest_gemm.model.declaration import Declaration
from pytest_gemm.plugin import options

PAGE = Path(__file__).with_name("reference.md")
OPENING = """\
# Reference

`python docs/make_reference.py` writes this page from the code. [Fixtures](fixtures.md) and
[reports](reports.md) have pages of their own.
"""


class Options:
    """Stands in for pytest's parser."""

    def __init__(self) -> None:
        self.rows: list[str] = []
        options.add_options(self)

    def getgroup(self, *names: str) -> "Options":
        return self

    def addoption(self, name: str, action: str, help: str, metavar: str = "") -> None:
        usage = f"{name}={metavar}".rstrip("=")
        self.rows.append(f"| `{usage}` | {help}{'. It repeats.' * (action == 'append')} |")

    def addini(self, name: str, help: str, type: str) -> None:
        self.rows.append(f"| the ini key `{name}` | {help} |")


def keys() -> Iterator[str]:
    names = []
    for node, after in pairwise(ast.parse(inspect.getsource(Declaration)).body[0].body):
        if isinstance(node, ast.AnnAssign):
            names.append(node.target.id)
            if isinstance(after, ast.Expr):
                defaults = (_as_typed(getattr(Declaration(), name)) for name in names)
                listed = ", ".join(f"`{name}`" for name in names)
                meaning = " ".join(after.value.value.split())
                yield f"| {listed} | {meaning} | {', '.join(filter(None, defaults))} |"
                names = []
    assert not names, f"{names} have no description"


def _as_typed(default: Any) -> str:
    if isinstance(default, bool):
        return f"`{str(default).lower()}`"
    text = ",".join(default) if isinstance(default, tuple | dict) else default
    return "" if text in (None, "") else f"`{text}`"


def api() -> Iterator[str]:
    for name in sorted(pytest_gemm.__all__, key=lambda name: (name[0].isupper(), name)):
        member = getattr(pytest_gemm, name)
        yield f"### `{name}`\n"
        if inspect.isfunction(member):
            signature = inspect.signature(member)
            bare = [one.replace(annotation=one.empty) for one in signature.parameters.values()]
            yield f"```text\n{name}{inspect.Signature(bare)}\n```\n"
        yield f"{inspect.getdoc(member)}\n"


def page() -> str:
    return "\n".join(
        [
            OPENING,
            "## Options\n\n[Running the suite](usage.md#options) says more of some.\n",
            "| Option | Meaning |\n|---|---|",
            *Options().rows,
            "\n## Declaration keys\n\n[Declarations](declarations.md) says where they go.\n",
            "| Key | Meaning | Default |\n|---|---|---|",
            *keys(),
            "\n## Python\n\nThese are the names in `pytest_gemm`.\n",
            *api(),
        ]
    )


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
