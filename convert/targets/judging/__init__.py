"""Whether a program loads a file, and how."""
