import pytest

from convert.models.anatomy import Census
from convert.models.families import FAMILIES
from convert.models.parts import DIFFUSION
from convert.models.recognise import candidates, recognise
from tests.convert.targets import hollow
from tests.convert.targets.hollow import shapes_of

CROSS = "input_blocks.4.1.transformer_blocks.0.attn2.to_k.weight"
DOUBLE = "double_blocks.0.img_attn.qkv.weight"
ADDED_Q = "transformer_blocks.0.attn.norm_added_q.weight"
IMAGE_MODULATION = "transformer_blocks.0.img_mod.1.weight"
# Names as each family's own checkpoints have them; `:n` gives a weight n columns.
KNOWN = [
    ("SD 1", "sd1", f"{CROSS}:768"),
    ("SD 2", "sd1", f"{CROSS}:1024"),
    ("SDXL", "sdxl", f"{CROSS}:2048 label_emb.0.0.weight"),
    ("SDXL", "sdxl", "down_blocks.0.downsamplers.0.conv.weight add_embedding.linear_1.weight"),
    ("SD3", "sd3", "joint_blocks.0.x_block.attn.qkv.weight"),
    ("Flux 1", "flux", "double_blocks.0.img_attn.proj.weight txt_in.weight:4096"),
    ("Flux 2", "flux", "double_blocks.0.img_attn.proj.weight double_stream_modulation_img.lin.weight"),
    ("Chroma", "flux", "double_blocks.0.img_attn.proj.weight distilled_guidance_layer.in_proj.weight"),
    ("LongCat", "flux", "double_blocks.0.img_attn.proj.weight txt_in.weight:3584"),
    ("Wan", "wan", "blocks.0.cross_attn.norm_k.weight head.modulation"),
    (
        "HunyuanVideo",
        "hyvid",
        "double_blocks.0.img_attn_proj.weight txt_in.individual_token_refiner.blocks.1.self_attn_qkv.weight",
    ),
    ("LTX", "ltxv", "adaln_single.emb.timestep_embedder.linear_2.weight transformer_blocks.27.scale_shift_table"),
    (
        "Qwen-Image",
        "qwen_image",
        "transformer_blocks.0.img_mod.1.weight transformer_blocks.0.attn.norm_added_k.weight img_in.weight:64",
    ),
    ("Mage-Flow", None, "transformer_blocks.0.img_mod.1.weight img_in.weight:128"),
    ("Z-Image", "lumina2", "cap_embedder.0.weight cap_embedder.1.weight:2560 context_refiner.0.attention.qkv.weight"),
    ("AuraFlow", "aura", "double_layers.3.modX.1.weight"),
    (
        "HiDream-I1",
        "hidream",
        "caption_projection.0.linear.weight double_stream_blocks.0.block.ff_i.shared_experts.w3.weight",
    ),
    ("Cosmos", "cosmos", "blocks.0.mlp.layer1.weight blocks.0.adaln_modulation_cross_attn.1.weight"),
    ("ERNIE-Image", None, "layers.0.adaLN_sa_ln.weight"),
    # Those that stable-diffusion.cpp tells each by, among others from its modules or ComfyUI's.
    ("Lens", None, f"{ADDED_Q} transformer_blocks.0.img_mlp.w1.weight {IMAGE_MODULATION} img_in.weight:128"),
    ("Qwen-Image Layered", "qwen_image", f"{ADDED_Q} {IMAGE_MODULATION} time_text_embed.addition_t_embedding.weight"),
    ("Lumina 2", "lumina2", "cap_embedder.0.weight cap_embedder.1.weight:2304 context_refiner.0.attention.qkv.weight"),
    ("Chroma Radiance", "flux", f"{DOUBLE} distilled_guidance_layer.norms.0.scale nerf_final_layer_conv.conv.bias"),
    ("Ovis-Image", "flux", f"{DOUBLE} double_blocks.0.img_mlp.gate_proj.weight txt_in.weight:2048"),
    ("SVD", None, f"{CROSS}:1024 label_emb.0.0.weight input_blocks.8.0.time_mixer.mix_factor"),
    (
        "Anima",
        "cosmos",
        "blocks.0.mlp.layer1.weight blocks.0.adaln_modulation_cross_attn.1.weight "
        "llm_adapter.blocks.0.cross_attn.q_proj.weight",
    ),
    ("Krea2", None, "txtfusion.projector.weight blocks.0.attn.wq.weight first.weight"),
    ("HiDream-O1", None, "x_embedder.proj1.weight language_model.layers.0.self_attn.q_proj.weight"),
    ("MiniMax-H3", None, "video_patch_proj.weight audio_patch_proj.weight blocks.0.attn.qkv_proj.weight"),
    ("Ideogram 4", None, "embed_image_indicator.weight layers.0.attention.qkv.weight"),
    ("PiD", None, "net.lq_proj.latent_proj.0.weight net.patch_blocks.0.attn.qkv_x.weight"),
    ("MiniT2I", None, "net.img_embedder.proj1.weight net.double_blocks.0.img_qkv.weight"),
    ("LingBot-Video", None, "patch_embedder.weight blocks.0.attn.norm_k.weight blocks.0.scale_shift_table"),
    (
        "SeFi",
        None,
        f"{DOUBLE} double_stream_modulation_img.lin.weight dual_time_embed.semantic_embedder.linear_1.weight",
    ),
    (
        "Boogu",
        None,
        "double_stream_layers.0.img_instruct_attn.processor.img_to_q.weight context_refiner.0.attn.to_q.weight "
        "time_caption_embed.caption_embedder.0.weight",
    ),
    ("LTX-2", "ltxv", "adaln_single.emb.timestep_embedder.linear_1.bias audio_adaln_single.linear.weight"),
    ("Wan Animate", "wan", "blocks.0.cross_attn.norm_k.weight face_adapter.fuser_blocks.0.k_norm.weight"),
    ("Wan S2V", "wan", "blocks.0.cross_attn.norm_k.weight casual_audio_encoder.encoder.final_linear.weight"),
]
COMPONENTS = [
    ("vae", "encoder.conv_in.weight decoder.conv_in.weight"),
    ("clip_l", "text_model.embeddings.token_embedding.weight:768"),
    ("clip_g", "token_embedding.weight:1280 transformer.resblocks.0.ln_1.weight"),
    ("t5xxl", "encoder.block.0.layer.0.SelfAttention.q.weight shared.weight"),
    ("controlnet", f"control_model.input_hint_block.0.weight control_model.{CROSS}"),
    ("lora", "lora_unet_a.lora_up.weight lora_unet_a.lora_down.weight lora_unet_a.alpha"),
    ("lora", "transformer.double_blocks.0.a.lora_A.weight transformer.double_blocks.0.a.lora_B.weight"),
    ("upscaler", "conv_first.weight body.0.rdb1.conv1.weight"),
    ("embedding", "emb_params:768"),
    ("embedding", "clip_l:768 clip_g:1280"),
    ("llama.cpp", "token_embd.weight blk.0.attn_q.weight"),
]


