"""Other spellings of a model's names, and stable-diffusion.cpp's own for each.

A table row is a pattern for the start of a name, and what replaces it. `#n` after the replacement makes
the tensor piece n of a fused one, and `#swap` marks one whose two halves diffusers stores the other way round.
"""

import re
from collections.abc import Callable, Iterable

Table = list[tuple[str, str]]


def _fused(pattern: str, pieces: str, target: str) -> Table:
    return [(rf"{pattern}{piece}\.", f"{target}#{index}") for index, piece in enumerate(pieces.split())]


def _within(pattern: str, target: str, pairs: str) -> Table:
    """Rows for the layers of one block, from `theirs=ours` pairs."""
    return [(pattern + re.escape(old) + r"\.", f"{target}{new}.") for old, new in (p.split("=") for p in pairs.split())]


_BLOCK, _SINGLE = r"transformer_blocks\.(\d+)\.", r"single_transformer_blocks\.(\d+)\."
_QKV, _ADDED_QKV = "to_q to_k to_v", "add_q_proj add_k_proj add_v_proj"
_EMBEDDERS = r"(?:time_text_embed|time_embed)\."
_LAST: Table = [(r"proj_out\.", "final_layer.linear."), (r"norm_out\.linear\.", "final_layer.adaLN_modulation.1.#swap")]

FLUX: Table = [
    *_within(_EMBEDDERS + r"timestep_embedder\.", "time_in.", "linear_1=in_layer linear_2=out_layer"),
    *_within(_EMBEDDERS + r"text_embedder\.", "vector_in.", "linear_1=in_layer linear_2=out_layer"),
    *_within(_EMBEDDERS + r"guidance_embedder\.", "guidance_in.", "linear_1=in_layer linear_2=out_layer"),
    *_within("", "", "context_embedder=txt_in x_embedder=img_in"),
    *_fused(_BLOCK + r"attn\.", _QKV, r"double_blocks.\1.img_attn.qkv."),
    *_fused(_BLOCK + r"attn\.", _ADDED_QKV, r"double_blocks.\1.txt_attn.qkv."),
    (_BLOCK + r"attn\.norm_q\.weight", r"double_blocks.\1.img_attn.norm.query_norm.scale"),
    (_BLOCK + r"attn\.norm_k\.weight", r"double_blocks.\1.img_attn.norm.key_norm.scale"),
    (_BLOCK + r"attn\.norm_added_q\.weight", r"double_blocks.\1.txt_attn.norm.query_norm.scale"),
    (_BLOCK + r"attn\.norm_added_k\.weight", r"double_blocks.\1.txt_attn.norm.key_norm.scale"),
    *_within(
        _BLOCK,
        r"double_blocks.\1.",
        "norm1.linear=img_mod.lin norm1_context.linear=txt_mod.lin attn.to_out.0=img_attn.proj "
        "attn.to_add_out=txt_attn.proj ff.net.0.proj=img_mlp.0 ff.net.2=img_mlp.2 "
        "ff_context.net.0.proj=txt_mlp.0 ff_context.net.2=txt_mlp.2",
    ),
    *_fused(_SINGLE, r"attn\.to_q attn\.to_k attn\.to_v proj_mlp", r"single_blocks.\1.linear1."),
    (_SINGLE + r"attn\.norm_q\.weight", r"single_blocks.\1.norm.query_norm.scale"),
    (_SINGLE + r"attn\.norm_k\.weight", r"single_blocks.\1.norm.key_norm.scale"),
    *_within(_SINGLE, r"single_blocks.\1.", "norm.linear=modulation.lin proj_out=linear2"),
    *_LAST,
]
SD3: Table = [
    (r"pos_embed\.pos_embed", "pos_embed"),
    (r"pos_embed\.proj\.", "x_embedder.proj."),
    *_within(_EMBEDDERS + r"timestep_embedder\.", "t_embedder.mlp.", "linear_1=0 linear_2=2"),
    *_within(_EMBEDDERS + r"text_embedder\.", "y_embedder.mlp.", "linear_1=0 linear_2=2"),
    *_fused(_BLOCK + r"(attn2?)\.", _QKV, r"joint_blocks.\1.x_block.\2.qkv."),
    *_fused(_BLOCK + r"attn\.", _ADDED_QKV, r"joint_blocks.\1.context_block.attn.qkv."),
    *_within(_BLOCK + r"(attn2?)\.", r"joint_blocks.\1.x_block.\2.", "to_out.0=proj norm_q=ln_q norm_k=ln_k"),
    *_within(
        _BLOCK, r"joint_blocks.\1.x_block.", "norm1.linear=adaLN_modulation.1 ff.net.0.proj=mlp.fc1 ff.net.2=mlp.fc2"
    ),
    *_within(
        _BLOCK,
        r"joint_blocks.\1.context_block.",
        "norm1_context.linear=adaLN_modulation.1 attn.to_add_out=attn.proj attn.norm_added_q=attn.ln_q "
        "attn.norm_added_k=attn.ln_k ff_context.net.0.proj=mlp.fc1 ff_context.net.2=mlp.fc2",
    ),
    *_LAST,
]
_RESBLOCK, _LAYER = r"transformer\.resblocks\.(\d+)\.", r"text_model.encoder.layers.\1."
CLIP: Table = [
    (r"(?=embeddings\.|encoder\.|final_layer_norm\.)", "text_model."),  # transformers 5 leaves this level out
    (r"token_embedding\.", "text_model.embeddings.token_embedding."),
    (r"positional_embedding$", "text_model.embeddings.position_embedding.weight"),
    (r"ln_final\.", "text_model.final_layer_norm."),
    (r"text_projection$", "text_model.text_projection"),
    (_RESBLOCK + r"attn\.in_proj_", _LAYER + "self_attn.in_proj."),
    *_within(_RESBLOCK, _LAYER, "attn=self_attn ln_1=layer_norm1 ln_2=layer_norm2 mlp.c_fc=mlp.fc1 mlp.c_proj=mlp.fc2"),
]
# llama.cpp's names, which stable-diffusion.cpp reads but does not record importances under.
T5: Table = _within(
    r"enc\.blk\.(\d+)\.",
    r"encoder.block.\1.layer.",
    "attn_q=0.SelfAttention.q attn_k=0.SelfAttention.k attn_v=0.SelfAttention.v attn_o=0.SelfAttention.o "
    "ffn_gate=1.DenseReluDense.wi_0 ffn_up=1.DenseReluDense.wi_1 ffn_down=1.DenseReluDense.wo",
)
LLM: Table = _within(
    r"blk\.(\d+)\.",
    r"model.layers.\1.",
    "attn_q=self_attn.q_proj attn_k=self_attn.k_proj attn_v=self_attn.v_proj attn_output=self_attn.o_proj "
    "ffn_gate=mlp.gate_proj ffn_up=mlp.up_proj ffn_down=mlp.down_proj",
)
HUNYUAN: Table = [
    (r"(.*_attn)_(qkv|proj)\.", r"\1.\2."),
    (r"(.*mlp)\.fc1\.", r"\1.0."),
    (r"(.*mlp)\.fc2\.", r"\1.2."),
    (r"(.*(?:_mod|modulation))\.linear\.", r"\1.lin."),
]
_RESNET = "norm1=in_layers.0 conv1=in_layers.2 norm2=out_layers.0 conv2=out_layers.3 time_emb_proj=emb_layers.1"


