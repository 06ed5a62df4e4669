"""Why a weight gets its type."""

from enum import Enum, auto
from typing import NamedTuple

from readers.tensors.dtypes import DType


class ReasonKind(Enum):
    """The kinds that the summary says more about."""

    OTHER = auto()
    WIDENED = auto()
    MIXED_PIECES = auto()


class Reason(NamedTuple):
    text: str
    kind: ReasonKind = ReasonKind.OTHER


GOES_ALONG = Reason("goes with a quantized weight")
AS_IN_THE_OUTPUT = Reason("as in the output")  # the one that is verified


class Choice(NamedTuple):
    dtype: DType
    reason: Reason


def widened(dtype: DType, wider: DType, lacked_by: str) -> Choice:
    return Choice(wider, Reason(f"{lacked_by} has no {dtype}; widened without loss", ReasonKind.WIDENED))
