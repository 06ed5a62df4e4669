"""The language models that encode text: Llama, Mistral, Qwen and Gemma. Their original names are transformers'."""

from convert.models.anatomy import Anatomy, Census, Expected, Names, Shapes, plain, under
from convert.models.family import Family, InputSize, Sign, Support
from convert.models.name_table import NameTable, Rename, kept, within
from convert.models.parts import SENTENCEPIECE, TEKKEN, TOKENIZERS
from convert.models.usual_names import GATED_MLP, QKV_PROJ
from convert.models.workflow import Encoder

_QK_NORMS = plain("self_attn.q_norm", "self_attn.k_norm")
_GEMMA_NORMS = plain("pre_feedforward_layernorm", "post_feedforward_layernorm")


def _anatomy(*own: str) -> Anatomy:
    """Llama's anatomy, with these further tensors in each layer."""

    def expected(found: Census) -> Expected:
        yield from plain("model.embed_tokens", "model.norm")
        layer = plain(*QKV_PROJ, "self_attn.o_proj", *under("mlp", *GATED_MLP))
        norms = plain("input_layernorm", "post_attention_layernorm")
        yield from under(found.blocks("model.layers"), *layer, *norms, *own)

    extras = ("lm_head", "visual", "vision_model", "vision_tower", "multi_modal_projector", *TOKENIZERS)
    return Anatomy(expected, "model.layers.0.input_layernorm.weight", r"model\.layers\.\d+", extras)


# Where transformers has a language model's layers: without a head, and inside a model that also sees.
_OTHER_HOMES = ("", "model.language_model.", "language_model.", "language_model.model.")


