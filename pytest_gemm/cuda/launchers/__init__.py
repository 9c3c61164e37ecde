"""Compiles CUDA host code unchanged, and calls it on a GPU or under emulation."""
