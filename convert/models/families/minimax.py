"""MiniMax-H3, for video with audio."""

from convert.models.anatomy import Anatomy, Census, Expected, biased, plain, under
from convert.models.families.language_models import QWEN3_VL_32B
from convert.models.family import Family, Flag, Sign, Support, takes
from convert.models.memory import MemoryUse
from convert.models.time_curve import Embedder, TimeFed, silu
from convert.models.workflow import Vae, Workflow
from readers.tensors.dtypes import Array


def _minimax(found: Census) -> Expected:
    yield from biased("video_patch_proj", "audio_patch_proj", "condition_proj")
    yield from under("final_layer", *plain("norm"), *biased("adaln_proj.linear", "video_out", "audio_out"))
    yield from found.all_or_none("adaln_t_table") or under("time_embedder", *biased("proj_in", "proj_out"))
    yield from ("token_refiner.final_norm.weight", "rope.inv_freq")
    block = plain("norm1", "norm2", "mlp.fc1", "mlp.fc2", *under("attn", "qkv_proj", "out_proj", "q_norm", "k_norm"))
    yield from under(found.blocks("token_refiner.blocks"), *block)
    yield from under(found.blocks("blocks"), *block, *biased("adaln_proj.linear"))


def _curve(model: Embedder) -> Array:
    if model.has("adaln_t_table"):  # a pruned model keeps the curve itself, in a few coordinates
        return model.any_row("adaln_t_table")
    return silu(model.of_scalar(under("time_embedder", "proj_in", "proj_out"), 1 - model.sigma))


_SUPPORT = Support(limits=(takes("video_patch_proj.weight", 96),))

MINIMAX = Family(
    "MiniMax-H3",
    (Sign("video_patch_proj.weight", "audio_patch_proj.weight"),),
    Anatomy(_minimax, "video_patch_proj.bias", r"blocks\.\d+", ("time_embedder",)),
    workflows=(Workflow("minimax", (QWEN3_VL_32B,), Vae("MiniMax-H3's VAEs for video and audio", 24), (0, 30, 0)),),
    # Its latent is packed with the sound, so ComfyUI counts each of its 24 channels.
    memory=(MemoryUse(factor=0.114 * 24, pixels=(1344, 768), frames=124, pixel_stride=16, frame_stride=3),),
    sdcpp=_SUPPORT,
    comfyui=_SUPPORT,
    flags=(Flag("--audio-vae AUDIO_VAE"),),
    unquantized=("_patch_proj.", "condition_proj.", "time_embedder."),
    time_fed=(TimeFed(r"(blocks\.\d+|final_layer)\.adaln_proj\.linear", _curve),),
    is_video=True,
)
