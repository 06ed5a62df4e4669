"""Krea 2. Under diffusers' names it is recognised, and not translated."""

from convert.models.anatomy import Anatomy, Census, Expected, biased, plain, under
from convert.models.family import Family, Sign, Support


def _krea(found: Census) -> Expected:
    yield from biased("first", "tmlp.0", "tmlp.2", "txtmlp.1", "txtmlp.3", "tproj.1", "last.linear")
    yield from ("txtfusion.projector.weight", "txtmlp.0.scale", "last.norm.scale", "last.modulation.lin")
    norms = under(("prenorm", "postnorm", "attn.qknorm.qnorm", "attn.qknorm.knorm"), "scale")
    block = norms + plain(*under("attn", "wq", "wk", "wv", "wo", "gate"), *under("mlp", "gate", "up", "down"))
    for stack in ("txtfusion.layerwise_blocks", "txtfusion.refiner_blocks"):
        yield from under(found.blocks(stack, 2), *block)
    yield from under(found.blocks("blocks"), *block, "mod.lin")


IN_DIFFUSERS = Family(
    "Krea2",
    (Sign("text_fusion.projector.weight"),),
    comfyui=Support(refusal="it does not read diffusers' names for this family"),
    unquantized=("^first.", "^last.", "^tmlp.", "^tproj.", "^txtmlp.", "time_mod_proj.", "projector."),
)
KREA = IN_DIFFUSERS.variant(
    "Krea2",
    (Sign("txtfusion.projector.weight"),),
    anatomy=Anatomy(_krea, "first.bias", r"blocks\.\d+"),
    comfyui=Support(),
)
