"""Which tensors of a saved object are the model, and what each is called. Start at `select` in `choose.py`."""

from convert.planning.selection.choose import select
from convert.planning.selection.place import Selection, is_optimizer, is_weights

__all__ = ["Selection", "is_optimizer", "is_weights", "select"]
