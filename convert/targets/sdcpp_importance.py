"""The names that stable-diffusion.cpp records a weight's importances under: its own, whatever the file's."""

from collections.abc import Callable

from convert.models import encoder_names
from convert.models.families import HUNYUAN_VIDEO
from convert.models.name_table import NameTable, Rename, within
from convert.models.parts import DIFFUSION, PARTS
from convert.weights import Draft

_CLIP = NameTable(
    *encoder_names.open_clip({}).rows,
    *encoder_names.headless_clip({}).rows,
    Rename("transformer.resblocks.{}.attn.in_proj_weight", "text_model.encoder.layers.{}.self_attn.in_proj.weight"),
)
# The diffusion models that one run may have had: the usual one, Anima, Wan 2.2's second and Ideogram 4's.
DIFFUSION_MODELS = (
    "model.diffusion_model.",
    "model.diffusion_model.net.",
    "model.high_noise_diffusion_model.",
    "model.diffusion_model.uncond.",
)
_ENCODERS = {"clip_l": _CLIP, "clip_g": _CLIP, "t5xxl": encoder_names.LLAMA_CPP_T5, "llm": encoder_names.LLAMA_CPP_LLM}


def _attention(name: str) -> tuple[Rename, ...]:
    return Rename(f"{name}_qkv", f"{name}.qkv"), Rename(f"{name}_proj", f"{name}.proj")


def _mlp(name: str) -> tuple[Rename, ...]:
    return Rename(f"{name}.fc1", f"{name}.0"), Rename(f"{name}.fc2", f"{name}.2")


_REFINER = "txt_in.individual_token_refiner.blocks.{}"
# It runs HunyuanVideo on Flux's modules.
_HUNYUAN_VIDEO = NameTable(
    *within(
        "double_blocks.{}",
        "double_blocks.{}",
        *_attention("img_attn"),
        *_attention("txt_attn"),
        *_mlp("img_mlp"),
        *_mlp("txt_mlp"),
        Rename("img_mod.linear", "img_mod.lin"),
        Rename("txt_mod.linear", "txt_mod.lin"),
    ),
    Rename("single_blocks.{}.modulation.linear", "single_blocks.{}.modulation.lin"),
    *within(_REFINER, _REFINER, *_attention("self_attn"), *_mlp("mlp")),
)


def recorded_names(draft: Draft) -> Callable[[str, str], list[str]]:
    """A function from a weight's name, and the diffusion model's prefix in the matrix, to the names of its entry."""
    model, tables = draft.model, dict(_ENCODERS)
    if model and model.kind == DIFFUSION and model.translation:
        whole = (*draft.weights, *draft.filtered_out)
        tables[DIFFUSION] = model.translation({model.part_of(weight.name)[1]: weight.shape for weight in whole})
    elif model and model.family.anatomy is HUNYUAN_VIDEO.anatomy:
        tables[DIFFUSION] = _HUNYUAN_VIDEO

    def names(name: str, prefix: str) -> list[str]:
        own_part, local = model.part_of(name) if model else (None, name)
        found = []
        if own_part is None:
            local = local.removeprefix(DIFFUSION_MODELS[0])
        for part in [own_part] if own_part in PARTS else [DIFFUSION, "t5xxl", "llm"]:
            translated = tables[part].new_name(local) if part in tables else local
            prefixes = [prefix] if part == DIFFUSION else [PARTS[part].canonical(unet) for unet in (False, True)]
            found += [start + translated for start in prefixes]
        return found

    return names
