"""Transformers for pictures, other than Flux's kin."""

from collections.abc import Iterator

from convert.models.anatomy import Anatomy, Census, Names, biased, plain, under

_TWO_LAYERS = ("linear_1", "linear_2")
_SWIGLU = ("w1", "w2", "w3")
_QKV = ("to_q", "to_k", "to_v")
_TIMESTEP = biased("t_embedder.mlp.0", "t_embedder.mlp.2")
_LAST = biased("final_layer.linear", "final_layer.adaLN_modulation.1")
_SANDWICH = plain("attention_norm1", "attention_norm2", "ffn_norm1", "ffn_norm2", *under("feed_forward", *_SWIGLU))
_LAYER = r"layers\.\d+"
_TRANSFORMER_BLOCK = r"transformer_blocks\.\d+"


def _sd3(found: Census) -> Iterator[str]:
    yield from ("pos_embed", *_TIMESTEP, *_LAST)
    yield from biased("x_embedder.proj", "y_embedder.mlp.0", "y_embedder.mlp.2", "context_embedder")
    blocks, streams = found.blocks("joint_blocks"), ("x_block", "context_block")
    yield from under(blocks, *under(streams, *biased("attn.qkv", "adaLN_modulation.1")))
    # Nothing reads the context after the last block.
    outputs = under(blocks, "x_block") + under(blocks[:-1], "context_block")
    yield from under(outputs, *biased("attn.proj", "mlp.fc1", "mlp.fc2"))
    yield from found.all_or_none(*under(blocks, *under(streams, *plain("attn.ln_q", "attn.ln_k"))))
    yield from under(found.modules(r"joint_blocks\.\d+\.x_block\.attn2"), *biased("qkv", "proj"))


def _qwen_like(found: Census, projections: Names, mlp: Names) -> Iterator[str]:
    yield from biased("img_in", "txt_in", "norm_out.linear", "proj_out")
    yield from under("time_text_embed.timestep_embedder", *biased(*_TWO_LAYERS))
    attention = biased(*projections, "to_out.0", "to_add_out") + plain(
        "norm_q", "norm_k", "norm_added_q", "norm_added_k"
    )
    block = under("attn", *attention) + under(("img_mlp", "txt_mlp"), *mlp) + biased("img_mod.1", "txt_mod.1")
    yield from under(found.blocks("transformer_blocks"), *block)


def _qwen(found: Census) -> Iterator[str]:
    yield from plain("txt_norm")
    yield from _qwen_like(found, (*_QKV, "add_q_proj", "add_k_proj", "add_v_proj"), biased("net.0.proj", "net.2"))


def _lens(found: Census) -> Iterator[str]:
    yield from found.all_or_none("txt_norm.weight") or plain(*found.blocks("txt_norm"))
    yield from _qwen_like(found, ("img_qkv", "txt_qkv"), plain(*_SWIGLU))
    yield from under(found.blocks("transformer_blocks"), *plain("img_norm1", "img_norm2", "txt_norm1", "txt_norm2"))


def _next_dit(found: Census, modulation: str) -> Iterator[str]:
    yield from (*biased("x_embedder", "cap_embedder.1"), *plain("cap_embedder.0"), *_TIMESTEP, *_LAST)
    block = _SANDWICH + under("attention", *plain("qkv", "out", "q_norm", "k_norm"))
    yield from under(found.blocks("context_refiner"), *block)
    yield from under(found.blocks("noise_refiner") + found.blocks("layers"), *block, *biased(modulation))


def _lumina(found: Census) -> Iterator[str]:
    return _next_dit(found, "adaLN_modulation.1")


def _z_image(found: Census) -> Iterator[str]:
    yield from ("x_pad_token", "cap_pad_token")
    yield from _next_dit(found, "adaLN_modulation.0")


def _aura(found: Census) -> Iterator[str]:
    yield from ("positional_encoding", "register_tokens", *_TIMESTEP, *biased("init_x_linear"))
    yield from plain("cond_seq_linear", "final_linear", "modF.1")
    mlp = ("c_fc1", "c_fc2", "c_proj")
    first, second = ([f"attn.w{stream}{letter}" for letter in "qkvo"] for stream in (1, 2))
    double = plain(*first, *second, *under(("mlpC", "mlpX"), *mlp), "modC.1", "modX.1")
    yield from under(found.blocks("double_layers"), *double)
    yield from under(found.blocks("single_layers"), *plain(*first, *under("mlp", *mlp), "modCX.1"))


