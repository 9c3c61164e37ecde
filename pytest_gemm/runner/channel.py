"""Carries messages between the parent and the worker. Large arrays go through shared memory."""

import mmap
import os
import pickle
import tempfile
from multiprocessing.connection import Connection
from typing import Any

from pytest_gemm.model.errors import refused

_SMALLEST_SHARED = 2**12  # bytes; a batch of smaller ones fits the socket's buffer
_ALIGNMENT = 64


class Channel:
    """What is received stays valid until the next message is sent, and no longer."""

    def __init__(self, socket: int, outgoing: int, incoming: int) -> None:
        """It takes over a socket and two files, which the other end holds the other way round."""
        self.connection = Connection(socket)
        self._outgoing, self._incoming = _Shared(outgoing), _Shared(incoming)
        self._used = 0

    def send(self, message: object) -> None:
        places = []

        def stays_in_the_pickle(buffer: pickle.PickleBuffer) -> bool:
            data, start = buffer.raw(), self._used
            if len(data) < _SMALLEST_SHARED:
                return True
            self._outgoing.bytes(start, len(data))[:] = data
            self._used += -(-len(data) // _ALIGNMENT) * _ALIGNMENT
            places.append((start, len(data)))
            return False

        pickled = pickle.dumps(message, 5, buffer_callback=stays_in_the_pickle)
        self.connection.send_bytes(pickle.dumps((places, pickled)))

    def receive(self) -> Any:
        places, pickled = pickle.loads(self.connection.recv_bytes())
        self._used = 0
        return pickle.loads(pickled, buffers=[self._incoming.bytes(*place) for place in places])

    def close(self) -> None:
        self.connection.close()
        self._outgoing.close()
        self._incoming.close()


class _Shared:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._mapped = memoryview(b"")

    def bytes(self, start: int, count: int) -> memoryview:
        if start + count > len(self._mapped):
            size = max(2 ** (start + count).bit_length(), 2**27)  # only touched pages take memory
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
    """So that nothing is left behind, however a process ends."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("pytest-gemm")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())
