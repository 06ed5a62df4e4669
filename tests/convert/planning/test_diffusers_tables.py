"""diffusers builds each model, and its own single-file converter is the way back."""

import math

import diffusers
import pytest
import torch
from diffusers.loaders import single_file_utils as single_file

from convert.models.recognise import recognise
from convert.options import Options
from convert.planning import inputs, translation
from readers.blobs.session import Session
from tests.support import assert_same, saved

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
SHALLOW = {"num_layers": 2}
TWO_KINDS = {"num_layers": 2, "num_single_layers": 2}
FROM_IMAGES = SHALLOW | {"image_dim": 1280, "added_kv_proj_dim": 5120}
UNET_CONFIG = {"layers_per_block": 2, "class_embed_type": None, "addition_embed_type": None}
WAN = single_file.convert_wan_transformer_to_diffusers


def unet_back(checkpoint, **config):
    named = {f"model.diffusion_model.{name}": x for name, x in checkpoint.items()}
    return single_file.convert_ldm_unet_checkpoint(named, UNET_CONFIG | config)


# diffusers' class and its settings, and its converter if it has one for this model.
MODELS = {
    "SD 1": ("UNet2DConditionModel", {"cross_attention_dim": 768}, unet_back),
    "SD 1, three layers": (
        "UNet2DConditionModel",
        {"cross_attention_dim": 768, "layers_per_block": 3},
        lambda checkpoint: unet_back(checkpoint, layers_per_block=3),
    ),
    "ControlNet": (
        "ControlNetModel",
        {"cross_attention_dim": 768},
        lambda checkpoint: single_file.convert_controlnet_checkpoint(checkpoint, UNET_CONFIG),
    ),
    "SD3.5": (
        "SD3Transformer2DModel",
        {"num_layers": 3, "qk_norm": "rms_norm", "dual_attention_layers": (0,), "pos_embed_max_size": 8},
        single_file.convert_sd3_transformer_checkpoint_to_diffusers,
    ),
    "Flux 1": (
        "FluxTransformer2DModel",
        TWO_KINDS | {"guidance_embeds": True},
        single_file.convert_flux_transformer_checkpoint_to_diffusers,
    ),
    "LongCat": ("LongCatImageTransformer2DModel", TWO_KINDS, None),
    "Chroma": ("ChromaTransformer2DModel", TWO_KINDS, single_file.convert_chroma_transformer_checkpoint_to_diffusers),
    "Flux 2": ("Flux2Transformer2DModel", TWO_KINDS, single_file.convert_flux2_transformer_checkpoint_to_diffusers),
    "Wan": ("WanTransformer3DModel", SHALLOW, WAN),
    "Wan from images": ("WanTransformer3DModel", FROM_IMAGES, WAN),
    "Wan from two frames": ("WanTransformer3DModel", FROM_IMAGES | {"pos_embed_seq_len": 4}, None),
    "Wan VACE": ("WanVACETransformer3DModel", SHALLOW | {"vace_layers": [0, 1]}, WAN),
    "Wan Animate": ("WanAnimateTransformer3DModel", {"num_layers": 5}, WAN),
    "Wan 2.1 VAE": ("AutoencoderKLWan", {"base_dim": 8}, single_file.convert_wan_vae_to_diffusers),
    "Wan 2.2 VAE": ("AutoencoderKLWan", {"base_dim": 8, "is_residual": True}, None),
    "HunyuanVideo": (
        "HunyuanVideoTransformer3DModel",
        TWO_KINDS,
        single_file.convert_hunyuan_video_transformer_to_diffusers,
    ),
    "LTX": ("LTXVideoTransformer3DModel", SHALLOW, single_file.convert_ltx_transformer_checkpoint_to_diffusers),
    "Lumina 2": ("Lumina2Transformer2DModel", SHALLOW, single_file.convert_lumina2_to_diffusers),
    "Krea 2": (
        "Krea2Transformer2DModel",
        SHALLOW,
        single_file.convert_krea2_transformer_checkpoint_to_diffusers,
    ),
    "Z-Image": (
        "ZImageTransformer2DModel",
        {"n_layers": 2},
        single_file.convert_z_image_transformer_checkpoint_to_diffusers,
    ),
    "AuraFlow": (
        "AuraFlowTransformer2DModel",
        {"num_mmdit_layers": 4, "num_single_dit_layers": 2},
        single_file.convert_auraflow_transformer_checkpoint_to_diffusers,
    ),
}


def shapes_of(name, **settings):
    with torch.device("meta"):
        return {key: tuple(x.shape) for key, x in getattr(diffusers, name)(**settings).state_dict().items()}


def narrow(shapes):
    """The converters take the released models' numbers of rows for granted, so only the columns are few."""
    generator = torch.Generator().manual_seed(0)
    cut = {
        name: (shape[0], 2) if len(shape) > 1 and math.prod(shape) > 50_000 else shape for name, shape in shapes.items()
    }
    return {name: torch.randn(shape, generator=generator) for name, shape in cut.items()}


def translated(tensors, table):
    with Session() as session:
        weights = inputs.open_input(saved(tensors), Options(), session).draft.weights
        assert translation.obstacle(weights, table) is None
        return {each.name: torch.from_numpy(each.values.numpy()) for each in translation.by_table(weights, table)}


@pytest.mark.parametrize(("name", "settings", "back"), MODELS.values(), ids=MODELS)
def test_diffusers_and_the_reversed_table_both_lead_back(name, settings, back):
    shapes = shapes_of(name, **settings)
    table_for = recognise(shapes).translation
    tensors, table = narrow(shapes), table_for(shapes)
    original = translated(tensors, table)
    assert set(original) != set(tensors)
    if back:
        assert_same(back(dict(original)), tensors)
    # The way back is found from the original's own names and shapes.
    columns = {table.new_name(name): shape[1:] for name, shape in shapes.items()}
    original_shapes = {name: (*x.shape[:1], *columns[name]) for name, x in original.items()}
    assert_same(translated(original, table_for(original_shapes).reversed()), tensors)
