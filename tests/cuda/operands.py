import numpy as np


def integers(shape, dtype, offset=0):
    """Return small non-zero integers that start `offset` elements after a 256-byte boundary."""
    itemsize = np.dtype(dtype).itemsize
    memory = np.zeros((int(np.prod(shape)) + offset) * itemsize + 256, np.uint8)
    array = np.ndarray(shape, dtype, memory, -memory.ctypes.data % 256 + offset * itemsize)
    array[...] = np.random.default_rng([*shape, offset]).choice([-3, -2, -1, 1, 2, 3], shape)
    return array
