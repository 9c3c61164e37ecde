"""The conditions under which a call is made, beyond its arguments."""

from typing import NamedTuple


class CallOptions(NamedTuple):
    threads: int = 1  # that call the kernel at once; the others have operands of their own
    openmp_threads: int | None = None  # None leaves OpenMP's own setting
    is_unoptimised: bool = False  # A C source is called as it was compiled with -O0.
    reuses_arrays: bool = False  # The last call's array objects are passed again, where they fit.
    repeats_forward: bool = False  # A second forward pass comes before the backward pass.
    is_lone_gradient: bool = False  # Only the operand that is differentiated requires grad.
