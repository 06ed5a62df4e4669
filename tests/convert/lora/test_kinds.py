"""Every kind of patch, against the library that trains it."""

import json
from pathlib import Path

import lycoris
import peft
import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support import converted, saved, seeded

pytestmark = pytest.mark.filterwarnings("ignore")


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.table = torch.nn.Embedding(10, 24)
        self.linear = torch.nn.Linear(24, 36)
        self.wide = torch.nn.Conv2d(24, 36, 3)
        self.point = torch.nn.Conv2d(24, 36, 1)

    def forward(self, x):
        return torch.cat([part.flatten(1) for part in (self.linear(x[:, :, 0, 0]), self.wide(x), self.point(x))], 1)


def as_if_trained(module):
    with torch.no_grad():
        for seed, parameter in enumerate(p for p in module.parameters() if p.requires_grad):
            parameter += seeded(*parameter.shape, seed=seed) / 5


LAYERS = {"target_modules": ["linear", "wide", "point"], "r": 4}
PEFT = {
    "LoRA": peft.LoraConfig(**LAYERS, lora_alpha=32),
    "rsLoRA": peft.LoraConfig(**LAYERS, lora_alpha=3, use_rslora=True),
    "DoRA": peft.LoraConfig(**LAYERS, lora_alpha=8, use_dora=True),
    "patterns": peft.LoraConfig(**LAYERS, lora_alpha=8, rank_pattern={"wide": 2}, alpha_pattern={"^lin.*": 1}),
    "a bias for up": peft.LoraConfig(**LAYERS, lora_alpha=8, lora_bias=True),
    "trained biases": peft.LoraConfig(**LAYERS, lora_alpha=8, bias="all"),
    "a table": peft.LoraConfig(target_modules=["table"], r=4, lora_alpha=8),
    "a table, DoRA": peft.LoraConfig(target_modules=["table"], r=4, lora_alpha=8, use_dora=True),
    "a whole module": peft.LoraConfig(target_modules=["wide"], r=4, modules_to_save=["linear"]),
    "LoHa": peft.LoHaConfig(**LAYERS, alpha=6),
    "LoHa with cores": peft.LoHaConfig(**LAYERS, alpha=6, use_effective_conv2d=True),
    "LoKr": peft.LoKrConfig(**LAYERS, alpha=6),
    "LoKr, both factored": peft.LoKrConfig(
        **LAYERS | {"r": 1}, alpha=6, decompose_both=True, use_effective_conv2d=True
    ),
}


@pytest.mark.parametrize("config", PEFT.values(), ids=PEFT)
def test_a_peft_folder_gives_merge_and_unload(cli, config):
    base = saved(Net().state_dict())
    as_if_trained(model := peft.get_peft_model(Net(), config))
    model.save_pretrained("adapter")
    assert "warning" not in cli(base, "out.sft", "--lora", "adapter", "--verify").err
    expected = model.merge_and_unload().state_dict()
    torch.testing.assert_close(load_file("out.sft"), dict(expected), rtol=1e-5, atol=1e-5)
    assert not all(torch.equal(x, Net().state_dict()[name]) for name, x in expected.items())


LYCORIS = {
    "LoCon": {"algo": "locon"},
    "LoCon with a core": {"algo": "locon", "use_tucker": True},
    "rsLoRA": {"algo": "locon", "rs_lora": True},
    "LoHa": {"algo": "loha"},
    "LoHa with cores": {"algo": "loha", "use_tucker": True},
    "LoKr": {"algo": "lokr"},
    "LoKr with a core": {"algo": "lokr", "use_tucker": True, "decompose_both": True, "linear_dim": 1, "conv_dim": 1},
    "LoKr, unfactored": {"algo": "lokr", "full_matrix": True},
    "DoRA by output": {"algo": "locon", "dora_wd": True, "wd_on_output": True},
    "DoRA by input": {"algo": "locon", "dora_wd": True, "wd_on_output": False},
    "LoHa and DoRA": {"algo": "loha", "dora_wd": True},
    "LoKr and DoRA": {"algo": "lokr", "dora_wd": True},
}


@pytest.mark.parametrize("settings", LYCORIS.values(), ids=LYCORIS)
def test_a_lycoris_file_gives_its_forward_pass(settings):
    net, x = Net(), seeded(5, 24, 3, 3)
    base, before = saved(net.state_dict()), net(x)
    lycoris.LycorisNetwork.apply_preset({"target_name": ["linear", "wide", "point"], "target_module": []})
    sizes = {"linear_dim": 2, "linear_alpha": 3, "conv_dim": 2, "conv_alpha": 5}
    network = lycoris.create_lycoris(net, 1.0, **sizes | settings)
    network.apply_to()
    as_if_trained(network)
    save_file({name: tensor.contiguous() for name, tensor in network.state_dict().items()}, "lora.safetensors")
    merged = Net()
    merged.load_state_dict(converted(base, lora="lora.safetensors"))
    assert (net(x) - before).abs().max() > 0.05
    torch.testing.assert_close(merged(x), net(x), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("family", ["GPT2", "Llama"])
@pytest.mark.parametrize("use_dora", [False, True])
def test_logits_are_those_of_merge_and_unload(family, use_dora):
    import transformers

    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": 50}
    config = getattr(transformers, f"{family}Config")(**sizes, intermediate_size=48, tie_word_embeddings=True)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    # Without its head, as gpt2 is published: the names lack their first level.
    base = saved(model.base_model.state_dict())
    settings = peft.LoraConfig(target_modules="all-linear", r=4, lora_alpha=16, use_dora=use_dora)
    as_if_trained(adapted := peft.get_peft_model(model, settings))
    adapted.save_pretrained("adapter")
    ours, text = transformers.AutoModelForCausalLM.from_config(config).eval(), torch.arange(9)[None]
    ours.base_model.load_state_dict(converted(base, lora="adapter"))
    torch.testing.assert_close(ours(text).logits, adapted.merge_and_unload()(text).logits, rtol=1e-4, atol=1e-4)


def test_a_dora_fades_to_the_base_with_its_strength():
    base = saved(weights := Net().state_dict())
    as_if_trained(model := peft.get_peft_model(Net(), PEFT["DoRA"]))
    model.save_pretrained("adapter")
    whole, half = (converted(base, lora=f"adapter:{strength}")["wide.weight"] for strength in (1, 0.5))
    torch.testing.assert_close(half, (whole + weights["wide.weight"]) / 2)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (peft.OFTConfig(target_modules=["linear"], oft_block_size=4), "OFT"),
        (peft.IA3Config(target_modules=["linear"], feedforward_modules=[]), "(IA)3"),
        (peft.AdaLoraConfig(target_modules=["linear"], total_step=10), "AdaLoRA"),
        (peft.LoraConfig(target_modules=["linear"], init_lora_weights="pissa"), "pissa"),
    ],
)
def test_other_kinds_are_refused_by_name(refused, config, words):
    peft.get_peft_model(Net(), config).save_pretrained("adapter")
    assert words in refused(saved(Net().state_dict()), "--lora", "adapter")


def test_a_peft_file_without_its_configuration_is_a_warning(cli, refused):
    peft.get_peft_model(Net(), PEFT["LoRA"]).save_pretrained("adapter")
    config = Path("adapter/adapter_config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"lora_alpha": "big"}), "utf-16")
    assert "no number" in refused(saved(Net().state_dict()), "--lora", "adapter")
    config.unlink()
    assert (
        "warning: adapter is PEFT's, and has no adapter_config.json" in cli("in.pth", "o.sft", "--lora", "adapter").err
    )
