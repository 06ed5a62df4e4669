"""Guided rounding beside nearest rounding: errors, --fit, a merged LoRA, and time."""

import os
import statistics
from pathlib import Path

import torch
from safetensors.torch import save_file

import convert
from benchmarks.curves import Weights, modulation_inputs, qwen_image, qwen_weights, time_fed_rows
from benchmarks.measure import CONVERT, goal, remover, side_by_side, table
from tests.support import seeded
from writers.encodings.known import ENCODINGS

ROUNDINGS = ("nearest", "auto")
LAYER = "transformer_blocks.0.img_mod.1.weight"
GUIDED_TYPES = [encoding.name for encoding in ENCODINGS if encoding.takes_importance]


def _converted(source: Path, **options: object) -> Weights:
    """The weights that a loader finds."""
    out = source.with_name("out.safetensors" if options.get("type") == "nvfp4" else "out.gguf")
    convert.convert(source, out, force=True, **{"target": "comfyui"} | options)
    convert.convert(out, plain := out.with_name("out-plain.safetensors"), type="f32", target="none", force=True)
    with convert.open(plain) as file:
        return {tensor.name: torch.from_numpy(tensor.numpy().copy()) for tensor in file.tensors}


def _error(found: torch.Tensor, true: torch.Tensor) -> float:
    return float((found - true).norm() / true.norm())


def _ratios(weights: Weights, source: Path) -> dict[str, tuple[float, float]]:
    """For each type, of the layer's output and of the weight itself."""
    save_file(weights, source)
    true, found = weights[LAYER].float(), {}
    for name in GUIDED_TYPES:
        # ComfyUI's profile raises some layers, and a rule holds this one to the type.
        plain, guided = (
            _converted(source, type=name, tensor_type_rules=f"_mod={name}", rounding=way) for way in ROUNDINGS
        )
        inputs = modulation_inputs(guided).T
        outputs = [_error(each[LAYER] @ inputs, true @ inputs) for each in (guided, plain)]
        found[name] = outputs[0] / outputs[1], _error(guided[LAYER], true) / _error(plain[LAYER], true)
    return found


def _layers(folder: Path) -> None:
    trained = qwen_weights(1, 512, is_trained=True) | {LAYER: time_fed_rows()[:3072].bfloat16()}
    # The rows of a matrix are rounded apart, so a few hundred stand for all.
    untrained = {name: x[:512] if "blocks" in name else x for name, x in qwen_weights(1, 3072, False).items()}
    first, second = (_ratios(weights, folder / "layer.safetensors") for weights in (trained, untrained))
    head = ["Type", "Output, trained", "Own, trained", "Output, untrained", "Own, untrained"]
    rows = ([name, *(f"{ratio:.3f}" for ratio in first[name] + second[name])] for name in GUIDED_TYPES)
    table("A modulation layer's error, guided over nearest", head, rows)
    for name in GUIDED_TYPES:
        goal(f"guided {name}, trained curve", first[name][0] <= 0.1)
        goal(f"guided {name}, untrained embedder", second[name][0] <= 0.25)
        goal(f"guided {name}, own error", max(first[name][1], second[name][1]) <= 1.7)


@torch.no_grad()
def _output(weights: Weights) -> torch.Tensor:
    model = qwen_image(6, 512)
    model.load_state_dict({name: x.float() for name, x in weights.items()}, assign=True)
    model.pos_embed = type(model.pos_embed)(10_000, list(model.config.axes_dims_rope), scale_rope=True)
    given = {"timestep": torch.linspace(0.03, 0.97, 8), "img_shapes": [(1, 8, 8)] * 8}
    return model(seeded(8, 64, 64), seeded(8, 16, 512, seed=1), **given).sample


def _fit(folder: Path) -> None:
    save_file(weights := qwen_weights(6, 512, is_trained=True), source := folder / "small.safetensors")
    true, rows, ratios = _output(weights), [], []
    for mix in ("q3_k_m", "q4_k_m", "q5_k_m"):
        size = convert.convert(source, folder / "plan.gguf", type=mix, dry_run=True).nbytes
        errors = [_error(_output(_converted(source, fit=size, rounding=way)), true) ** 2 for way in ROUNDINGS]
        ratios.append(errors[1] / errors[0])
        rows.append((mix, *(f"{error:.2g}" for error in errors), f"{ratios[-1]:.2f}"))
    table("Squared output error of a small Qwen-Image under --fit", ["Size of", "Nearest", "Guided", "Ratio"], rows)
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.2f}")
    goal("--fit spends what guiding frees", statistics.geometric_mean(ratios) <= 0.3)


def _lora(folder: Path) -> None:
    weight, down, up = seeded(1024, 3072) / 50, seeded(16, 3072, seed=1), seeded(1024, 16, seed=2)
    up *= 0.03 * weight.norm() / (up @ down).norm()
    save_file({"layer.weight": weight}, source := folder / "weight.safetensors")
    save_file({"layer.lora_down.weight": down, "layer.lora_up.weight": up}, lora := folder / "lora.safetensors")
    rows, change = [], up @ down
    for name in ("q8_0", "q4_k", "q4_0"):
        convert.convert(source, base := folder / "base.gguf", type=name, force=True)
        before, row = _converted(base, target="none")["layer.weight"], [name]
        for way in ROUNDINGS:
            after = _converted(base, lora=lora, rounding=way, target="none")["layer.weight"]
            kept, error = (
                float(((after - before) * change).sum() / change.square().sum()),
                _error(after, before + change),
            )
            row += f"{kept:.0%}", f"{error:.3f}"
        goal(f"a LoRA in {name}", kept >= 0.95 and (name != "q4_k" or error <= 0.07))
        rows.append(row)
    table(
        "A LoRA of 3%, merged into a quantized weight",
        ["Type", "Nearest: kept", "Error", "Guided: kept", "Error"],
        rows,
    )


def _time(folder: Path) -> None:
    source, rows = folder / "qwen.safetensors", []
    for title, is_trained, most in (("trained", True, 2), ("untrained", False, 4)):
        save_file(qwen_weights(3, 3072, is_trained), source)
        os.sync()
        commands = {
            way: [*CONVERT, source, folder / "out.gguf", "-t", "q4_k_m", "--rounding", way] for way in ROUNDINGS
        }
        plain, guided = side_by_side(commands, remover(folder), rounds=3).values()
        ratio = guided.seconds / plain.seconds
        rows.append((title, f"{plain.seconds:.2f}", f"{guided.seconds:.2f}", f"{ratio:.2f}", f"{guided.megabytes:.0f}"))
        goal(f"time for a guided q4_k_m, {title}", ratio <= most and guided.megabytes <= 256)
    head = ["Embedder", "Nearest, s", "Guided, s", "Ratio", "Peak RSS, MB"]
    table(f"q4_k_m of a Qwen-Image of {source.stat().st_size / 1e9:.1f} GB", head, rows)


def run(folder: Path) -> None:
    for section in (_layers, _fit, _lora, _time):
        section(folder)
        remover(folder)()
