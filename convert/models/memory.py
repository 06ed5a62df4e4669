"""The card memory that sampling from a model takes beside its weights, by ComfyUI's rule."""

import math
from dataclasses import dataclass

_POSITION_BYTES = 2 * 0.01 * (1 << 20)  # for one place in the latent, at 16 bits and with a fused attention


@dataclass(frozen=True, kw_only=True)
class MemoryUse:
    """A family's `memory_usage_factor` in ComfyUI, and the picture or clip that people usually ask of it."""

    factor: float = 2.0
    at_width: int | None = None  # where the factor is that of this width, and grows with it
    pixels: tuple[int, int] = (1024, 1024)
    frames: int = 1
    pixel_stride: int = 8  # by how much its VAE shrinks each side
    frame_stride: int = 4
    only_width: int | None = None  # where a family's models of one width have a VAE of their own

    @property
    def latent(self) -> tuple[int, ...]:
        frames = 1 + (self.frames - 1) // self.frame_stride
        return frames, *(side // self.pixel_stride for side in self.pixels)

    def nbytes(self, width: int) -> int:
        factor = self.factor * width / self.at_width if self.at_width else self.factor
        return math.ceil(math.prod(self.latent) * _POSITION_BYTES * factor)

    def __str__(self) -> str:
        sides = " x ".join(map(str, self.pixels))
        return f"{self.frames} frames of {sides}" if self.frames > 1 else f"a picture of {sides}"
