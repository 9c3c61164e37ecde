"""Encodes tensor maps for TMA, and refuses those that CUDA's driver refuses."""

# A refused map holds 1 + an index into this list, so that a kernel which uses it can be told why.
rejections: list[str] = []
