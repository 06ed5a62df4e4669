"""Wan 2.1 and 2.2: from text, from images, VACE, Animate and S2V."""

from collections.abc import Callable, Iterator

from convert.models.anatomy import Anatomy, Census, Expected, Shapes, biased, plain, under
from convert.models.configuration import Configuration
from convert.models.families.t5 import UMT5, UMT5_XXL
from convert.models.family import Family, Flag, InputSize, Loras, LoraSign, Sign, Support, takes
from convert.models.memory import MemoryUse
from convert.models.name_table import Fuse, NameTable, Rename, Reshape, Row, kept, within
from convert.models.usual_names import embedder, feed_forward
from convert.models.workflow import WAN_2_1_VAE, Vae, Workflow

_WAN_BLOCK = (
    *under(("self_attn", "cross_attn"), *biased("q", "k", "v", "o"), *plain("norm_q", "norm_k")),
    *biased("norm3", "ffn.0", "ffn.2"),
    "modulation",
)


def _wan(found: Census) -> Expected:
    yield from biased("patch_embedding", *under(("text_embedding", "time_embedding"), "0", "2"), "time_projection.1")
    yield from (*biased("head.head"), "head.modulation")
    blocks = found.blocks("blocks")
    yield from under(blocks, *_WAN_BLOCK)
    image_keys = under(blocks, *under("cross_attn", *biased("k_img", "v_img"), *plain("norm_k_img")))
    yield from found.all_or_none(*under("img_emb.proj", *biased("0", "1", "3", "4")), *image_keys)
    control = under(found.blocks("vace_blocks"), *_WAN_BLOCK, *biased("after_proj"))
    yield from found.all_or_none(*biased("vace_patch_embedding", "vace_blocks.0.before_proj"), *control)
    yield from found.all_or_none(*biased("ref_conv"))


def _camera(found: Census) -> Expected:
    yield from _wan(found)
    yield from under("control_adapter", *biased("conv", "residual_blocks.0.conv1", "residual_blocks.0.conv2"))


def _humo(found: Census) -> Expected:
    yield from _wan(found)
    yield from biased(*(f"audio_proj.audio_proj_glob_{layer}.layer" for layer in ("1", "2", "3", "norm")))
    attention = under("audio_cross_attn", *biased("q", "k", "v", "o"), *plain("norm_q", "norm_k"))
    yield from under(found.blocks("blocks"), *under("audio_cross_attn_wrapper", *attention, *biased("norm1_audio")))


def _scail(found: Census) -> Expected:
    yield from (*_wan(found), *biased("patch_embedding_pose"))
    yield from found.all_or_none(*biased("patch_embedding_mask"))  # SCAIL 2's


def _anatomy(*extras: str, expected: Callable[[Census], Expected] = _wan) -> Anatomy:
    return Anatomy(expected, "patch_embedding.bias", r"blocks\.\d+", extras)


_ATTENTION = (
    Rename("to_q", "q"),
    Rename("to_k", "k"),
    Rename("to_v", "v"),
    Rename("to_out.0", "o"),
    *kept("norm_q", "norm_k"),
)
_FROM_THE_IMAGE = Rename("add_k_proj", "k_img"), Rename("add_v_proj", "v_img"), Rename("norm_added_k", "norm_k_img")
_BLOCK = (
    Rename("scale_shift_table", "modulation"),
    *within("attn1", "self_attn", *_ATTENTION),
    *within("attn2", "cross_attn", *_ATTENTION, *_FROM_THE_IMAGE),
    Rename("norm2", "norm3"),  # the one norm that has weights
    *feed_forward("ffn", "ffn"),
)
_IMAGE_EMBEDDER = (
    Rename("norm1", "proj.0"),
    *feed_forward("ff", "proj", "1", "3"),
    Rename("norm2", "proj.4"),
    Rename("pos_embed", "emb_pos"),
)
_MOTION_BLOCKS = 7


def _activated(old: str, new: str, convolution: int) -> tuple[Row, Row]:
    """A convolution and its activation, whose bias the original holds ready to add to an image."""
    bias = Reshape(f"{old}.act_fn.bias", f"{new}.{convolution + 1}.bias", (-1,), (1, -1, 1, 1))
    return Rename(f"{old}.weight", f"{new}.{convolution}.weight"), bias


