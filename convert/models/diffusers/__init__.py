"""From diffusers' names to those of each model's original release. `signs.py` says which table is whose."""
