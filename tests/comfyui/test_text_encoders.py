"""Each encoder is as small as ComfyUI's detection allows, and ComfyUI is told the other sizes."""

import functools
import io
import json
import re
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from tests.comfyui import program
from tests.sdcpp.networks import filled
from tests.support import Gguf, relative_rmse, saved

pytestmark = pytest.mark.comfyui
IDS = np.array([[5, 17, 3, 30, 9, 21, 1]])
T5_SIZES = {"d_model": 32, "d_ff": 10240, "d_kv": 16, "num_heads": 2, "num_layers": 24, "vocab_size": 40}
SMALL = {"vocab_size": 64, "intermediate_size": 256, "num_hidden_layers": 3}
SMALL |= {"num_attention_heads": 4, "num_key_value_heads": 2}
SENTENCE = "a lovely cat sat on a mat"


def built(name, **settings):
    import transformers

    cls = getattr(transformers, name)
    model = cls(cls.config_class(**settings)).eval()
    weights = filled({name: x.shape for name, x in model.named_parameters()})
    # T5 does not scale its attention, so ordinary queries would make it chaotic.
    model.load_state_dict({n: x / 4 if n.endswith(".q.weight") else x for n, x in weights.items()}, strict=False)
    return model


@pytest.fixture
def spiece():
    import sentencepiece

    model = io.BytesIO()
    settings = {"vocab_size": 30, "hard_vocab_limit": False, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter([SENTENCE] * 9), model_writer=model, **settings)
    Path("spiece.model").write_bytes(model.getvalue())
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


def _outcome(loaded):
    missing = [name for name in loaded.missing if not name.endswith("logit_scale")]  # only for training
    return {"missing": missing, "unexpected": loaded.unexpected}


def run_umt5(path):
    from comfy.text_encoders import t5

    with mock.patch.object(t5, "T5", lambda config, *rest, whole=t5.T5: whole(config | T5_SIZES, *rest)):
        loaded = program.text_encoder(path, "wan")
    hidden, _ = loaded.model.cond_stage_model.umt5xxl.transformer(torch.from_numpy(IDS), None, dtype=torch.float32)
    tokens = loaded.model.tokenizer.clip_umt5xxl.tokenizer(SENTENCE)["input_ids"]
    return _outcome(loaded) | {"hidden": torch.Tensor(hidden).numpy(), "tokens": tokens}


def as_wan_names(weights):
    """Those of Wan's own T5 module."""
    changes = {
        r"^shared": "token_embedding",
        r"^encoder\.final_layer_norm": "norm",
        r"^encoder\.block": "blocks",
        r"layer\.0\.layer_norm": "norm1",
        r"layer\.1\.layer_norm": "norm2",
        r"layer\.0\.SelfAttention\.relative_attention_bias": "pos_embedding.embedding",
        r"layer\.0\.SelfAttention": "attn",
        r"layer\.1\.DenseReluDense\.wi_0": "ffn.gate.0",
        r"layer\.1\.DenseReluDense\.wi_1": "ffn.fc1",
        r"layer\.1\.DenseReluDense\.wo": "ffn.fc2",
    }
    for pattern, replacement in changes.items():
        weights = {re.sub(pattern, replacement, name): x for name, x in weights.items()}
    return {name: x for name, x in weights.items() if "embed_tokens" not in name}


@pytest.mark.parametrize(
    ("form", "out", "dtype", "error"),
    [
        ("ComfyUI's", "out.gguf", "f16", 3e-3),
        ("ComfyUI's", "out.gguf", "q8_0", 5e-2),
        ("Wan's", "out.gguf", "f16", 3e-3),
        ("Wan's", "out.safetensors", "f16", 3e-3),
    ],
)
def test_umt5_and_its_tokenizer(cli, comfyui, spiece, form, out, dtype, error):
    model = built("UMT5EncoderModel", **T5_SIZES, feed_forward_proj="gated-gelu")
    if form == "Wan's":
        source = saved(as_wan_names(model.state_dict())), "--tokenizer", "spiece.model", "--target", "comfyui"
    else:
        tokenizer = torch.tensor(list(Path("spiece.model").read_bytes()), dtype=torch.uint8)
        source = (saved(model.state_dict() | {"spiece_model": tokenizer}),)
    cli(source[0], out, *source[1:], "--type", dtype, "--verify")
    found = comfyui(run_umt5, out)
    assert found["missing"] == [] and found["tokens"] == spiece.encode(SENTENCE, add_eos=True)
    print(difference := relative_rmse(found["hidden"], model(torch.from_numpy(IDS)).last_hidden_state.detach()))
    assert difference < error


