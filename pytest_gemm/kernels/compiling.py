"""Tells when a call is compiling, which may take long and is no hang."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple


class Compiling(NamedTuple):
    is_over: bool


class Compilations:
    def __init__(self) -> None:
        self.seconds = 0.0
        self.tell: Callable[[Compiling], object] = lambda news: None
        self._is_compiling = False

    @contextmanager
    def one(self) -> Iterator[None]:
        if self._is_compiling or threading.current_thread() is not threading.main_thread():
            yield
            return
        self._is_compiling, started = True, time.monotonic()
        self.tell(Compiling(is_over=False))
        try:
            yield
        finally:
            self._is_compiling = False
            self.seconds += time.monotonic() - started
            self.tell(Compiling(is_over=True))


compilations = Compilations()
