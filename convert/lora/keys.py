"""What a LoRA's key says: which module of which component, and which of a patch's tensors."""

import re
from enum import StrEnum
from typing import NamedTuple

from convert.models.anatomy import respelled
from convert.models.families import LORAS
from readers.errors import TensorError


class Slot(StrEnum):
    """A tensor's place in a patch. Each value is the suffix that both loaders know it by."""

    DOWN = "lora_down.weight"
    UP = "lora_up.weight"
    CORE = "lora_mid.weight"
    HADA_1_A = "hada_w1_a"
    HADA_1_B = "hada_w1_b"
    HADA_1_CORE = "hada_t1"
    HADA_2_A = "hada_w2_a"
    HADA_2_B = "hada_w2_b"
    HADA_2_CORE = "hada_t2"
    KRON_1 = "lokr_w1"
    KRON_1_A = "lokr_w1_a"
    KRON_1_B = "lokr_w1_b"
    KRON_2 = "lokr_w2"
    KRON_2_A = "lokr_w2_a"
    KRON_2_B = "lokr_w2_b"
    KRON_2_CORE = "lokr_t2"
    ALPHA = "alpha"
    MAGNITUDE = "dora_scale"
    DIFFERENCE = "diff"
    BIAS_DIFFERENCE = "diff_b"
    REPLACEMENT = "set_weight"
    # These have no form that both take.
    BIAS_REPLACEMENT = "set_bias"
    UP_BIAS = "lora_up.bias"
    TABLE_DOWN = "lora_embedding_A"
    TABLE_UP = "lora_embedding_B"
    SCALE = "scale"


_ADAPTER = r"(?:\.(?!weight|bias|alpha)\w+)?"  # PEFT's name for it, such as `default`
_OLD_DIFFUSERS = r"[._]lora(?:_linear_layer)?\."
_OTHER_SPELLINGS = {
    Slot.DOWN: rf"\.lora_A{_ADAPTER}(?:\.weight)?|{_OLD_DIFFUSERS}down\.weight",
    Slot.UP: rf"\.lora_B{_ADAPTER}(?:\.weight)?|{_OLD_DIFFUSERS}up\.weight",
    Slot.UP_BIAS: rf"\.lora_B{_ADAPTER}\.bias",
    Slot.TABLE_DOWN: rf"\.lora_embedding_A{_ADAPTER}",
    Slot.TABLE_UP: rf"\.lora_embedding_B{_ADAPTER}",
    Slot.MAGNITUDE: rf"\.lora_magnitude_vector{_ADAPTER}(?:\.weight)?",
    Slot.ALPHA: rf"{_OLD_DIFFUSERS}down\.weight\.alpha",
    Slot.DIFFERENCE: r"\.w_norm",
    Slot.BIAS_DIFFERENCE: r"\.b_norm",
}
_SUFFIX = re.compile(
    "|".join(rf"(?P<{slot.name}>(?:\.{re.escape(slot)}|{_OTHER_SPELLINGS.get(slot, '(?!)')})$)" for slot in Slot)
)
_REFUSED = {
    "OFT or BOFT": re.compile(r"\.(oft_blocks|oft_diag|oft_[Rr]|boft_[Rs])\b"),
    "GLoRA": re.compile(r"\.[ab][12]\.weight$"),
    "(IA)3": re.compile(r"\.(ia3_l|on_input)$"),
    "AdaLoRA": re.compile(r"\.lora_E\b"),
    "VeRA": re.compile(r"\.vera_(lambda_[bd]|[AB])\b"),
    "prompt tuning": re.compile(r"^prompt_embeddings$"),
    "trainable tokens": re.compile(r"\.trainable_tokens_delta\b"),
    "a patch that widens its weight": re.compile(r"\.reshape_weight$"),
}
_OF_OTHER_PROGRAMS = {
    "a LoRA for llama.cpp, which is not merged; use its llama-export-lora": re.compile(r"\.weight\.lora_[ab]$"),
    "a LoRA of mlx-lm, for MLX, which is not merged; use mlx_lm.fuse, and convert that": re.compile(r"\.lora_[ab]$"),
}
# PEFT saves these whole: modules that it trained in full, and the tables and biases of those that it adapts.
PEFT_PREFIX = "base_model.model."
_WHOLE = re.compile(
    rf"(?P<module>{re.escape(PEFT_PREFIX)}.+?)(\.base_layer|\.modules_to_save{_ADAPTER})?\.(?P<leaf>weight|bias)"
)
_SPARE = re.compile(r"\.(original_module\.|lora_velora_embed|lora_monteclora_sampler\.)")
_OTHER_KEYS = tuple(pair for loras in LORAS.values() for pair in loras.other_keys)


