"""The specification: what is required of a kernel, with one topic in each file.

A test is a function that yields cases. A case is one shape, one kind of data and one layout for
each operand. The suite keeps the cases that the kernel has parameters for and that its declaration
allows, runs them, and compares each result with the reference. A test that has no case left is not
collected.

A test builds its cases from a `Plan`. `plan.shapes.of(name)` returns a catalogue of shapes
(`ops/shape_space.py` lists them), or the user's own shapes if there are any.
`plan.shapes.sweep(name)` returns the same catalogue, or nothing if the user has listed shapes.
`plan.cases.at(shape)` returns the plainest case at a shape, and `case.but(...)` changes its fields.
The output "poison" means that C is passed, and is filled with NaN if beta is 0.
"""

# The files run in this order, because a bug that an earlier file finds would confuse later ones.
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
