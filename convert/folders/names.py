"""The names under which transformers, diffusers and PEFT look for weights.

With the variant `fp16`, transformers and diffusers both load `STEM.fp16.safetensors`, or else the shards
`STEM.fp16-00001-of-00002.safetensors` through `STEM.safetensors.index.fp16.json`.
"""

import re
from enum import Enum
from typing import NamedTuple


class Stem(Enum):
    """How the name of a safetensors file begins."""

    TRANSFORMERS = "model"  # also timm and sentence-transformers
    DIFFUSERS = "diffusion_pytorch_model"
    PEFT = "adapter_model"
    DIFFUSERS_LORA = "pytorch_lora_weights"
    OPEN_CLIP = "open_clip_model"


_STEMS = {stem.value: stem for stem in Stem} | {
    "pytorch_model": Stem.TRANSFORMERS,
    "open_clip_pytorch_model": Stem.OPEN_CLIP,
}
_VARIANT = r"(?:(?!-\d+-of-)[\w-])+"
# Releases of the libraries have put the variant in each of these four places.
_NAME = re.compile(
    rf"(?P<stem>{'|'.join(_STEMS)})(?:\.(?P<early>{_VARIANT}))??(?P<shard>-\d+-of-\d+)?(?:\.(?P<late>{_VARIANT}))?"
    r"\.(?P<suffix>safetensors|bin)"
    rf"(?P<index>(?:\.(?P<before_index>{_VARIANT}))?\.index(?:\.(?P<after_index>{_VARIANT}))?\.json)?"
)


class WeightsName(NamedTuple):
    """What a library asks for: one set of weights, whatever files hold it."""

    stem: Stem
    variant: str | None

    @property
    def file_name(self) -> str:
        return ".".join(filter(None, (self.stem.value, self.variant, "safetensors")))

    @property
    def index_name(self) -> str:
        return ".".join(filter(None, (self.stem.value, "safetensors.index", self.variant, "json")))


class WeightsFile(NamedTuple):
    weights: WeightsName
    is_pickle: bool
    is_shard: bool
    is_index: bool
    is_misnamed: bool  # as `pytorch_model.safetensors` is, which no library looks for

    @property
    def preference(self) -> tuple[bool, ...]:
        """Sorts first the file that the library would open."""
        is_second_choice = self.is_index != (self.weights.stem is Stem.DIFFUSERS)
        return self.is_misnamed, self.is_shard, self.is_pickle, is_second_choice


def parse(file_name: str) -> WeightsFile | None:
    if not (found := _NAME.fullmatch(file_name)):
        return None
    stem, is_pickle = _STEMS[found["stem"]], found["suffix"] == "bin"
    variant = next(filter(None, found.group("early", "late", "before_index", "after_index")), None)
    is_misnamed = not is_pickle and found["stem"] != stem.value
    return WeightsFile(WeightsName(stem, variant), is_pickle, bool(found["shard"]), bool(found["index"]), is_misnamed)
