"""The components of a diffusion checkpoint, and the prefixes that they go by."""

import re
from dataclasses import dataclass

DIFFUSION = "diffusion-model"
USUAL_PREFIX = "model.diffusion_model."  # of the diffusion model in a checkpoint


@dataclass(frozen=True)
class PartPrefixes:
    """The prefixes of one component."""

    prefixes: tuple[str, ...]  # first the one that stable-diffusion.cpp uses
    beside_unet: str | None = None  # the one that it uses for SD 1, 2 and XL

    def canonical(self, unet: bool) -> str:
        return (unet and self.beside_unet) or self.prefixes[0]


# Where only ComfyUI looks for an encoder in a checkpoint. A family's `Workflow` says which is its own.
_LANGUAGE_MODELS = (
    *("llama", "gemma2_2b", "ministral3_3b", "mistral3_24b", "qwen25_3b", "qwen25_7b"),
    *("qwen3_4b", "qwen3_8b", "qwen3vl_4b", "qwen3vl_8b", "qwen3vl_32b"),
)
_COMFYUI_T5 = (
    *(f"text_encoders.{key}.transformer." for key in ("umt5xxl", "pile_t5xl", "byt5_small")),
    "cond_stage_model.t5xxl.transformer.",
)
_COMFYUI_LLM = (
    *(f"text_encoders.{key}.transformer." for key in _LANGUAGE_MODELS),
    *(f"cond_stage_model.{key}.transformer." for key in ("qwen3_06b", "qwen3_4b", "gemma2_2b")),
)
ONLY_COMFYUI = _COMFYUI_T5 + _COMFYUI_LLM

PARTS = {
    DIFFUSION: PartPrefixes((USUAL_PREFIX,)),
    "vae": PartPrefixes(("first_stage_model.", "vae.")),
    "clip_l": PartPrefixes(
        (
            *("text_encoders.clip_l.transformer.", "cond_stage_model.transformer.", "cond_stage_model.model."),
            *("conditioner.embedders.0.transformer.", "conditioner.embedders.0.model."),
            *("text_encoders.clip_l.", "clip_l.", "te."),
        ),
        "cond_stage_model.transformer.",
    ),
    "clip_g": PartPrefixes(
        (
            *("text_encoders.clip_g.transformer.", "cond_stage_model.1.transformer.", "cond_stage_model.1.model."),
            *("conditioner.embedders.1.transformer.", "conditioner.embedders.1.model."),
            *("text_encoders.clip_g.", "clip_g."),
        ),
        "cond_stage_model.1.transformer.",
    ),
    "t5xxl": PartPrefixes(("text_encoders.t5xxl.transformer.", *_COMFYUI_T5, "text_encoders.t5xxl.", "t5xxl.")),
    "llm": PartPrefixes(("text_encoders.llm.", *_COMFYUI_LLM)),
}
JOINABLE = tuple(part for part in PARTS if part != DIFFUSION)

# What trainers and exporters put before a diffusion model's names, in the order tried.
DIFFUSION_PREFIXES = (
    *(USUAL_PREFIX, "", "diffusion_model.", "unet.", "transformer."),
    *("model.", "net.", "module.", "_orig_mod."),
)

# Read by the loaders from outside any component: the schedule, and markers of how to sample.
SCHEDULE = "alphas_cumprod"
SAMPLING_MARKERS = ("v_pred", "ztsnr", "edm_vpred.sigma_max", "edm_vpred.sigma_min", "edm_mean", "edm_std")
SETTINGS = (SCHEDULE, *SAMPLING_MARKERS)
HEADER_CONFIG = "config"  # the key of metadata from which ComfyUI takes some models' arguments
# What trainers save beside the schedule, and derive from it.
DERIVED_SCHEDULES = re.compile(
    r"^(betas|alphas_cumprod_prev|(sqrt|log)_\w*alphas_cumprod"
    r"|posterior_(variance|log_variance_clipped|mean_coef[12])|denoiser\.sigmas|logvar)$"
)

# ComfyUI keeps a tokenizer's file in its encoder's, as a tensor of bytes.
SENTENCEPIECE, TEKKEN = "spiece_model", "tekken_model"
TOKENIZERS = (SENTENCEPIECE, TEKKEN, "tokenizer_json")