def _table(shapes: Shapes) -> NameTable:
    # ComfyUI knows Qwen3-VL by its eyes being under `model`, and wants all others' at the top.
    eyes = "model.visual" if any("visual.deepstack_merger_list." in name for name in shapes) else "visual"
    is_gemma = any(".post_feedforward_layernorm." in name for name in shapes)
    tower = "vision_model" if is_gemma else "vision_tower"
    return NameTable(
        *(Rename(home + name, f"model.{name}") for home in _OTHER_HOMES for name in ("embed_tokens", "layers", "norm")),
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


# From llama.cpp's names.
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


def _signs(*in_layer: str, beside: Names = ("",), width: int | None = None) -> tuple[Sign, ...]:
    """The signs of a language model with these in its first layer, wherever that is, and any one of `beside`."""
    return tuple(
        Sign(
            *under(f"{home}layers.0", "self_attn.q_proj.", "mlp.gate_proj.", *in_layer),
            *filter(None, [other]),
            input_size=InputSize("embed_tokens.weight", width) if width else None,
            translation=None if home == "model." else _table,
        )
        for home in ("model.", *_OTHER_HOMES)
        for other in beside
    )


_GEMMA_NORM, _Q_NORM, _K_BIAS = "post_feedforward_layernorm.", "self_attn.q_norm.", "self_attn.k_proj.bias"
_EYES = ("visual.", "model.visual.")

LLAMA = Family(
    "Llama or Mistral",
    _signs(),
    _anatomy(),
    kind="llm",
    # ComfyUI-GGUF has no label for Mistral's or Gemma's rows as transformers orders them: under `llama` it would
    # reorder Q and K. Under `qwen3` it changes nothing, and ComfyUI then tells the model by its names.
    label="qwen3",
    sdcpp=Support(doubt="nothing in its names tells whether it is an encoder that the program has"),
    comfyui=Support(sizes={(4096, 32)}, may_build_others=True),
    unquantized=("visual.merger.", "multi_modal_projector."),
)
MINISTRAL = LLAMA.variant(
    "Ministral",
    _signs(beside=(TEKKEN, "vision_tower.", "model.vision_tower."), width=3072),
    sdcpp=Support(widths={3072}, llama_cpp_doubt="it may want the rows of Q and K in transformers' order"),
    comfyui=Support(sizes={(5120, 40), (5120, 30), (3072, 26)}),
    tokenizer=TEKKEN,
)
_MISTRAL_ROWS = "it needs the rows of Mistral's Q and K in llama.cpp's order; converting to GGUF gives them that"
MISTRAL = MINISTRAL.variant("Mistral", _signs(width=5120), sdcpp=Support(widths={5120}, only_llama_cpp=_MISTRAL_ROWS))
QWEN3 = LLAMA.variant(
    "Qwen3",
    _signs(_Q_NORM),
    anatomy=_anatomy(*_QK_NORMS),
    instead_of=(MISTRAL,),
    sdcpp=Support(sizes={(1024, 28), (2048, 28), (2560, 36), (4096, 36), (5120, 50)}, may_build_others=True),
    comfyui=Support(sizes={(1024, 28), (2048, 28), (2560, 36), (4096, 36)}),
)
QWEN3_VL = QWEN3.variant("Qwen3-VL", _signs(_Q_NORM, beside=_EYES), label="qwen3vl")
QWEN2 = LLAMA.variant(
    "Qwen2.5",
    _signs(_K_BIAS),
    anatomy=_anatomy(*under(QKV_PROJ, "bias")),
    instead_of=(QWEN3_VL,),
    label="qwen2vl",
    sdcpp=Support(widths={3584}, may_build_others=True),
    comfyui=Support(sizes={(2048, 36), (3584, 28)}),
)
QWEN2_VL = QWEN2.variant("Qwen2.5-VL", _signs(_K_BIAS, beside=_EYES))
GEMMA2 = LLAMA.variant(
    "Gemma 2",
    _signs(_GEMMA_NORM),
    anatomy=_anatomy(*_GEMMA_NORMS),
    instead_of=(QWEN2_VL,),
    sdcpp=Support(sizes={(2304, 26)}),
    comfyui=Support(sizes={(2304, 26)}),
    tokenizer=SENTENCEPIECE,
)
_SHIFTED_NORMS = "it needs Gemma 3's norms as llama.cpp names and shifts them; use a GGUF that llama.cpp made"
GEMMA3 = GEMMA2.variant(
    "Gemma 3",
    _signs(_GEMMA_NORM, _Q_NORM),
    anatomy=_anatomy(*_GEMMA_NORMS, *_QK_NORMS),
    sdcpp=Support(sizes={(3840, 48)}, only_llama_cpp=_SHIFTED_NORMS),
    comfyui=Support(sizes={(2560, 34), (3840, 48)}),
)

LLAMA_8B = Encoder("Llama 3 8B", "llm", "llama", 4096, (LLAMA,))
MINISTRAL_3B = Encoder("Ministral 3B", "llm", "ministral3_3b", 3072, (MINISTRAL,))
MISTRAL_SMALL = Encoder("Mistral Small", "llm", "mistral3_24b", 5120, (MISTRAL,))
QWEN25_3B = Encoder("Qwen2.5-VL 3B", "llm", "qwen25_3b", 2048, (QWEN2_VL, QWEN2))
QWEN25_7B = Encoder("Qwen2.5-VL 7B", "llm", "qwen25_7b", 3584, (QWEN2_VL, QWEN2))
QWEN3_06B = Encoder("Qwen3 0.6B", "llm", "qwen3_06b", 1024, (QWEN3,))
QWEN3_2B = Encoder("Ovis 2.5's Qwen3 2B", "llm", "qwen3_2b", 2048, (QWEN3,))
QWEN3_4B = Encoder("Qwen3 4B", "llm", "qwen3_4b", 2560, (QWEN3,))
QWEN3_8B = Encoder("Qwen3 8B", "llm", "qwen3_8b", 4096, (QWEN3,))
QWEN3_VL_4B = Encoder("Qwen3-VL 4B", "llm", "qwen3vl_4b", 2560, (QWEN3_VL,))
QWEN3_VL_8B = Encoder("Qwen3-VL 8B", "llm", "qwen3vl_8b", 4096, (QWEN3_VL,))
QWEN3_VL_32B = Encoder("Qwen3-VL 32B", "llm", "qwen3vl_32b", 5120, (QWEN3_VL,))
GEMMA2_2B = Encoder("Gemma 2 2B", "llm", "gemma2_2b", 2304, (GEMMA2,))
GEMMA3_12B = Encoder("Gemma 3 12B", "llm", "gemma3_12b", 3840, (GEMMA3,))
GPT_OSS = Encoder("gpt-oss 20B", "llm", "gpt_oss", 2880)
