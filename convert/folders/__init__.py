"""Hugging Face model folders, and where an output goes when OUT is no file's name."""
