"""Names for `Case.variant`, which selects one form of a kind of data."""

# "nan-*" and "inf-*": the place of the special value in its operand.
LAST_ELEMENT, FIRST_ELEMENT, RANDOM_ELEMENT, WHOLE_ROW, WHOLE_COLUMN = range(5)
SINGLE_ELEMENTS = (LAST_ELEMENT, FIRST_ELEMENT, RANDOM_ELEMENT)

# "extremes": where the integers lie in the range of their dtype.
EXTREMES = WHOLE_RANGE, ALL_LARGEST, ALL_SMALLEST, LARGEST_TIMES_SMALLEST = range(4)

# "cancelling": the large products that cancel are imaginary, and not real.
IMAGINARY = 1

# "scaled": the magnitudes differ between the outputs, or between the products of one sum.
SCALINGS = BY_OUTPUT, ALONG_K = range(2)

# "zero-times-nan", "subnormal-inputs" and "subnormal-scales": which factor has the special values.
EITHER_FACTOR = range(2)

# "scale-bits": the scales use their whole significands, or have very different exponents.
SCALE_FORMS = FULL_SIGNIFICANDS, FAR_APART = range(2)

# "zero-blocks": every third block of A is zero, starting from the first, second or third block.
ZERO_BLOCK_OFFSETS = range(3)
