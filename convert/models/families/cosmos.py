"""Cosmos 1, Cosmos Predict 2, and Anima, which adds an adapter for a language model."""

import math
from collections.abc import Callable

import numpy as np

from convert.models.anatomy import Anatomy, Census, Expected, Names, Shapes, biased, plain, under
from convert.models.configuration import AnyOf, Configuration
from convert.models.families.language_models import QWEN3, QWEN3_06B
from convert.models.families.t5 import OLD_T5_XXL
from convert.models.family import UNSUPPORTED, Family, Role, Sign, Support, takes
from convert.models.memory import MemoryUse
from convert.models.name_table import NameTable, Rename, Row, kept, within
from convert.models.time_curve import Embedder, TimeFed, frequencies, silu, waves
from convert.models.usual_names import TWO_LAYERS, embedder, feed_forward, numbers
from convert.models.workflow import QWEN_IMAGE_VAE, WAN_2_1_VAE, Vae, Workflow
from readers.tensors.dtypes import Array

_ATTENTIONS = ("self_attn", "cross_attn")
_EXTRAS = (
    *("pos_embedder", "extra_pos_embedder", "accum_iteration", "accum_train_in_hours"),
    *("accum_video_sample_counter", "accum_image_sample_counter"),
)


def _cosmos_attention(output: str) -> Names:
    return under(_ATTENTIONS, *plain("q_proj", "k_proj", "v_proj", "q_norm", "k_norm", output))


def _cosmos(found: Census) -> Expected:
    yield from plain("x_embedder.proj.1", *under("t_embedder.1", *TWO_LAYERS), "t_embedding_norm")
    yield from under("final_layer", *plain("linear", "adaln_modulation.1", "adaln_modulation.2"))
    modulations = under([f"adaln_modulation_{layer}" for layer in (*_ATTENTIONS, "mlp")], "1", "2")
    block = _cosmos_attention("output_proj") + plain("mlp.layer1", "mlp.layer2", *modulations)
    yield from under(found.blocks("blocks"), *block)


def _anima(found: Census) -> Expected:
    yield from _cosmos(found)
    yield from under("llm_adapter", *plain("embed", "norm"), *biased("out_proj"))
    norms = plain("norm_self_attn", "norm_cross_attn", "norm_mlp")
    block = _cosmos_attention("o_proj") + norms + biased("mlp.0", "mlp.2")
    yield from under(found.blocks("llm_adapter.blocks", 6), *block)


def _first(found: Census) -> Expected:
    yield from plain("x_embedder.proj.1", *under("t_embedder.1", *TWO_LAYERS), "affline_norm")
    yield from under("extra_pos_embedder", "pos_emb_t", "pos_emb_h", "pos_emb_w")
    modulation = plain("adaLN_modulation.1", "adaLN_modulation.2")
    yield from under("final_layer", *plain("linear"), *modulation)
    attention = under("block.attn", *plain("to_q.0", "to_q.1", "to_k.0", "to_k.1", "to_v.0", "to_out.0"))
    block = under(("0", "1"), *attention, *modulation) + under("2", *plain("block.layer1", "block.layer2"), *modulation)
    yield from under((f"blocks.block{number}.blocks" for number in range(len(found.modules(_FIRST_BLOCK)))), *block)


def _ends(norm: str, modulation: str) -> list[Row]:
    return [
        Rename("patch_embed.proj", "x_embedder.proj.1"),
        Rename("time_embed.t_embedder", "t_embedder.1"),
        Rename("time_embed.norm", norm),
        *embedder("norm_out", f"final_layer.{modulation}", "1", "2"),
        Rename("proj_out", "final_layer.linear"),
    ]


def _table(shapes: Shapes) -> NameTable:
    attention = (
        *(Rename(f"to_{letter}", f"{letter}_proj") for letter in "qkv"),
        *(Rename(f"norm_{letter}", f"{letter}_norm") for letter in "qk"),
        Rename("to_out.0", "output_proj"),
    )
    block = [*within("attn1", "self_attn", *attention), *within("attn2", "cross_attn", *attention)]
    block += feed_forward("ff", "mlp", "layer1", "layer2")
    for number, layer in enumerate((*_ATTENTIONS, "mlp"), 1):
        block += embedder(f"norm{number}", f"adaln_modulation_{layer}", "1", "2")
    return NameTable(
        *_ends("t_embedding_norm", "adaln_modulation"), *within("transformer_blocks.{}", "blocks.{}", *block)
    )


def _first_table(shapes: Shapes) -> NameTable:
    attention = (
        *(Rename(f"to_{letter}", f"to_{letter}.0") for letter in "qkv"),
        *(Rename(f"norm_{letter}", f"to_{letter}.1") for letter in "qk"),
        *kept("to_out.0"),
    )
    block = [*within("attn1", "0.block.attn", *attention), *within("attn2", "1.block.attn", *attention)]
    block += feed_forward("ff", "2.block", "layer1", "layer2")
    for layer in range(3):
        block += embedder(f"norm{layer + 1}", f"{layer}.adaLN_modulation", "1", "2")
    rows = [*_ends("affline_norm", "adaLN_modulation"), Rename("learnable_pos_embed", "extra_pos_embedder")]
    # Its blocks' numbers do not stand between dots, so each has rows of its own.
    for number in set(numbers(r"(?:transformer_blocks\.|blocks\.block)(\d{1,3})\.", shapes)):
        rows += within(f"transformer_blocks.{number}", f"blocks.block{number}.blocks", *block)
    return NameTable(*rows)


