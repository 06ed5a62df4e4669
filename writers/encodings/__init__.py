"""The ways to store a weight: one row for each, and the code that encodes by a row."""
