"""From other spellings of a text encoder's names to transformers'."""

from collections.abc import Mapping

from convert.models.name_table import NameTable, Rename, Split, Transpose, kept, within
from convert.models.parts import TOKENIZERS
from readers.tensors.tensor import Shape

_QKV = ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")
_CLIP_LAYER = "text_model.encoder.layers.{}"
_BESIDE_CLIP = kept("text_projection.weight", "text_projection.bias", "logit_scale", "logit_bias", "attn_mask")


def _apart(fused: str) -> list[Split]:
    """`fused` has `{}` for `weight` and `bias`."""
    return [Split(fused.format(leaf), tuple(f"{name}.{leaf}" for name in _QKV)) for leaf in ("weight", "bias")]


def headless_clip(shapes: Mapping[str, Shape]) -> NameTable:
    """transformers 5 leaves out the level `text_model`."""
    modules = ("embeddings", "encoder", "final_layer_norm")
    return NameTable(*(Rename(name, f"text_model.{name}") for name in modules), *kept("text_projection", "logit_scale"))


def open_clip(shapes: Mapping[str, Shape]) -> NameTable:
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


def fused_clip(shapes: Mapping[str, Shape]) -> NameTable:
    """OpenCLIP's tensors under transformers' names, as stable-diffusion.cpp and our first release write them."""
    return NameTable(
        *within(_CLIP_LAYER, _CLIP_LAYER, *_apart("self_attn.in_proj.{}")),
        Transpose("text_model.text_projection", "text_projection.weight"),
        *kept("text_model", "transformer.text_model"),
        *_BESIDE_CLIP,
    )


def wan_t5(shapes: Mapping[str, Shape]) -> NameTable:
    return NameTable(
        Rename("token_embedding", "shared"),
        Rename("norm", "encoder.final_layer_norm"),
        *within(
            "blocks.{}",
            "encoder.block.{}.layer",
            Rename("norm1", "0.layer_norm"),
            Rename("attn", "0.SelfAttention"),
            Rename("pos_embedding.embedding", "0.SelfAttention.relative_attention_bias"),
            Rename("norm2", "1.layer_norm"),
            Rename("ffn.gate.0", "1.DenseReluDense.wi_0"),
            Rename("ffn.fc1", "1.DenseReluDense.wi_1"),
            Rename("ffn.fc2", "1.DenseReluDense.wo"),
        ),
        *kept(*TOKENIZERS),
    )


# Where transformers has a language model's layers: without a head, and inside a model that also sees.
OTHER_HOMES = ("", "model.language_model.", "language_model.", "language_model.model.")


def language_model(shapes: Mapping[str, Shape]) -> NameTable:
    # ComfyUI knows Qwen3-VL by its eyes being under `model`, and wants all others' at the top.
    eyes = "model.visual" if any("visual.deepstack_merger_list." in name for name in shapes) else "visual"
    is_gemma = any(".post_feedforward_layernorm." in name for name in shapes)
    tower = "vision_model" if is_gemma else "vision_tower"
    return NameTable(
        *(Rename(home + name, f"model.{name}") for home in OTHER_HOMES for name in ("embed_tokens", "layers", "norm")),
        *(Rename(f"{home}lm_head", "lm_head") for home in ("", "language_model.")),
        *(
            row
            for home in ("", "model.")
            for row in (
                Rename(f"{home}visual", eyes),
                Rename(f"{home}vision_tower", tower),
                Rename(f"{home}vision_tower.vision_model", "vision_model"),
                Rename(f"{home}multi_modal_projector", "multi_modal_projector"),
            )
        ),
        *kept(*TOKENIZERS),
    )


# llama.cpp's names.
LLAMA_CPP_T5 = NameTable(
    Rename("token_embd", "shared"),
    Rename("enc.output_norm", "encoder.final_layer_norm"),
    *within(
        "enc.blk.{}",
        "encoder.block.{}.layer",
        Rename("attn_q", "0.SelfAttention.q"),
        Rename("attn_k", "0.SelfAttention.k"),
        Rename("attn_v", "0.SelfAttention.v"),
        Rename("attn_norm", "0.layer_norm"),
        Rename("attn_rel_b", "0.SelfAttention.relative_attention_bias"),
        Rename("ffn_norm", "1.layer_norm"),
        Rename("attn_o", "0.SelfAttention.o"),
        Rename("ffn_gate", "1.DenseReluDense.wi_0"),
        Rename("ffn_up", "1.DenseReluDense.wi_1"),
        Rename("ffn_down", "1.DenseReluDense.wo"),
    ),
)
LLAMA_CPP_LLM = NameTable(
    Rename("token_embd", "model.embed_tokens"),
    Rename("output_norm", "model.norm"),
    Rename("output", "lm_head"),
    *within(
        "blk.{}",
        "model.layers.{}",
        Rename("attn_q", "self_attn.q_proj"),
        Rename("attn_k", "self_attn.k_proj"),
        Rename("attn_v", "self_attn.v_proj"),
        Rename("attn_q_norm", "self_attn.q_norm"),
        Rename("attn_k_norm", "self_attn.k_norm"),
        Rename("attn_norm", "input_layernorm"),
        Rename("ffn_norm", "post_attention_layernorm"),
        Rename("attn_output", "self_attn.o_proj"),
        Rename("ffn_gate", "mlp.gate_proj"),
        Rename("ffn_up", "mlp.up_proj"),
        Rename("ffn_down", "mlp.down_proj"),
    ),
)
LLAMA_CPP_GEMMA = NameTable(
    *LLAMA_CPP_LLM.rows,
    *within(
        "blk.{}",
        "model.layers.{}",
        Rename("post_attention_norm", "post_attention_layernorm"),
        Rename("ffn_norm", "pre_feedforward_layernorm"),
        Rename("post_ffw_norm", "post_feedforward_layernorm"),
    ),
)
