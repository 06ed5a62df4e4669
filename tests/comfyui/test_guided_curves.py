"""Each family's time curve, against what its modulation layers get in a step of ComfyUI's own sampling."""

import math
import zlib
from typing import NamedTuple

import numpy as np
import pytest
import torch

from convert.models.families import FAMILIES
from convert.models.time_curve import Embedder
from convert.options import Options
from convert.planning import inputs
from convert.precision.curves import time_fed_layers
from readers.blobs.session import Session
from readers.tensors.values import values
from tests.convert.targets.hollow import hollow, under
from tests.support import relative_rmse, seeded, storage

pytestmark = pytest.mark.comfyui

SIGMA, NEXT_SIGMA, GUIDANCE, SIZE = 0.25, 0.125, 4.5, 1280


class Case(NamedTuple):
    """`sigma` is ours, and `sampled` the sampler's own where that has another scale."""

    config: str
    settings: dict
    latent: tuple
    text: int
    pooled: int = 0
    conditions: dict | None = None
    sigma: float = SIGMA
    sampled: float | None = None
    prefix: str = ""


_BLOCKS = {"context_in_dim": 4096, "hidden_size": 256, "mlp_ratio": 4.0, "num_heads": 2, "depth": 1, "theta": 10000}
_BLOCKS |= {"depth_single_blocks": 1, "axes_dim": [16, 56, 56], "patch_size": 2, "qkv_bias": True, "vec_in_dim": None}
_BLOCKS |= {"in_channels": 16, "out_channels": 16, "guidance_embed": False}
_FLUX = _BLOCKS | {"txt_ids_dims": []}
_VIDEO = _BLOCKS | {"patch_size": [1, 2, 2], "byt5": False, "meanflow": False, "meanflow_sum": False}
_VIDEO |= {"use_cond_type_embedding": False, "vision_in_dim": None}
_VIDEO_15 = _VIDEO | {"byt5": True, "use_cond_type_embedding": True, "vision_in_dim": 1152, "meanflow_sum": True}
_PICTURE = _VIDEO | {"patch_size": [1, 1], "axes_dim": [64, 64], "byt5": True, "meanflow": True, "guidance_embed": True}
_QWEN = {"num_layers": 1, "num_attention_heads": 2}
_COSMOS = {"max_img_h": 240, "max_img_w": 240, "max_frames": 128, "in_channels": 16, "out_channels": 16}
_COSMOS |= {"patch_spatial": 2, "patch_temporal": 1, "model_channels": 2048, "num_blocks": 1}
_COSMOS |= {"pos_emb_cls": "rope3d", "use_adaln_lora": True}
_COSMOS_1 = _COSMOS | {"model_channels": 256, "num_heads": 2, "block_config": "FA-CA-MLP", "affline_emb_norm": True}
_COSMOS_1 |= {"block_x_format": "THWBD", "extra_per_block_abs_pos_emb": True}
_COSMOS_1 |= {"extra_per_block_abs_pos_emb_type": "learnable"}
_KANDINSKY = {"num_text_blocks": 1, "num_visual_blocks": 1, "visual_embed_dim": 132}
_OMNIGEN = {"num_layers": 1, "num_refiner_layers": 1, "timestep_scale": 1000.0, "text_feat_dim": 2048}
_HIDREAM = {"patch_size": 2, "caption_channels": [4096, 4096], "llama_layers": [0, 1], "in_channels": 16}
_HIDREAM |= {"num_layers": 1, "num_single_layers": 1, "num_attention_heads": 2, "axes_dims_rope": [64, 32, 32]}
_LUMINA = {"in_channels": 16, "dim": 2304, "cap_feat_dim": 2304, "n_layers": 1, "qk_norm": True, "n_heads": 24}
_LUMINA |= {"n_kv_heads": 8, "axes_dims": [32, 32, 32], "axes_lens": [300, 512, 512]}
_Z_IMAGE = _LUMINA | {"dim": 3840, "cap_feat_dim": 2560, "n_heads": 30, "n_kv_heads": 30, "axes_dims": [32, 48, 48]}
_Z_IMAGE |= {"z_image_modulation": True, "time_scale": 1000.0, "pad_tokens_multiple": 32}
_OF_PIXELS = _Z_IMAGE | {"in_channels": 3, "decoder_hidden_size": 64, "decoder_num_res_blocks": 1}
_SD3 = {"in_channels": 16, "patch_size": 2, "depth": 2, "input_size": None, "adm_in_channels": 2048}
_SD3 |= {"num_patches": 64, "pos_embed_max_size": 8, "pos_embed_scaling_factor": None}
_SD3["context_embedder_config"] = {"target": "torch.nn.Linear", "params": {"in_features": 4096, "out_features": 128}}
_UNET = {"image_size": 32, "in_channels": 4, "out_channels": 4, "use_spatial_transformer": True, "legacy": False}
_UNET |= {"num_res_blocks": [1, 1], "channel_mult": [1, 1], "transformer_depth": [1, 1]}
_UNET |= {"transformer_depth_output": [1] * 4, "transformer_depth_middle": 1}
_MINIMAX = {"hidden_size": 256, "num_layers": 1, "num_attention_heads": 2, "time_embed_hidden_size": 256}
_IMAGE, _CLIP = (16, 4, 4), (16, 1, 4, 4)
_EDIT = {"attention_mask": torch.ones(1, 3, dtype=torch.long), "reference_latents": [seeded(1, *_IMAGE)]}
_LLAMA = {"conditioning_llama3": seeded(1, 2, 3, 4096)}
_LOW_QUALITY = {"lq_latent": seeded(1, 16, 1, 1), "degrade_sigma": torch.zeros(1)}
CASES = {
    "Flux 1": Case("Flux", _FLUX | {"vec_in_dim": 768, "guidance_embed": True}, _IMAGE, 4096, 768),
    "Flux 1, Schnell": Case("FluxSchnell", _FLUX | {"vec_in_dim": 768}, _IMAGE, 4096, 768),
    "LongCat": Case("LongCatImage", _FLUX | {"context_in_dim": 3584}, _IMAGE, 3584, 768),
    "Ovis-Image": Case("FluxSchnell", _FLUX | {"yak_mlp": True, "txt_norm": True}, _IMAGE, 4096, 768),
    "HunyuanVideo": Case("HunyuanVideo", _VIDEO | {"vec_in_dim": 768, "guidance_embed": True}, _CLIP, 4096, 768),
    "HunyuanVideo 1.5": Case("HunyuanVideo", _VIDEO_15, _CLIP, 4096),
    "HunyuanVideo 1.5, MeanFlow": Case("HunyuanVideo", _VIDEO_15 | {"meanflow": True}, _CLIP, 4096),
    "HunyuanImage 2.1": Case("HunyuanImage21", _PICTURE, _IMAGE, 4096),
    "Qwen-Image": Case("QwenImage", _QWEN, _CLIP, 3584),
    "Qwen-Image Layered": Case("QwenImage", _QWEN | {"use_additional_t_cond": True}, _CLIP, 3584),
    "Mage-Flow": Case("MageFlow", _QWEN, (128, 2, 2), 2560),
    "Lens": Case("Lens", _QWEN | {"num_attention_heads": 4}, (128, 2, 2), 4 * 2880),
    "AuraFlow": Case(
        "AuraFlow", {"dim": 384, "global_conddim": 384, "n_layers": 2, "n_double_layers": 1}, (4, 4, 4), 2048
    ),
    "HiDream-I1": Case("HiDream", _HIDREAM, _IMAGE, 4096, 2048, _LLAMA),
    "Cosmos": Case("CosmosT2IPredict2", _COSMOS, _CLIP, 1024, sampled=SIGMA / (1 - SIGMA)),
    "Cosmos 1": Case("CosmosT2V", _COSMOS_1, _CLIP, 1024, sampled=0.002 * (80 / 0.002) ** SIGMA),
    "Kandinsky 5": Case("Kandinsky5", _KANDINSKY, _CLIP, 3584, 768),
    "OmniGen 2": Case("Omnigen2", _OMNIGEN, _IMAGE, 2048, 0, _EDIT),
    "Anima": Case("Anima", _COSMOS, _CLIP, 1024),
    "Ideogram 4": Case("Ideogram4", _QWEN, (128, 2, 2), 53248),
    "Boogu": Case(
        "Boogu", {"num_layers": 2, "num_double_stream_layers": 1, "num_refiner_layers": 1}, _IMAGE, 4096, 0, _EDIT
    ),
    "PiD": Case("PiD", {"patch_depth": 2, "pixel_depth": 1}, (3, 32, 32), 2304, 0, _LOW_QUALITY, prefix="net."),
    "Lumina 2": Case("Lumina2", _LUMINA, _IMAGE, 2304),
    "Z-Image": Case("ZImage", _Z_IMAGE, _IMAGE, 2560),
    "Z-Image in pixel space": Case("ZImagePixelSpace", _OF_PIXELS, (3, 4, 4), 2560),
    "SD3": Case("SD3", _SD3, _IMAGE, 4096, 2048),
    "SD 1": Case("SD15", _UNET, (4, 4, 4), 768, sigma=1 / 3),
    "SD 2": Case("SD20", _UNET, (4, 4, 4), 1024, sigma=1 / 3),
    "SDXL": Case("SDXL", _UNET | {"num_classes": "sequential"}, (4, 4, 4), 2048, 1280, sigma=1 / 3),
    "MiniMax-H3": Case("MiniMaxH3", _MINIMAX, (24, 1, 2, 2), 256),
    "MiniMax-H3, pruned": Case(
        "MiniMaxH3", _MINIMAX | {"adaln_curve_grid": 5, "time_embed_dim": 64}, (24, 1, 2, 2), 256
    ),
}