def _hidream(found: Census) -> Iterator[str]:
    yield from under(("t_embedder.timestep_embedder", "p_embedder.pooled_embedder"), *biased(*_TWO_LAYERS))
    yield from biased("x_embedder.proj") + _LAST
    double, single = found.blocks("double_stream_blocks"), found.blocks("single_stream_blocks")
    yield from under(found.blocks("caption_projection", len(double + single) + 1), *plain("linear"))
    projections, norms = under("attn1", *_QKV, "to_out"), under("attn1", "q_rms_norm", "k_rms_norm")
    for block in under(double + single, "block"):
        yield from under(block, *biased(*projections, "adaLN_modulation.1"), *plain(*norms, "ff_i.gate"))
        yield from under([f"{block}.ff_i.shared_experts", *found.blocks(f"{block}.ff_i.experts")], *plain(*_SWIGLU))
    text = biased(*(f"{name}_t" for name in projections)) + plain(*(f"{name}_t" for name in norms))
    yield from under(under(double, "block"), *text, *under("ff_t", *plain(*_SWIGLU)))


def _hidream_o1(found: Census) -> Iterator[str]:
    yield from biased("t_embedder1.mlp.0", "t_embedder1.mlp.2", "x_embedder.proj2", "final_layer2.linear")
    yield from plain("x_embedder.proj1", "language_model.embed_tokens", "language_model.norm", "visual.pos_embed")
    attention = under("self_attn", "q_proj", "k_proj", "v_proj", "o_proj", "q_norm", "k_norm")
    layer = plain(*attention, *under("mlp", "gate_proj", "up_proj", "down_proj"))
    yield from under(
        found.blocks("language_model.layers"), *layer, *plain("input_layernorm", "post_attention_layernorm")
    )
    yield from under("visual", *biased("patch_embed.proj", *under("merger", "norm", "linear_fc1", "linear_fc2")))
    block = biased("norm1", "norm2", "attn.qkv", "attn.proj", "mlp.linear_fc1", "mlp.linear_fc2")
    yield from under(found.blocks("visual.blocks"), *block)


def _ernie(found: Census) -> Iterator[str]:
    yield from biased("x_embedder.proj", *under("time_embedding", *_TWO_LAYERS), "adaLN_modulation.1")
    yield from biased("final_norm.linear", "final_linear") + plain("text_proj")
    attention = under("self_attention", *_QKV, "to_out.0", "norm_q", "norm_k")
    layer = plain(*attention, *under("mlp", "gate_proj", "up_proj", "linear_fc2"), "adaLN_sa_ln", "adaLN_mlp_ln")
    yield from under(found.blocks("layers"), *layer)


def _krea(found: Census) -> Iterator[str]:
    yield from biased("first", "tmlp.0", "tmlp.2", "txtmlp.1", "txtmlp.3", "tproj.1", "last.linear")
    yield from ("txtfusion.projector.weight", "txtmlp.0.scale", "last.norm.scale", "last.modulation.lin")
    norms = under(("prenorm", "postnorm", "attn.qknorm.qnorm", "attn.qknorm.knorm"), "scale")
    block = norms + plain(*under("attn", "wq", "wk", "wv", "wo", "gate"), *under("mlp", "gate", "up", "down"))
    yield from under(
        found.blocks("txtfusion.layerwise_blocks", 2) + found.blocks("txtfusion.refiner_blocks", 2), *block
    )
    yield from under(found.blocks("blocks"), *block, "mod.lin")


def _ideogram(found: Census) -> Iterator[str]:
    yield from biased("input_proj", "llm_cond_proj", "t_embedding.mlp_in", "t_embedding.mlp_out", "adaln_proj")
    yield from plain("llm_cond_norm", "embed_image_indicator")
    yield from biased("final_layer.linear", "final_layer.adaln_modulation")
    attention = under("attention", *plain("qkv", "o", "norm_q", "norm_k"))
    yield from under(found.blocks("layers"), *attention, *_SANDWICH, *biased("adaln_modulation"))


def _boogu(found: Census) -> Iterator[str]:
    yield from biased("x_embedder", "ref_image_patch_embedder", *under("norm_out", *_TWO_LAYERS))
    embedders = biased(*under("timestep_embedder", *_TWO_LAYERS), "caption_embedder.1") + plain("caption_embedder.0")
    yield from ("image_index_embedding", *under("time_caption_embed", *embedders))
    attention, feed_forward = plain(*_QKV, "to_out.0", "norm_q", "norm_k"), plain(*_TWO_LAYERS, "linear_3")
    modulation = biased("linear") + plain("norm")
    block = under("attn", *attention) + under("feed_forward", *feed_forward) + plain("norm2", "ffn_norm1", "ffn_norm2")
    yield from under(found.blocks("context_refiner"), *block, *plain("norm1"))
    for stack in ("noise_refiner", "ref_image_refiner", "single_stream_layers"):
        yield from under(found.blocks(stack), *block, *under("norm1", *modulation))
    joint = (f"processor.{stream}_{layer}" for stream in ("img", "instruct") for layer in (*_QKV, "out"))
    yield from under(
        found.blocks("double_stream_layers"),
        *under("img_instruct_attn", *plain(*joint, "to_out.0", "norm_q", "norm_k")),
        *under("img_self_attn", *attention),
        *under(("img_feed_forward", "instruct_feed_forward"), *feed_forward),
        *under(("img_norm1", "img_norm2", "img_norm3", "instruct_norm1", "instruct_norm2"), *modulation),
        *plain("img_attn_norm", "img_self_attn_norm", "img_ffn_norm1", "img_ffn_norm2"),
        *plain("instruct_attn_norm", "instruct_ffn_norm1", "instruct_ffn_norm2"),
    )


