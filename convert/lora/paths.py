"""A module's name in the form that both loaders take: `diffusion_model.` and the original path, or kohya's."""

import re
from typing import NamedTuple

from convert.lora.adapter import Adapter
from convert.lora.bases import base_of
from convert.lora.keys import Address, address_of, is_pefts
from convert.models.name_table import Fuse, Match, NameTable

MODEL_PREFIX = "diffusion_model."
DIFFUSERS_PREFIX = "transformer."
KOHYA_PREFIX = "lora_unet_"
# In a UNet. Its original name depends on whether its level has attention, which a LoRA may not show.
_UPSAMPLER = re.compile(r"up_blocks\.\d+\.upsamplers\.0\.conv")

# Inside the modules that a table renames whole, and in families that need no table.
_INNER_WORDS = (
    *("transformer_blocks", "proj_in", "proj_out", "to_q", "to_k", "to_v", "to_out", "to_add_out"),
    *("add_q_proj", "add_k_proj", "add_v_proj", "img_mlp", "txt_mlp", "img_mod", "txt_mod", "img_in", "txt_in"),
    *("linear_1", "linear_2", "adaLN_modulation", "linear1_qkv"),
)


def _encoder_module(address: Address) -> str | None:
    """kohya's names, in which CLIP is the first or second encoder, and T5 the third."""
    path = address.path.replace(".", "_")
    if path.startswith("encoder_block_"):
        return f"lora_te3_{path}"
    if not path.startswith(("text_model_", "encoder_layers_")):
        return None
    number = 2 if address.encoders[:1] == ("clip_g",) else 1
    return f"lora_te{number}_text_model_{path.removeprefix('text_model_')}"


class Respelled(NamedTuple):
    """With a `match`, the module's rows move in the original; `unmoved` names it if they cannot."""

    module: str
    match: Match | None = None
    unmoved: str = ""


class Speller:
    def __init__(self, adapter: Adapter) -> None:
        self.base = base_of(adapter)
        translation = self.base.translation if self.base else None
        self._once_loaded = self.base.once_loaded if self.base else NameTable()
        self._before_loading = self._once_loaded.reversed()
        known = {*_INNER_WORDS, *self._once_loaded.words, *(translation({}).words if translation else ())}
        longest_first = sorted(known, key=len, reverse=True)
        self._words = re.compile("|".join([*(f"{re.escape(word)}(?![^_])" for word in longest_first), "[^_]+"]))
        self._table = translation(self._shapes(adapter)) if translation else NameTable()
        self._back = self._table.reversed()

    def _shapes(self, adapter: Adapter) -> dict[str, tuple[int, ...]]:
        weights = (patch for patch in adapter.patches if not patch.is_bias)
        shapes = {f"{self._dotted(address_of(patch.module))}.weight": patch.shape for patch in weights}
        # SD3's table tells its last block by the width, which a model shows in this layer.
        widths = [shape[1:] for name, shape in shapes.items() if name.endswith("norm1_context.linear.weight")]
        return shapes | {"pos_embed.proj.bias": widths[0]} if widths else shapes

    def _dotted(self, address: Address) -> str:
        return ".".join(self._words.findall(address.path)) if address.is_flat else address.path

    def is_original(self, path: str) -> bool:
        """Whether the base has such a module."""
        if self.base is None:
            return False
        path = self._before_loading.new_name(path)
        return not self._table.rows or any(self._back.match(f"{path}{leaf}") for leaf in (".weight", ""))

    def loads_as_it_is(self, module: str) -> bool:
        if module.startswith(KOHYA_PREFIX):
            return self.base is not None and self.base.kohya_loads and not module.endswith("linear1_qkv")
        if module.startswith(MODEL_PREFIX):
            path = module.removeprefix(MODEL_PREFIX)
            return self.is_original(path) and not self._once_loaded.match(path)
        return module.startswith("lora_te")

    def respelled(self, module: str) -> Respelled:
        address = address_of(module)
        if self.loads_as_it_is(module):
            return Respelled(module)
        if address.encoders or (self.base is None and is_pefts(module)):
            if encoder := _encoder_module(address):
                return Respelled(encoder)
            is_diffusers = address.path.startswith("transformer_blocks.")
            return Respelled(DIFFUSERS_PREFIX + address.path if is_diffusers else module)
        path = self._dotted(address)
        if path.endswith(".linear1_qkv"):  # the first of two pieces: Q, K and V, then the MLP's input
            whole = path.removesuffix("_qkv")
            match = Match(Fuse((path, f"{whole}_mlp"), whole, shares=(3, 4)), 0, (f"{whole}.weight",))
            return Respelled(MODEL_PREFIX + whole, match, MODEL_PREFIX + path)
        if self.base and self.base.kohya_loads and _UPSAMPLER.fullmatch(path):
            return Respelled(KOHYA_PREFIX + path.replace(".", "_"))
        if self.is_original(path):
            return Respelled(MODEL_PREFIX + self._once_loaded.new_name(path))
        if found := self._table.match(f"{path}.weight"):
            original = found.names[0].rpartition(".")[0]
            return Respelled(MODEL_PREFIX + self._once_loaded.new_name(original), found, DIFFUSERS_PREFIX + path)
        return Respelled(module)
