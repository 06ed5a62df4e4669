"""One module for each program that loads our outputs."""
