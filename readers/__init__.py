"""Files in, `TensorStorage` out. Internal: the public names are in `convert.__all__`."""
