"""The plain data types that every other layer uses."""
