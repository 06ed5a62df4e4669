"""ComfyUI applies every patch of a respelled LoRA, and comes to the weights that `--lora` gives."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import convert
from tests.comfyui.test_diffusion_models import MODELS, build
from tests.support import seeded

pytestmark = [pytest.mark.comfyui, pytest.mark.filterwarnings("ignore")]


def patched(base, lora):
    """The keys that found no weight, and the weights that were changed, in the model's order."""
    import comfy.lora
    import comfy.sd
    import comfy.utils

    patcher, tensors = comfy.sd.load_diffusion_model(base), comfy.utils.load_torch_file(lora)
    modules = comfy.lora.model_lora_keys_unet(patcher.model, {})
    unused = [key for key in tensors if not any(key.startswith(f"{module}.") for module in modules)]
    patcher, _ = comfy.sd.load_lora_for_models(patcher, None, tensors, 0.5, 0)
    return unused, len(patcher.patches), weights_of(patcher)


def weights_of(patcher):
    import comfy.lora

    weights = patcher.model.state_dict().items()
    return {
        key: comfy.lora.calculate_weight(patcher.patches.get(key, []), x.clone(), key).numpy() for key, x in weights
    }


def loaded(path):
    import comfy.sd

    return weights_of(comfy.sd.load_diffusion_model(path))


@pytest.mark.parametrize(
    "family",
    ["Flux 1", "Flux 2", "SD3", "Wan", "HunyuanVideo", "LTX", "Chroma", "Z-Image", "Lumina 2", "AuraFlow", "Krea 2"],
)
def test_a_peft_adapter(comfyui, family):
    import peft

    model = build(*MODELS[family][:2])()
    linear = [name for name, module in model.named_modules() if isinstance(module, torch.nn.Linear)]
    adapted = peft.get_peft_model(model, peft.LoraConfig(target_modules=linear, r=4, lora_alpha=32))
    adapted.save_pretrained("adapter")
    shapes = {name: x.shape for name, x in load_file("adapter/adapter_model.safetensors").items()}
    factors = {name: seeded(*shape, seed=seed) / 20 for seed, (name, shape) in enumerate(shapes.items())}
    save_file(factors, "adapter/adapter_model.safetensors")

    convert.convert("diffusers.safetensors", "base.safetensors", target="comfyui")
    convert.convert("base.safetensors", "baked.safetensors", lora="adapter:0.5", type="f32")
    report = convert.convert("adapter", "style.safetensors", target="comfyui")
    assert [entry.verdict for entry in report.loads_in if entry.program == "comfyui"] == ["yes"]
    unused, count, found = comfyui(patched, "base.safetensors", "style.safetensors")
    assert not unused and count == sum(name.endswith("lora_up.weight") for name in load_file("style.safetensors"))
    again = convert.convert("base.safetensors", "again.safetensors", lora="style.safetensors:0.5", type="f32")
    assert not again.warnings and convert.diff("baked.safetensors", "again.safetensors")["overall_rmse"] < 1e-5
    for name, expected in comfyui(loaded, "baked.safetensors").items():
        np.testing.assert_allclose(found[name], expected, atol=1e-5, err_msg=name)
