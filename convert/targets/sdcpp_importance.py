"""The names that stable-diffusion.cpp records a weight's importances under: its own, whatever the file's."""

from collections.abc import Callable

from convert.models.anatomy import respelled
from convert.models.families.clip import headless_clip, open_clip
from convert.models.families.language_models import LLAMA_CPP_LLM
from convert.models.families.t5 import LLAMA_CPP_T5
from convert.models.name_table import NameTable, Rename
from convert.models.parts import DIFFUSION, PARTS, USUAL_PREFIX
from convert.weights import Draft

_CLIP = NameTable(
    *open_clip({}).rows,
    *headless_clip({}).rows,
    Rename("transformer.resblocks.{}.attn.in_proj_weight", "text_model.encoder.layers.{}.self_attn.in_proj.weight"),
)
# The diffusion models that one run may have had: the usual one, Anima, Wan 2.2's second and Ideogram 4's.
DIFFUSION_MODELS = (
    USUAL_PREFIX,
    "model.diffusion_model.net.",
    "model.high_noise_diffusion_model.",
    "model.diffusion_model.uncond.",
)
_ENCODERS = {"clip_l": _CLIP, "clip_g": _CLIP, "t5xxl": LLAMA_CPP_T5, "llm": LLAMA_CPP_LLM}


def recorded_names(draft: Draft) -> Callable[[str, str], list[str]]:
    """A function from a weight's name, and the diffusion model's prefix in the matrix, to the names of its entry."""
    model = draft.model
    renamings: dict[str, Callable[[str], str]] = {part: table.new_name for part, table in _ENCODERS.items()}
    if model and model.kind == DIFFUSION and model.translation:
        whole = (*draft.weights, *draft.filtered_out)
        table = model.translation({model.part_of(weight.name)[1]: weight.shape for weight in whole})
        renamings[DIFFUSION] = table.new_name
    elif model:
        renamings[DIFFUSION] = lambda name: respelled(name, model.family.importance_names)

    def names(name: str, prefix: str) -> list[str]:
        own_part, local = model.part_of(name) if model else (None, name)
        found = []
        if own_part is None:
            local = local.removeprefix(USUAL_PREFIX)
        for part in [own_part] if own_part in PARTS else [DIFFUSION, "t5xxl", "llm"]:
            translated = renamings[part](local) if part in renamings else local
            prefixes = [prefix] if part == DIFFUSION else [PARTS[part].canonical(unet) for unet in (False, True)]
            found += [start + translated for start in prefixes]
        return found

    return names
