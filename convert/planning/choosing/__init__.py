"""The choice of encodings where it needs more of the plan than the weights: the size of the file, or another file."""
