"""The schemes that we decode."""

from collections.abc import Callable

from readers.schemes import scaled_fp8
from readers.schemes.layers import Layer
from readers.tensors.tensor import TensorStorage

# Each gives a layer's true values, to be computed as they are read, or None if the layer is not of its kind.
SCHEMES: tuple[Callable[[Layer], TensorStorage | None], ...] = (scaled_fp8.decode,)


def true_values(layer: Layer) -> TensorStorage | None:
    return next(filter(None, (decode(layer) for decode in SCHEMES)), None)
