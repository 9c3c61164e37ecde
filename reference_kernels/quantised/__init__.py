"""Products of codes and scales, written to be read."""
