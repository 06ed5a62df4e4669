"""The arithmetic that several schemes share. It knows no names of tensors."""
