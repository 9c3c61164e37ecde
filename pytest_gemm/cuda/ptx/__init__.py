"""Reads PTX, and lowers a kernel in it to the operations of `emulator/machine/`.

A new instruction is a rule in `rules/`, and a new operation there if the old ones cannot make it.
"""
