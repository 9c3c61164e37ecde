site_name: pytest-gemm
use_directory_urls: false # so that it can be read from disk
hooks: [docs/site_hooks.py]
exclude_docs: |
  *.py
  __pycache__/
theme:
  name: readthedocs
  highlightjs: false # it would be fetched from another site
extra_css: [site.css]
markdown_extensions:
  - toc: { permalink: true }
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Start: index.md
  - Tutorial: tutorial.md
  - Guides: [guides/ci.md, guides/grading.md, guides/library.md, guides/tracking.md]
  - Using it: [usage.md, findings.md, declarations.md, fixtures.md, benchmarking.md, reports.md]
  - Kinds of kernel: [layers.md, forms.md, convolution.md, quantised.md, cuda.md, adapters.md]
  - The emulator: [hopper.md, gpu-models.md, memory-model.md, host-code.md, tensor-cores.md, gpu-libraries.md]
  - How it judges: [numerics.md, fingerprint.md, workloads.md, limits.md]
  - Results: [strength.md, defects.md, libraries.md]
  - Reference kernels: [cpu-ladder.md, gpu-ladder.md, conv-kernels.md, systolic.md, solvers.md]
  - Look-up: [reference.md, glossary.md, changelog.md, contributing.md, internals.md]
