"""What an encoder's kernel and its caller agree on. This module does not load numba."""

from readers.tensors.dtypes import DType

TILE = 512  # a kernel takes whole multiples of this many values
SOURCES = (DType.F32, DType.BF16, DType.F16)  # every encoder reads these, and is told which by its place here
