import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from tests.support import Gguf, assert_same, converted, metadata_in, seeded, tensors_in

CODES = (seeded(1100, 256) * 100).clamp(-448, 448).to(torch.float8_e4m3fn)
ROWS = seeded(1100, 1).abs() / 1000
BYTES = torch.ones(8, dtype=torch.uint8)
SCALED = {
    "older": {
        "l.scale_weight": torch.tensor(0.001),
        "l.scale_input": torch.tensor(2.0),
        "scaled_fp8": CODES[0, :2].clone(),
    },
    "newer": {"l.weight_scale": torch.tensor([0.001]), "l.input_scale": torch.tensor(2.0), "l.comfy_quant": BYTES},
    "per row": {"l.weight_scale": ROWS},
    "per row, flat": {"l.weight_scale": ROWS.reshape(-1)},
}
UNDECODABLE = {
    "blocks of no size": {"l.weight": CODES, "l.weight_scale_inv": seeded(7, 2)},
    "two scales": {"l.weight": CODES, "l.weight_scale": ROWS, "l.weight_scale_2": seeded()},
    "per column, flat": {"l.weight": CODES, "l.weight_scale": seeded(256)},
    "damaged NF4": {
        "l.weight": BYTES,
        "l.weight.absmax": seeded(1),
        "l.weight.quant_state.bitsandbytes__nf4": BYTES.clone(),
    },
}


@pytest.mark.parametrize("companions", SCALED.values(), ids=SCALED)
def test_a_scale_is_copied_or_folded_in(cli, companions):
    layers = {"_quantization_metadata": json.dumps({"layers": {"l": {"format": "float8_e4m3fn"}}})}
    save_file(tensors := {"l.weight": CODES} | companions, "in.safetensors", layers)
    assert_same(converted("in.safetensors"), tensors)
    assert metadata_in("out.safetensors") == layers | {"format": "pt"}
    true = CODES.float() * next(iter(companions.values())).reshape(-1, 1)
    assert_same(converted("in.safetensors", type="bf16"), {"l.weight": true.bfloat16()})
    assert metadata_in("out.safetensors") == {"format": "pt"}
    assert_same(converted("in.safetensors", target="sd.cpp"), {"l.weight": true.half()})
    assert_same(converted("in.safetensors", type="f32", include="l.weight", add_prefix="x."), {"x.l.weight": true})
    cli("in.safetensors", "out.gguf")
    assert (
        list(Gguf("out.gguf").types) == ["l.weight"]
        and (Gguf("out.gguf").values("l.weight") == true.half().numpy()).all()
    )
    cli("verify", "in.safetensors", "out.gguf")


@pytest.mark.parametrize("tensors", UNDECODABLE.values(), ids=UNDECODABLE)
def test_other_schemes_are_copied_and_never_retyped(cli, refused, tensors):
    save_file(tensors, "in.safetensors")
    for arguments in (["--type", "f16"], ["--target", "sd.cpp"]):
        assert "cannot be decoded" in refused("in.safetensors", *arguments)
    assert "l.weight" in refused("in.safetensors", out="out.gguf")
    cli("in.safetensors", "out.safetensors")
    assert_same(tensors_in("out.safetensors"), tensors)


@pytest.mark.parametrize("companions", SCALED.values(), ids=SCALED)
def test_no_filter_renaming_or_shard_parts_a_weight_from_its_scales(cli, companions):
    tensors = {"l.weight": CODES} | companions
    save_file(tensors | {"a.weight": seeded(2), "z.weight": seeded(2)}, "in.safetensors")
    assert_same(converted("in.safetensors", include="l.weight"), tensors)
    assert_same(converted("in.safetensors", exclude=["[az].weight", "l.*scale*", "scaled_fp8"]), tensors)
    assert "matches only scales" in cli("in.safetensors", "warned.safetensors", "--exclude", "l.*scale*").err
    assert not set(converted("in.safetensors", exclude="l.weight")) & (set(tensors) - {"scaled_fp8"})
    moved = converted("in.safetensors", include="l.weight", rename=r"^l\.weight$=m.weight")
    assert_same(moved, {name.replace("l.", "m."): x for name, x in tensors.items()})
    cli("in.safetensors", "shards.safetensors", "--max-shard-size", "100")
    places = json.loads(Path("shards.safetensors.index.json").read_text())["weight_map"]
    assert len({shard for name, shard in places.items() if name.startswith("l.")}) == 1 < len(set(places.values()))
