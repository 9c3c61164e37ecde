"""Finding a kernel and calling it."""