def run_t5(path):
    from comfy.text_encoders import t5

    with mock.patch.object(t5, "T5", lambda config, *rest, whole=t5.T5: whole(config | T5_SIZES, *rest)):
        return _outcome(program.text_encoder(path, "ltxv"))


def test_t5(cli, comfyui):
    cli(
        saved(built("T5EncoderModel", **T5_SIZES, feed_forward_proj="gated-gelu").state_dict()),
        "out.gguf",
        "--type",
        "q4_k_m",
    )
    assert comfyui(run_t5, "out.gguf") == {"missing": [], "unexpected": []}


def run_language_model(path, kind, config, sizes):
    from comfy.text_encoders import flux, llama

    whole = getattr(llama, config)
    tokenizers = []

    def small(**settings):
        return whole(**settings | sizes)

    def tekken(data):
        tokenizers.append(json.loads(data.numpy().tobytes()))
        return {}

    with (
        mock.patch.object(llama, config, small),
        mock.patch.object(flux, "load_mistral_tokenizer", tekken),
        mock.patch.object(flux.MistralTokenizerClass, "from_pretrained", mock.MagicMock()),
    ):
        loaded = program.text_encoder(path, kind)
    (encoder,) = loaded.model.cond_stage_model.children()
    hidden = encoder.transformer(torch.from_numpy(IDS), None, dtype=torch.float32)[0]
    return _outcome(loaded) | {"hidden": torch.Tensor(hidden).numpy(), "tokenizers": tokenizers}


def rope(theta):
    return {"rope_parameters": {"rope_type": "default", "rope_theta": theta}}


@pytest.mark.parametrize(("dtype", "error"), [("f16", 3e-3), ("q4_k_m", 0.25)])
def test_qwen3(cli, comfyui, dtype, error):
    model = built("Qwen3Model", **SMALL, hidden_size=2560, head_dim=128, **rope(1e6))
    cli(saved(model.state_dict()), "out.gguf", "--type", dtype)
    found = comfyui(run_language_model, "out.gguf", "lumina2", "Qwen3_4BConfig", SMALL)
    assert found["missing"] == found["unexpected"] == []
    print(difference := relative_rmse(found["hidden"], model(torch.from_numpy(IDS)).last_hidden_state.detach()))
    assert difference < error


@pytest.mark.parametrize(("target", "label"), [("auto", "llama"), ("comfyui", "qwen3")])
def test_mistral_in_either_order_of_rows_and_its_tokenizer(cli, comfyui, target, label):
    sizes = SMALL | {"num_attention_heads": 32, "num_key_value_heads": 8, "num_hidden_layers": 1}
    model = built("MistralModel", **sizes, hidden_size=5120, head_dim=128, rms_norm_eps=1e-5, **rope(1e9))
    Path("tekken.json").write_text(json.dumps(tokenizer := {"vocab": ["é", "猫"]}, ensure_ascii=False), "utf-8")
    cli(saved(model.state_dict()), "out.gguf", "--type", "f16", "--tokenizer", "tekken.json", "--target", target)
    assert Gguf("out.gguf").fields["general.architecture"] == label
    found = comfyui(run_language_model, "out.gguf", "flux2", "Mistral3Small24BConfig", sizes | {"final_norm": True})
    assert found["missing"] == [] and found["tokenizers"] == [tokenizer]
    print(difference := relative_rmse(found["hidden"], model(torch.from_numpy(IDS)).last_hidden_state.detach()))
    assert difference < 3e-3


@pytest.mark.parametrize(
    ("name", "width", "config"),
    [("Gemma2Model", 2304, "Gemma2_2B_Config"), ("Gemma3TextModel", 2560, "Gemma3_4B_Config")],
)
def test_gemma(cli, comfyui, spiece, name, width, config):
    model = built(name, **SMALL, hidden_size=width, head_dim=256)
    cli(saved(model.state_dict()), "out.gguf", "--type", "q8_0", "--tokenizer", "spiece.model")
    found = comfyui(run_language_model, "out.gguf", "lumina2", config, SMALL)
    assert found["missing"] == []
    print(difference := relative_rmse(found["hidden"], model(torch.from_numpy(IDS)).last_hidden_state.detach()))
    assert difference < 0.05


