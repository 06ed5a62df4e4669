"""LTX-Video, and LTX-2, which adds a stream of audio."""

from typing import Any

from convert.models.anatomy import Anatomy, Census, Expected, Names, Shapes, biased, plain, under
from convert.models.configuration import Config, Configuration
from convert.models.families.language_models import GEMMA3_12B
from convert.models.families.t5 import T5_XXL
from convert.models.family import Family, Flag, Loras, LoraSign, Sign, Support, takes
from convert.models.memory import MemoryUse
from convert.models.name_table import NameTable, Rename, kept, within
from convert.models.usual_names import TWO_LAYERS
from convert.models.workflow import Encoder, Vae, Workflow

_ATTENTIONS_2 = "attn1", "attn2", "audio_attn1", "audio_attn2", "audio_to_video_attn", "video_to_audio_attn"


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
    blocks = found.blocks("transformer_blocks")
    yield from found.all_or_none(*under(under(blocks, *_ATTENTIONS_2), *biased("to_gate_logits")))
    yield from found.all_or_none(*under(blocks, "prompt_scale_shift_table", "audio_prompt_scale_shift_table"))
    for connector in ("video_embeddings_connector", "audio_embeddings_connector"):
        block = _ltx_attention("attn1") + biased("ff.net.0.proj", "ff.net.2")
        layers = found.blocks(f"{connector}.transformer_1d_blocks")
        yield from found.all_or_none(f"{connector}.learnable_registers", *under(layers, *block))
        yield from found.all_or_none(*under(layers, *biased("attn1.to_gate_logits")))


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


def _table_2(shapes: Shapes) -> NameTable:
    streams = ("", "audio_")
    same = ("scale_shift_table", "prompt_scale_shift_table", "ff")
    block = (
        *(row for name in _ATTENTIONS_2 for row in within(name, name, *_ATTENTION, *kept("to_gate_logits"))),
        *kept(*(stream + name for stream in streams for name in same)),
        *(
            Rename(f"{of}_a2v_cross_attn_scale_shift_table", f"scale_shift_table_a2v_ca_{of}")
            for of in ("video", "audio")
        ),
    )
    outer = {"proj_in": "patchify_proj", "time_embed": "adaln_single", "prompt_adaln": "prompt_adaln_single"}
    outer |= {name: name for name in ("caption_projection", "scale_shift_table", "proj_out")}
    layer = *within("attn1", "attn1", *_ATTENTION, *kept("to_gate_logits")), *kept("ff")
    connector = *within("transformer_blocks.{}", "transformer_1d_blocks.{}", *layer), *kept("learnable_registers")
    return NameTable(
        *within("video_connector", "video_embeddings_connector", *connector),
        *within("audio_connector", "audio_embeddings_connector", *connector),
        *(Rename(stream + old, stream + new) for stream in streams for old, new in outer.items()),
        Rename("av_cross_attn_video_scale_shift", "av_ca_video_scale_shift_adaln_single"),
        Rename("av_cross_attn_audio_scale_shift", "av_ca_audio_scale_shift_adaln_single"),
        Rename("av_cross_attn_video_a2v_gate", "av_ca_a2v_gate_adaln_single"),
        Rename("av_cross_attn_audio_v2a_gate", "av_ca_v2a_gate_adaln_single"),
        *within("transformer_blocks.{}", "transformer_blocks.{}", *block),
    )


# By ComfyUI's name for each, diffusers'.
_CONNECTOR_KEYS = {
    "connector_num_attention_heads": "connectors.video_connector_num_attention_heads",
    "connector_attention_head_dim": "connectors.video_connector_attention_head_dim",
    "connector_num_layers": "connectors.video_connector_num_layers",
    "connector_apply_gated_attention": "connectors.video_gated_attn",
    "audio_connector_num_attention_heads": "connectors.audio_connector_num_attention_heads",
    "audio_connector_attention_head_dim": "connectors.audio_connector_attention_head_dim",
}
_ASSUMED_2 = {"activation_fn": "gelu-approximate", "norm_eps": 1e-6, "causal_offset": 1}
_ASSUMED_2 |= {"connectors.connector_rope_base_seq_len": 4096, "connectors.rope_theta": 10000}


