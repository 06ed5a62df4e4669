"""--fit: the choice of encodings with the least error in a given size."""
