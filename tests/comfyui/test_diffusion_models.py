"""Each family that we translate: diffusers builds it, and ComfyUI has to build the same from our file."""

import shutil
from unittest import mock

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import convert
from tests.comfyui import program
from tests.sdcpp.networks import filled
from tests.support import relative_rmse, seeded

pytestmark = [pytest.mark.comfyui, pytest.mark.filterwarnings("ignore")]

# As small as ComfyUI can tell from a file. It takes the width of Chroma, Z-Image, Lumina 2 and AuraFlow for granted.
ONE_OF_EACH = {"num_layers": 1, "num_single_layers": 1}
WAN = {"num_layers": 2, "num_attention_heads": 2, "ffn_dim": 512}
KREA = {"num_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 1, "intermediate_size": 768}
KREA |= {"text_hidden_dim": 320, "text_intermediate_size": 896}
KANDINSKY = {"model_dim": 1792, "ff_dim": 256, "in_visual_dim": 16, "out_visual_dim": 16}
KANDINSKY |= {"num_text_blocks": 1, "num_visual_blocks": 1}
JOY_IMAGE = {"num_layers": 1, "hidden_size": 256, "num_attention_heads": 2, "theta": 10000}
MODELS = {
    "Flux 1": ("FluxTransformer2DModel", ONE_OF_EACH | {"num_attention_heads": 2, "guidance_embeds": True}, "Flux"),
    "Flux 2": ("Flux2Transformer2DModel", ONE_OF_EACH | {"num_attention_heads": 2}, "Flux2"),
    "Chroma": ("ChromaTransformer2DModel", ONE_OF_EACH, "Chroma"),
    "SD3": (
        "SD3Transformer2DModel",
        {"num_layers": 4, "num_attention_heads": 4, "caption_projection_dim": 256, "pos_embed_max_size": 16},
        "SD3",
    ),
    "Wan": ("WanTransformer3DModel", WAN, "WAN21_T2V"),
    "Wan from images": (
        "WanTransformer3DModel",
        WAN | {"in_channels": 36, "image_dim": 1280, "added_kv_proj_dim": 256},
        "WAN21_I2V",
    ),
    "Wan from two frames": (
        "WanTransformer3DModel",
        WAN | {"in_channels": 36, "image_dim": 1280, "added_kv_proj_dim": 256, "pos_embed_seq_len": 514},
        "WAN21_I2V",
    ),
    "Wan VACE": ("WanVACETransformer3DModel", WAN | {"vace_layers": [0, 1]}, "WAN21_Vace"),
    "HunyuanVideo": ("HunyuanVideoTransformer3DModel", ONE_OF_EACH | {"num_attention_heads": 2}, "HunyuanVideo"),
    "LTX": ("LTXVideoTransformer3DModel", {"num_layers": 1}, "LTXV"),
    "Lumina 2": ("Lumina2Transformer2DModel", {"num_layers": 1, "cap_feat_dim": 2304}, "Lumina2"),
    "Z-Image": ("ZImageTransformer2DModel", {"n_layers": 1}, "ZImage"),
    "Ovis-Image": ("OvisImageTransformer2DModel", ONE_OF_EACH | {"num_attention_heads": 2}, "FluxSchnell"),
    "LongCat": ("LongCatImageTransformer2DModel", ONE_OF_EACH | {"num_attention_heads": 2}, "LongCatImage"),
    "HunyuanVideo 1.5": (
        "HunyuanVideo15Transformer3DModel",
        {"num_layers": 1, "num_attention_heads": 2},
        "HunyuanVideo15",
    ),
    "HunyuanImage 2.1": (
        "HunyuanImageTransformer2DModel",
        ONE_OF_EACH | {"num_attention_heads": 2, "text_embed_2_dim": 1472},
        "HunyuanImage21",
    ),
    "Kandinsky 5": ("Kandinsky5Transformer3DModel", KANDINSKY, "Kandinsky5"),
    "JoyImage": ("JoyImageEditTransformer3DModel", JOY_IMAGE, "JoyImage"),
    "Krea 2": ("Krea2Transformer2DModel", KREA, "Krea2"),
    "AuraFlow": ("AuraFlowTransformer2DModel", {"num_mmdit_layers": 1, "num_single_dit_layers": 1}, "AuraFlow"),
}


@pytest.fixture(autouse=True)
def gigabytes_removed(tmp_path):
    yield
    shutil.rmtree(tmp_path)


def build(name, settings):
    """Saves the weights as diffusers.safetensors, and gives a function that makes diffusers' model of them."""
    import diffusers
    from accelerate import init_empty_weights

    with init_empty_weights():
        model = getattr(diffusers, name)(**settings)
    save_file(filled({key: x.shape for key, x in model.state_dict().items()}, torch.half), "diffusers.safetensors")

    def loaded():
        model.load_state_dict({key: x.float() for key, x in load_file("diffusers.safetensors").items()}, assign=True)
        return model.eval().requires_grad_(False)

    return loaded


def for_comfyui(out, **options):
    report = convert.convert("diffusers.safetensors", out, target="comfyui", **options)
    assert [entry.verdict for entry in report.loads_in if entry.program == "comfyui"] == ["yes"], report.loads_in
    return out


@pytest.mark.parametrize(("name", "settings", "config"), MODELS.values(), ids=MODELS)
@pytest.mark.parametrize(("out", "dtype"), [("out.gguf", "q8_0"), ("out.safetensors", None)])
def test_it_is_built_with_no_weight_missing(comfyui, name, settings, config, out, dtype):
    if (config, out) == ("Krea2", "out.gguf"):
        pytest.skip("ComfyUI-GGUF has no label for it, and the verdict says so")
    build(name, settings)
    found = comfyui(program.describe, for_comfyui(out, type=dtype))
    # No released Lumina 2 uses this norm, and diffusers has none.
    missing = [name for name in found["missing"] if name != "norm_final.weight"]
    assert (found["config"], missing, found["unexpected"]) == (config, [], [])


def assert_agrees(found, expected):
    print(f"relative RMSE {relative_rmse(found, expected):.1e}")
    assert expected.std() > 0.01 and relative_rmse(found, expected) < 1e-3


def forward(comfyui, *tensors, **keywords):
    return comfyui(program.forward, for_comfyui("out.gguf", type="f16"), *(x.numpy() for x in tensors), **keywords)


def test_wan_computes_what_diffusers_does(comfyui):
    model = build(*MODELS["Wan"][:2])
    inputs = seeded(1, 16, 2, 4, 6), torch.tensor([600.0]), seeded(1, 5, 4096)
    assert_agrees(forward(comfyui, *inputs), model()(*inputs).sample)


def test_z_image_computes_what_diffusers_does(comfyui):
    model = build(*MODELS["Z-Image"][:2])
    latent, sigma, text = seeded(1, 16, 8, 12), torch.tensor([0.75]), seeded(1, 5, 2560)
    found = forward(comfyui, latent, sigma, text, num_tokens=5)
    # diffusers leaves the direction of time to its pipeline.
    (expected,) = model()([latent[0, :, None]], 1 - sigma, [text[0]]).sample
    assert_agrees(found, -expected[None, :, 0])


def test_flux_2_computes_what_diffusers_does(comfyui):
    model = build(*MODELS["Flux 2"][:2])
    latent, sigma, text, guidance = seeded(1, 128, 4, 6), torch.tensor([0.75]), seeded(1, 5, 15360), torch.tensor([4.0])
    found = forward(comfyui, latent, sigma, text, guidance=guidance.numpy())
    expected = model()(
        latent.flatten(2).mT,
        text,
        sigma,
        img_ids=torch.cartesian_prod(*map(torch.arange, (1, 4, 6, 1))).float(),
        txt_ids=torch.cartesian_prod(*map(torch.arange, (1, 1, 1, 5))).float(),
        guidance=guidance,
    )
    assert_agrees(found, expected.sample.mT.reshape(latent.shape))


def test_ovis_computes_what_diffusers_does(comfyui):
    model = build(*MODELS["Ovis-Image"][:2])
    latent, sigma, text = seeded(1, 16, 4, 6), torch.tensor([0.75]), seeded(1, 5, 2048)
    text_ids = torch.arange(5.0)[:, None] * torch.tensor([0, 1, 1])
    image_ids = torch.cartesian_prod(*map(torch.arange, (1, 2, 3))).float()
    expected = model()(patches(latent), text, sigma, img_ids=image_ids, txt_ids=text_ids).sample
    assert_agrees(patches(torch.from_numpy(forward(comfyui, latent, sigma, text))).numpy(), expected)


def patches(latent):
    return torch.nn.functional.pixel_unshuffle(latent, 2).flatten(2).mT


def test_krea_2_computes_what_diffusers_does(comfyui):
    model = build(*MODELS["Krea 2"][:2])
    latent, sigma, text = seeded(1, 16, 4, 6), torch.tensor([0.75]), seeded(1, 5, 12, 320)
    places = torch.cat([torch.zeros(5, 3), torch.cartesian_prod(*map(torch.arange, (1, 2, 3)))])
    expected = model()(patches(latent), text, sigma, places).sample
    for_comfyui("out.safetensors")
    found = comfyui(program.forward, "out.safetensors", latent.numpy(), sigma.numpy(), text.flatten(2).numpy())
    assert_agrees(patches(torch.from_numpy(found)).numpy(), expected)


def test_hunyuan_video_1_5_computes_what_diffusers_does(comfyui):
    model = build(*MODELS["HunyuanVideo 1.5"][:2])
    latent, time, text = seeded(1, 65, 2, 2, 3), torch.tensor([600.0]), seeded(1, 5, 3584)
    glyphs, picture = seeded(1, 3, 1472), seeded(1, 4, 1152)
    found = forward(comfyui, latent, time, text, txt_byt5=glyphs.numpy(), clip_fea=picture.numpy())
    masks = {"encoder_attention_mask": torch.ones(1, 5), "encoder_attention_mask_2": torch.ones(1, 3)}
    expected = model()(latent, time, text, **masks, encoder_hidden_states_2=glyphs, image_embeds=picture)
    assert_agrees(found, expected.sample)


def test_hunyuan_image_computes_what_diffusers_does(comfyui):
    model = build(*MODELS["HunyuanImage 2.1"][:2])
    latent, time, text, glyphs = seeded(1, 64, 2, 3), torch.tensor([600.0]), seeded(1, 5, 3584), seeded(1, 3, 1472)
    masks = {"encoder_attention_mask": torch.ones(1, 5), "encoder_attention_mask_2": torch.ones(1, 3)}
    expected = model()(latent, time, text, **masks, encoder_hidden_states_2=glyphs)
    assert_agrees(forward(comfyui, latent, time, text, txt_byt5=glyphs.numpy()), expected.sample)


@pytest.mark.parametrize(
    "settings",
    [{"rope_scale": (2, 2, 2)}, {"rope_scale": (1, 4, 4), "extra_pos_embed_type": None}],
    ids=["Cosmos 1", "Predict 2"],
)
def test_cosmos_computes_what_diffusers_does(comfyui, settings, monkeypatch):
    # diffusers needs torchvision only to resize the padding mask, and this one has the right size.
    transforms = mock.Mock(**{"functional.resize": lambda mask, *_, **__: mask})
    monkeypatch.setattr("diffusers.models.transformers.transformer_cosmos.transforms", transforms, raising=False)
    model = build("CosmosTransformer3DModel", settings | {"num_layers": 2, "num_attention_heads": 2})
    convert.convert("diffusers.safetensors", "out.gguf", type="f16")
    latent, time, text = seeded(1, 16, 2, 4, 6), torch.tensor([0.75]), seeded(1, 5, 1024)
    inputs = (x.numpy() for x in (latent, time, text))
    found = comfyui(program.forward, "out.gguf", *inputs, sizes={"num_blocks": 2, "num_heads": 2})
    assert_agrees(found, model()(latent, time, text, padding_mask=torch.zeros(1, 1, 4, 6)).sample)


def test_kandinsky_computes_what_diffusers_does(comfyui):
    model = build(*MODELS["Kandinsky 5"][:2])
    latent, time, text, pooled = seeded(1, 16, 2, 4, 6), torch.tensor([600.0]), seeded(1, 5, 3584), seeded(1, 768)
    places = [torch.arange(size) for size in (2, 2, 3)]
    expected = model()(latent.movedim(1, -1), text, time, pooled, places, torch.arange(5), scale_factor=(1, 2, 2))
    assert_agrees(forward(comfyui, latent, time, text, pooled), expected.sample.movedim(-1, 1))


def test_joy_image_computes_what_diffusers_does(comfyui):
    model = build(*MODELS["JoyImage"][:2])
    latent, time, text = seeded(1, 16, 1, 4, 6), torch.tensor([600.0]), seeded(1, 5, 4096)
    assert_agrees(forward(comfyui, latent, time, text), model()(latent, time, text, return_dict=False)[0])


def test_ideogram_computes_what_diffusers_does(comfyui):
    from diffusers.models.transformers import transformer_ideogram4 as theirs

    sizes = {"num_attention_heads": 2, "intermediate_size": 64, "llm_features_dim": 96}
    model = build("Ideogram4Transformer2DModel", sizes | {"num_layers": 1})
    convert.convert("diffusers.safetensors", "out.safetensors", target="comfyui")
    latent, sigma, text = seeded(1, 128, 2, 3), torch.tensor([0.75]), seeded(1, 5, 96)
    found = comfyui(program.forward, "out.safetensors", latent.numpy(), sigma.numpy(), text.numpy(), sizes=sizes)

    def tokens(picture):
        return picture.unflatten(1, (32, 4)).transpose(1, 2).flatten(1, 2).flatten(2).mT

    of_picture = torch.cartesian_prod(*map(torch.arange, (1, 2, 3))) + theirs.IMAGE_POSITION_OFFSET
    places = torch.cat([torch.arange(5)[:, None].expand(5, 3), of_picture])[None]
    kinds = torch.tensor([[theirs.LLM_TOKEN_INDICATOR] * 5 + [theirs.OUTPUT_IMAGE_INDICATOR] * 6])
    pad = torch.nn.functional.pad
    both = pad(tokens(latent), (0, 0, 5, 0)), 1 - sigma, pad(text, (0, 0, 0, 6))
    expected = model()(*both, places, torch.ones_like(kinds), kinds).sample
    assert_agrees(tokens(torch.from_numpy(found)).numpy(), -expected[:, 5:])


def version():
    from comfyui_version import __version__

    return tuple(map(int, __version__.split(".")[:2]))


def test_ltx_2_computes_what_diffusers_does_with_the_settings_that_we_record(comfyui):
    settings = {"num_layers": 1, "attention_head_dim": 12, "cross_attention_dim": 384, "rope_type": "split"}
    settings |= {"audio_attention_head_dim": 8, "audio_cross_attention_dim": 256, "caption_channels": 64}
    model = build("LTX2VideoTransformer3DModel", settings)()
    model.save_pretrained("transformer")
    report = convert.convert("transformer", "out.safetensors", target="comfyui")
    assert report.loads_in[1].verdict == "yes"
    video, sound, sigma, text = seeded(1, 128, 2, 2, 3), seeded(1, 8, 4, 16), torch.tensor([0.75]), seeded(1, 5, 128)
    inputs = [video.numpy(), sound.numpy()], [sigma.numpy()] * 2, text.numpy()
    no_connectors = {"connector_num_layers": 0, "connector_num_attention_heads": 1}
    found = comfyui(program.forward, "out.safetensors", *inputs, sizes=no_connectors, frame_rate=24)
    tokens = video.flatten(2).mT, sound.transpose(1, 2).flatten(2)
    expected = model(*tokens, *text.chunk(2, -1), 1000 * sigma, num_frames=2, height=2, width=3, audio_num_frames=4)
    assert_agrees(found[0], expected.sample.mT.reshape(video.shape))
    if comfyui(version) >= (0, 30):
        pytest.skip("from 0.30 on its sound attends to the video after that has changed, and diffusers' does not")
    assert_agrees(found[1], expected.audio_sample.unflatten(2, (8, 16)).transpose(1, 2))


def connected(path, text):
    network = program.diffusion_model(path).model.diffusion_model
    return network.preprocess_text_embeds(torch.from_numpy(text), unprocessed=True).numpy()


def test_ltx_2_3_gets_its_connectors_from_the_pipeline(comfyui):
    streams = {"video": 384, "audio": 256}
    settings = {"num_layers": 1, "attention_head_dim": 12, "cross_attention_dim": 384, "rope_type": "split"}
    settings |= {"audio_attention_head_dim": 8, "audio_cross_attention_dim": 256, "use_prompt_embeddings": False}
    build("LTX2VideoTransformer3DModel", settings)().save_pretrained("pipeline/transformer")
    own = {"caption_channels": 8, "text_proj_in_factor": 1, "per_modality_projections": True, "rope_type": "split"}
    for stream, width in streams.items():
        own |= {f"{stream}_connector_num_attention_heads": 4, f"{stream}_connector_attention_head_dim": width // 4}
        own |= {f"{stream}_connector_num_layers": 1, f"{stream}_gated_attn": True}
    connectors = build("LTX2TextConnectors", own)()
    connectors.save_pretrained("pipeline/connectors")
    advice = convert.convert("pipeline/transformer", "out.gguf", dry_run=True).loads_in
    assert all(each.verdict == "no" and "--only diffusion-model" in each.reason for each in advice)

    report = convert.convert("pipeline", "out.safetensors", target="comfyui", only="diffusion-model", verify=True)
    assert [each.verdict for each in report.loads_in] == ["yes", "yes"]
    text = seeded(1, 5, sum(streams.values()))
    video, sound = torch.nn.functional.pad(text, (0, 0, 0, 1019)).split([*streams.values()], -1)
    mask = torch.where(torch.arange(1024) < 5, 0.0, -1e6).reshape(1, 1, 1, -1)
    expected = [connectors.video_connector(video, mask)[0], connectors.audio_connector(sound, mask)[0]]
    assert_agrees(comfyui(connected, "out.safetensors", text.numpy()), torch.cat(expected, -1))


def decode(path, latent):
    import comfy.sd
    import comfy.utils

    with program._loads_recorded() as loads:
        vae = comfy.sd.VAE(sd=comfy.utils.load_torch_file(path), dtype=torch.float32)
    faults = [name for result in loads for name in (*result.missing_keys, *result.unexpected_keys)]
    return faults, vae.first_stage_model.decode(torch.from_numpy(latent)).numpy()


WAN_2_2 = {"is_residual": True, "patch_size": 2, "in_channels": 12, "out_channels": 12, "z_dim": 48}


@pytest.mark.parametrize("settings", [{}, WAN_2_2 | {"base_dim": 160, "decoder_base_dim": 256}], ids=["2.1", "2.2"])
def test_wans_vae_decodes_what_diffusers_does(comfyui, settings):
    model, latent = build("AutoencoderKLWan", settings), seeded(1, settings.get("z_dim", 16), 2, 2, 2)
    faults, found = comfyui(decode, for_comfyui("out.safetensors"), latent.numpy())
    assert not faults
    assert_agrees(np.clip(found, -1, 1), model().decode(latent).sample)


def controlnet_faults(path):
    import comfy.controlnet

    with program._loads_recorded() as loads:
        assert comfy.controlnet.load_controlnet(path)
    return len(loads), [name for result in loads for name in (*result.missing_keys, *result.unexpected_keys)]


def test_a_controlnet(comfyui):
    build("ControlNetModel", {"cross_attention_dim": 768})
    assert comfyui(controlnet_faults, for_comfyui("out.safetensors")) == (1, [])
