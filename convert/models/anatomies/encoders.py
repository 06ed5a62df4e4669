"""Text and image encoders, under transformers' names."""

import functools
from collections.abc import Iterator

from convert.models.anatomy import Anatomy, Census, Names, biased, plain, under
from convert.models.parts import TOKENIZERS

_QKV = under("self_attn", "q_proj", "k_proj", "v_proj")
_CLIP_LAYER = biased("self_attn.out_proj", "layer_norm1", "layer_norm2", "mlp.fc1", "mlp.fc2", *_QKV)
_CLIP_G_WIDTH = 1280


def _clip(found: Census) -> Iterator[str]:
    yield from under("text_model.embeddings", *plain("token_embedding", "position_embedding"))
    yield from biased("text_model.final_layer_norm")
    yield from under(found.blocks("text_model.encoder.layers"), *_CLIP_LAYER)
    if found.shapes.get("text_model.final_layer_norm.weight") == (_CLIP_G_WIDTH,):  # its pooled output is used
        yield "text_projection.weight"


def _clip_vision(found: Census) -> Iterator[str]:
    yield from under("vision_model.embeddings", "class_embedding", *plain("patch_embedding", "position_embedding"))
    yield from biased("vision_model.pre_layrnorm", "vision_model.post_layernorm") + plain("visual_projection")
    yield from under(found.blocks("vision_model.encoder.layers"), *_CLIP_LAYER)


def _t5(found: Census) -> Iterator[str]:
    yield from plain("shared", "encoder.final_layer_norm")
    blocks = found.blocks("encoder.block")
    inputs = ("wi",) if found.has("encoder.block.0.layer.1.DenseReluDense.wi.") else ("wi_0", "wi_1")
    layers = under("layer.0.SelfAttention", *"qkvo") + under("layer.1.DenseReluDense", *inputs, "wo")
    yield from under(blocks, *plain(*layers, "layer.0.layer_norm", "layer.1.layer_norm"))
    # T5's blocks share the first one's table; UMT5's each have one.
    first, *others = under(blocks, *plain("layer.0.SelfAttention.relative_attention_bias"))
    yield from (first, *found.all_or_none(*others))


def _language_model(own: Names, found: Census) -> Iterator[str]:
    yield from plain("model.embed_tokens", "model.norm")
    layer = (*_QKV, "self_attn.o_proj", *under("mlp", "gate_proj", "up_proj", "down_proj"))
    yield from under(found.blocks("model.layers"), *plain(*layer, "input_layernorm", "post_attention_layernorm"), *own)


def _language_model_with(*own: str) -> Anatomy:
    extras = ("lm_head", "visual", "vision_model", "vision_tower", "multi_modal_projector", *TOKENIZERS)
    width = "model.layers.0.input_layernorm.weight"
    return Anatomy(functools.partial(_language_model, own), width, r"model\.layers\.\d+", extras)


_QK_NORMS = plain("self_attn.q_norm", "self_attn.k_norm")
_GEMMA_NORMS = plain("pre_feedforward_layernorm", "post_feedforward_layernorm")
_CLIP_EXTRAS = (
    "text_projection",
    "logit_scale",
    "logit_bias",
    "attn_mask",
    "vision_model",
    "visual_projection",
    "visual",
)

CLIP = Anatomy(_clip, "text_model.final_layer_norm.weight", r"text_model\.encoder\.layers\.\d+", _CLIP_EXTRAS)
CLIP_VISION = Anatomy(_clip_vision, "vision_model.post_layernorm.weight", r"vision_model\.encoder\.layers\.\d+")
T5 = Anatomy(_t5, "encoder.final_layer_norm.weight", r"encoder\.block\.\d+", ("decoder", "lm_head", *TOKENIZERS))
LLAMA = _language_model_with()
QWEN2 = _language_model_with(*under(_QKV, "bias"))
QWEN3 = _language_model_with(*_QK_NORMS)
GEMMA2 = _language_model_with(*_GEMMA_NORMS)
GEMMA3 = _language_model_with(*_GEMMA_NORMS, *_QK_NORMS)
