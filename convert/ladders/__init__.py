"""Many outputs of one model from one read, and their table."""
