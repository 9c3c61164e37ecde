"""Host code as its author wrote it: compiled whole, and called on a GPU or under emulation."""
