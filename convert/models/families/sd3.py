"""Stable Diffusion 3 and 3.5."""

from convert.models.anatomy import Anatomy, Census, Expected, Shapes, biased, plain, under
from convert.models.configuration import Configuration
from convert.models.families.clip import CLIP_G, CLIP_L
from convert.models.families.qwen_image import QWEN_IMAGE
from convert.models.families.t5 import ANY_T5, T5_XXL
from convert.models.family import Family, Loras, LoraSign, Sign, Support, takes
from convert.models.memory import MemoryUse
from convert.models.name_table import Fuse, NameTable, Rename, Row, Swap, kept, within
from convert.models.time_curve import Embedder, TimeFed, added, silu
from convert.models.usual_names import ADDED_QKV, FINAL_LAYER, LAST, TIME_MLP, TIMESTEP, embedder, feed_forward, numbers
from convert.models.workflow import SD3_VAE, Workflow
from readers.tensors.dtypes import Array


def _sd3(found: Census) -> Expected:
    yield from ("pos_embed", *TIMESTEP, *LAST)
    yield from biased("x_embedder.proj", "y_embedder.mlp.0", "y_embedder.mlp.2", "context_embedder")
    blocks, streams = found.blocks("joint_blocks"), ("x_block", "context_block")
    yield from under(blocks, *under(streams, *biased("attn.qkv", "adaLN_modulation.1")))
    # Nothing reads the context after the last block.
    outputs = under(blocks, "x_block") + under(blocks[:-1], "context_block")
    yield from under(outputs, *biased("attn.proj", "mlp.fc1", "mlp.fc2"))
    yield from found.all_or_none(*under(blocks, *under(streams, *plain("attn.ln_q", "attn.ln_k"))))
    second = found.modules(r"joint_blocks\.\d+\.x_block\.attn2")
    yield from under(second, *biased("qkv", "proj"))
    yield from found.all_or_none(*under(second, *plain("ln_q", "ln_k")))


_ATTENTION = (
    Fuse(("to_q", "to_k", "to_v"), "qkv"),
    Rename("to_out.0", "proj"),
    Rename("norm_q", "ln_q"),
    Rename("norm_k", "ln_k"),
)


def _last_block(shapes: Shapes) -> list[Row]:
    """The last block gives no output for the text, and stores the text's modulation as the final layer does.

    A file may end before the model does, as a shard can, so its highest block is first looked at.
    """
    number = max(numbers(r"(?:transformer|joint)_blocks\.(\d+)\.", shapes), default=0)
    old, new = f"transformer_blocks.{number}", f"joint_blocks.{number}.context_block"
    swap = Swap(f"{old}.norm1_context.linear", f"{new}.adaLN_modulation.1")
    text_outputs = f"{old}.attn.to_add_out.", f"{old}.ff_context.", f"{new}.attn.proj.", f"{new}.mlp."
    patches = "pos_embed.proj.", "x_embedder.proj."
    six_modulations = {6 * shape[0] for name, shape in shapes.items() if shape and name.startswith(patches)}
    for name, shape in shapes.items():
        is_modulation = name.startswith(swap.old + swap.new)
        if name.startswith(text_outputs) or (is_modulation and shape and shape[0] in six_modulations):
            return []
    return [swap]


def _table(shapes: Shapes) -> NameTable:
    return NameTable(
        Rename("pos_embed.pos_embed", "pos_embed"),
        Rename("pos_embed.proj", "x_embedder.proj"),
        *kept("context_embedder"),
        *embedder("time_text_embed.timestep_embedder", "t_embedder.mlp"),
        *embedder("time_text_embed.text_embedder", "y_embedder.mlp"),
        *within(
            "transformer_blocks.{}",
            "joint_blocks.{}.x_block",
            *within("attn", "attn", *_ATTENTION),
            *within("attn2", "attn2", *_ATTENTION),
            Rename("norm1.linear", "adaLN_modulation.1"),
            *feed_forward("ff", "mlp", "fc1", "fc2"),
        ),
        *within(
            "transformer_blocks.{}",
            "joint_blocks.{}.context_block",
            Fuse(ADDED_QKV, "attn.qkv"),
            Rename("norm1_context.linear", "adaLN_modulation.1"),
            Rename("attn.to_add_out", "attn.proj"),
            Rename("attn.norm_added_q", "attn.ln_q"),
            Rename("attn.norm_added_k", "attn.ln_k"),
            *feed_forward("ff_context", "mlp", "fc1", "fc2"),
        ),
        *_last_block(shapes),
        *FINAL_LAYER,
    )


def _lora_table(shapes: Shapes) -> NameTable:
    """A LoRA lacks the layer whose width `_last_block` goes by, but a modulation's input is as wide."""
    widths = [shape[1:] for name, shape in shapes.items() if name.endswith("norm1_context.linear.weight")]
    return _table({**shapes, "pos_embed.proj.bias": widths[0]} if widths else shapes)


def _curve(model: Embedder) -> Array:
    time = model.of_scalar(TIME_MLP, 1000 * model.sigma)
    return silu(added(time, model.of_text(under("y_embedder.mlp", "0", "2"))))


_SIZES = {(64 * depth, depth) for depth in range(1, 64)}  # each loader derives one from the other
_JOINT = r"^transformer_blocks_\d+_(attn_(to_[qkv]|add_[qkv]_proj|to_out_0)|ff_net_0_proj)$"

SD3 = Family(
    "SD3",
    (Sign("joint_blocks."), Sign("transformer_blocks.0.attn.add_q_proj.", "pos_embed.proj.", translation=_table)),
    Anatomy(_sd3, "x_embedder.proj.bias", r"joint_blocks\.\d+"),
    memory=(MemoryUse(factor=1.6),),
    instead_of=(QWEN_IMAGE,),  # whose LoRAs are told by having 20 or more of these blocks
    loras=Loras(
        (LoraSign(r"^joint_blocks_"), LoraSign(_JOINT, (1536, 2432))),
        "SD3Transformer2DModel",
        _lora_table,
        kohya_loads=True,
    ),
    label="sd3",
    workflows=(
        Workflow(None, (CLIP_L, CLIP_G, T5_XXL), SD3_VAE, vae_prefix="first_stage_model.", runs_with_any_encoder=True),
    ),
    configuration=Configuration({"attention_head_dim": 64}),
    sdcpp=Support(sizes={(width, depth) for width, depth in _SIZES if depth >= 24}),
    comfyui=Support(sizes=_SIZES, limits=(takes("x_embedder.proj.weight", 16),), reads_untranslated=True),
    needs=("vae", "clip_l", "clip_g", "t5xxl"),
    latent_channels=(16,),
    encoders=ANY_T5,
    time_fed=(TimeFed(r"(joint_blocks\.\d+\.(x|context)_block|final_layer)\.adaLN_modulation\.1", _curve),),
)