def _motion_encoder() -> Iterator[Row]:
    yield from _activated("conv_in", "enc.net_app.convs.0", 0)
    for block in range(_MOTION_BLOCKS):
        layers = *_activated("conv1", "conv1", 0), *_activated("conv2", "conv2", 1), Rename("conv_skip", "skip.1")
        yield from within(f"res_blocks.{block}", f"enc.net_app.convs.{block + 1}", *layers)
    yield Rename("conv_out", f"enc.net_app.convs.{_MOTION_BLOCKS + 1}")
    yield Rename("motion_network", "enc.fc")
    yield Rename("motion_synthesis_weight", "dec.direction.weight")


_ANIMATE = (
    *kept("pose_patch_embedding", "face_encoder.padding_tokens", "face_encoder.out_proj"),
    *(Rename(f"face_encoder.{name}", f"face_encoder.{name}.conv") for name in ("conv1_local", "conv2", "conv3")),
    *within("motion_encoder", "motion_encoder", *_motion_encoder()),
    *within(
        "face_adapter.{}",
        "face_adapter.fuser_blocks.{}",
        Rename("to_q", "linear1_q"),
        Fuse(("to_k", "to_v"), "linear1_kv"),
        Rename("to_out", "linear2"),
        Rename("norm_q", "q_norm"),
        Rename("norm_k", "k_norm"),
    ),
)


def _table(shapes: Shapes) -> NameTable:
    vace_ends = Rename("proj_in", "before_proj"), Rename("proj_out", "after_proj")
    return NameTable(
        *kept("patch_embedding", "vace_patch_embedding"),
        *embedder("condition_embedder.time_embedder", "time_embedding"),
        *embedder("condition_embedder.text_embedder", "text_embedding"),
        Rename("condition_embedder.time_proj", "time_projection.1"),
        *within("condition_embedder.image_embedder", "img_emb", *_IMAGE_EMBEDDER),
        *within("blocks.{}", "blocks.{}", *_BLOCK),
        *within("vace_blocks.{}", "vace_blocks.{}", *_BLOCK, *vace_ends),
        *_ANIMATE,
        Rename("scale_shift_table", "head.modulation"),
        Rename("proj_out", "head.head"),
    )


def _channels(found: Census) -> str | None:
    """stable-diffusion.cpp has a few whole models written into it. Fun Control and its like have more inputs."""
    (width,) = found.shapes.get("patch_embedding.bias", ())[:1] or (0,)
    without_images = {3072: (48,), 5120: (16, 36)}.get(width, (16,))
    return takes("patch_embedding.weight", *((36,) if found.has("img_emb.") else without_images))(found)


def _channels_with_images(found: Census) -> str | None:
    """ComfyUI tells VACE by its modules, and the others by their inputs."""
    is_by_inputs = found.has("img_emb.") and not found.has("vace_")
    return takes("patch_embedding.weight", 36, 48)(found) if is_by_inputs else None


def _camera_channels(found: Census) -> str | None:
    return takes("patch_embedding.weight", 32 if found.has("img_emb.") else 36)(found)


def _pose_channels(found: Census) -> str | None:
    return takes("patch_embedding_pose.weight", *found.columns("patch_embedding.", "weight"))(found)


def _no_reference(found: Census) -> str | None:
    return "it would skip ref_conv, which takes the reference picture" if found.has("ref_conv.") else None


def _since(*version: int) -> tuple[Workflow, ...]:
    return (Workflow("wan", (UMT5_XXL,), WAN_2_1_VAE, version),)


_KEY_NORM = "blocks.0.cross_attn.norm_k.weight"
_LORA_SIGN = LoraSign(r"^(vace_)?blocks_\d+_((self|cross)_attn_[qkvo]|attn[12]_to_\w+)$")
_LIGHTX2V = ((r"(\.modulation)?\.diff_m\Z", ".modulation.diff"),)