def _unet(names: Iterable[str]) -> Table:
    """diffusers numbers blocks by level; the original numbers them straight through, three to a level."""
    table = _within(
        "", "", "conv_in=input_blocks.0.0 conv_norm_out=out.0 conv_out=out.2 mid_block.attentions.0=middle_block.1"
    )
    table += _within(r"time_embedding\.", "time_embed.", "linear_1=0 linear_2=2")
    table += _within(r"add_embedding\.", "label_emb.0.", "linear_1=0 linear_2=2")
    resnets = {r"mid_block\.resnets\.0\.": "middle_block.0.", r"mid_block\.resnets\.1\.": "middle_block.2."}
    attending = {name.split(".")[1] for name in names if re.match(r"up_blocks\.\d+\.attentions", name)}
    for level in range(4):
        down, up = rf"down_blocks\.{level}\.", rf"up_blocks\.{level}\."
        for index in range(3):
            blocks = {down: f"input_blocks.{3 * level + index + 1}.", up: f"output_blocks.{3 * level + index}."}
            resnets |= {rf"{old}resnets\.{index}\.": f"{new}0." for old, new in blocks.items()}
            table += [(rf"{old}attentions\.{index}\.", f"{new}1.") for old, new in blocks.items()]
        table.append((down + r"downsamplers\.0\.conv\.", f"input_blocks.{3 * level + 3}.0.op."))
        table.append((up + r"upsamplers\.0\.", f"output_blocks.{3 * level + 2}.{1 + (str(level) in attending)}."))
    return table + [
        row for pair in resnets.items() for row in _within(*pair, _RESNET + " conv_shortcut=skip_connection")
    ]


def _sd3(names: Iterable[str]) -> Table:
    """The last block has no output for the text, and its modulation is stored swapped."""
    blocks = [int(found[1]) for name in names if (found := re.match(_BLOCK, name))]
    last = max(blocks, default=0)
    swapped = f"joint_blocks.{last}.context_block.adaLN_modulation.1.#swap"
    return [(rf"transformer_blocks\.{last}\.norm1_context\.linear\.", swapped), *SD3]


LAYOUTS: dict[str, Callable[[Iterable[str]], Table]] = {"unet": _unet, "sd3": _sd3, "flux": lambda _: FLUX}


def piece_count(fused: str) -> int:
    """Q, K and V; Flux's single blocks add their MLP's input."""
    return 4 if ".linear1." in fused else 3


def translated(name: str, table: Table) -> tuple[str, str]:
    """The name by the first row that matches, and that row's mark."""
    for pattern, replacement in table:
        if found := re.match(pattern, name):
            start, _, mark = replacement.partition("#")
            return found.expand(start) + name[found.end() :], mark
    return name, ""
