import random

import gguf
import numpy as np
import pytest
import torch

import convert
from tests import diffusers_models, ggml_peer
from tests.support import Gguf, assert_same, converted, relative_rmse, saved, write_gguf

MODULATION = "joint_blocks.{}.context_block.adaLN_modulation.1.weight"


def test_only_sd3s_last_block_is_swapped():
    tensors = diffusers_models.sd3()
    first, second, last = (tensors[f"transformer_blocks.{number}.norm1_context.linear.weight"] for number in range(3))
    whole = converted(saved(tensors), target="sd.cpp")
    for number, expected in enumerate([first, second, last.roll(8, 0)]):
        assert torch.equal(whole[MODULATION.format(number)], expected)
    assert torch.equal(
        converted("in.pth", target="sd.cpp", exclude="transformer_blocks.2.*")[MODULATION.format(1)], second
    )
    # A file that ends early, as a shard does, even in the middle of a block.
    cut = {name: x for name, x in tensors.items() if "blocks.2." not in name}
    for shard in (cut, {name: x for name, x in cut.items() if "blocks.1." not in name or "norm1_context" in name}):
        assert torch.equal(converted(saved(shard), target="sd.cpp")[MODULATION.format(1)], second)


@pytest.mark.parametrize("family", ["sd3", "flux", "unet"])
@pytest.mark.parametrize("seed", range(5))
def test_no_name_or_value_depends_on_the_selection(family, seed):
    tensors = getattr(diffusers_models, family)()
    # Beside a VAE, a UNet is translated too.
    source = saved({f"unet.{name}": x for name, x in tensors.items()} | {"vae.a": torch.ones(1)})
    whole = converted(source, target="sd.cpp")
    blocks = sorted(
        {".".join(name.split(".")[: 3 if family == "unet" else 2]) for name in tensors if "blocks." in name}
    )
    removable = [block for block in blocks if not block.endswith("blocks.0") and block != "down_blocks.0.resnets"]
    excluded = random.Random(seed).sample(removable, 2)
    part = converted(source, target="sd.cpp", exclude=[f"unet.{block}.*" for block in excluded])
    assert 1 < len(part) < len(whole)
    assert_same(part, {name: whole[name] for name in part})


def test_a_unet_of_three_layers_a_block_is_numbered_as_the_original_is():
    tensors = diffusers_models.unet(layers_per_block=3)
    found = converted(saved(tensors), only="diffusion-model")
    assert len(found) == len(tensors) and not [name for name in found if "up_" in name or "down_" in name]
    for old, new in {
        "down_blocks.0.resnets.2.conv1": "input_blocks.3.0.in_layers.2",
        "down_blocks.0.downsamplers.0.conv": "input_blocks.4.0.op",
        "down_blocks.1.resnets.0.conv1": "input_blocks.5.0.in_layers.2",
        "up_blocks.0.upsamplers.0.conv": "output_blocks.3.1.conv",
        "up_blocks.1.attentions.3.proj_in": "output_blocks.7.1.proj_in",
    }.items():
        assert torch.equal(found[f"{new}.weight"], tensors[f"{old}.weight"])


@pytest.mark.parametrize("family", ["sd3", "flux", "unet"])
def test_one_name_without_a_row_keeps_them_all(cli, family):
    tensors = getattr(diffusers_models, family)() | {"class_embedding.weight": torch.ones(2, 2)}
    said = cli(saved(tensors), "kept.safetensors", "--only", "diffusion-model").err
    assert "warning: diffusers' names are kept" in said and "class_embedding.weight" in said
    assert "were changed" not in said
    assert_same(converted("in.pth", only="diffusion-model"), tensors)


@pytest.mark.parametrize(
    ("types", "expected"),
    [
        ("Q4_K Q4_K Q6_K", "Q6_K"),
        ("Q8_0 Q4_0 Q4_0", "Q8_0"),
        ("Q4_0 Q4_K Q4_0", "Q4_K"),
        ("Q4_K F16 Q4_K", "F16"),
        ("F16 BF16 F16", "F32"),
        ("Q2_K MXFP4 Q2_K", "IQ4_XS"),  # MXFP4 is only read, so it is the smallest that has as many bits
        ("Q5_K Q5_K Q5_K", "Q5_K"),
    ],
)
def test_fused_pieces_take_the_most_precise_of_their_types(types, expected):
    tensors = {name: x.numpy() for name, x in diffusers_models.flux(blocks=1, width=256).items()}
    names = [f"transformer_blocks.0.attn.to_{name}.weight" for name in "qkv"]
    for name, dtype in zip(names, map(convert.DType.__getitem__, types.split()), strict=True):
        tensors[name] = ggml_peer.quantize(tensors[name], dtype).reshape(256, -1), gguf.GGMLQuantizationType[dtype.name]
    report = convert.convert(write_gguf("in.gguf", tensors), "out.gguf", verify=True)
    out, fused = Gguf("out.gguf"), "double_blocks.0.img_attn.qkv.weight"
    assert out.types[fused] == expected
    true = np.concatenate([Gguf("in.gguf").values(name) for name in names])
    is_mixed = len(set(types.split())) > 1
    assert relative_rmse(out.values(fused), true) <= (0.1 if is_mixed else 0)
    (reason,) = (tensor.reason for tensor in report.tensors if tensor.name == fused)
    assert ("most precise" in reason) == any(fused in note for note in report.notes) == is_mixed
