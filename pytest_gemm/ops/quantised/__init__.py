"""Products whose factors are codes: a value is (code − zero) · scale + offset."""
