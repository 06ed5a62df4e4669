"""A module's name in the form that both loaders take: `diffusion_model.` and the original path, or kohya's."""

import re
from typing import NamedTuple

from convert.lora.adapter import Adapter
from convert.lora.keys import ModuleAddress, address_of, is_pefts
from convert.models.anatomy import Shapes
from convert.models.families import LORAS
from convert.models.family import Loras
from convert.models.name_table import Fuse, Match, NameTable

MODEL_PREFIX = "diffusion_model."
DIFFUSERS_PREFIX = "transformer."
KOHYA_PREFIX = "lora_unet_"

# Inside the modules that a table renames whole, and in families that need no table.
_INNER_WORDS = (
    *("transformer_blocks", "proj_in", "proj_out", "to_q", "to_k", "to_v", "to_out", "to_add_out"),
    *("add_q_proj", "add_k_proj", "add_v_proj", "linear_1", "linear_2", "adaLN_modulation", "linear1_qkv"),
)
_OF_NO_FAMILY = Loras(signs=(), diffusers_class="")


def is_control_lora(adapter: Adapter) -> bool:
    """Black Forest Labs' layout, which widens Flux's input. ComfyUI knows to do that only by these very keys."""
    keys = {key for patch in adapter.patches for key in patch.keys}.union(adapter.unknown_keys)
    return {"img_in.lora_A.weight", "single_blocks.0.norm.key_norm.scale"} <= keys


def _encoder_module(address: ModuleAddress) -> str | None:
    """kohya's names, in which CLIP is the first or second encoder, and T5 the third."""
    path = address.path.replace(".", "_")
    if path.startswith("encoder_block_"):
        return f"lora_te3_{path}"
    if not path.startswith(("text_model_", "encoder_layers_")):
        return None
    number = 2 if address.encoders[:1] == ("clip_g",) else 1
    return f"lora_te{number}_text_model_{path.removeprefix('text_model_')}"


class Respelled(NamedTuple):
    """A module's name for the loaders."""

    module: str
    match: Match | None = None  # how its rows move in the original
    unmoved: str = ""  # its name if they cannot


class Speller:
    """Spells one LoRA's modules for the loaders, by what is known of its family."""

    def __init__(self, adapter: Adapter) -> None:
        self.has_base = bool(adapter.bases)
        self._loras = LORAS[adapter.bases[0]] if adapter.bases else _OF_NO_FAMILY
        translation = self._loras.translation
        self._once_loaded = self._loras.once_loaded
        self._before_loading = self._once_loaded.reversed()
        known = {*_INNER_WORDS, *self._loras.words, *self._once_loaded.words}
        known |= translation({}).words if translation else set()
        longest_first = sorted(known, key=len, reverse=True)
        self._words = re.compile("|".join([*(f"{re.escape(word)}(?![^_])" for word in longest_first), "[^_]+"]))
        self._table = translation(self._shapes(adapter)) if translation else NameTable()
        self._back = self._table.reversed()

    def _shapes(self, adapter: Adapter) -> Shapes:
        weights = (patch for patch in adapter.patches if not patch.is_bias)
        return {f"{self._dotted(address_of(patch.module))}.weight": patch.shape for patch in weights}

    def _dotted(self, address: ModuleAddress) -> str:
        return ".".join(self._words.findall(address.path)) if address.is_flat else address.path

    def is_original(self, path: str) -> bool:
        """Whether the base has such a module."""
        if not self.has_base:
            return False
        path = self._before_loading.new_name(path)
        return not self._table.rows or any(self._back.match(f"{path}{leaf}") for leaf in (".weight", ".scale", ""))

    def loads_as_it_is(self, module: str) -> bool:
        if not module.endswith(address_of(module).path):
            return False
        if module.startswith(KOHYA_PREFIX):
            return self._loras.kohya_loads and not module.endswith("linear1_qkv")
        if module.startswith(MODEL_PREFIX):
            path = module.removeprefix(MODEL_PREFIX)
            return self.is_original(path) and not self._once_loaded.match(path) and not path.endswith("_norm.scale")
        return module.startswith("lora_te")

    def respelled(self, module: str) -> Respelled:
        address = address_of(module)
        if self.loads_as_it_is(module):
            return Respelled(module)
        if address.encoders or (not self.has_base and is_pefts(module)):
            if encoder := _encoder_module(address):
                return Respelled(encoder)
            is_diffusers = address.path.startswith("transformer_blocks.")
            return Respelled(DIFFUSERS_PREFIX + address.path if is_diffusers else module)
        path = re.sub(r"_norm\.scale$", "_norm", self._dotted(address))  # ComfyUI calls Flux's scales weights
        if path.endswith(".linear1_qkv"):  # the first of two pieces: Q, K and V, then the MLP's input
            whole = path.removesuffix("_qkv")
            match = Match(Fuse((path, f"{whole}_mlp"), whole, shares=(3, 4)), 0, (f"{whole}.weight",))
            return Respelled(MODEL_PREFIX + whole, match, MODEL_PREFIX + path)
        if self._loras.left_to_loaders and re.fullmatch(self._loras.left_to_loaders, path):
            return Respelled(KOHYA_PREFIX + path.replace(".", "_"))
        if self.is_original(path):
            return Respelled(MODEL_PREFIX + self._once_loaded.new_name(path))
        if found := self._table.match(f"{path}.weight"):
            original = found.names[0].rpartition(".")[0]
            return Respelled(MODEL_PREFIX + self._once_loaded.new_name(original), found, DIFFUSERS_PREFIX + path)
        return Respelled(module)