def _arguments(config: Config) -> dict[str, Any]:
    """ComfyUI's, from diffusers'. Where a key is absent, diffusers' default holds."""
    same: Names = ("num_attention_heads", "audio_num_attention_heads", "audio_attention_head_dim")
    same += ("audio_cross_attention_dim",)
    same += ("caption_channels", "in_channels", "audio_in_channels", "timestep_scale_multiplier", "vae_scale_factors")
    most = (("pos_embed_max_pos", 20), ("base_height", 2048), ("base_width", 2048))
    projects_text = config.get("use_prompt_embeddings", True)
    theirs = {key: key for key in same} | _CONNECTOR_KEYS
    return {key: config[theirs[key]] for key in theirs if theirs[key] in config} | {
        "rope_type": config.get("rope_type", "interleaved"),
        "frequencies_precision": "float64" if config.get("rope_double_precision", True) else "float32",
        "positional_embedding_theta": config.get("rope_theta", 10000.0),
        "positional_embedding_max_pos": [config.get(*each) for each in most],
        "audio_positional_embedding_max_pos": [config.get("audio_pos_embed_max_pos", 20)],
        "use_middle_indices_grid": True,
        "causal_temporal_positioning": True,
        "av_ca_timestep_scale_multiplier": config.get("cross_attn_timestep_scale_multiplier", 1000),
        "apply_gated_attention": config.get("gated_attn", False),
        "cross_attention_adaln": config.get("cross_attn_mod", False),
        "caption_proj_before_connector": not projects_text,
        "caption_projection_first_linear": projects_text,
    }


def _no_captions(found: Census) -> str | None:
    return "it has LTX-2.3, and would skip LTX-2.0's caption_projection" if found.has("caption_projection.") else None


def _connectors(found: Census) -> str | None:
    """Those of LTX-2.0, which projects its captions, may come with the text encoder."""
    if found.has("video_embeddings_connector.") or found.has("caption_projection."):
        return None
    way_out = "convert diffusers' whole pipeline with --only diffusion-model"
    return f"it takes LTX-2.3's connectors from this file, which has none; {way_out}"


_CHANNELS = takes("patchify_proj.weight", 128)
_CONNECTORS = Encoder("LTX-2's connectors", "connectors", "", 0)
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
    workflows=(Workflow("ltxv", (T5_XXL,), Vae("LTX's VAE", 128)),),
    configuration=Configuration({"num_attention_heads": 32, "activation_fn": "gelu-approximate", "norm_eps": 1e-6}),
    sdcpp=Support(refusal="it has LTX-2, and not the earlier models without audio"),
    comfyui=Support(head_width=32, limits=(_CHANNELS,)),
    needs=("vae", "t5xxl"),
    may_have=("llm",),
    unquantized=("adaln_single.", "caption_projection.", "patchify_proj.", "proj_out."),
    f32=("scale_shift_table",),
    only_f32=("learnable_registers",),
    is_video=True,
)
LTX2 = LTX.variant(
    "LTX-2",
    (Sign(_TIMESTEP_EMBEDDER, "audio_adaln_single."), Sign(*_DIFFUSERS, "audio_proj_in.", translation=_table_2)),
    # Its latent is packed with the sound, so ComfyUI counts each of its 128 channels.
    memory=(MemoryUse(factor=0.077 * 128, pixels=(768, 512), frames=97, pixel_stride=32, frame_stride=8),),
    anatomy=Anatomy(_ltx2, "patchify_proj.bias", r"transformer_blocks\.\d+"),
    sdcpp=Support(head_width=32, limits=(_no_captions, _connectors)),
    configuration=Configuration(_ASSUMED_2, for_header=_arguments),
    kept_apart={"connectors": ("video_connector.", "audio_connector.")},
    comfyui=Support(head_width=32, limits=(_CHANNELS, _connectors)),
    workflows=(
        Workflow(
            "ltxv",
            (GEMMA3_12B, _CONNECTORS),
            Vae("LTX-2's VAEs for video and audio", 128),
            (0, 8, 0),
            encoder_prefix=None,
        ),
    ),
    needs=("vae", "llm"),
    flags=(Flag("--audio-vae AUDIO_VAE --embeddings-connectors CONNECTORS"),),
)
