"""One row for each kind of VAE, encoder and upscaler. They are tried after the diffusion models, in order."""

from dataclasses import replace

from convert.models import encoder_names
from convert.models.anatomies import convolutional, encoders
from convert.models.anatomy import Anatomy
from convert.models.diffusers import signs as diffusers
from convert.models.family import Columns, Family, Sign, Size, Support, at_least, only, wide
from convert.models.parts import SENTENCEPIECE, TEKKEN

_T5_ATTENTION = "encoder.block.0.layer.0.SelfAttention."
_OWN_POSITIONS = "encoder.block.1.layer.0.SelfAttention.relative_attention_bias."
_UNGATED = "encoder.block.0.layer.1.DenseReluDense.wi."
_CLIP_SIZES = only((768, 12), (1024, 23), (1024, 24), (1280, 32))
_VISION_TOWER = ("visual.merger.", "multi_modal_projector.")

_CLIP = Family(
    "CLIP",
    (
        Sign("text_model.encoder.layers.0.self_attn.in_proj.", translation=encoder_names.fused_clip),
        Sign("text_model.embeddings.token_embedding.weight"),
        Sign(
            "embeddings.token_embedding.weight", "encoder.layers.0.self_attn.", translation=encoder_names.headless_clip
        ),
    ),
    encoders.CLIP,
    kind="clip",
    sdcpp=_CLIP_SIZES,
    comfyui=_CLIP_SIZES,
)
OPEN_CLIP = replace(
    _CLIP,
    name="OpenCLIP",
    signs=(Sign("token_embedding.weight", "transformer.resblocks.", translation=encoder_names.open_clip),),
)
_T5 = Family(
    "T5 encoder",
    (Sign(_T5_ATTENTION),),
    encoders.T5,
    kind="t5xxl",
    label="t5encoder",
    sdcpp=Support((Size((4096, 1472, 1024)),), may_build_others=True),  # it builds any, but no family takes them
    comfyui=only((4096, 24), (1472, 12)),
)
_UNGATED_T5 = replace(
    _T5,
    signs=(Sign(_T5_ATTENTION, _UNGATED),),
    sdcpp=Support(refusal="it builds only T5 v1.1, whose feed-forward layers have a gate"),
    comfyui=at_least((768, 12)),
)
UMT5 = replace(
    _T5,
    name="UMT5 encoder",
    signs=(
        Sign(_T5_ATTENTION, _OWN_POSITIONS),
        Sign(_T5_ATTENTION, SENTENCEPIECE),
        Sign("token_embedding.weight", "blocks.0.pos_embedding.embedding.", translation=encoder_names.wan_t5),
    ),
    comfyui=only((4096, 24), (768, 12)),
    tokenizer=SENTENCEPIECE,
)


def _signs(*in_layer: str, beside: tuple[str, ...] = ("",), columns: Columns | None = None) -> tuple[Sign, ...]:
    """For a language model with these in its first layer, wherever its layers are, and any one of `beside`."""
    return tuple(
        Sign(
            *(f"{home}layers.0.{start}" for start in ("self_attn.q_proj.", "mlp.gate_proj.", *in_layer)),
            *filter(None, [other]),
            columns=columns,
            translation=None if home == "model." else encoder_names.language_model,
        )
        for home in ("model.", *encoder_names.OTHER_HOMES)
        for other in beside
    )


def _language_model(name: str, signs: tuple[Sign, ...], anatomy: Anatomy, sdcpp: Support, comfyui: Support) -> Family:
    # ComfyUI-GGUF has no label for Mistral's or Gemma's rows as transformers orders them: under `llama` it would
    # reorder Q and K. Under `qwen3` it changes nothing, and ComfyUI then tells the model by its names.
    return Family(name, signs, anatomy, "llm", "qwen3", sdcpp, comfyui, unquantized=_VISION_TOWER)


