"""The `sd-cli` line that loads an output. Upper-case words stand for the files that the user adds."""

import shlex
from pathlib import Path

from convert.models.parts import DIFFUSION
from convert.models.recognise import Model

_CAT = "a lovely cat"


def _diffusion_flags(model: Model, out: str) -> list[str]:
    family = model.family
    missing = [part for part in family.needs if part not in model.parts]
    if family.is_unet and "clip_l" in missing:
        # It tells these models apart by the text encoder in the file given to -m.
        return ["-m CHECKPOINT", f"--diffusion-model {out}"]
    is_checkpoint = len(model.parts) > 1 or not family.needs
    own = f"-m {out}" if is_checkpoint else f"--diffusion-model {out}"
    return [own, *(f"--{part} {part.upper()}" for part in missing)]


def command(model: Model | None, path: Path) -> str:
    out, folder = shlex.quote(str(path)), shlex.quote(str(path.parent))
    prompt = _CAT
    if model is None or model.kind == "components":
        flags = [f"-m {out}"]
    elif model.kind == DIFFUSION:
        flags = [*(["-M vid_gen"] if model.family.is_video else []), *_diffusion_flags(model, out)]
    elif model.kind == "upscaler":
        return f"sd-cli -M upscale --upscale-model {out} -i IMAGE"
    elif model.kind == "lora":
        flags, prompt = ["-m MODEL", f"--lora-model-dir {folder}"], f"{_CAT}<lora:{path.stem}:1>"
    elif model.kind == "embedding":
        flags, prompt = ["-m MODEL", f"--embd-dir {folder}"], f"{_CAT}, {path.stem}"
    elif model.kind == "controlnet":
        flags = ["-m MODEL", f"--control-net {out}", "--control-image IMAGE"]
    else:
        flags = ["-m MODEL", f"--{'llm' if model.kind == 'llama.cpp' else model.kind} {out}"]
    return " ".join(["sd-cli", *flags, "-p", shlex.quote(prompt)])
