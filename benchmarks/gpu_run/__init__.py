"""Everything that needs a GPU. `python -m benchmarks.gpu_run --help` lists the steps."""
