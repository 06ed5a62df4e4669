"""Flux, and the families that are built from its double and single blocks."""

from collections.abc import Iterator

from convert.models.anatomy import Anatomy, Census, Names, biased, plain, under

_ATTENTIONS = ("img_attn", "txt_attn")
_MLPS = ("img_mlp", "txt_mlp")
_NORMS = plain("norm.query_norm", "norm.key_norm")
_LAST = ("final_layer.linear", "final_layer.adaLN_modulation.1")
_BLOCK = r"double_blocks\.\d+"
_SCALES = ((r"\.scale$", ".weight"),)


def _embedder(*names: str) -> Names:
    return under(names, "in_layer", "out_layer")


def _double(mlp: Names = ("0", "2")) -> Names:
    return under(_ATTENTIONS, "qkv", "proj") + under(_MLPS, *mlp)


def _blocks(found: Census, double: Names, single: Names, least_single: int = 1) -> Iterator[str]:
    yield from under(found.blocks("double_blocks"), *double, *under(_ATTENTIONS, *_NORMS))
    yield from under(found.blocks("single_blocks", least_single), *single, *_NORMS)


def _modulated(found: Census, mlp: Names = ("0", "2"), least_single: int = 1) -> Iterator[str]:
    double = biased(*_double(mlp), "img_mod.lin", "txt_mod.lin")
    yield from _blocks(found, double, biased("linear1", "linear2", "modulation.lin"), least_single)
    yield from biased(*_embedder("time_in"), *_LAST)
    yield from found.all_or_none(*biased(*_embedder("guidance_in")))


def _longcat(found: Census) -> Iterator[str]:
    yield from biased("img_in", "txt_in")
    yield from _modulated(found)


def _flux(found: Census) -> Iterator[str]:
    yield from _longcat(found)
    yield from biased(*_embedder("vector_in"))


def _ovis(found: Census) -> Iterator[str]:
    yield from biased("img_in", "txt_in") + plain("txt_norm")
    yield from _modulated(found, ("gate_proj", "up_proj", "down_proj"))


def _with_shared_modulation(found: Census) -> Iterator[str]:
    yield from plain("img_in", "txt_in", *_LAST, "single_stream_modulation.lin")
    yield from plain("double_stream_modulation_img.lin", "double_stream_modulation_txt.lin")
    yield from _blocks(found, plain(*_double()), plain("linear1", "linear2"))


def _flux2(found: Census) -> Iterator[str]:
    yield from _with_shared_modulation(found)
    yield from plain(*_embedder("time_in")) + found.all_or_none(*plain(*_embedder("guidance_in")))


def _sefi(found: Census) -> Iterator[str]:
    yield from _with_shared_modulation(found)
    yield from under(under("dual_time_embed", "semantic_embedder", "texture_embedder"), *plain("linear_1", "linear_2"))


def _with_approximator(found: Census) -> Iterator[str]:
    yield from biased("txt_in", "distilled_guidance_layer.in_proj", "distilled_guidance_layer.out_proj")
    yield from under(found.blocks("distilled_guidance_layer.layers", 5), *biased("in_layer", "out_layer"))
    yield from plain(*found.blocks("distilled_guidance_layer.norms", 5))
    yield from _blocks(found, biased(*_double()), biased("linear1", "linear2"))


def _chroma(found: Census) -> Iterator[str]:
    yield from biased("img_in", "final_layer.linear")
    yield from _with_approximator(found)


def _radiance(found: Census) -> Iterator[str]:
    yield from biased("img_in_patch", "nerf_image_embedder.embedder.0", "nerf_final_layer_conv.conv")
    yield from plain("nerf_final_layer_conv.norm")
    yield from under(found.blocks("nerf_blocks", 4), *biased("param_generator"), *plain("norm"))
    yield from _with_approximator(found)


def _hunyuan(found: Census) -> Iterator[str]:
    yield from biased("img_in.proj", "txt_in.input_embedder", *_embedder("txt_in.t_embedder", "txt_in.c_embedder"))
    refiner = biased("adaLN_modulation.1", "norm1", "norm2", "self_attn.qkv", "self_attn.proj", "mlp.0", "mlp.2")
    yield from under(found.blocks("txt_in.individual_token_refiner.blocks", 2), *refiner)
    yield from _modulated(found, least_single=0)
    yield from found.all_or_none(*biased(*_embedder("vector_in")))
    yield from found.all_or_none(*biased(*_embedder("time_r_in")))
    yield from found.all_or_none(*under("byt5_in", *biased("layernorm", "fc1", "fc2", "fc3")))
    yield from found.all_or_none(*under("vision_in.proj", *biased("0", "1", "3", "4")))


# Tencent's names; both loaders turn them into Flux's.
_TENCENT = (
    (r"_attn_(qkv|proj)\.", r"_attn.\1."),
    (r"_attn_([qk])_norm\.", r"_attn.\1_norm."),
    (r"\.q_norm\.", ".norm.query_norm."),
    (r"\.k_norm\.", ".norm.key_norm."),
    (r"(mod|modulation)\.linear\.", r"\1.lin."),
    (r"mlp\.fc1\.", "mlp.0."),
    (r"mlp\.fc2\.", "mlp.2."),
    (r"(_in|t_embedder)\.mlp\.0\.|(c_embedder)\.linear_1\.", r"\1\2.in_layer."),
    (r"(_in|t_embedder)\.mlp\.2\.|(c_embedder)\.linear_2\.", r"\1\2.out_layer."),
    *_SCALES,
)

FLUX = Anatomy(_flux, "txt_in.weight", _BLOCK, respellings=_SCALES)
LONGCAT = Anatomy(_longcat, "txt_in.weight", _BLOCK, respellings=_SCALES)
OVIS = Anatomy(_ovis, "txt_in.weight", _BLOCK, respellings=((r"^semantic_txt_norm\.", "txt_norm."), *_SCALES))
FLUX2 = Anatomy(_flux2, "txt_in.weight", _BLOCK, respellings=_SCALES)
SEFI = Anatomy(_sefi, "txt_in.weight", _BLOCK, respellings=_SCALES)
CHROMA = Anatomy(_chroma, "txt_in.weight", _BLOCK, respellings=_SCALES)
RADIANCE = Anatomy(_radiance, "txt_in.weight", _BLOCK, ("__x0__", "__32x32__", "__sequential__"), _SCALES)
HUNYUAN_VIDEO = Anatomy(_hunyuan, "img_in.proj.bias", _BLOCK, ("cond_type_embedding",), _TENCENT)
