"""Chooses the cases that suit one kernel: its shapes, its layouts and its parameters."""
