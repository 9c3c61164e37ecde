"""The arithmetic that a kernel is held to in one format, and the data that this allows."""

from dataclasses import dataclass, replace
from functools import cached_property

from pytest_gemm.model.activations import RELU
from pytest_gemm.model.formats import FORMATS, Format, Formats, Precision

_WIDEST_REQUIRED = 53  # the oracle's results are float64, so no kernel is held to more
_WIDEST_PROBE = 65  # one more than the x87's 64 bits, so that those can still be read


@dataclass(frozen=True)
class Arithmetic:
    formats: Formats
    declared_multiply: Precision | None = None
    declared_accumulate: Precision | None = None
    rounding: str = "nearest_even"
    normwise: bool = False
    activation: str | None = None
    dequantises: bool = False  # its factors are codes, and the values that they stand for are real

    @property
    def is_curved(self) -> bool:
        """Whether it has an activation that rounds, and so hides the sums' last bits."""
        return self.activation not in (None, RELU)

    @property
    def result_bits(self) -> int:
        """How many bits of a sum can be seen in the result."""
        bits = self.formats.c.bits
        return max(min(bits - 4, self.accumulate.bits - 8), 2) if self.is_curved else bits

    @property
    def takes_its_activation(self) -> bool:
        return not ((self.is_complex and self.activation) or (self.is_integer and self.is_curved))

    @cached_property
    def is_integer(self) -> bool:
        return self.formats.a.is_integer and not self.dequantises

    @cached_property
    def is_complex(self) -> bool:
        return self.formats.a.is_complex

    @cached_property
    def stored(self) -> Precision:
        """What both operands can hold. Codes may be turned into the activations' format."""
        if self.dequantises:
            is_an_activation = self.formats.input.itemsize > 1 and not self.formats.a.is_integer
            return (self.formats.a if is_an_activation else FORMATS["f32"]).precision
        return self.formats.a.precision.narrowed_to(self.formats.b.precision)

    @cached_property
    def multiply(self) -> Precision:
        declared = self._applying(self.declared_multiply)
        return self.stored.narrowed_to(declared) if declared else self.stored

    def multiplied_bits(self, stored_as: Format) -> int:
        """The bits that one operand must keep, which may be more than the other has."""
        declared = self._applying(self.declared_multiply)
        return min(stored_as.bits, declared.bits) if declared else stored_as.bits

    @property
    def _widest_operand_bits(self) -> int:
        return (
            self.stored.bits if self.dequantises else max(self.formats.a.bits, self.formats.b.bits)
        )

    @property
    def needs_exact_oracle(self) -> bool:
        """Whether a float64 product would be no better than the kernel's."""
        return self._widest_operand_bits > FORMATS["f32"].bits

    @cached_property
    def accumulate(self) -> Precision:
        if self.is_integer:
            usual = FORMATS["i64" if self._widest_operand_bits > 32 else "i32"].precision
        else:
            usual = FORMATS["f64" if self._widest_operand_bits > 24 else "f32"].precision
        declared = self._applying(self.declared_accumulate)
        if declared is None:
            return usual
        if self.is_integer:
            return declared
        return replace(usual, bits=_WIDEST_REQUIRED).narrowed_to(declared)

    def _applying(self, declared: Precision | None) -> Precision | None:
        """`accumulate=i32` says nothing about a kernel's floating-point formats."""
        return None if declared and declared.integer and not self.is_integer else declared

    @property
    def wraps(self) -> bool:
        """Whether integer sums of any size are right modulo the output's width."""
        is_wide_enough = self.accumulate.integer and self.accumulate.bits >= self.formats.c.bits
        return is_wide_enough and not self.activation

    @cached_property
    def exact_sum_limit(self) -> int:
        """Integer terms whose magnitudes add up to this sum exactly, in any order."""
        limit = 2 ** (min(self.accumulate.bits, _WIDEST_REQUIRED) - 2)
        if self.normwise and not self.is_integer:
            limit = min(limit, int(0.5 / self.normwise_roundoff))
        return max(int(limit), 1)

    @property
    def normwise_roundoff(self) -> float:
        """The error allowed for each term of a normwise kernel, relative to max|A|·max|B|."""
        rounds_transforms = self.multiply.bits < self.accumulate.bits
        return 1024 * self.accumulate.roundoff + 16 * self.multiply.roundoff * rounds_transforms

    @cached_property
    def operand_exponents(self) -> tuple[int, int]:
        return self._safe_range(self.multiply)

    @cached_property
    def product_exponents(self) -> tuple[int, int]:
        """Exponents that a product can reach, and at which it can be summed."""
        low, high = self.operand_exponents
        sum_low, sum_high = self._safe_range(self.accumulate)
        return max(2 * low, sum_low, self.formats.c.precision.min_exponent), min(2 * high, sum_high)

    def _safe_range(self, precision: Precision) -> tuple[int, int]:
        if precision.max_exponent < 100:
            return precision.min_exponent, precision.max_exponent
        # Kernels that split operands lose their low parts near underflow.
        return precision.min_exponent + 2 * self._widest_operand_bits, precision.max_exponent - 2

    @property
    def widest_probe(self) -> int:
        """The widest accumulator that these formats have the range to show."""
        low, high = self.product_exponents
        return min(high - low + 1, _WIDEST_PROBE)