def weight(name, shape):
    """The same on both sides."""
    noise = seeded(*shape, seed=zlib.crc32(name.encode()))
    return noise / math.sqrt(math.prod(shape[1:])) if len(shape) > 1 else noise / 5 + name.endswith("weight")


def built(case):
    import comfy.ops
    import comfy.supported_models

    kind = getattr(comfy.supported_models, case.config)
    config = kind(kind.unet_config | case.settings)
    config.set_inference_dtype(torch.float32, None)
    config.custom_operations = comfy.ops.disable_weight_init
    return config.get_model({}, device=torch.device("meta"))


def shapes_of(case):
    import comfy.supported_models

    if not hasattr(comfy.supported_models, case.config):
        return None
    return {name: tuple(x.shape) for name, x in built(case).diffusion_model.state_dict().items()}


def inputs_seen(case, embedder, layers):
    """Every linear layer outside our `embedder` gives noise, and so would spoil a vector that it has a part in."""
    model, seen = built(case), {}
    for name, module in model.diffusion_model.named_modules():
        if f"{name}.weight" in layers:
            module.register_forward_pre_hook(lambda _, given, name=name: seen.update({name: given[0].numpy().copy()}))
        if isinstance(module, torch.nn.Linear) and f"{name}.weight" not in embedder:
            module.forward = lambda x, count=module.out_features: seeded(*x.shape[:-1], count)
            continue
        for leaf, x in [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]:
            if x.is_meta or leaf in embedder:
                made = weight(f"{name}.{leaf}".removeprefix("."), x.shape)
                setattr(module, leaf, torch.nn.Parameter(made, False) if isinstance(x, torch.nn.Parameter) else made)
    x, text = seeded(1, *case.latent), seeded(1, 3, case.text)
    given = {"cross_attn": text, "pooled_output": seeded(1, case.pooled) if case.pooled else None, "noise": x}
    given |= {"device": "cpu", "guidance": GUIDANCE, "width": SIZE, "height": SIZE, **(case.conditions or {})}
    conditions = {name: each.cond for name, each in model.extra_conds(**given).items()}
    if "time_text_embed.addition_t_embedding.weight" in embedder:
        conditions["additional_t_cond"] = torch.tensor([1])
    if case.config == "MiniMaxH3":
        conditions["latent_shapes"] = [x.shape, (1, 32, 2, 1)]
        x = seeded(1, 1, x.numel() + 64)
    sigma = torch.tensor([case.sampled or case.sigma])
    if "input_blocks.0.0.weight" in model.diffusion_model.state_dict():
        sigma = model.model_sampling.sigma(999 * sigma)
    steps = torch.tensor([float(sigma), NEXT_SIGMA])
    model.apply_model(x, sigma, transformer_options={"sigmas": sigma, "sample_sigmas": steps}, **conditions)
    return seen


