"""What ComfyUI needs beside a diffusion model, and where a checkpoint must have it."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

from convert.models.anatomy import Names

Version = tuple[int, ...]  # of ComfyUI


class Encoder(NamedTuple):
    """One released text encoder."""

    name: str  # for people
    part: str
    key: str  # what ComfyUI calls it inside a checkpoint
    width: int  # as its anatomy measures it
    families: tuple[Hashable, ...] = ()  # those that its file may be recognised as


class Vae(NamedTuple):
    """One released VAE."""

    name: str  # for people
    latent_channels: int
    rank: int | None = None  # of its convolutions, where its layout is known: 5 if they run over time too


SD_VAE, SDXL_VAE, SD3_VAE = Vae("SD 1's VAE", 4, 4), Vae("SDXL's VAE", 4, 4), Vae("SD3's VAE", 16, 4)
FLUX_VAE, FLUX2_VAE = Vae("Flux 1's VAE", 16, 4), Vae("Flux 2's VAE", 32, 4)
WAN_2_1_VAE, QWEN_IMAGE_VAE = Vae("Wan 2.1's VAE", 16, 5), Vae("Qwen-Image's VAE", 16, 5)
HUNYUAN_VAE = Vae("HunyuanVideo's VAE", 16, 5)


class Workflow(NamedTuple):
    """The other files that ComfyUI runs a diffusion model with."""

    clip_type: str | None  # the `type` of the node that loads the encoders; none if any will do
    encoders: tuple[Encoder, ...]  # all in one node
    vae: Vae | None
    since: Version = ()  # the first release that is known to have the model
    when: tuple[str, int] | None = None  # an `InputSize` of the family's models that this is for
    vae_prefix: str = "vae."
    encoder_prefix: str | None = "text_encoders."  # none if "Load Checkpoint" builds no encoder
    own_prefixes: Mapping[str, Names] = {}  # by part, where they do not follow from that
    runs_with_any_encoder: bool = False

    def prefixes(self, part: str) -> Names:
        """Where "Load Checkpoint" looks for a component."""
        if part in self.own_prefixes:
            return self.own_prefixes[part]
        if part == "vae":
            return (self.vae_prefix,) if self.vae else ()
        keys = (encoder.key for encoder in self.encoders if encoder.part == part and self.encoder_prefix)
        return tuple(f"{self.encoder_prefix}{key}.transformer." for key in keys)
