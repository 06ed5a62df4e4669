"""`make bench`: every figure in docs/, measured beside its peer in one run. Linux only."""
