"""What an encoding is: one way to store a weight."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from readers.schemes.scheme import Kind
from readers.tensors.decode import require_decodable
from readers.tensors.dtypes import DType
from readers.tensors.tensor import Shape, TensorStorage
from readers.tensors.values import as_numpy_type
from writers.encodings.decoding import is_decoded
from writers.encodings.encode import Encoded, Encoder
from writers.encodings.guide import Guide
from writers.formats.format import Format
from writers.kernels.layouts import Levels


class Leeway(NamedTuple):
    """How other encoders' blocks of a GGUF type may depart from the nearest levels, and still be sound."""

    largest_factor: int  # the most that a block's float16 scale is ever multiplied by
    is_always_nearest: bool = True  # ggml's weighted search refits some types' scales, and keeps the old codes
    rounds_scales_first: bool = False  # if not, codes suit the scales as they were before float16
    has_one_base: bool = False  # added to all of a block's values


@dataclass(frozen=True, eq=False)
class Encoding:
    """As it stands, one tensor of `dtype`. `layers.py` has those that take several."""

    dtype: DType
    encoder: Encoder | None = None  # None where numpy's own cast is exact
    levels: Levels | None = None  # where they are few enough for their choice to matter
    leeway: Leeway | None = None
    spellings: tuple[str, ...] = ()  # besides its name, and the forms that `parse_type` derives from that
    file_type: int | None = None  # GGUF's general.file_type, which has numbers of its own
    step: float = 1.0  # the widest gap between two levels, as a share of the largest value in a group of 32
    fallback: DType = DType.F16  # for rows that are no whole blocks: shorter blocks, and no more error
    table_type: DType = DType.F16  # for an embedding table, which stable-diffusion.cpp keeps packed in few types
    for_fit: bool = False  # --fit may choose it: it is the most precise of its size that the loaders all run
    scheme: Kind | None = None  # what a loader must know in order to apply scales that lie beside the codes
    multiples: tuple[int, int] = (1, 1)  # of rows and of columns: a layer that needed padding would lose its shape
    is_rotated: bool = False
    is_exact: bool = False  # it rounds nothing

    @property
    def name(self) -> str:
        return self.dtype.name.lower()

    @property
    def bits_per_weight(self) -> float:
        return 8 * self.dtype.block_nbytes / self.dtype.block

    @property
    def takes_importance(self) -> bool:
        return self.encoder is not None and self.encoder.takes_importance

    @property
    def has_independent_rows(self) -> bool:
        """Whether a row gets the same codes whatever the others hold."""
        return True

    def is_held_by(self, format: Format) -> bool:
        return format.holds(self.dtype)

    def fits(self, shape: Shape) -> bool:
        return not self.dtype.is_quantized or (len(shape) > 1 and shape[-1] % self.dtype.block == 0)

    def encode(self, weight: TensorStorage, compiled: bool = True, guide: Guide | None = None) -> list[TensorStorage]:
        """The tensors that store a weight, computed as they are read. The first has the weight's own name.

        `compiled` allows kernels where numpy gives the same bytes more slowly.
        """
        if self.dtype is weight.dtype and not is_decoded(weight):
            return [weight]
        require_decodable(weight.dtype)
        if self.encoder is None and self.dtype is not DType.F32:  # only ever a widening
            return [as_numpy_type(weight, self.dtype)]
        return [replace(weight, dtype=self.dtype, source=Encoded(weight, self, guide, compiled))]

    def decode(self, stored: Sequence[TensorStorage]) -> TensorStorage:
        """The weight that a loader finds in what `encode` gave."""
        return stored[0]
