"""Reads PTX, and lowers a kernel in it to the operations of `emulator/machine/`.

To add an instruction, write a rule in `rules/`. Add an operation to the machine only if the rule
cannot be composed of the existing ones.
"""
