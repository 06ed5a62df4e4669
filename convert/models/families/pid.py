"""PiD, a diffusion model on pixels that is given another model's latents."""

from convert.models.anatomy import Anatomy, Census, Expected, biased, plain, under
from convert.models.families.language_models import GEMMA2_2B
from convert.models.family import Family, Flag, Sign, Support
from convert.models.memory import MemoryUse
from convert.models.time_curve import Embedder, TimeFed, silu
from convert.models.usual_names import SWIGLU, TIME_MLP, TIMESTEP
from convert.models.workflow import Workflow
from readers.tensors.dtypes import Array


def _pid(found: Census) -> Expected:
    ends = biased("pixel_embedder.proj", "s_embedder.proj", "y_embedder.proj", "final_layer.linear")
    yield from under("net", *ends, *TIMESTEP, *plain("y_embedder.norm", "final_layer.norm"), "y_pos_embedding")
    yield from under("net.lq_proj.latent_proj", *biased("0", "2"))
    yield from biased(*found.blocks("net.lq_proj.output_heads"))
    yield from under(found.modules(r"net\.lq_proj\.latent_proj\.\d+\.block"), *biased("0", "2", "3", "5"))
    yield from under(found.blocks("net.lq_proj.gate_modules"), "log_alpha", *biased("content_proj"))
    for side, stream in (("x", "img"), ("y", "txt")):
        attention = (f"attn.{layer}_{side}" for layer in ("qkv", "q_norm", "k_norm"))
        block = plain(*attention, f"norm_{side}1", f"norm_{side}2", *under(f"mlp_{side}", *SWIGLU))
        block += biased(f"attn.proj_{side}", f"adaLN_modulation_{stream}.0")
        yield from under(found.blocks("net.patch_blocks"), *block)
    block = biased("compress_to_attn", "expand_from_attn", "attn.proj", "mlp.fc1", "mlp.fc2")
    block += plain("norm1", "norm2", "attn.qkv", "attn.q_norm", "attn.k_norm")
    blocks = found.blocks("net.pixel_blocks")
    yield from under(blocks, *block)
    in_two = under(blocks, *biased("adaLN_modulation_msa", "adaLN_modulation_mlp"))  # as ComfyUI saves them
    yield from found.all_or_none(*in_two) or under(blocks, *biased("adaLN_modulation.0"))


def _one_modulation(found: Census) -> str | None:
    if found.has("net.pixel_blocks.0.adaLN_modulation_msa."):
        return "it does not join the modulations that ComfyUI saves in two parts; convert the original checkpoint"
    return None


def _curve(model: Embedder) -> Array:
    return silu(model.of_scalar(under("net", *TIME_MLP), 1000 * model.sigma, period=10))


PID = Family(
    "PiD",
    (Sign("net.lq_proj.latent_proj.0.weight"),),
    Anatomy(_pid, "net.s_embedder.proj.bias", r"net\.patch_blocks\.\d+"),
    memory=(MemoryUse(factor=0.04, pixels=(2048, 2048), pixel_stride=1),),
    sdcpp=Support(widths={1536}, limits=(_one_modulation,)),
    workflows=(Workflow("pixeldit", (GEMMA2_2B,), None, (0, 23, 0)),),
    comfyui=Support(sizes={(1536, 14)}),
    flags=(Flag("--vae-format VAE_FORMAT -r IMAGE"),),
    unquantized=("_embedder.", "lq_proj."),
    time_fed=(TimeFed(r"net\.patch_blocks\.\d+\.adaLN_modulation_(img|txt)\.0", _curve),),
)
