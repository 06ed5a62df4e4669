"""`TensorStorage` in, files out. Internal: the public names are in `convert.__all__`."""
