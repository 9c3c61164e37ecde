"""Another input that a kernel may accept without declaring it."""

from dataclasses import dataclass
from enum import Flag, auto


class Varies(Flag):
    DTYPE = auto()
    BATCH = auto()
    FLAG = auto()  # one that changes the result, such as `trans_b`
    TUNING = auto()  # a flag that must leave the result as it is, such as `split_k`
    CONVENTION = auto()  # another way to state the same call, such as a null bias
    GRAD_MODE = auto()


@dataclass(frozen=True)
class Variant:
    """A dtype, batch axes, an optional flag, or a pair of those.

    A kernel that returns a result for it has claimed it, and must then pass a short set of cases.
    """

    varies: Varies
    opt_out: str  # the `KEY=VALUE` under which it is not tried
    label: str = ""  # what follows the dtype in its test id, such as `batched` or `trans_b=True`
    dtype: str = ""  # if it differs from the dtype of the full tests
    keywords: tuple[tuple[str, object], ...] = ()  # the optional parameters that it sets
    # The declarations that it may stand for, the likeliest first. "gelu" has three, for example.
    meanings: tuple[str, ...] = ("",)
    is_a_guess: bool = False  # nothing says that the kernel knows this input, so it may even crash
    is_a_pair: bool = False
    is_sampled: bool = False  # it is unlikely to run other code, so a sample of the cases will do
    rejected_forms: frozenset[str] = frozenset()  # of shapes, such as arrangements of batch axes

    @property
    def name(self) -> str:
        return "-".join(filter(None, (self.dtype, self.label)))

    @property
    def is_a_lone_flag(self) -> bool:
        """Whether it is one flag such as `trans_b`, which must then work at every shape."""
        return self.varies is Varies.FLAG and not self.is_a_pair

    def can_pair_with(self, other: "Variant") -> bool:
        """Return whether the two can change one call at once, and that is worth a pass."""
        is_minor = (self.varies | other.varies) & ~(Varies.DTYPE | Varies.BATCH | Varies.FLAG)
        return not is_minor and self._changed_keys.isdisjoint(other._changed_keys)

    def paired_with(self, other: "Variant") -> "Variant":
        varies = self.varies | other.varies
        return Variant(
            varies,
            other.opt_out,
            ",".join(filter(None, (self.label, other.label))),
            self.dtype or other.dtype,
            self.keywords + other.keywords,
            (f"{self.meanings[0]} {other.meanings[0]}",),
            is_a_guess=Varies.BATCH in varies,
            is_a_pair=True,
            is_sampled=True,
        )

    @property
    def _changed_keys(self) -> set[str]:
        keys = {word.partition("=")[0] for word in self.meanings[0].split()}
        return keys | {"dtypes"} if self.dtype else keys
