"""The tensors of each family, under its original names."""
