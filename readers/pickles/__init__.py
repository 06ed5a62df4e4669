"""The inert pickle machine, and what recognises tensors in its data. No name in a file is imported or called."""
