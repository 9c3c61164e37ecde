"""Carries messages between the parent and the worker. Large arrays go through shared memory."""

import mmap
import os
import pickle
import tempfile
from multiprocessing.connection import Connection
from typing import Any

from pytest_gemm.model.errors import refused

_SMALLEST_SHARED = 2**12  # bytes; a batch of smaller arrays fits the socket's buffer
_ALIGNMENT = 64


class Channel:
    """One end of the connection. A received array is valid only until the next message is sent."""

    def __init__(self, socket: int, outgoing: int, incoming: int) -> None:
        """Take over three file descriptors. Our `outgoing` is the other end's `incoming`."""
        self.connection = Connection(socket)
        self._outgoing, self._incoming = _SharedMemory(outgoing), _SharedMemory(incoming)
        self._used = 0

    def send(self, message: object) -> None:
        spans = []

        def stays_in_the_pickle(buffer: pickle.PickleBuffer) -> bool:
            data, start = buffer.raw(), self._used
            if len(data) < _SMALLEST_SHARED:
                return True
            self._outgoing.bytes(start, len(data))[:] = data
            self._used += -(-len(data) // _ALIGNMENT) * _ALIGNMENT
            spans.append((start, len(data)))
            return False

        pickled = pickle.dumps(message, 5, buffer_callback=stays_in_the_pickle)
        self.connection.send_bytes(pickle.dumps((spans, pickled)))

    def receive(self) -> Any:
        spans, pickled = pickle.loads(self.connection.recv_bytes())
        self._used = 0
        return pickle.loads(pickled, buffers=[self._incoming.bytes(*span) for span in spans])

    def close(self) -> None:
        self.connection.close()
        self._outgoing.close()
        self._incoming.close()


class _SharedMemory:
    """A file that both processes map. It grows on demand."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._mapped = memoryview(b"")

    def bytes(self, start: int, count: int) -> memoryview:
        if start + count > len(self._mapped):
            size = max(2 ** (start + count).bit_length(), 2**27)  # Untouched pages cost nothing.
            try:
                if os.fstat(self._descriptor).st_size < size:
                    os.ftruncate(self._descriptor, size)
                self._mapped = memoryview(mmap.mmap(self._descriptor, size))
            except OSError as error:
                raise refused("memory for the operands", error) from None
        return self._mapped[start : start + count]

    def close(self) -> None:
        self._mapped = memoryview(b"")
        os.close(self._descriptor)


def unnamed_file() -> int:
    """Open a file that has no path, so that nothing is left behind when a process is killed."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("pytest-gemm")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())
