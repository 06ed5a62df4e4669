"""What stable-diffusion.cpp loads, under which names, and the command that loads it."""

import re
import shlex
from pathlib import Path

from convert import scaled
from convert.items import Item, Remarks
from convert.models import translate
from convert.models.parts import DIFFUSION, PARTS
from convert.models.recognise import Model, recognise
from convert.planning import compose
from readers.tensors.dtypes import DType

NAME_BYTES = 159

_UNUSED = {
    "schedule tables, which stable-diffusion.cpp computes": r"^(betas|alphas_cumprod_prev|(sqrt|log)_\w*alphas_cumprod"
    r"|posterior_(variance|log_variance_clipped|mean_coef[12])|denoiser\.sigmas|ztsnr|edm_vpred\.sigma_min|logvar)$",
    "EMA copies; --ema takes them in place of the weights": r"^model_ema\.",
    "training state, which stable-diffusion.cpp never loads": r"^embedding_manager\.|time_embedding\.cond_proj\.weight$"
    r"|\._extra_state$|(^|\.)accum_",
    "position ids, which stable-diffusion.cpp computes": r"(^|\.)embeddings\.position_ids$",
    "encoder outputs that stable-diffusion.cpp never loads": r"^(cond_stage_model|conditioner)\..*logit_scale$"
    r"|^text_encoders\.llm\.(output\.weight|lm_head\.)",
}
_LOADABLE_INTEGERS = (DType.I8, DType.I32, DType.I64)


def drop_unused(items: list[Item], model: Model | None, remarks: Remarks) -> list[Item]:
    names = {item.name for item in items}
    patterns = {reason: re.compile(pattern) for reason, pattern in _UNUSED.items()}

    def why(item: Item) -> str | None:
        if item.name in compose.SETTINGS or item.scheme:
            return None
        if not item.dtype.is_real and item.dtype not in _LOADABLE_INTEGERS:
            return None if item.name.endswith("weight") else f"{item.dtype}, which stable-diffusion.cpp does not load"
        twin = item.name.removesuffix("encoder.embed_tokens.weight") + "shared.weight"
        if twin in names and not (model and model.family.label == "t5"):
            return "a copy of T5's shared.weight"
        return next((reason for reason, pattern in patterns.items() if pattern.search(item.name)), None)

    return remarks.drop(items, why)


def with_loadable_names(items: list[Item], model: Model, remarks: Remarks) -> list[Item]:
    """Remove a prefix that no flag expects. Names that load as they are stay as they are."""
    family, before = model.family, [item.name for item in items]
    if family.layout and not compose.can_translate(items, model):
        remarks.warnings.append("diffusers' names are kept, as some projections are missing; loaders need them all")
    elif model.kind == DIFFUSION and len(model.parts) > 1:
        if model.prefix != PARTS[DIFFUSION].prefixes[0] or family.layout:
            items = compose.with_canonical_diffusion(items, model, remarks)
    elif model.kind in ("clip_l", "clip_g") or family.layout in ("flux", "sd3"):
        items = compose.bare(items, model.kind, model, remarks)
    elif model.prefix not in (PARTS[DIFFUSION].prefixes[0], "control_model.") and not family.as_saved:
        for item in items:
            item.name = item.name.removeprefix(model.prefix)
    if not family.layout and before != [item.name for item in items]:
        old, new = next((item.origin, item.name) for item in items if item.origin != item.name or item is items[-1])
        remarks.notes.append(f"names were changed to those that stable-diffusion.cpp loads, as {old} to {new}")
    return items


def prepare(
    items: list[Item], model: Model | None, remarks: Remarks, *, keep_all: bool, keep_names: bool
) -> tuple[list[Item], Model | None]:
    items = items if keep_all else drop_unused(items, model, remarks)
    # A fused tensor has no one place in the saved nesting.
    if model and not keep_names and not (keep_all and model.family.layout):
        items = with_loadable_names(items, model, remarks)
        model = recognise(items) or model
    if model and model.family.caveat:
        remarks.warnings.append(f"{model.family.name}: {model.family.caveat}")
    return items, model


def check_scheme(item: Item, to_gguf: bool) -> None:
    """It applies no scale, except that of ComfyUI's int8 weights in safetensors."""
    assert item.scheme
    if item.scheme.scale is None and (to_gguf or item.dtype is not DType.I8):
        raise item.scheme.refusal("stable-diffusion.cpp would load it with wrong values, so get the unquantized model")
    if item.scheme.scale is not None:
        scaled.fold(item)


def canonical_names(model: Model | None, names: list[str]) -> dict[str, list[str]]:
    """For each name, those that stable-diffusion.cpp may have recorded its importances under."""
    tables = {"clip_l": translate.CLIP, "clip_g": translate.CLIP, "t5xxl": translate.T5, "llm": translate.LLM}
    split = {name: model.part_of(name) if model else (None, name) for name in names}
    if model and model.family.layout:
        tables[DIFFUSION] = translate.LAYOUTS[model.family.layout]([local for _, local in split.values()])
    elif model and model.family.label == "hyvid":
        tables[DIFFUSION] = translate.HUNYUAN
    found = {}
    for name, (own, local) in split.items():
        found[name] = [name]
        for part in [own] if own in PARTS else [DIFFUSION, "t5xxl", "llm"]:
            canonical, _ = translate.translated(local, tables.get(part, []))
            found[name] += [PARTS[part].canonical(unet) + canonical for unet in (False, True)]
    return found


def command(model: Model | None, path: Path) -> str:
    """Upper-case words stand for the files that the user adds."""
    out, folder = shlex.quote(str(path)), shlex.quote(str(path.parent))
    kind, prompt = model.kind if model else None, "-p 'a lovely cat'"
    if model is None or kind == "components":
        return f"sd-cli -m {out} {prompt}"
    if kind == DIFFUSION:
        missing = [part for part in model.family.needs.split() if part not in model.parts]
        flags = [f"--{part} {part.upper()}" for part in missing]
        if model.is_unet and "clip_l" in missing:
            # It tells these models apart by the text encoder in the file given to -m.
            flags = ["-m CHECKPOINT", f"--diffusion-model {out}"]
        elif len(model.parts) > 1 or not model.family.needs:
            flags.insert(0, f"-m {out}")
        else:
            flags.insert(0, f"--diffusion-model {out}")
        return " ".join(["sd-cli", *["-M vid_gen"] * model.family.video, *flags, prompt])
    if kind == "upscaler":
        return f"sd-cli -M upscale --upscale-model {out} -i IMAGE"
    if kind == "lora":
        return f"sd-cli -m MODEL --lora-model-dir {folder} -p {shlex.quote(f'a lovely cat<lora:{path.stem}:1>')}"
    if kind == "embedding":
        return f"sd-cli -m MODEL --embd-dir {folder} -p {shlex.quote(f'a lovely cat, {path.stem}')}"
    if kind == "controlnet":
        return f"sd-cli -m MODEL --control-net {out} --control-image IMAGE {prompt}"
    return f"sd-cli -m MODEL --{'llm' if kind == 'llama.cpp' else kind} {out} {prompt}"
