"""Convolution problems with exact answers, worked out with none of the kernels' code."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

# The two operands of each pass.
OPERANDS = {"conv2d": "xw", "conv2d_grad_input": "wy", "conv2d_grad_weight": "xy"}


@dataclass(frozen=True)
class Problem:
    n: int = 2
    c: int = 3
    k: int = 4
    image: tuple = (7, 9)
    taps: tuple = (3, 3)
    stride: tuple = (1, 1)
    padding: tuple = ((0, 0), (0, 0))
    dilation: tuple = (1, 1)
    groups: int = 1

    def meets(self, axis):
        """Return 1 at [output, tap, pixel] where that tap of that output lies on that pixel."""
        before, after = self.padding[axis]
        reach = np.arange(self.taps[axis]) * self.dilation[axis]
        starts = np.arange(-before, self.image[axis] + after - reach[-1], self.stride[axis])
        return (starts[:, None, None] + reach[:, None] == np.arange(self.image[axis])).astype(float)

    @cached_property
    def shapes(self):
        return {
            "x": (self.n, self.c, *self.image),
            "w": (self.k, self.c // self.groups, *self.taps),
            "y": (self.n, self.k, len(self.meets(0)), len(self.meets(1))),
            "bias": (self.k,),
        }

    def operands(self, dtype=np.float32, seed=0):
        """Return small non-zero integers, so that every sum is exact and every product counts."""
        rng = np.random.default_rng(seed)
        values = np.array([-3, -2, -1, 1, 2, 3], dtype)
        return {name: rng.choice(values, shape) for name, shape in self.shapes.items()}

    def run(self, module, op, data):
        settings = self.stride, self.padding, self.dilation, self.groups
        leading = {
            "conv2d": (data["x"], data["w"], data["bias"]),
            "conv2d_grad_input": (self.shapes["x"], data["w"], data["y"]),
            "conv2d_grad_weight": (data["x"], self.shapes["w"], data["y"]),
        }
        return getattr(module, op)(*leading[op], *settings)

    def expected(self, op, data):
        """Each pass is one contraction of the same five tensors."""
        n, g, c, k = self.n, self.groups, self.c // self.groups, self.k // self.groups
        x = data["x"].astype(float).reshape(n, g, c, *self.image)
        w = data["w"].astype(float).reshape(g, k, c, *self.taps)
        y = data["y"].astype(float).reshape(n, g, k, *self.shapes["y"][2:])
        rows, columns = self.meets(0), self.meets(1)
        if op == "conv2d_grad_input":
            windows = np.einsum("gkcrs,ngkpq->ngcprqs", w, y, optimize=True)
            gradient = rows.reshape(-1, self.image[0]).T @ np.tensordot(windows, columns).reshape(
                n, g, c, rows[..., 0].size, self.image[1]
            )
            return gradient.reshape(self.shapes["x"])
        windows = np.tensordot(np.tensordot(x, rows, (3, 2)), columns, (3, 2))
        if op == "conv2d_grad_weight":
            gradient = np.einsum("ngcprqs,ngkpq->gkcrs", windows, y, optimize=True)
            return gradient.reshape(self.shapes["w"])
        outputs = np.einsum("ngcprqs,gkcrs->ngkpq", windows, w, optimize=True)
        return outputs.reshape(self.shapes["y"]) + data["bias"][:, None, None]


def random_problems(count, seed=0, **fixed):
    """Draw problems that vary every parameter, with other values in height than in width."""
    rng = np.random.default_rng(seed)

    def pair(*choices):
        return tuple(int(value) for value in rng.choice(choices, 2))

    while count:
        groups = int(rng.choice([1, 1, 2, 3]))
        c, k = pair(1, 1, 2, 3, 5, 8, 9, 17, 33)
        drawn = {
            "n": int(rng.integers(1, 4)),
            "c": c * groups,
            "k": k * groups,
            "image": pair(1, 2, 3, 5, 8, 13, 16, 17, 35, 50),
            "taps": pair(1, 1, 2, 3, 3, 5),
            "stride": pair(1, 1, 2, 2, 3, 4),
            "padding": (pair(-2, -1, 0, 0, 0, 1, 2, 6), pair(-2, -1, 0, 0, 0, 1, 2, 6)),
            "dilation": pair(1, 1, 1, 2, 3, 6),
            "groups": groups,
        }
        problem = Problem(**{**drawn, **fixed})
        if 0 not in problem.shapes["y"]:
            count -= 1
            yield problem
