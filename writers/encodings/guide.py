"""What is known of a weight's inputs, and so which of its errors matter."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from readers.tensors.dtypes import Array
from readers.tensors.tensor import TensorStorage


@functools.lru_cache(maxsize=16)  # for the few weights that are being encoded
def _computed(compute: Callable[[], Array]) -> Array:
    return compute()


@dataclass(frozen=True, eq=False)
class Guide:
    """`columns` gives an importance for each column of each expert, as [experts, row length]."""

    columns: Callable[[], Array]

    def importances(self, weight: TensorStorage, start: int, count: int) -> Array:
        """One for each value in a range of the weight."""
        columns = _computed(self.columns)
        experts, length = columns.shape
        rows_per_expert = weight.count // length // experts
        first_row, skipped = divmod(start, length)
        rows = np.arange(first_row, (start + count - 1) // length + 1)
        each: Array = columns[rows // rows_per_expert].reshape(-1)
        return each[skipped : skipped + count]
