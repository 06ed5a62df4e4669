"""Video transformers, and those for pictures that come from one."""

from collections.abc import Iterator

from convert.models.anatomy import Anatomy, Census, Names, biased, plain, under

_BLOCK = r"blocks\.\d+"
_TWO_LAYERS = ("linear_1", "linear_2")
_ATTENTIONS = ("self_attn", "cross_attn")
_WAN_BLOCK = (
    *under(_ATTENTIONS, *biased("q", "k", "v", "o"), *plain("norm_q", "norm_k")),
    *biased("norm3", "ffn.0", "ffn.2"),
    "modulation",
)


def _wan(found: Census) -> Iterator[str]:
    yield from biased("patch_embedding", *under(("text_embedding", "time_embedding"), "0", "2"), "time_projection.1")
    yield from (*biased("head.head"), "head.modulation")
    blocks = found.blocks("blocks")
    yield from under(blocks, *_WAN_BLOCK)
    image_keys = under(blocks, *under("cross_attn", *biased("k_img", "v_img"), *plain("norm_k_img")))
    yield from found.all_or_none(*under("img_emb.proj", *biased("0", "1", "3", "4")), *image_keys)
    control = under(found.blocks("vace_blocks"), *_WAN_BLOCK, *biased("after_proj"))
    yield from found.all_or_none(*biased("vace_patch_embedding", "vace_blocks.0.before_proj"), *control)


def _ltx_attention(*names: str) -> Names:
    return under(names, *biased("to_q", "to_k", "to_v", "to_out.0"), *plain("q_norm", "k_norm"))


def _ltx_timestep(*names: str) -> Names:
    return under(names, *biased(*under("emb.timestep_embedder", *_TWO_LAYERS), "linear"))


def _ltx_stream(found: Census, stream: str) -> Iterator[str]:
    """`stream` starts the names: nothing for the video's."""
    table = f"{stream}scale_shift_table"
    yield from (*biased(f"{stream}patchify_proj", f"{stream}proj_out"), *_ltx_timestep(f"{stream}adaln_single"), table)
    feed_forward = under(f"{stream}ff.net", *biased("0.proj", "2"))
    block = (*_ltx_attention(f"{stream}attn1", f"{stream}attn2"), *feed_forward, table)
    yield from under(found.blocks("transformer_blocks"), *block)


def _ltx(found: Census) -> Iterator[str]:
    yield from _ltx_stream(found, "")
    yield from under("caption_projection", *biased(*_TWO_LAYERS))


def _ltx2(found: Census) -> Iterator[str]:
    for stream in ("", "audio_"):
        yield from _ltx_stream(found, stream)
        yield from found.all_or_none(*under(f"{stream}caption_projection", *biased(*_TWO_LAYERS)))
        yield from found.all_or_none(*_ltx_timestep(f"{stream}prompt_adaln_single"))
    for module in ("video_scale_shift", "audio_scale_shift", "a2v_gate", "v2a_gate"):
        yield from _ltx_timestep(f"av_ca_{module}_adaln_single")
    tables = ("scale_shift_table_a2v_ca_audio", "scale_shift_table_a2v_ca_video")
    crossing = _ltx_attention("audio_to_video_attn", "video_to_audio_attn")
    yield from under(found.blocks("transformer_blocks"), *crossing, *tables)
    for connector in ("video_embeddings_connector", "audio_embeddings_connector"):
        block = _ltx_attention("attn1") + biased("ff.net.0.proj", "ff.net.2")
        blocks = under(found.blocks(f"{connector}.transformer_1d_blocks"), *block)
        yield from found.all_or_none(f"{connector}.learnable_registers", *blocks)


def _cosmos_attention(output: str) -> Names:
    return under(_ATTENTIONS, *plain("q_proj", "k_proj", "v_proj", "q_norm", "k_norm", output))


def _cosmos(found: Census) -> Iterator[str]:
    yield from plain("x_embedder.proj.1", *under("t_embedder.1", *_TWO_LAYERS), "t_embedding_norm")
    yield from under("final_layer", *plain("linear", "adaln_modulation.1", "adaln_modulation.2"))
    modulations = under([f"adaln_modulation_{layer}" for layer in (*_ATTENTIONS, "mlp")], "1", "2")
    block = _cosmos_attention("output_proj") + plain("mlp.layer1", "mlp.layer2", *modulations)
    yield from under(found.blocks("blocks"), *block)


def _anima(found: Census) -> Iterator[str]:
    yield from _cosmos(found)
    yield from under("llm_adapter", *plain("embed", "norm"), *biased("out_proj"))
    norms = plain("norm_self_attn", "norm_cross_attn", "norm_mlp")
    block = _cosmos_attention("o_proj") + norms + biased("mlp.0", "mlp.2")
    yield from under(found.blocks("llm_adapter.blocks", 6), *block)


def _lingbot(found: Census) -> Iterator[str]:
    yield from plain("patch_embedder", "proj_out", "text_embedder.norm", *under("time_embedder", *_TWO_LAYERS))
    yield from biased("time_modulation.1", "norm_out_modulation.1", *under("text_embedder", *_TWO_LAYERS))
    attention = under("attn", "to_q", "to_k", "to_v", "to_out", "norm_q", "norm_k")
    for block in found.blocks("blocks"):
        yield from under(block, *plain(*attention, "norm1", "norm2", "norm_post_attn", "norm_post_ffn"))
        yield f"{block}.scale_shift_table"
        experts = under(f"{block}.ffn", "router.weight", "experts.w1", "experts.w2", "experts.w3")
        yield from found.all_or_none(*experts) or under(f"{block}.ffn", *plain("gate_proj", "up_proj", "down_proj"))


def _minimax(found: Census) -> Iterator[str]:
    yield from biased("video_patch_proj", "audio_patch_proj", "condition_proj")
    yield from under("final_layer", *plain("norm", "adaln_proj.linear"), *biased("video_out", "audio_out"))
    yield from found.all_or_none("adaln_t_table") or under("time_embedder", *biased("proj_in", "proj_out"))
    yield from ("token_refiner.final_norm.weight", "rope.inv_freq")
    block = plain("norm1", "norm2", "mlp.fc1", "mlp.fc2", *under("attn", "qkv_proj", "out_proj", "q_norm", "k_norm"))
    yield from under(found.blocks("token_refiner.blocks"), *block)
    yield from under(found.blocks("blocks"), *block, *plain("adaln_proj.linear"))


_COSMOS_EXTRAS = (
    *("pos_embedder", "extra_pos_embedder", "accum_iteration", "accum_train_in_hours"),
    *("accum_video_sample_counter", "accum_image_sample_counter"),
)

WAN = Anatomy(_wan, "patch_embedding.bias", _BLOCK)
LTX = Anatomy(_ltx, "patchify_proj.bias", r"transformer_blocks\.\d+")
LTX2 = Anatomy(_ltx2, "patchify_proj.bias", r"transformer_blocks\.\d+")
COSMOS = Anatomy(_cosmos, "x_embedder.proj.1.weight", _BLOCK, _COSMOS_EXTRAS)
ANIMA = Anatomy(_anima, "x_embedder.proj.1.weight", _BLOCK, _COSMOS_EXTRAS)
LINGBOT = Anatomy(_lingbot, "patch_embedder.weight", _BLOCK)
MINIMAX = Anatomy(_minimax, "video_patch_proj.bias", _BLOCK, ("time_embedder",))
