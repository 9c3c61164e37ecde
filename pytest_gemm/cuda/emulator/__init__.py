"""Runs GPU kernels on the CPU, and watches every access that they make.

`watcher/` judges accesses for two front ends. `machine/` runs PTX. `runtime/` runs CUDA source that
g++ alone has compiled, against the headers in `include/`.
"""
