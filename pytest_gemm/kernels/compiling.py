"""Reports when a call is compiling, so that a long compilation is not mistaken for a hang."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple


class Compiling(NamedTuple):
    """The worker sends this message to its parent when a compilation starts or ends."""

    is_over: bool


class Compilations:
    """Adds up the time that this process spends compiling, and announces each compilation."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self.notify: Callable[[Compiling], object] = lambda message: None
        self._is_compiling = False

    @contextmanager
    def one(self) -> Iterator[None]:
        """Surround one compilation. A nested one, or one in another thread, is not counted."""
        if self._is_compiling or threading.current_thread() is not threading.main_thread():
            yield
            return
        self._is_compiling, started = True, time.monotonic()
        self.notify(Compiling(is_over=False))
        try:
            yield
        finally:
            self._is_compiling = False
            self.seconds += time.monotonic() - started
            self.notify(Compiling(is_over=True))


compilations = Compilations()
