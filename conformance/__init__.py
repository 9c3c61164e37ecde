"""What is required of a kernel, one promise a file.

Each test yields cases. The plan keeps those that the kernel has parameters for and has not
declared out, and the same judge decides them all. A test with no case left is not collected.
"""

# The order in which they run: a fault in an earlier one would confuse the later ones.
FILES = (
    "test_interface",
    "test_shapes",
    "test_quantised",
    "test_empty",
    "test_layouts",
    "test_scaling",
    "test_activation",
    "test_routes",
    "test_memory",
    "test_state",
    "test_precision",
    "test_special_values",
    "test_sizes",
    "test_workloads",
    "test_promises",
    "test_fingerprint",
    "test_undeclared",
)
