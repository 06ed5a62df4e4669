"""LTX-Video, and LTX-2, which adds a stream of audio."""

from convert.models.anatomy import Anatomy, Census, Expected, Names, Shapes, biased, plain, under
from convert.models.configuration import Configuration
from convert.models.family import Family, Flag, Loras, LoraSign, Sign, Support
from convert.models.memory import MemoryUse
from convert.models.name_table import NameTable, Rename, kept, within
from convert.models.usual_names import TWO_LAYERS


def _ltx_attention(*names: str) -> Names:
    return under(names, *biased("to_q", "to_k", "to_v", "to_out.0"), *plain("q_norm", "k_norm"))


def _ltx_timestep(*names: str) -> Names:
    return under(names, *biased(*under("emb.timestep_embedder", *TWO_LAYERS), "linear"))


def _ltx_stream(found: Census, stream: str) -> Expected:
    """`stream` starts the names: nothing for the video's."""
    table = f"{stream}scale_shift_table"
    yield from (*biased(f"{stream}patchify_proj", f"{stream}proj_out"), *_ltx_timestep(f"{stream}adaln_single"), table)
    feed_forward = under(f"{stream}ff.net", *biased("0.proj", "2"))
    block = (*_ltx_attention(f"{stream}attn1", f"{stream}attn2"), *feed_forward, table)
    yield from under(found.blocks("transformer_blocks"), *block)


def _ltx(found: Census) -> Expected:
    yield from _ltx_stream(found, "")
    yield from under("caption_projection", *biased(*TWO_LAYERS))


def _ltx2(found: Census) -> Expected:
    for stream in ("", "audio_"):
        yield from _ltx_stream(found, stream)
        yield from found.all_or_none(*under(f"{stream}caption_projection", *biased(*TWO_LAYERS)))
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


_ATTENTION = *kept("to_q", "to_k", "to_v", "to_out"), Rename("norm_q", "q_norm"), Rename("norm_k", "k_norm")


def _table(shapes: Shapes) -> NameTable:
    return NameTable(
        Rename("proj_in", "patchify_proj"),
        Rename("time_embed", "adaln_single"),
        *within(
            "transformer_blocks.{}",
            "transformer_blocks.{}",
            *within("attn1", "attn1", *_ATTENTION),
            *within("attn2", "attn2", *_ATTENTION),
            *kept("scale_shift_table", "ff"),
        ),
        *kept("caption_projection", "scale_shift_table", "proj_out"),
    )


_TIMESTEP_EMBEDDER = "adaln_single.emb.timestep_embedder."
_DIFFUSERS = ("proj_in.", "time_embed.emb.timestep_embedder.", "transformer_blocks.0.attn1.norm_q.")

LTX = Family(
    "LTX",
    (
        Sign(_TIMESTEP_EMBEDDER, without=("pos_embed.proj.",)),  # not PixArt
        Sign(*_DIFFUSERS, without=("audio_proj_in.",), translation=_table),  # not LTX-2
    ),
    Anatomy(_ltx, "patchify_proj.bias", r"transformer_blocks\.\d+"),
    memory=(MemoryUse(factor=5.5, at_width=2048, pixels=(768, 512), frames=97, pixel_stride=32, frame_stride=8),),
    loras=Loras((LoraSign(r"^transformer_blocks_\d+_attn1_", (2048, 4096)),), "LTXVideoTransformer3DModel", _table),
    label="ltxv",
    configuration=Configuration({"num_attention_heads": 32, "activation_fn": "gelu-approximate", "norm_eps": 1e-6}),
    sdcpp=Support(refusal="it has LTX-2, and not the earlier models without audio"),
    comfyui=Support(head_width=32),
    needs=("vae", "t5xxl"),
    may_have=("llm",),
    unquantized=("adaln_single.", "caption_projection.", "patchify_proj.", "proj_out."),
    f32=("scale_shift_table",),
    only_f32=("learnable_registers",),
    is_video=True,
)
LTX2 = LTX.variant(
    "LTX-2",
    (Sign(_TIMESTEP_EMBEDDER, "audio_adaln_single."),),
    # Its latent is packed with the sound, so ComfyUI counts each of its 128 channels.
    memory=(MemoryUse(factor=0.077 * 128, pixels=(768, 512), frames=97, pixel_stride=32, frame_stride=8),),
    anatomy=Anatomy(_ltx2, "patchify_proj.bias", r"transformer_blocks\.\d+"),
    sdcpp=Support(head_width=32),
    has_sizes_in_metadata=True,
    needs=("vae", "llm"),
    flags=(Flag("--audio-vae AUDIO_VAE --embeddings-connectors CONNECTORS"),),
)
