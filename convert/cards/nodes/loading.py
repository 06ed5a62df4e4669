"""CkptConvertLoad: converts a model once, and loads the result with ComfyUI's own loaders."""

import contextlib
import hashlib
import json
import math
import os
from pathlib import Path
from typing import Any, NamedTuple

import comfy.model_management
import comfy.sd
import folder_paths
import nodes

from . import command
from .command import CkptConvertError
from .lists import Listed, files_in, models_in, one_of, size_text, state_of

MY_CARD, NO_LORA = "my card", "none"
SIZES = [MY_CARD, "q8_0", "q6_k", "q5_k_m", "q4_k_m", "q3_k_m", "int8_convrot", "fp8", "nvfp4", "bf16", "f16"]
LORA_SLOTS = (1, 2, 3)
OWN_FOLDER = "ckpt-convert"  # among the diffusion models
_LAYERS = {"int8_convrot": "int8_tensorwise", "fp8": "float8_e4m3fn", "nvfp4": "nvfp4"}  # in ComfyUI's words
_GGUF_LOADER = "UnetLoaderGGUF"
_PLUGIN = "the custom node ComfyUI-GGUF"
_LONGEST_STEM = 48


class _Request(NamedTuple):
    """`inputs` are the paths of the model and its LoRAs, and `merged` has the LoRAs in words."""

    model: Listed
    flags: list[str]
    inputs: list[str]
    merged: list[str]

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps([self.model, self.flags]).encode()).hexdigest()[:12]

    def run(self, *out: str, dry_run: bool = False) -> dict[str, Any]:
        flags = [*self.flags, "--json", "--quiet", "--progress=json", *["--dry-run"] * dry_run]
        return command.run(*flags, "--", self.model.path, *out)


def _models() -> dict[str, Listed]:
    return models_in("diffusion_models", "checkpoints")


def _has_plugin() -> bool:
    return _GGUF_LOADER in nodes.NODE_CLASS_MAPPINGS


def _has_layers(size: str) -> bool:
    return _LAYERS[size] in getattr(getattr(comfy, "quant_ops", None), "QUANT_ALGOS", ())


def _for_my_card() -> list[str]:
    memory = comfy.model_management
    device = memory.get_torch_device()
    flags = ["--vram=auto" if memory.is_device_mps(device) else f"--vram={memory.get_total_memory(device) >> 20}MiB"]
    if memory.is_nvidia() and _has_layers("int8_convrot"):
        flags.append("--compute-capability=auto")
    return flags if _has_plugin() else [*flags, "--to=safetensors"]


def _for_a_type(size: str) -> list[str]:
    if size in _LAYERS and not _has_layers(size):
        raise CkptConvertError(f"this ComfyUI is too old to load {size}; update it, or choose another size")
    return [f"--type={size}"]


def _request(model: object, size: object, slots: dict[str, Any]) -> _Request:
    models, loras = _models(), files_in("loras")
    source = models[one_of(models, model, "models")]
    flags = _for_my_card() if size == MY_CARD else _for_a_type(one_of(SIZES, size, "sizes"))
    flags += ["--target=comfyui", *["--only=diffusion-model"] * (source.folder == "checkpoints")]
    inputs, merged = [source.path], []
    for slot in LORA_SLOTS:
        name, strength = slots.get(f"lora_{slot}", NO_LORA), slots.get(f"strength_{slot}", 1.0)
        if not (isinstance(strength, (int, float)) and math.isfinite(strength)):
            raise CkptConvertError(f"strength_{slot} takes a number, not {strength!r}")
        if name != NO_LORA and strength:
            inputs.append(loras[one_of(loras, name, "LoRAs")].path)
            flags.append(f"--lora={inputs[-1]}:{strength:g}")
            merged.append(f"merged {name} at {strength:g}")
    return _Request(source, flags, inputs, merged)


def _own_folder() -> Path:
    """ComfyUI lists `unet` first, but only for old files' sake."""
    old = os.path.join(folder_paths.models_dir, "unet")
    return Path(next(each for each in folder_paths.get_folder_paths("diffusion_models") if each != old), OWN_FOLDER)


def _own_file(name: str) -> Listed:
    return Listed("diffusion_models", os.path.join(OWN_FOLDER, name))


