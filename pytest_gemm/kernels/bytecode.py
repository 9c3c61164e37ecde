"""Keeps Python from importing the user's modules from stale bytecode.

Python trusts a `.pyc` file if its source has the same size and the same modification time in whole
seconds, so a quick edit can go unseen. A checked hash-based `.pyc` file (PEP 552) is compared with
the source's contents instead, and Python keeps it in that form when it rewrites it.
"""

import py_compile
import sys
import sysconfig
from contextlib import suppress
from functools import cache
from importlib.machinery import SourceFileLoader
from importlib.util import cache_from_source
from pathlib import Path
from types import CodeType

_CHECKED_HASH = (0b11).to_bytes(4, "little")  # the flags in bytes 4 to 7 of such a file
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_original_get_code = SourceFileLoader.get_code


def distrust_timestamps() -> None:
    """Make later imports in this process check the source of any module that is not installed."""
    # The class is changed because `spec_from_file_location` and editable installs bypass finders.
    SourceFileLoader.get_code = _get_code  # type: ignore[method-assign, assignment]


def _get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
    path = loader.get_filename(name)
    if is_installed(path) or _has_checked_bytecode(path):
        return _original_get_code(loader, name)
    code = loader.source_to_code(loader.get_data(path), path)
    # Another loader, such as a type checker's, caches other code than py_compile's.
    if not sys.dont_write_bytecode and type(loader) is SourceFileLoader:
        with suppress(OSError):  # As in any import, the folder may be read-only.
            mode = py_compile.PycInvalidationMode.CHECKED_HASH
            py_compile.compile(path, invalidation_mode=mode, quiet=2)
    return code


@cache
def is_installed(file: str) -> bool:
    """Return whether a file belongs to the standard library or to an installed package."""
    path = Path(file)
    is_a_package = "site-packages" in path.parts or "dist-packages" in path.parts
    return is_a_package or path.is_relative_to(_STANDARD_LIBRARY)


def _has_checked_bytecode(path: str) -> bool:
    try:
        with open(cache_from_source(path), "rb") as bytecode:
            return bytecode.read(8)[4:] == _CHECKED_HASH
    except OSError:
        return False
