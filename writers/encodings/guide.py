"""What is known of a weight's inputs, and so which of its errors matter."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from readers.tensors.dtypes import Array
from readers.tensors.tensor import TensorStorage
from writers.encodings.directions import Directions


@functools.lru_cache(maxsize=8)  # for the few weights that are being encoded
def _computed(compute: Callable[[], Any]) -> Any:
    return compute()


@dataclass(frozen=True, eq=False)
class Guide:
    """Each part is computed when it is first needed.

    `columns` gives an importance for each column of each expert, as [experts, row length]. With `find_directions`, the
    errors are made to cancel along those. Where there are none and there is a `seed`, each value is rounded up or down
    at random, which keeps any small change on average.
    """

    columns: Callable[[], Array] | None = None
    find_directions: Callable[[], Directions | None] | None = None
    seed: int = 0
    needs_exact_inputs: bool = False  # its gain is lost if the loader rounds them

    @property
    def chooses_levels(self) -> bool:
        """Whether a value may get another level than the nearest."""
        return self.find_directions is not None or self.seed != 0

    @property
    def directions(self) -> Directions | None:
        return _computed(self.find_directions) if self.find_directions else None

    def _columns(self) -> Array | None:
        """Where both say something, each has half the weight."""
        measured = _computed(self.columns) if self.columns else None
        derived = self.directions.importances if self.directions else None
        if derived is None or measured is None:
            return measured if derived is None else derived[None]
        both: Array = (measured + derived) / np.float32(2)
        return both

    def importances(self, weight: TensorStorage, start: int, count: int) -> Array | None:
        """One for each value in a range of the weight, if any are known."""
        if (columns := self._columns()) is None:
            return None
        experts, length = columns.shape
        rows_per_expert = weight.count // length // experts
        first_row, skipped = divmod(start, length)
        rows = np.arange(first_row, (start + count - 1) // length + 1)
        each: Array = columns[rows // rows_per_expert].reshape(-1)
        return each[skipped : skipped + count]
