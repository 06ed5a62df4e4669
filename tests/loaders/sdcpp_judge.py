"""What stable-diffusion.cpp makes of names and shapes, by way of the program that `sdcpp_probe.cpp` gives."""

import subprocess

from tests.convert.targets.hollow import hollow, under
from tests.loaders.records import LOADS

PREFIX = "model.diffusion_model."
_MARKERS = ("__x0__", "__32x32__", "__index_timestep_zero__")
_CLIP = "cond_stage_model.{}transformer.text_model.embeddings.token_embedding.weight"


def _as_given(shapes):
    """The names under the prefix that the flag in our command gives them."""
    is_checkpoint = any(name.startswith((PREFIX, "model.visual.", "conv_first.")) for name in shapes)
    shapes = shapes if is_checkpoint else under(PREFIX, shapes)
    # It tells UNets apart by the encoders of the checkpoint that goes with them.
    widths = {shape[1] for name, shape in shapes.items() if name.endswith("attn2.to_k.weight") and "_block." in name}
    widths |= {shape[1] for name, shape in shapes.items() if name.endswith("1.transformer_blocks.0.attn2.to_k.weight")}
    if widths and not any(name.startswith(("cond", "first")) for name in shapes):
        shapes = shapes | {_CLIP.format("1." * (max(widths) > 1024)): (49408, max(widths))}
    if PREFIX + "conv_in.weight" in shapes:  # and by that checkpoint's own UNet, if this one has diffusers' names
        return shapes | {f"checkpoint.{PREFIX}{name}": (1,) for name in ("input_blocks.0", "middle_block.1.0")}
    return shapes


def _ask(probe, shapes, *lora):
    file = hollow(_as_given(shapes), "probed.safetensors", "F16")
    done = subprocess.run([probe, file, "", *lora], capture_output=True, text=True, check=False)
    answer = {"built": {}, "read": {}, "lora": {}}
    for kind, name, *rest in (line.split() for line in done.stdout.splitlines() if line.startswith(tuple(answer))):
        answer[kind][name] = rest[0] if kind == "lora" else tuple(map(int, rest))
    return answer


def shapes_of(probe, seeds):
    """It has four axes for every tensor, of which a vector or a matrix needs only the last."""
    built = _ask(probe, seeds)["built"]
    first_axis = {name: next((axis for axis, size in enumerate(shape) if size > 1), 3) for name, shape in built.items()}
    return {name.removeprefix(PREFIX): shape[first_axis[name] :] for name, shape in built.items()}


def outcome(probe, shapes):
    answer = _ask(probe, shapes)
    built, read = answer["built"], answer["read"]
    if not built:
        return "does not know it"
    faults = {
        "lacks": [name for name in built if name not in read],
        "has another shape for": [name for name in built if read.get(name, built[name]) != built[name]],
        "ignores": [n for n in read if n.startswith(PREFIX) and n not in built and not n.endswith(_MARKERS)],
    }
    for verb, names in faults.items():
        if names:
            return f"{verb} {names[0].removeprefix(PREFIX)}" + f" and {len(names) - 1} more" * (len(names) > 1)
    return LOADS


def ignored(probe, base, lora):
    """The modules of a LoRA that it finds no weight for."""
    answer = _ask(probe, base, hollow(lora, "probed-lora.safetensors", "F16"))
    weights = answer["built"].keys() | {
        name for name in answer["read"] if answer["built"] and not name.startswith(PREFIX)
    }
    downs = {key: name for key, name in answer["lora"].items() if key.endswith(".lora_down.weight")}
    found = {key for key, name in downs.items() if name.removeprefix("lora.").removesuffix(".lora_down") in weights}
    return [key.removesuffix(".lora_down.weight") for key in lora if key.endswith("down.weight") and key not in found]