def _pid(found: Census) -> Iterator[str]:
    ends = biased("pixel_embedder.proj", "s_embedder.proj", "y_embedder.proj", "final_layer.linear")
    yield from under("net", *ends, *_TIMESTEP, *plain("y_embedder.norm", "final_layer.norm"), "y_pos_embedding")
    yield from biased(
        "net.lq_proj.latent_proj.0", "net.lq_proj.latent_proj.2", *found.blocks("net.lq_proj.output_heads")
    )
    yield from under(found.modules(r"net\.lq_proj\.latent_proj\.\d+\.block"), *biased("0", "2", "3", "5"))
    yield from under(found.blocks("net.lq_proj.gate_modules"), "log_alpha", *biased("content_proj"))
    for side, stream in (("x", "img"), ("y", "txt")):
        attention = (f"attn.{layer}_{side}" for layer in ("qkv", "q_norm", "k_norm"))
        block = plain(*attention, f"norm_{side}1", f"norm_{side}2", *under(f"mlp_{side}", *_SWIGLU))
        block += biased(f"attn.proj_{side}", f"adaLN_modulation_{stream}.0")
        yield from under(found.blocks("net.patch_blocks"), *block)
    block = biased("compress_to_attn", "expand_from_attn", "attn.proj", "mlp.fc1", "mlp.fc2")
    block += plain("norm1", "norm2", "attn.qkv", "attn.q_norm", "attn.k_norm")
    yield from under(found.blocks("net.pixel_blocks"), *block)


def _minit2i(found: Census) -> Iterator[str]:
    ends = plain(
        "img_embedder.proj1", "img_embedder.proj2", "txt_embedder", "pooled_embedder", "final_layer.norm_final"
    )
    yield from under("net", *ends, *biased("final_layer.linear"), *_TIMESTEP, "mask_token")
    stream = plain("norm1", "norm2", *under("mlp", *_SWIGLU)) + biased("qkv", "attn_proj")
    norms = plain("q_norm", "k_norm")
    yield from under(found.blocks("net.txt_preamble_blocks"), *stream, *norms)
    both = (f"{side}_{name}" for side in ("img", "txt") for name in stream)
    yield from under(found.blocks("net.double_blocks"), *both, *norms)


SD3 = Anatomy(_sd3, "x_embedder.proj.bias", r"joint_blocks\.\d+")
QWEN_IMAGE = Anatomy(_qwen, "img_in.bias", _TRANSFORMER_BLOCK, ("__index_timestep_zero__",))
LENS = Anatomy(_lens, "img_in.bias", _TRANSFORMER_BLOCK)
LUMINA = Anatomy(_lumina, "x_embedder.bias", _LAYER, ("norm_final",))
Z_IMAGE = Anatomy(_z_image, "x_embedder.bias", _LAYER, ("norm_final",))
AURAFLOW = Anatomy(_aura, "init_x_linear.bias", r"double_layers\.\d+")
HIDREAM = Anatomy(_hidream, "x_embedder.proj.bias", r"(double|single)_stream_blocks\.\d+")
HIDREAM_O1 = Anatomy(_hidream_o1, "language_model.norm.weight", r"language_model\.layers\.\d+", ("lm_head",))
ERNIE = Anatomy(_ernie, "x_embedder.proj.bias", _LAYER)
KREA = Anatomy(_krea, "first.bias", r"blocks\.\d+")
IDEOGRAM = Anatomy(_ideogram, "input_proj.bias", _LAYER)
BOOGU = Anatomy(_boogu, "x_embedder.bias", r"single_stream_layers\.\d+")
PID = Anatomy(_pid, "net.s_embedder.proj.bias", r"net\.patch_blocks\.\d+")
MINIT2I = Anatomy(_minit2i, "net.txt_embedder.weight", r"net\.double_blocks\.\d+")