def run_qwen_vl(path, sizes):
    from comfy.text_encoders import qwen_vl

    shallow = functools.partial(qwen_vl.Qwen2VLVisionTransformer, num_layers=1)
    with mock.patch.object(qwen_vl, "Qwen2VLVisionTransformer", shallow):
        return run_language_model(path, "qwen_image", "Qwen25_7BVLI_Config", sizes)


def test_qwen25_vl(cli, comfyui):
    sizes = SMALL | {"num_attention_heads": 28, "num_key_value_heads": 4, "num_hidden_layers": 1}
    positions = {"rope_parameters": rope(1e6)["rope_parameters"] | {"mrope_section": [16, 24, 24]}}
    text = sizes | positions | {"hidden_size": 3584, "rms_norm_eps": 1e-6}
    vision = {"depth": 1, "hidden_size": 1280, "intermediate_size": 3420, "out_hidden_size": 3584}
    model = built("Qwen2_5_VLModel", text_config=text, vision_config=vision)
    cli(saved(model.state_dict()), "out.gguf", "--type", "q8_0")
    found = comfyui(run_qwen_vl, "out.gguf", sizes)
    assert found["missing"] == found["unexpected"] == []
    expected = model.language_model(torch.from_numpy(IDS)).last_hidden_state.detach()
    print(difference := relative_rmse(found["hidden"], expected))
    assert difference < 0.05


CLIP_G = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 32, "num_attention_heads": 2}
CLIP_IDS = np.array([[49406, 320, 2368, 49407] + [0] * 73])


def run_clip_g(path):
    from comfy import clip_model

    whole = clip_model.CLIPTextModel.__init__
    with mock.patch.object(clip_model.CLIPTextModel, "__init__", lambda s, config, *r: whole(s, config | CLIP_G, *r)):
        loaded = program.text_encoder(path, "stable_diffusion")
    projected = loaded.model.cond_stage_model.clip_g.transformer(torch.from_numpy(CLIP_IDS))[2]
    return _outcome(loaded)["missing"], projected.numpy()


def test_clip_g_from_a_checkpoint(cli, comfyui):
    model = built("CLIPTextModelWithProjection", **CLIP_G, projection_dim=32, hidden_act="gelu")
    text = model.text_model
    weights = {"token_embedding.weight": text.embeddings.token_embedding.weight}
    weights["positional_embedding"] = text.embeddings.position_embedding.weight
    weights["text_projection"] = model.text_projection.weight.T  # OpenCLIP multiplies from the right
    for leaf in ("weight", "bias"):
        weights[f"ln_final.{leaf}"] = getattr(text.final_layer_norm, leaf)
        for number, layer in enumerate(text.encoder.layers):
            block, attention = f"transformer.resblocks.{number}", layer.self_attn
            pieces = attention.q_proj, attention.k_proj, attention.v_proj
            weights[f"{block}.attn.in_proj_{leaf}"] = torch.cat([getattr(piece, leaf) for piece in pieces])
            modules = {"attn.out_proj": attention.out_proj, "ln_1": layer.layer_norm1, "ln_2": layer.layer_norm2}
            modules |= {"mlp.c_fc": layer.mlp.fc1, "mlp.c_proj": layer.mlp.fc2}
            weights |= {f"{block}.{name}.{leaf}": getattr(module, leaf) for name, module in modules.items()}
    checkpoint = {f"conditioner.embedders.1.model.{name}": x.detach().contiguous() for name, x in weights.items()}
    save_file(checkpoint | {"model.diffusion_model.input_blocks.0.0.weight": torch.ones(1)}, "sdxl.safetensors")
    cli("sdxl.safetensors", "clip_g.safetensors", "--only", "clip_g")
    missing, projected = comfyui(run_clip_g, "clip_g.safetensors")
    assert missing == []
    assert relative_rmse(projected, model(torch.from_numpy(CLIP_IDS)).text_embeds.detach()) < 1e-4
