"""Runs GPU kernels on the CPU, and checks every memory access that they make.

`cuda/ptx/` lowers a kernel's PTX to the operations of a virtual machine, whose C++ source is in
`machine/`. The machine reports each access and barrier to `sanitizer/`, which does the work of
NVIDIA's compute-sanitizer. `sanitizer/races.h` explains how it finds data races.
"""