def module_and_slot(key: str) -> tuple[str, Slot] | None:
    """What a key names, if it is a LoRA's. Raises `TensorError` for a kind of adapter that we do not apply."""
    for kind, pattern in _REFUSED.items():
        if pattern.search(key):
            cause = f"this is {kind}, which is not merged; merge it with the library that trained it, and convert that"
            raise TensorError(cause, tensor=key)
    for kind, pattern in _OF_OTHER_PROGRAMS.items():
        if pattern.search(key):
            raise TensorError(f"this is {kind}", tensor=key)
    key = respelled(key, _OTHER_KEYS)
    if found := _SUFFIX.search(key):
        return key[: found.start()], Slot[str(found.lastgroup)]
    if found := _WHOLE.fullmatch(key):
        return found["module"], Slot.REPLACEMENT if found["leaf"] == "weight" else Slot.BIAS_REPLACEMENT
    return None


def for_merging(key: str) -> str:
    """diffusers' Control LoRAs replace their norms under the model's own names, which neither loader takes."""
    return re.sub(r"^(transformer\..*\.norm_(added_)?[qk])\.weight$", rf"\1.{Slot.REPLACEMENT}", key)


def spare_keys(keys: set[str]) -> set[str]:
    """What PEFT saves and does not run with: the state of training, and a tensor's second name."""
    second_names = {re.sub(rf"\.modules_to_save{_ADAPTER}\.", ".", key) for key in keys if ".modules_to_save." in key}
    second_names |= {f"{key}.weight" for key in keys if key.endswith(".lora_magnitude_vector")}
    return (second_names & keys) | {key for key in keys if is_pefts(key) and _SPARE.search(key)}


class ModuleAddress(NamedTuple):
    """Where a module is: in which component, and under which path."""

    encoders: tuple[str, ...]  # those that a text encoder's key may mean, the likeliest first; none means the model
    path: str
    is_flat: bool  # its dots were written as underscores


_FIRST, _SECOND, _THIRD = ("clip_l", "t5xxl", "llm"), ("clip_g", "t5xxl"), ("t5xxl",)
_ENCODER_PREFIXES = {
    "lora_te_": _FIRST,
    "lora_te1_": _FIRST,
    "lora_te2_": _SECOND,
    "lora_te3_": _THIRD,
    "text_encoder.": _FIRST,
    "text_encoder_2.": _SECOND,
    "text_encoder_3.": _THIRD,
}
_COMFYUI_ENCODER = re.compile(r"text_encoders\.(?P<name>\w+)\.transformer\.")
_COMFYUI_NAMES = {"clip_l": "clip_l", "clip_h": "clip_l", "clip_g": "clip_g", "t5xxl": "t5xxl", "umt5xxl": "t5xxl"}
_FLAT_PREFIX = re.compile(r"lora_unet__?|lora_transformer_|lycoris_")
_DOTTED_PREFIX = re.compile(
    rf"(unet\.|transformer\.)?{re.escape(PEFT_PREFIX)}|(model\.)?diffusion_model\.|unet\.|transformer\."
)


def _without_processor(path: str) -> str:
    """Old diffusers kept a LoRA in each attention's processor."""
    return re.sub(r"\.to_out$", ".to_out.0", path.replace(".processor.", ".")) if ".processor.to_" in path else path


def _flat(path: str) -> str:
    """Some trainers leave dots in, or put an underscore at the end."""
    return path.replace(".", "_").removesuffix("_")


def address_of(module: str) -> ModuleAddress:
    for prefix, encoders in _ENCODER_PREFIXES.items():
        if module.startswith(prefix):
            path, is_flat = module.removeprefix(prefix), prefix.endswith("_")
            return ModuleAddress(encoders, _flat(path) if is_flat else path, is_flat)
    if found := _COMFYUI_ENCODER.match(module):
        return ModuleAddress((_COMFYUI_NAMES.get(found["name"], "llm"),), module[found.end() :], False)
    if found := _FLAT_PREFIX.match(module):
        return ModuleAddress((), _flat(module[found.end() :]), True)
    found = _DOTTED_PREFIX.match(module)
    return ModuleAddress((), _without_processor(module[found.end() if found else 0 :]), False)


def is_pefts(module: str) -> bool:
    """Whether PEFT saved it. Such a file has its alpha only in adapter_config.json."""
    return module.startswith(PEFT_PREFIX)
