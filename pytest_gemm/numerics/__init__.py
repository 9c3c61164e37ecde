"""Exact products, rounding, error bounds and comparison. They work on arrays alone."""
