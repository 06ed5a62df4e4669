"""What an encoding is: one way to store a weight."""

from dataclasses import dataclass

from readers.tensors.dtypes import DType
from readers.tensors.tensor import Shape, TensorStorage
from writers.encodings.encode import Encoder, Importance, encoded
from writers.formats.format import Format


@dataclass(frozen=True, eq=False)
class Encoding:
    dtype: DType
    encoder: Encoder | None = None  # None where numpy's own cast is exact
    spellings: tuple[str, ...] = ()  # besides its name, and the forms that `parse_type` derives from that
    file_type: int | None = None  # GGUF's general.file_type, which has numbers of its own
    step: float = 1.0  # the widest gap between two levels, as a share of the largest value in a group of 32
    fallback: DType = DType.F16  # for rows that are no whole blocks: shorter blocks, and no more error
    table_type: DType = DType.F16  # for an embedding table, which stable-diffusion.cpp keeps packed in few types

    @property
    def name(self) -> str:
        return self.dtype.name.lower()

    @property
    def bits_per_weight(self) -> float:
        return 8 * self.dtype.block_nbytes / self.dtype.block

    @property
    def takes_importance(self) -> bool:
        return self.encoder is not None and self.encoder.takes_importance

    def is_held_by(self, format: Format) -> bool:
        return format.holds(self.dtype)

    def fits(self, shape: Shape) -> bool:
        return not self.dtype.is_quantized or (len(shape) > 1 and shape[-1] % self.dtype.block == 0)

    def encode(
        self, values: TensorStorage, compiled: bool = True, importance: Importance | None = None
    ) -> list[TensorStorage]:
        """The tensors that store a weight, computed as they are read. The first has the weight's own name.

        `compiled` allows kernels where numpy gives the same bytes more slowly.
        """
        return [encoded(values, self.dtype, self.encoder, compiled, importance)]
