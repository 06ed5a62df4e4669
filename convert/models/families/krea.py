"""Krea 2."""

from convert.models.anatomy import Anatomy, Census, Expected, Shapes, biased, plain, under
from convert.models.configuration import Configuration
from convert.models.families.language_models import QWEN3_VL_4B
from convert.models.families.qwen_image import QWEN_IMAGE
from convert.models.family import Family, Loras, LoraSign, Sign, Support, takes
from convert.models.memory import MemoryUse
from convert.models.name_table import NameTable, Rename, Reshape, within
from convert.models.usual_names import embedder
from convert.models.workflow import QWEN_IMAGE_VAE, Workflow


def _krea(found: Census) -> Expected:
    yield from biased("first", "tmlp.0", "tmlp.2", "txtmlp.1", "txtmlp.3", "tproj.1", "last.linear")
    yield from ("txtfusion.projector.weight", "txtmlp.0.scale", "last.norm.scale", "last.modulation.lin")
    norms = under(("prenorm", "postnorm", "attn.qknorm.qnorm", "attn.qknorm.knorm"), "scale")
    block = norms + plain(*under("attn", "wq", "wk", "wv", "wo", "gate"), *under("mlp", "gate", "up", "down"))
    for stack in ("txtfusion.layerwise_blocks", "txtfusion.refiner_blocks"):
        yield from under(found.blocks(stack, 2), *block)
    yield from under(found.blocks("blocks"), *block, "mod.lin")


_BLOCK = (
    *(Rename(f"attn.to_{letter}", f"attn.w{letter}") for letter in "qkv"),
    Rename("attn.to_out", "attn.wo"),  # as some trainers call it
    Rename("attn.to_out.0", "attn.wo"),
    Rename("attn.to_gate", "attn.gate"),
    Rename("attn.norm_q.weight", "attn.qknorm.qnorm.scale"),
    Rename("attn.norm_k.weight", "attn.qknorm.knorm.scale"),
    Rename("norm1.weight", "prenorm.scale"),
    Rename("norm2.weight", "postnorm.scale"),
    Rename("ff", "mlp"),
)


def _table(shapes: Shapes) -> NameTable:
    fusion = (row for stack in ("layerwise_blocks.{}", "refiner_blocks.{}") for row in within(stack, stack, *_BLOCK))
    modulation = Reshape("scale_shift_table", "mod.lin", (6, -1), (-1,))
    return NameTable(
        Rename("img_in", "first"),
        *embedder("time_embed", "tmlp"),
        Rename("time_mod_proj", "tproj.1"),
        Rename("txt_in.norm.weight", "txtmlp.0.scale"),
        *embedder("txt_in", "txtmlp", "1", "3"),
        *within("text_fusion", "txtfusion", Rename("projector", "projector"), *fusion),
        *within("transformer_blocks.{}", "blocks.{}", *_BLOCK, modulation),
        Rename("final_layer.linear", "last.linear"),
        Rename("final_layer.norm.weight", "last.norm.scale"),
        Rename("final_layer.scale_shift_table", "last.modulation.lin"),
    )


_LORA_SIGNS = (
    LoraSign(r"^(transformer_)?blocks_\d+_(attn_(w[qkvo]|to_gate)|(mlp|ff)_(gate|up|down))$|^(txt|text_)fusion_"),
    LoraSign(r"^transformer_blocks_[12]\d_attn_to_[qkv]$", (6144,)),  # Flux 2 is as wide, and has 8 of these blocks
)

KREA = Family(
    "Krea2",
    (Sign("txtfusion.projector.weight"), Sign("text_fusion.projector.weight", translation=_table)),
    Anatomy(_krea, "first.bias", r"blocks\.\d+"),
    instead_of=(QWEN_IMAGE,),  # whose LoRAs are told by having 20 or more of diffusers' blocks
    workflows=(Workflow("krea2", (QWEN3_VL_4B,), QWEN_IMAGE_VAE, (0, 26, 0)),),
    configuration=Configuration({"axes_dims_rope": [32, 48, 48], "rope_theta": 1000, "norm_eps": 1e-5}),
    comfyui=Support(limits=(takes("first.weight", 64),)),
    loras=Loras(_LORA_SIGNS, "Krea2Transformer2DModel", _table),
    memory=(MemoryUse(factor=2.2),),
    unquantized=("^first.", "^last.", "^tmlp.", "^tproj.", "^txtmlp.", "time_mod_proj.", "projector."),
)
