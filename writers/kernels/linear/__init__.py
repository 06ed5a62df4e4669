"""Linear algebra with one order of operations, which a system's BLAS does not promise."""