def _earlier(record_path: Path) -> dict[str, Any] | None:
    """The record of an output, if that is still just as we wrote it."""
    with contextlib.suppress(OSError, ValueError, KeyError):
        record: dict[str, Any] = json.loads(record_path.read_text(encoding="utf-8"))
        if state_of(record_path.with_name(record["name"])) == record["state"]:
            return record
    return None


def _summary(report: dict[str, Any], *outcome: str) -> str:
    lines = [report["model"], report["card"] and report["card"]["reason"], *outcome]
    if report["card"] and report["card"]["is_offloaded"] and not _has_plugin():
        lines.append(f"with {_PLUGIN}, it could be made smaller")
    return "\n".join([*filter(None, lines), *(f"warning: {text}" for text in report["warnings"])])


def _require_loadable(plan: dict[str, Any]) -> None:
    for each in plan["loads_in"]:
        if each["program"] == "comfyui" and each["verdict"] == "no":
            raise CkptConvertError(f"ComfyUI would not load the result: {each['reason']}")
    if plan["format"] == "GGUF" and not _has_plugin():
        raise CkptConvertError(f"a GGUF file needs {_PLUGIN}; install that, or choose another size")


def _converted(request: _Request) -> tuple[Listed, str]:
    """The file to load, and the summary."""
    record_path, inputs = _own_folder() / f"{request.digest}.json", list(map(state_of, request.inputs))
    earlier = _earlier(record_path)
    if earlier and earlier["inputs"] == inputs:
        return _own_file(earlier["name"]), f"{earlier['summary']}\nthat was earlier; nothing was converted now"
    plan = request.run(dry_run=True)
    _require_loadable(plan)
    if plan["is_source"]:
        return request.model, _summary(plan, "nothing was converted")
    usual = Path(plan["files"][-1])
    output = record_path.with_name(f"{usual.stem[-_LONGEST_STEM:]}-{request.digest}{usual.suffix}")
    if earlier:
        record_path.with_name(earlier["name"]).unlink()
    if os.path.lexists(output):
        raise CkptConvertError(f"{output} is in the way, and is not as this node wrote it; move it or delete it")
    try:
        report = request.run(str(output))
    except comfy.model_management.InterruptProcessingException:
        output.unlink(missing_ok=True)  # the cancel may have come just as it was finished
        raise
    file = _own_file(output.name)
    sizes = f"{size_text(report['source_bytes'])} -> {size_text(report['nbytes'])}"
    summary = _summary(report, *request.merged, f"wrote {file.name} ({sizes})")
    record = {"name": output.name, "state": state_of(output), "inputs": inputs, "summary": summary}
    record_path.write_text(json.dumps(record), encoding="utf-8")
    return file, summary


class CkptConvertLoad:
    CATEGORY = "ckpt-convert"
    DESCRIPTION = "Merges LoRAs into a diffusion model, makes it the right size once, and loads it."
    FUNCTION = "load"
    RETURN_TYPES = ("MODEL",)

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        about_size = {"tooltip": "'my card' takes the best file that leaves your card room to run it."}
        about_strength = {"default": 1.0, "min": -100.0, "max": 100.0, "step": 0.01}
        about_lora = {"tooltip": "Each set of LoRAs and strengths is a file of its own. Try them in 'Load LoRA' first."}
        slots: dict[str, Any] = {}
        for slot in LORA_SLOTS:
            slots[f"lora_{slot}"] = [NO_LORA, *files_in("loras")], about_lora
            slots[f"strength_{slot}"] = "FLOAT", about_strength
        return {"required": {"model": (list(_models()),), "size": (SIZES, about_size)}, "optional": slots}

    @classmethod
    def IS_CHANGED(cls, model: object = None, size: object = None, **slots: Any) -> str:
        """So that ComfyUI notices a file that was replaced. `load` reports what is wrong."""
        try:
            return str(list(map(state_of, _request(model, size, slots).inputs)))
        except CkptConvertError:
            return ""

    def load(self, model: object, size: object, **slots: Any) -> dict[str, Any]:
        file, summary = _converted(_request(model, size, slots))
        if file.name.endswith(".gguf"):
            loaded = nodes.NODE_CLASS_MAPPINGS[_GGUF_LOADER]().load_unet(file.name)
        else:  # as "Load Diffusion Model" does, which would not find one among the checkpoints
            loaded = (comfy.sd.load_diffusion_model(file.path),)
        return {"ui": {"summary": [summary]}, "result": loaded}
