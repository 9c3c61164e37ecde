"""Opens a shared library, and finds the functions in it that may be matrix products."""

import ctypes
import mmap
import os
import re
from pathlib import Path
from typing import Any

from pytest_gemm.model.errors import UsageError, unknown

_LONGEST_AFFIX = 64
_LINK_MAP = 2  # RTLD_DI_LINKMAP


class _SymbolOrigin(ctypes.Structure):
    """The C struct `Dl_info`, of which only the first two fields are read."""

    _fields_ = [("file", ctypes.c_char_p), ("base", ctypes.c_size_t), ("rest", ctypes.c_void_p * 2)]


class _LinkMap(ctypes.Structure):
    """The first fields of the C struct `link_map`, the loader's record of a library."""

    _fields_ = [("address", ctypes.c_void_p), ("file", ctypes.c_char_p)]


class SharedLibrary:
    def __init__(self, place: str, directory: Path) -> None:
        """Load a library. A bare name that is not in `directory` uses the system's search path."""
        path = directory / Path(place).expanduser()
        self.file = path.absolute() if path.is_file() else None
        if self.file is None and os.path.dirname(place):
            raise UsageError(f"no such file: {path}")
        self.location = str(self.file or place)
        try:
            self.handle = ctypes.CDLL(self.location)
        except OSError as error:
            raise UsageError(f"the library cannot be loaded: {error}") from None
        self.file = self.file or file_loaded_as(self.handle)

    def require(self, name: str) -> None:
        if not self.exports(name):
            hint = unknown("symbol", name, self.symbols_containing())
            raise UsageError(f'{hint} (C++ exports a plain name only under extern "C")')

    def exports(self, name: str) -> bool:
        try:
            self.handle[name]
        except (AttributeError, ValueError):
            return False
        return True

    def defines(self, name: str) -> bool:
        """Return whether a symbol is in this library itself, and not in a dependency."""
        if not self.exports(name):
            return False
        if self.file is None:
            return True
        origin = _SymbolOrigin()
        ctypes.CDLL(None).dladdr(self.handle[name], ctypes.byref(origin))
        return self.file.samefile(os.fsdecode(origin.file))

    def symbols_containing(self, pattern: str = "gemm|matmul|gemv|syrk") -> list[str]:
        """Return the library's own symbols that contain a regular expression, shortest first."""
        names = filter(self.defines, _words_in(self.file, pattern) if self.file else ())
        return sorted(names, key=lambda name: (len(name), name))


def offset_of(function: Any) -> int:
    """Return the address of a ctypes function, relative to the start of its library."""
    origin = _SymbolOrigin()
    ctypes.CDLL(None).dladdr(function, ctypes.byref(origin))
    return int((ctypes.cast(function, ctypes.c_void_p).value or 0) - origin.base)


def file_loaded_as(handle: ctypes.CDLL) -> Path | None:
    """Return the file that the loader found for a bare name, or None if it cannot be asked."""
    record = ctypes.POINTER(_LinkMap)()
    dlinfo = getattr(ctypes.CDLL(None), "dlinfo", None)
    if not dlinfo or dlinfo(ctypes.c_void_p(handle._handle), _LINK_MAP, ctypes.byref(record)):
        return None
    return Path(os.fsdecode(record.contents.file))


def _words_in(file: Path, pattern: str) -> set[str]:
    """Return the words that may be symbols. Every library format stores its symbols as text."""
    words = set()
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as data:
        for match in re.finditer(pattern.encode(), data):
            before = data[max(match.start() - _LONGEST_AFFIX, 0) : match.start()]
            after = data[match.start() : match.end() + _LONGEST_AFFIX]
            word = re.split(rb"\W", before)[-1] + re.split(rb"\W", after)[0]
            words.add(word.decode())
    # A linker may store one name as the tail of another, and macOS puts _ before each.
    tails = {word[cut.end() :] for word in words for cut in re.finditer("_", word)}
    return words | {tail for tail in tails if re.search(pattern, tail)}
