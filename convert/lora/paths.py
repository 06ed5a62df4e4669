"""A module's name in the form that both loaders take: `diffusion_model.` and the original path, or kohya's."""

import re
from typing import NamedTuple

from convert.lora.adapter import Adapter
from convert.lora.keys import ModuleAddress, address_of, is_pefts
from convert.models.anatomy import Census, Shapes
from convert.models.families import LORAS
from convert.models.family import Loras
from convert.models.name_table import Fuse, Match, NameTable

MODEL_PREFIX = "diffusion_model."
DIFFUSERS_PREFIX = "transformer."
KOHYA_PREFIX = "lora_unet_"

# Inside the modules that a table renames whole.
_INNER_WORDS = (
    *("transformer_blocks", "proj_in", "proj_out", "to_q", "to_k", "to_v", "to_out", "to_add_out"),
    *("add_q_proj", "add_k_proj", "add_v_proj", "linear_1", "linear_2", "adaLN_modulation", "linear1_qkv"),
)
_ENCODER_WORDS = (
    *("text_model", "text_projection", "self_attn", "q_proj", "k_proj", "v_proj", "out_proj"),
    *("wi_0", "wi_1"),
)
# In kohya's names, and in any of a UNet's, stable-diffusion.cpp turns each underscore into a dot, except in these.
_KEPT_BY_SDCPP = {
    *("double_blocks", "single_blocks", "x_embedder"),
    *("img_attn", "txt_attn", "img_mlp", "txt_mlp", "img_mod", "txt_mod"),
    *("input_blocks", "middle_block", "output_blocks", "in_layers", "emb_layers", "out_layers", "skip_connection"),
    *("down_blocks", "mid_block", "up_blocks", "time_emb_proj"),
    *("conv_shortcut", "conv_in", "conv_out", "conv_norm_out"),
    *("transformer_blocks", "proj_in", "proj_out", "to_q", "to_k", "to_v", "to_out"),
}
_OF_NO_FAMILY = Loras(signs=(), diffusers_class="")


class Found(NamedTuple):
    """Whether each loader finds a module's layer; none where that is not known."""

    comfyui: bool | None
    sdcpp: bool | None


_BY_BOTH, _IN_DOUBT = Found(True, True), Found(None, None)


def _survives_sdcpp(path: str) -> bool:
    return all("_" not in word or word in _KEPT_BY_SDCPP for word in path.split("."))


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
        self._base = adapter.bases[0] if adapter.bases else None
        self._loras = LORAS[self._base] if self._base else _OF_NO_FAMILY
        translation = self._loras.translation
        self._once_loaded = self._loras.once_loaded
        self._before_loading = self._once_loaded.reversed()
        known = {*_INNER_WORDS, *_ENCODER_WORDS, *self._once_loaded.words}
        if translation:
            known |= translation({}).words
        elif self._base and self._base.anatomy:
            known |= {word for name in self._base.anatomy.expected(Census({})) for word in name.split(".")}
        self._known = known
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
        if not self._table.rows:
            return all(word in self._known or word.isdigit() for word in path.split("."))
        return any(self._back.match(f"{path}{leaf}") for leaf in (".weight", ".scale", ""))

    def _encoder_found(self, module: str, address: ModuleAddress) -> Found:
        if self._base is None or self._base.is_unet:
            return _BY_BOTH if module.startswith("lora_te") else _IN_DOUBT
        if (part := self._encoder_part(address)) is None:
            return _IN_DOUBT
        if module.startswith(f"text_encoders.{part}.transformer."):
            return _BY_BOTH
        if not (numbered := re.match(r"lora_te(\d?)_", module)):
            return _IN_DOUBT
        number, clips = int(numbered[1] or 0), sum(each.startswith("clip_") for each in self._base.needs)
        if part == "t5xxl":  # ComfyUI counts the encoders before it, and stable-diffusion.cpp takes it for the third
            return Found(comfyui=number == clips + 1 or (number == 3 and clips > 0), sdcpp=number == 3)
        return Found(comfyui=True, sdcpp=number == 1 and clips == 1)

    def _encoder_part(self, address: ModuleAddress) -> str | None:
        """CLIP or T5-XXL, if the base has it. The loaders have no name in common for any other encoder."""
        path = address.path.replace(".", "_")
        if path.startswith("encoder_block_"):
            part = "t5xxl"
        elif path.startswith(("text_model_", "encoder_layers_", "text_projection")):
            part = "clip_g" if address.encoders[0] == "clip_g" else "clip_l"
        else:
            return None
        workflows = self._base.workflows if self._base else ()
        return part if any(encoder.key == part for each in workflows for encoder in each.encoders) else None

    def found(self, module: str) -> Found:
        address = address_of(module)
        if not module.endswith(address.path):  # it is spelled in a way that only we put right
            return _IN_DOUBT
        if address.encoders:
            return self._encoder_found(module, address)
        path, is_unet = self._dotted(address), bool(self._base and self._base.is_unet)
        if module.startswith(KOHYA_PREFIX):
            is_known = self.is_original(path) or (is_unet and self._table.match(f"{path}.weight"))
            if self._loras.kohya_loads and (is_known or self._is_left_to_loaders(path)) and "linear1_qkv" not in path:
                return Found(comfyui=True, sdcpp=_survives_sdcpp(path))
        is_renamed = self._once_loaded.match(path) or path.endswith("_norm.scale")
        if module.startswith(MODEL_PREFIX) and self.is_original(path) and not is_renamed:
            return Found(comfyui=True, sdcpp=not is_unet or _survives_sdcpp(path))
        return _IN_DOUBT

    def _is_left_to_loaders(self, path: str) -> bool:
        return bool(self._loras.left_to_loaders and re.fullmatch(self._loras.left_to_loaders, path))

    def respelled(self, module: str) -> Respelled:
        address = address_of(module)
        if self.found(module) == _BY_BOTH:
            return Respelled(module)
        if address.encoders and self._base and not self._base.is_unet and (part := self._encoder_part(address)):
            path = re.sub(r"^(?=encoder\.layers\.)", "text_model.", self._dotted(address))
            return Respelled(f"text_encoders.{part}.transformer.{path}")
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
        if self._is_left_to_loaders(path):
            return Respelled(KOHYA_PREFIX + path.replace(".", "_"))
        if self.is_original(path):
            return Respelled(MODEL_PREFIX + self._once_loaded.new_name(path))
        if found := self._table.match(f"{path}.weight"):
            original = found.names[0].rpartition(".")[0]
            return Respelled(MODEL_PREFIX + self._once_loaded.new_name(original), found, DIFFUSERS_PREFIX + path)
        return Respelled(module)
