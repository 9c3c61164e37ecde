"""Another input that a kernel may accept without declaring it."""

from dataclasses import dataclass
from enum import Enum, auto


class Varies(Enum):
    DTYPE = auto()
    BATCH = auto()
    FLAG = auto()


@dataclass(frozen=True)
class Variant:
    """A dtype, batch axes or an optional flag.

    A kernel that returns a result for it has claimed it, and must get a short pass right.
    """

    varies: Varies
    name: str  # as reports call it: `f16`, `batched` or `trans_b=True`
    opt_out: str  # the `KEY=VALUE` under which it is not tried
    # The declarations that it may stand for, the likeliest first. "gelu" has three, for example.
    meanings: tuple[str, ...] = ("",)
    parameters: tuple[str, ...] = ()  # the optional parameters that it sets
    is_a_guess: bool = False  # nothing says that the kernel knows this input, so it may even crash
    may_refuse_any_case: bool = True  # False where the signature offers it for every shape
    rejected_batch_forms: frozenset[str] = frozenset()
