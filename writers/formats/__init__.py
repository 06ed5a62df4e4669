"""The layout of each output format."""