_GEMMA_NORM, _Q_NORM, _K_BIAS = "post_feedforward_layernorm.", "self_attn.q_norm.", "self_attn.k_proj.bias"
GEMMA3 = replace(
    _language_model(
        "Gemma 3", _signs(_GEMMA_NORM, _Q_NORM), encoders.GEMMA3, only((3840, 48)), only((2560, 34), (3840, 48))
    ),
    tokenizer=SENTENCEPIECE,
)
_GEMMA2 = replace(
    _language_model("Gemma 2", _signs(_GEMMA_NORM), encoders.GEMMA2, only((2304, 26)), only((2304, 26))),
    tokenizer=SENTENCEPIECE,
)
_QWEN2 = _language_model(
    "Qwen2.5",
    _signs(_K_BIAS),
    encoders.QWEN2,
    Support((Size((3584,)),), may_build_others=True),
    only((2048, 36), (3584, 28)),
)
_QWEN3 = _language_model(
    "Qwen3",
    _signs(_Q_NORM),
    encoders.QWEN3,
    at_least((1024, 28), (2048, 28), (2560, 36), (4096, 36), (5120, 50)),
    only((1024, 28), (2048, 28), (2560, 36), (4096, 36)),
)
_MISTRAL_SIZES = only((5120, 40), (5120, 30), (3072, 26))
MISTRAL = replace(
    _language_model(
        "Mistral", _signs(columns=Columns("embed_tokens.weight", 5120)), encoders.LLAMA, wide(5120), _MISTRAL_SIZES
    ),
    tokenizer=TEKKEN,
)
_EYES = ("visual.", "model.visual.")

COMPONENT_FAMILIES = (
    Family(
        "VAE",
        (diffusers.WAN_VAE, Sign("decoder.conv1.", "decoder.upsamples.")),
        convolutional.WAN_VAE,
        kind="vae",
        sdcpp=at_least((384, 15), (1024, 4)),
        comfyui=at_least((384, 15), (1024, 4)),
    ),
    Family(
        "VAE",
        (
            Sign(
                "decoder.conv_in.weight", "decoder.conv_out.weight", "decoder.mid", without=("decoder.time_conv_out.",)
            ),
        ),
        convolutional.VAE,
        kind="vae",
        sdcpp=at_least((512, 4)),
        comfyui=at_least((512, 4)),
    ),
    Family(
        "VAE", (Sign("decoder.conv_in.", "decoder.conv_out."), Sign("decoder.conv_in.", "encoder.conv_in.")), kind="vae"
    ),
    _CLIP,
    OPEN_CLIP,
    Family(
        "CLIP vision",
        (Sign("vision_model.embeddings.class_embedding"),),
        encoders.CLIP_VISION,
        kind="clip_vision",
        sdcpp=only((1280, 32)),
        comfyui=only((1024, 24), (1280, 32), (1664, 48)),
    ),
    replace(
        _UNGATED_T5, name="T5", signs=(Sign(_T5_ATTENTION, _UNGATED, "decoder.block."),), label="t5", has_decoder=True
    ),
    replace(_T5, name="T5", signs=(Sign(_T5_ATTENTION, "decoder.block."),), label="t5", has_decoder=True),
    replace(
        _T5,
        name="Pile-T5 encoder",
        signs=(Sign(_T5_ATTENTION, _OWN_POSITIONS, columns=Columns("shared.weight", 2048)),),
        sdcpp=Support(refusal="it has no family that uses this encoder"),
        comfyui=only((2048, 24)),
    ),
    UMT5,
    _UNGATED_T5,
    _T5,
    GEMMA3,
    _GEMMA2,
    replace(_QWEN2, name="Qwen2.5-VL", signs=_signs(_K_BIAS, beside=_EYES), label="qwen2vl"),
    replace(_QWEN2, label="qwen2vl"),
    replace(_QWEN3, name="Qwen3-VL", signs=_signs(_Q_NORM, beside=_EYES), label="qwen3vl"),
    _QWEN3,
    MISTRAL,
    replace(
        MISTRAL,
        name="Ministral",
        signs=_signs(
            beside=(TEKKEN, "vision_tower.", "model.vision_tower."), columns=Columns("embed_tokens.weight", 3072)
        ),
        sdcpp=wide(3072),
    ),
    _language_model(
        "Llama or Mistral",
        _signs(),
        encoders.LLAMA,
        Support(doubt="nothing in its names tells whether it is an encoder that the program has"),
        at_least((4096, 32)),
    ),
    Family(
        "ESRGAN",
        (Sign("conv_first.", "body.0.rdb1."), Sign("model.0.", "model.1.sub.0.RDB1.")),
        convolutional.ESRGAN,
        kind="upscaler",
    ),
)