class AtOneStep(Embedder):
    def __init__(self, shapes, case):
        def find(name):
            own = name.removeprefix(case.prefix)
            return storage(weight(own, shapes[own]).numpy()) if own in shapes else None

        super().__init__(find, lambda weight, x: values(weight).reshape(weight.shape) @ x, count=1)
        self.sigma = np.array([case.sigma])

    def uniform(self, low=0, high=1):
        return np.array([low + 0.75 * (high - low)])

    def next_sigma(self):
        return np.array([NEXT_SIGMA])

    def guidance(self):
        return np.array([GUIDANCE])

    def pooled(self, features):
        return seeded(1, features).numpy().T


@pytest.mark.parametrize("title", CASES)
def test_a_curve_is_what_the_layers_get(comfyui, title):
    case = CASES[title]
    if not (shapes := comfyui(shapes_of, case)):
        pytest.skip("this ComfyUI is older than the family")
    with Session() as session:
        draft = inputs.open_input(hollow(under(case.prefix, shapes)), Options.parse({}), session).draft
        groups = list(time_fed_layers(draft))
    assert groups and [each.obstacle for each in groups] == [None] * len(groups)

    def own(weights):
        return [each.name.removeprefix(case.prefix) for each in weights]

    embedder = [name for each in groups for name in own(each.embedder.values())]
    seen = comfyui(inputs_seen, case, embedder, [name for each in groups for name in own(each.weights)])
    for group in groups:
        ours = group.formula(AtOneStep(shapes, case))[:, 0]
        for name in own(group.weights):
            rows = seen[name.removesuffix(".weight")].reshape(-1, len(ours))  # MiniMax's audio has a row of its own
            assert min(relative_rmse(ours, row) for row in rows) < 1e-3, name


def test_every_formula_has_a_case():
    known = {family.name for family in FAMILIES if family.time_fed}
    assert known - {title.split(",")[0] for title in CASES} == set()
