"""Checking a file, or an output against its input."""