WAN = Family(
    "Wan",
    (
        Sign(_KEY_NORM),
        Sign("blocks.0.self_attn.norm_q.weight", "text_embedding.2.weight", "head.modulation"),
        Sign(
            "blocks.0.attn2.norm_k.weight", "condition_embedder.text_embedder.", "scale_shift_table", translation=_table
        ),
    ),
    _anatomy(),
    memory=(
        MemoryUse(factor=1, at_width=2222, pixels=(1280, 704), frames=49, pixel_stride=16, only_width=3072),
        MemoryUse(factor=1, at_width=2222, pixels=(832, 480), frames=81),
    ),
    loras=Loras((_LORA_SIGN,), "WanTransformer3DModel", _table, other_keys=_LIGHTX2V),
    label="wan",
    workflows=(
        Workflow("wan", (UMT5_XXL,), Vae("Wan 2.2's VAE", 48), (0, 3, 47), InputSize("head.head.weight", 3072)),
        Workflow("wan", (UMT5_XXL,), WAN_2_1_VAE),
    ),
    configuration=Configuration({"attention_head_dim": 128, "patch_size": [1, 2, 2], "eps": 1e-6}),
    sdcpp=Support(sizes={(1536, 30), (3072, 30), (5120, 40)}, limits=(_channels, _no_reference)),
    comfyui=Support(head_width=128, limits=(_channels_with_images,)),
    needs=("vae", "t5xxl"),
    latent_channels=(16, 48),
    encoders=(UMT5,),
    flags=(
        Flag("--clip_vision CLIP_VISION -i IMAGE", Sign("img_emb.")),
        Flag("--end-img LAST_IMAGE", Sign("img_emb.emb_pos")),
        # Wan 2.2's pair of models. For text to video, nothing tells them from Wan 2.1.
        Flag(
            "--high-noise-diffusion-model HIGH_NOISE_MODEL -i IMAGE",
            Sign(without=("img_emb.",), input_size=InputSize("patch_embedding.weight", 36)),
        ),
    ),
    unquantized=(
        *("modulation.", "time_projection.", "img_emb.", "^head.", "cond_encoder.", "frame_packer."),
        *("audio_injector.", "casual_audio_encoder.", "trainable_cond_mask."),
    ),
    f32=(
        *(".modulation", "img_emb.emb_pos", "padding_tokens", "trainable_cond_mask", "motion_encoder."),
        *("casual_audio_encoder.weights", "casual_audio_encoder.encoder.conv"),
    ),
    is_video=True,
)
S2V = WAN.variant(
    "Wan S2V",
    (Sign(_KEY_NORM, "casual_audio_encoder."),),
    workflows=_since(0, 3, 54),
    anatomy=_anatomy("casual_audio_encoder", "audio_injector", "cond_encoder", "frame_packer", "trainable_cond_mask"),
    sdcpp=Support(refusal="it has Wan without this variant's modules"),
    comfyui=Support(head_width=128),
)
ANIMATE = S2V.variant(
    "Wan Animate",
    (Sign(_KEY_NORM, "face_adapter."),),
    workflows=_since(0, 3, 60),
    anatomy=_anatomy("face_adapter", "face_encoder", "motion_encoder", "pose_patch_embedding"),
)
CAMERA = S2V.variant(
    "Wan Fun Camera",
    (Sign(_KEY_NORM, "control_adapter."),),
    workflows=_since(0, 3, 51),
    anatomy=_anatomy(expected=_camera),
    comfyui=Support(head_width=128, limits=(_camera_channels,)),
)
HUMO = S2V.variant(
    "Wan HuMo",
    (Sign(_KEY_NORM, "audio_proj.audio_proj_glob_1."),),
    workflows=_since(0, 3, 60),
    anatomy=_anatomy(expected=_humo),
)
SCAIL = S2V.variant(
    "Wan SCAIL",
    (Sign(_KEY_NORM, "patch_embedding_pose."),),
    workflows=(_since(0, 25, 0)[0]._replace(when=InputSize("patch_embedding_mask.weight", 28)), *_since(0, 16, 0)),
    anatomy=_anatomy(expected=_scail),
    comfyui=Support(head_width=128, limits=(_pose_channels,)),
)
