"""The `sd-cli` line that loads a file. Upper-case words stand for the files that the user adds."""

from convert.models.parts import DIFFUSION
from convert.targets.verdict import ModelFile
from readers.text import quoted

_CAT = "a lovely cat"
# It finds these markers only in the file given to -m, and only for a family that has them.
_PREDICTIONS = {"edm_vpred.sigma_max": "edm_v", "v_pred": "v"}


def _diffusion_flags(file: ModelFile, out: str) -> list[str]:
    family, parts = file.main.family, file.model.parts
    assert family
    missing = [part for part in family.needs if part not in parts]
    if family.is_unet and not {"clip_l", "clip_g"}.isdisjoint(missing):
        # It tells these models apart by the text encoders in the file given to -m.
        is_checkpoint, flags = False, ["-m CHECKPOINT", f"--diffusion-model {out}"]
    else:
        is_checkpoint = len(parts) > 1 or not family.needs
        flags = [f"-m {out}" if is_checkpoint else f"--diffusion-model {out}"]
        flags += (f"--{part} {part.upper()}" for part in missing)
    predictions = [value for marker, value in _PREDICTIONS.items() if marker in file.by_name]
    if predictions and not (is_checkpoint and family.has_sampling_markers):
        flags.append(f"--prediction {predictions[0]}")
    flags += (flag.words for flag in family.flags if flag.sign is None or flag.sign.shows(file.main.census))
    return ["-M vid_gen", *flags] if family.is_video else flags


def command(file: ModelFile) -> str:
    path, kind = file.path, file.main.part
    out, folder = quoted(str(path)), quoted(str(path.parent))
    prompt = _CAT
    if kind == DIFFUSION:
        flags = _diffusion_flags(file, out)
    elif kind == "upscaler":
        return f"sd-cli -M upscale --upscale-model {out} -i IMAGE"
    elif kind == "lora":
        flags, prompt = ["-m MODEL", f"--lora-model-dir {folder}"], f"{_CAT}<lora:{path.stem}:1>"
    elif kind == "embedding":
        flags, prompt = ["-m MODEL", f"--embd-dir {folder}"], f"{_CAT}, {path.stem}"
    elif kind == "controlnet":
        flags = ["-m MODEL", f"--control-net {out}", "--control-image IMAGE"]
    elif kind == "llm":  # none of the families that take one comes as a checkpoint
        flags = ["--diffusion-model MODEL", "--vae VAE", f"--llm {out}"]
    elif file.main.family and file.main.family.is_video:
        flags = ["-M vid_gen", "--diffusion-model MODEL", "--vae VAE", f"--t5xxl {out}"]
    else:
        flags = ["-m MODEL", f"--{kind} {out}"]
    return " ".join(["sd-cli", *flags, "-p", quoted(prompt)])
