"""The documented interface keeps working, and the files that users stored still match.

These tests use only the command line and the public Python names. `data/` holds what earlier
versions wrote, so a failure is fixed in the package and never by editing that data.
"""
