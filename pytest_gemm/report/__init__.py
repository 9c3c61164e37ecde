"""Presents results as text, JSON and HTML."""