def recognised(names, prefix=""):
    pairs = (name.partition(":") for name in names.split())
    return recognised_alone({prefix + name: (2, int(columns or 2)) for name, _, columns in pairs})


def recognised_alone(shapes):
    """Families have no order, so of two that claim one model, one must say that it is `instead_of` the other."""
    assert len(claims := candidates(Census(shapes))) <= 1, list(map(str, claims))
    return recognise(shapes)


@pytest.mark.parametrize("prefix", ["", "model.diffusion_model.", "net.", "module."])
@pytest.mark.parametrize(("name", "label", "names"), KNOWN)
def test_diffusion_models(name, label, names, prefix):
    model = recognised(names, prefix)
    assert (model.family.name, model.family.label, model.kind, model.prefix) == (name, label, DIFFUSION, prefix)


@pytest.mark.parametrize(("kind", "names"), COMPONENTS)
def test_components(kind, names):
    assert recognised(names).kind == kind


@pytest.mark.parametrize(
    "names",
    ["conv1.weight layer1.0.conv1.weight", "h.0.attn.c_attn.weight wte.weight", "blocks.0.attn.qkv.weight pos_embed"],
)
def test_other_models_are_left_alone(names):
    assert recognised(names) is None


@pytest.mark.parametrize("name", ["UNet2DModel", "UNet3DConditionModel", "UNetSpatioTemporalConditionModel"])
def test_other_unets_are_not_stable_diffusion(name):
    assert recognise(shapes_of("diffusers", name, layers_per_block=1)) is None


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)
def test_no_sign_is_hidden_by_another(family):
    for sign in family.signs:
        wide = "{}:{}".format(*sign.input_size) if sign.input_size else ""
        model = recognised(" ".join([*sign.starts, wide]))
        assert (model.family, model.translation) == (family, sign.translation)


@pytest.mark.parametrize("family", [each for each in FAMILIES if each.anatomy], ids=lambda family: family.name)
def test_no_other_family_claims_a_whole_anatomy(family):
    for sign in (sign for sign in family.signs if not sign.translation):
        shapes = dict.fromkeys(sign.starts, (2, 2))
        shapes |= dict.fromkeys(family.anatomy.expected(Census(shapes)), (2, 2))
        shapes |= {sign.input_size.ending: (2, sign.input_size.size)} if sign.input_size else {}
        assert recognised_alone(shapes).family.anatomy is family.anatomy


@pytest.mark.parametrize("name", [name for name, value in vars(hollow).items() if hasattr(value, "cache_info")])
def test_one_family_claims_each_of_the_libraries_models(name):
    assert recognised_alone(getattr(hollow, name)())
