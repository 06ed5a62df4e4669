import json
import os
from pathlib import Path

import pytest
import torch

import convert
from tests.support import Gguf, assert_same, converted, saved, seeded, tensors_in

UNET = {"input_blocks.0.0.weight": seeded(4, 4, 3, 3)}
FLUX = {"double_blocks.0.img_attn.proj.weight": seeded(4, 4)}
VAE = {"encoder.conv_in.weight": seeded(2), "decoder.conv_in.weight": seeded(3)}
CLIP = {"text_model.embeddings.token_embedding.weight": seeded(2, 768)}
T5 = {"encoder.block.0.layer.0.SelfAttention.q.weight": seeded(2, 2)}


def under(**parts):
    return {f"{prefix.replace('__', '.')}.{name}": x for prefix, part in parts.items() for name, x in part.items()}


SD1 = under(model__diffusion_model=UNET, first_stage_model=VAE, cond_stage_model__transformer=CLIP)


@pytest.mark.parametrize(
    ("whole", "parts"),
    [
        (SD1 | {"v_pred": seeded(0)}, {"diffusion-model": UNET | {"v_pred": seeded(0)}, "vae": VAE, "clip_l": CLIP}),
        (
            under(
                model__diffusion_model=FLUX,
                text_encoders__clip_l__transformer=CLIP,
                text_encoders__t5xxl__transformer=T5,
            ),
            {"diffusion-model": FLUX, "clip_l": CLIP, "t5xxl": T5},
        ),
    ],
)
def test_split_and_join(whole, parts):
    for part, expected in parts.items():
        convert.convert(saved(whole), f"{part}.sft", only=part)
        assert_same(tensors_in(f"{part}.sft"), expected)
    assert_same(converted("diffusion-model.sft", **{part: f"{part}.sft" for part in list(parts)[1:]}), whole)


def test_a_joined_component_replaces_the_old_one(refused):
    other = {name: x + 1 for name, x in VAE.items()}
    assert_same(converted(saved(SD1), vae=saved({"state_dict": other}, "vae.pt")), SD1 | under(first_stage_model=other))
    assert "given as --clip_l" in refused("in.pth", "--clip_l", "vae.pt")
    assert "it holds diffusion-model, vae, clip_l" in refused("in.pth", "--only", "t5xxl")


def test_a_pipeline_folder_with_shards_and_variants():
    unet = {
        "conv_in.weight": UNET["input_blocks.0.0.weight"],
        "time_embedding.linear_1.bias": seeded(2),
        "down_blocks.1.resnets.0.conv2.bias": seeded(5),
    }
    os.makedirs("pipe/unet")
    convert.convert(saved(unet), "pipe/unet/diffusion_pytorch_model.safetensors", max_shard_size=10)
    saved(VAE, "pipe/vae/diffusion_pytorch_model.bin")
    os.mkdir("pipe/text_encoder")
    convert.convert(saved(CLIP), "pipe/text_encoder/model.fp16.safetensors")
    Path("pipe/model_index.json").write_text(json.dumps({}))
    more = {"time_embed.0.bias": seeded(2), "input_blocks.4.0.out_layers.3.bias": seeded(5)}
    assert_same(converted("pipe"), SD1 | under(model__diffusion_model=more))
    assert_same(converted("pipe", only="vae"), VAE)


def test_diffusers_projections_are_fused(cli):
    pieces = {
        f"single_transformer_blocks.0.{name}.weight": seeded(2, 4, seed=len(name) + ord(name[-1]))
        for name in ("attn.to_q", "attn.to_k", "attn.to_v", "proj_mlp")
    }
    others = {"x_embedder.weight": seeded(2, 2), "norm_out.linear.bias": torch.arange(4.0)}
    source = saved(dict(reversed(pieces.items())) | others | {"transformer_blocks.0.ff.net.2.bias": seeded(1)})
    expected = {"single_blocks.0.linear1.weight": torch.cat(list(pieces.values())), "img_in.weight": seeded(2, 2)}
    expected["double_blocks.0.img_mlp.2.bias"] = seeded(1)
    assert_same(
        converted(source, only="diffusion-model"),
        expected | {"final_layer.adaLN_modulation.1.bias": torch.tensor([2.0, 3, 0, 1])},
    )
    assert "names were changed" in cli(source, "out.gguf").err
    assert Gguf("out.gguf").fields["general.architecture"] == "flux" and set(expected) < set(Gguf("out.gguf").types)
    assert "names are kept" in cli(source, "part.gguf", "--exclude", "*proj_mlp*").err
    assert "general.architecture" not in Gguf("part.gguf").fields and "x_embedder.weight" in Gguf("part.gguf").types


@pytest.mark.parametrize(
    ("main", "flag", "component", "words"),
    [
        (SD1, "--vae", VAE | {"decoder.conv_in.weight": seeded(2, 16, 3, 3)}, "16 latent channels, and SD 1's has 4"),
        (FLUX, "--vae", VAE | {"decoder.conv_in.weight": seeded(2, 4, 3, 3)}, "4 latent channels"),
        (SD1, "--t5xxl", T5, "SD 1 has no t5xxl; it takes --vae, --clip_l"),
        (SD1, "--clip_l", {name: seeded(2, 1024) for name in CLIP}, "1024 wide"),
        (FLUX, "--clip_g", CLIP, "Flux 1 has no clip_g"),
    ],
)
def test_a_component_that_does_not_fit_is_refused(refused, main, flag, component, words):
    said = refused(saved(main), flag, saved(component, "component.pt"))
    assert words in said and "component.pt" in said


@pytest.mark.parametrize("names", ["OpenCLIP's", "half translated"])
def test_an_extracted_open_clip_has_transformers_projections(names):
    table, fused, projection = seeded(2, 4), seeded(12, 4, seed=1), seeded(4, 3)
    attention, embedding = "text_model.encoder.layers.0.self_attn", "text_model.embeddings.token_embedding.weight"
    if names == "OpenCLIP's":
        clip = {"token_embedding.weight": table, "transformer.resblocks.0.attn.in_proj_weight": fused}
        whole = under(conditioner__embedders__1__model=clip | {"text_projection": projection})
    else:
        clip = {embedding: table, f"{attention}.in_proj.weight": fused, "text_model.text_projection": projection}
        whole = under(cond_stage_model__1__transformer=clip)
    expected = {f"{attention}.{letter}_proj.weight": rows for letter, rows in zip("qkv", fused.chunk(3), strict=True)}
    expected |= {embedding: table, "text_projection.weight": projection.T}
    assert_same(converted(saved(under(model__diffusion_model=UNET) | whole), only="clip_g", verify=True), expected)
