"""Turns cases into calls, runs them in an isolated process, and judges the results."""