def _configuration(*rope_scales: list[float]) -> Configuration:
    """ComfyUI picks one of the scales by the model's width and channels."""
    return Configuration({"rope_scale": AnyOf(rope_scales), "attention_head_dim": 128, "patch_size": [1, 2, 2]})


def _normed_waves(model: Embedder, positions: Array, norm: str) -> Array:
    """The bare waves, under an RMS norm. A cosine and its sine have a mean square of a half."""
    both = np.vstack(waves(frequencies(model.columns("t_embedder.1.linear_1") // 2), positions))
    return silu(both * math.sqrt(2) * model.vector(f"{norm}.weight", len(both)))


def _curve(model: Embedder) -> Array:
    return _normed_waves(model, model.sigma, "t_embedding_norm")


def _first_curve(model: Embedder) -> Array:
    """Its timestep is a quarter of the logarithm of a noise level from 0.002 to 80."""
    return _normed_waves(model, -1.55365 + 2.64916 * model.sigma, "affline_norm")


def _time_fed(pair: str, curve: Callable[[Embedder], Array]) -> tuple[TimeFed, ...]:
    return (
        TimeFed(rf"{pair}\.1", curve, _SAMPLES),
        TimeFed(rf"(?P<pair>{pair})\.2", lambda model, pair: model.linear(f"{pair}.1", curve(model)), _SAMPLES),
    )


_CHANNELS = takes("x_embedder.proj.1.weight", 68, 72)  # from text, and from pictures
_FIRST_BLOCK = r"blocks\.block\d+"
_DIFFUSERS = ("patch_embed.proj.", "time_embed.t_embedder.", "transformer_blocks.0.norm1.linear_1.")
_SAMPLES = 64  # the fastest wave makes under half a turn

COSMOS = Family(
    "Cosmos",
    (
        Sign("blocks.0.mlp.layer1.weight", "blocks.0.adaln_modulation_cross_attn.1."),
        Sign(*_DIFFUSERS, without=("learnable_pos_embed.",), translation=_table),
    ),
    Anatomy(_cosmos, "x_embedder.proj.1.weight", r"blocks\.\d+", _EXTRAS),
    memory=(MemoryUse(factor=0.95, at_width=2048),),
    label="cosmos",
    configuration=_configuration([1, 4, 4], [1, 3, 3], [20 / 24, 2, 2]),
    workflows=(
        Workflow(
            "cosmos",
            (OLD_T5_XXL,),
            WAN_2_1_VAE,
            (0, 3, 41),
            vae_prefix="first_stage_model.",
            encoder_prefix="cond_stage_model.",
        ),
    ),
    sdcpp=UNSUPPORTED,
    comfyui=Support(sizes={(2048, 28), (5120, 36)}, limits=(_CHANNELS,)),
    needs=("vae", "t5xxl"),
    may_have=("llm",),
    latent_channels=(16,),
    unquantized=("p_embedder.", "t_embedding_norm.", "pos_embedder."),
    f32=("pos_embedder",),
    time_fed=_time_fed(r"(blocks\.\d+|final_layer)\.adaln_modulation\w*", _curve),
)
ANIMA = COSMOS.variant(
    "Anima",
    (Sign("llm_adapter.blocks.0.cross_attn.q_proj.weight"),),
    anatomy=Anatomy(_anima, "x_embedder.proj.1.weight", r"blocks\.\d+", _EXTRAS),
    sdcpp=Support(widths={2048}, limits=(takes("x_embedder.proj.1.weight", 68),), other_prefixes=("net.",)),
    comfyui=Support(sizes=COSMOS.comfyui.sizes),
    needs=("vae", "llm"),
    encoders=(QWEN3,),
    workflows=(
        Workflow(
            None,
            (QWEN3_06B,),
            QWEN_IMAGE_VAE,
            (0, 11, 0),
            vae_prefix="first_stage_model.",
            encoder_prefix="cond_stage_model.",
        ),
    ),
)
COSMOS_1 = COSMOS.variant(
    "Cosmos 1",
    (
        Sign("blocks.block0.blocks.0.block.attn.to_q.0."),
        Sign(*_DIFFUSERS, "learnable_pos_embed.", translation=_first_table),
    ),
    anatomy=Anatomy(_first, "x_embedder.proj.1.weight", _FIRST_BLOCK, (*_EXTRAS, "logvar")),
    configuration=_configuration([2, 1, 1], [2, 2, 2]),
    memory=(MemoryUse(factor=1.6, pixels=(1280, 704), frames=121, frame_stride=8),),
    is_found_without_label=False,
    comfyui=Support(sizes={(4096, 28), (5120, 36)}, limits=(_CHANNELS,)),
    workflows=(Workflow("cosmos", (OLD_T5_XXL,), Vae("Cosmos 1's VAE", 16)),),
    roles={
        r"block\.attn\.to_q\.0$": (Role.QUERIES,),
        r"block\.attn\.to_k\.0$": (Role.KEYS,),
        r"block\.attn\.to_v\.0$": (Role.VALUES,),
        r"block\.layer1$": (Role.FEED_FORWARD_IN,),
        r"block\.layer2$": (Role.FEED_FORWARD_OUT,),
    },
    time_fed=_time_fed(rf"({_FIRST_BLOCK}\.blocks\.\d|final_layer)\.adaLN_modulation", _first_curve),
    is_video=True,
)
