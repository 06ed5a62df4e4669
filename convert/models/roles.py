"""What a weight does in its block, by its name: one table of the usual spellings, and each family's exceptions."""

import functools
import re

from convert.models.families import FAMILIES
from convert.models.family import Role


def _projection(letter: str, word: str) -> tuple[str, ...]:
    return (
        rf"(\w+_)?to_{letter}(_t|_ip)?",  # diffusers, HiDream, Boogu
        rf"(add_)?{letter}_(proj|lin)",  # transformers, Cosmos, Qwen-Image
        rf"{letter}(_img)?",  # T5, Wan
        rf"w[12]?{letter}",  # AuraFlow, Krea2
        rf"(cross_)?attn_{letter}",  # llama.cpp
        word,  # BERT
    )


_ATTENTION = r"\w*(attn|[aA]ttention)\d?"
_FEED_FORWARD = r"(\w*(mlp|ffn?|feed_forward|experts)(_[itxy]|_context|[CX])?|experts\.\d+)"

# The ends of layers' names, from a dot on. The first role with one that matches decides.
_LAYERS = {
    Role.TABLE: (r"token_embedding|embed_tokens|shared|token_embd|embed|word_embeddings|tok_embeddings|wte|embed_in",),
    Role.MODULATION: (
        r"\w*(mod|modulation\w*)\.(lin|linear|\d)",
        r"\w*(adaln|adaLN)_(modulation|proj|single)\w*(\.linear)?",
        r"mod[CXF]+\.1|\w*norm\d?(_context)?\.linear|emb_layers\.1|time_emb_proj",
    ),
    Role.FUSED_QKV: (r"(\w+_)?qkv(_\w+)?|query_key_value|c_attn|Wqkv", rf"{_ATTENTION}\.in_proj"),
    Role.QUERIES: _projection("q", "query"),
    Role.KEYS: _projection("k", "key"),
    Role.VALUES: _projection("v", "value"),
    Role.ATTENTION_OUT: (
        rf"{_ATTENTION}\.(o|out|w[12]?o|proj(_[xy])?|c_proj|dense|output\.dense|out_lin|processor\.\w+_out)",
        r"to_out(\.0|_t)?|to_add_out|(o|out|output|\w*attn)_proj|attn_o(ut|utput)?",
    ),
    Role.FEED_FORWARD_OUT: (
        rf"{_FEED_FORWARD}\.(2|net\.2|w2|fc2|linear_fc2|layer2|linear_2|linear_out|out_projection|lin2|c_proj|down)",
        r"down_proj|ffn_down\w*|fc2|wo|output\.dense|dense_4h_to_h",
    ),
    Role.FEED_FORWARD_IN: (
        rf"{_FEED_FORWARD}\.(0|net\.0\.proj|w[13]|linear_fc1|layer1|linear_[13]|linear_in|lin1|c_fc\d?|up|gate(\.0)?)",
        r"(gate|up|gate_up)_proj|ffn_(gate|up)(_exps|_shexp)?|fc1|wi(_[01])?|intermediate\.dense|dense_h_to_4h|proj_mlp",
    ),
}
# Layers that the table would misread, in any family.
_EXCEPTIONS = {
    r"^(output|lm_head)$": (Role.HEAD,),
    r"(embedder\d?|_in)\.mlp\.|merger\.": (),  # outside the blocks
}
_LONGEST_NAME = 400  # the patterns backtrack, and no model's names come near this


@functools.cache
def _patterns() -> dict[re.Pattern[str], tuple[Role, ...]]:
    """Every family's exceptions hold for every model, since a look-alike that we do not know has the same layers."""
    exceptions = {pattern: roles for family in FAMILIES for pattern, roles in family.roles.items()}
    usual = {rf"(^|\.)({'|'.join(layers)})$": (role,) for role, layers in _LAYERS.items()}
    return {re.compile(pattern): roles for pattern, roles in (_EXCEPTIONS | exceptions | usual).items()}


@functools.lru_cache(maxsize=4096)
def roles_of(name: str) -> tuple[Role, ...]:
    """What a matrix does, its main role first. Experts' are often parameters without `.weight`."""
    if name.endswith("bias") or len(name) > _LONGEST_NAME:
        return ()
    layer = name.removesuffix(".weight").removesuffix("_weight")
    return next((roles for pattern, roles in _patterns().items() if pattern.search(layer)), ())


def role_of(name: str) -> Role | None:
    return next(iter(roles_of(name)), None)
