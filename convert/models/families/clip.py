"""CLIP's encoders of text and of images. Their original names are taken to be transformers'."""

from convert.models.anatomy import Anatomy, Census, Expected, Shapes, biased, plain, under
from convert.models.family import Family, Sign, Support
from convert.models.name_table import NameTable, Rename, Split, Transpose, kept, within
from convert.models.usual_names import QKV_PROJ
from convert.models.workflow import Encoder

_LAYER = biased("self_attn.out_proj", "layer_norm1", "layer_norm2", "mlp.fc1", "mlp.fc2", *QKV_PROJ)
_BESIDE_TEXT = ("text_projection", "logit_scale", "logit_bias", "attn_mask")
_EYES = ("vision_model", "visual_projection", "visual")
CLIP_G_WIDTH = 1280
CLIP_WIDTHS = (768, 1024, CLIP_G_WIDTH)


def _clip(found: Census) -> Expected:
    yield from under("text_model.embeddings", *plain("token_embedding", "position_embedding"))
    yield from biased("text_model.final_layer_norm")
    yield from under(found.blocks("text_model.encoder.layers"), *_LAYER)
    if found.shapes.get("text_model.final_layer_norm.weight") == (CLIP_G_WIDTH,):  # its pooled output is used
        yield "text_projection.weight"


def _clip_vision(found: Census) -> Expected:
    yield from under("vision_model.embeddings", "class_embedding", *plain("patch_embedding", "position_embedding"))
    yield from biased("vision_model.pre_layrnorm", "vision_model.post_layernorm") + plain("visual_projection")
    yield from under(found.blocks("vision_model.encoder.layers"), *_LAYER)


_CLIP_LAYER = "text_model.encoder.layers.{}"
_BESIDE_CLIP = kept("text_projection.weight", "text_projection.bias", "logit_scale", "logit_bias", "attn_mask")


def _apart(fused: str) -> list[Split]:
    """Rows that part Q, K and V. `fused` has `{}` for `weight` and `bias`."""
    return [Split(fused.format(leaf), tuple(f"{name}.{leaf}" for name in QKV_PROJ)) for leaf in ("weight", "bias")]


def headless_clip(shapes: Shapes) -> NameTable:
    """transformers 5 leaves out the level `text_model`."""
    modules = ("embeddings", "encoder", "final_layer_norm")
    return NameTable(*(Rename(name, f"text_model.{name}") for name in modules), *kept("text_projection", "logit_scale"))


def open_clip(shapes: Shapes) -> NameTable:
    return NameTable(
        Rename("token_embedding", "text_model.embeddings.token_embedding"),
        Rename("positional_embedding", "text_model.embeddings.position_embedding.weight"),
        Rename("ln_final", "text_model.final_layer_norm"),
        Transpose("text_projection", "text_projection.weight"),
        *within(
            "transformer.resblocks.{}",
            _CLIP_LAYER,
            *_apart("attn.in_proj_{}"),
            Rename("attn.out_proj", "self_attn.out_proj"),
            Rename("ln_1", "layer_norm1"),
            Rename("ln_2", "layer_norm2"),
            Rename("mlp.c_fc", "mlp.fc1"),
            Rename("mlp.c_proj", "mlp.fc2"),
        ),
        *_BESIDE_CLIP,
        # Beside the text encoder in a whole CLIP, and left behind by tools that merge checkpoints.
        *kept("visual", "input_resolution", "context_length", "vocab_size", "transformer.text_model"),
    )


# The projection has two spellings there, of which the usual one is to be written.
TO_OPEN_CLIP = NameTable(*open_clip({}).reversed().rows, Transpose("text_projection.weight", "text_projection"))


def fused_clip(shapes: Shapes) -> NameTable:
    """OpenCLIP's tensors under transformers' names, as stable-diffusion.cpp and our first release write them."""
    return NameTable(
        *within(_CLIP_LAYER, _CLIP_LAYER, *_apart("self_attn.in_proj.{}")),
        Transpose("text_model.text_projection", "text_projection.weight"),
        *kept("text_model", "transformer.text_model"),
        *_BESIDE_CLIP,
    )


_SIZES = {(768, 12), (1024, 23), (1024, 24), (1280, 32)}

OPEN_CLIP = Family(
    "OpenCLIP",
    (Sign("token_embedding.weight", "transformer.resblocks.", translation=open_clip),),
    Anatomy(_clip, "text_model.final_layer_norm.weight", r"text_model\.encoder\.layers\.\d+", _BESIDE_TEXT + _EYES),
    kind="clip",
    sdcpp=Support(sizes=_SIZES),
    comfyui=Support(sizes=_SIZES, reads_untranslated=True),
)
CLIP = OPEN_CLIP.variant(
    "CLIP",
    (
        Sign("text_model.encoder.layers.0.self_attn.in_proj.", translation=fused_clip),
        Sign("text_model.embeddings.token_embedding.weight"),
        Sign("embeddings.token_embedding.weight", "encoder.layers.0.self_attn.", translation=headless_clip),
    ),
    comfyui=Support(sizes=_SIZES),
)
CLIP_VISION = Family(
    "CLIP vision",
    (Sign("vision_model.embeddings.class_embedding"),),
    Anatomy(_clip_vision, "vision_model.post_layernorm.weight", r"vision_model\.encoder\.layers\.\d+"),
    kind="clip_vision",
    sdcpp=Support(sizes={(1280, 32)}),
    comfyui=Support(sizes={(1024, 24), (1280, 32), (1664, 48)}),
)

CLIP_L = Encoder("CLIP-L", "clip_l", "clip_l", 768, (CLIP, OPEN_CLIP))
CLIP_H = Encoder("CLIP-H", "clip_l", "clip_h", 1024, (CLIP, OPEN_CLIP))
CLIP_G = Encoder("CLIP-G", "clip_g", "clip_g", CLIP_G_WIDTH, (CLIP, OPEN_CLIP))
