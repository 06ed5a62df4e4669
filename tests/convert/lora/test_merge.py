import json
import shutil

import gguf
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file

import convert
from convert.lora import merge, patched
from tests import ggml_peer
from tests.support import (
    Gguf,
    assert_same,
    converted,
    finished,
    metadata_in,
    raw,
    relative_rmse,
    saved,
    seeded,
    tensors_in,
    write_gguf,
)
from writers.encodings.products import RightFactor

BASE = {"a.weight": seeded(8, 256), "a.bias": seeded(8), "b.weight": seeded(8, 256, seed=1)}
DOWN, UP = seeded(2, 256, seed=2), seeded(8, 2, seed=3)


def lora(name="style.safetensors", module="a", down=DOWN, up=UP, **more):
    save_file({f"{module}.lora_down.weight": down, f"{module}.lora_up.weight": up} | more, name)
    return name


@given(st.integers(1, 9), st.integers(1, 9), st.integers(1, 70))
def test_the_kernel_has_the_bytes_of_its_twin(rows, depth, columns):
    left, right = seeded(rows, depth).numpy(), seeded(depth, columns, seed=1).numpy()
    by_kernel, by_numpy = (RightFactor(right, compiled).multiplied_by(left) for compiled in (True, False))
    assert by_kernel.tobytes() == by_numpy.tobytes()
    np.testing.assert_allclose(by_kernel, left.astype("f8") @ right, atol=1e-5)


@given(st.integers(1, 9), st.integers(1, 12), st.sampled_from([8, 32]), st.data())
def test_a_product_is_added_to_its_range_and_nowhere_else(rows, width, unit, data):
    columns = width * unit
    skip = data.draw(st.integers(0, width - 1)) * unit
    count = data.draw(st.integers(1, (rows * columns - skip) // unit)) * unit
    left, right = seeded(rows, 3).numpy(), seeded(3, columns, seed=1).numpy()
    found = seeded(20 * columns, seed=2).numpy().copy()
    expected, window = found.copy(), slice(4 * columns, 4 * columns + count)
    expected[window] += RightFactor(right, compiled=False).multiplied_by(left).reshape(-1)[skip:][:count]
    RightFactor(right, compiled=True).add_product(left, skip, found[window])
    assert found.tobytes() == expected.tobytes()


def test_bytes_do_not_depend_on_threads_or_cpu(monkeypatch):
    # Enough work for the kernel, in rows that are no whole number to a chunk.
    down, up = seeded(64, 1999), seeded(2200, 64)
    job = saved({"a.weight": seeded(2200, 1999)}), "o.sft", "--force", "--lora", lora(down=down, up=up)
    monkeypatch.setattr(merge, "KERNEL_PRODUCTS", np.inf)
    expected = converted(job[0], lora=job[-1])
    torch.testing.assert_close(expected["a.weight"], seeded(2200, 1999) + up @ down, rtol=0, atol=1e-4)
    for threads, env in ((3, {}), (1, {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""})):
        finished(*job, "--threads", threads, env=env)
        assert_same(converted("o.sft"), expected)


def test_several_are_added_in_f32_and_rounded_once(cli):
    base = {name: x.bfloat16() for name, x in BASE.items()}
    first, second = lora(), lora("more.safetensors", **{"a.diff_b": seeded(8), "a.alpha": torch.tensor(0.01)})
    said = cli(saved(base), "o.sft", "--lora", f"{first}:0.001", "--lora", f"{second}:-.5", "--verify").err
    assert "style.safetensors at strength 0.001 changed 1 weight" in said and "-0.5 changed 2 weights" in said
    weight = base["a.weight"].double() + (0.001 - 0.5 * 0.01 / 2) * UP.double() @ DOWN.double()
    bias = base["a.bias"].float() - 0.5 * seeded(8)
    assert_same(converted("o.sft"), base | {"a.weight": weight.bfloat16(), "a.bias": bias.bfloat16()})
    assert json.loads(metadata_in("o.sft")["merged_loras"]) == [
        {"name": "style.safetensors", "strength": 0.001},
        {"name": "more.safetensors", "strength": -0.5},
    ]


def test_a_quantized_base_keeps_its_types_and_its_untouched_bytes(cli):
    kind = gguf.GGMLQuantizationType.Q5_K
    blocks = {name: ggml_peer.quantize(BASE[name].numpy(), convert.DType.Q5_K) for name in ("a.weight", "b.weight")}
    source = write_gguf("in.gguf", {name: (data.reshape(8, -1), kind) for name, data in blocks.items()})
    cli(source, "out.gguf", "--lora", lora(), "--verify")
    out = Gguf("out.gguf")
    assert (
        set(out.types.values()) == {"Q5_K"} and out.tensors["b.weight"].data.tobytes() == blocks["b.weight"].tobytes()
    )
    assert relative_rmse(out.values("a.weight"), BASE["a.weight"] + UP @ DOWN) < 0.06
    cli("verify", source, "out.gguf", "--lora", "style.safetensors")
    for wrong in ([], ["--lora", "style.safetensors:0.5"]):
        cli("verify", source, "out.gguf", *wrong, status=1)


@pytest.mark.parametrize("name", ["fp8", "int8_convrot", "nvfp4"])
def test_a_comfyui_layer_goes_back_into_its_scheme(cli, name):
    base = {f"blocks.0.{layer}.weight": seeded(256, 256, seed=seed) for seed, layer in enumerate("ab")}
    cli(saved(base), "packed.sft", "--type", name)
    up = seeded(256, 2)
    cli("packed.sft", "merged.sft", "--lora", lora(module="blocks.0.a", up=up), "--verify")
    cli("verify", "packed.sft", "merged.sft", "--lora", "style.safetensors")
    before, after = tensors_in("packed.sft"), tensors_in("merged.sft")
    assert {key: x.dtype for key, x in after.items()} == {key: x.dtype for key, x in before.items()}
    assert raw(after["blocks.0.b.weight"]) == raw(before["blocks.0.b.weight"])
    found = converted("merged.sft", type="f32")["blocks.0.a.weight"]
    assert relative_rmse(found, base["blocks.0.a.weight"] + up @ DOWN) < 0.12


def test_a_path_that_exists_wins_over_a_strength(cli, refused):
    shutil.copy(lora(), "style.safetensors:2")
    assert "at strength 1 " in cli(saved(BASE), "o.sft", "--lora", "style.safetensors:2", "--dry-run").err
    assert "a number such as 0.8" in refused("in.pth", "--lora", "style.safetensors:0,8", status=2)
    assert "no such file" in refused("in.pth", "--lora", "absent.safetensors:0.8")
    assert_same(converted("in.pth", lora={"style.safetensors": 0}), BASE)


def test_what_is_left_over_is_a_warning_and_what_was_filtered_a_note():
    report = convert.convert(saved(BASE), "o.sft", lora=lora(**{"c.diff": seeded(2), "odd": seeded(1)}), exclude="a.*")
    assert report.warnings == ["the model has no place for 2 keys of style.safetensors, left out: odd, c.diff"]
    assert "style.safetensors also fits 1 weight that the output does not hold" in report.notes


CROSS = "input_blocks.4.1.transformer_blocks.0.attn2.to_k"


@pytest.mark.parametrize(
    ("module", "down", "words"),
    [
        ("lora_unet_double_blocks_0_img_attn_qkv", DOWN, "none of its modules is in the model.*for Flux 1"),
        ("lora_unet_" + CROSS.replace(".", "_"), seeded(2, 2048), r"\[8, 2048\] where .* has \[8, 768\].*for SDXL"),
        (CROSS, seeded(3, 768), "different ranks"),
        (CROSS, seeded(2, 768) / 0, "NaN or infinity"),
    ],
)
def test_a_lora_that_does_not_fit(module, down, words):
    with pytest.raises(convert.ConvertError, match=f"style.safetensors: .*{words}"):
        convert.convert(saved({f"{CROSS}.weight": seeded(8, 768)}), "o.sft", lora=lora(module=module, down=down))


def test_a_dora_with_no_magnitudes(refused):
    assert "magnitudes do not fit" in refused(saved(BASE), "--lora", lora(**{"a.dora_scale": torch.ones(1, 0)}))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"lora_alpha": 10**400}, "no number"),
        ({"r": -1, "use_rslora": True}, "negative"),
        ({"alpha_pattern": {"a{99999999999999999999}": 1}}, "has the pattern"),
        ({"alpha_pattern": {"(" * 2000 + ")" * 2000: 1}}, "has the pattern"),
    ],
)
def test_a_configuration_that_cannot_be_computed_with(refused, settings, words):
    header = {"lora_adapter_metadata": json.dumps({"lora_alpha": 4, "r": 2} | settings)}
    save_file({"a.lokr_w1": seeded(2, 2), "a.lokr_w2": seeded(4, 128)}, "style.safetensors", header)
    assert words in refused(saved(BASE), "--lora", "style.safetensors")


def test_a_model_given_as_a_lora(refused):
    assert "this is no LoRA" in refused(saved(BASE), "--lora", "in.pth")


def test_a_batch_notices_another_strength_or_another_lora(cli):
    def status(choice):
        result = cli("batch", "in.pth", "--out-dir", "out", "--to", "gguf", "--json", "--lora", choice)
        return json.loads(result.out)["results"][0]["status"]

    saved(BASE)
    assert [status(lora()), status("./style.safetensors:1")] == ["converted", "skipped"]
    assert [status("style.safetensors:2"), status(lora(up=-UP) + ":2")] == ["converted", "converted"]


def test_400_loras(cli):
    cli(saved(BASE), "o.sft", *["--lora", f"{lora()}:0.0025"] * 400)
    torch.testing.assert_close(tensors_in("o.sft")["a.weight"], BASE["a.weight"] + UP @ DOWN, rtol=0, atol=1e-3)


@pytest.mark.parametrize("shape", [(1, 256), (8, 1)])
def test_stacked_doras_load_their_factors_once(monkeypatch, shape):
    loads, load = [], patched.load_delta
    monkeypatch.setattr(patched, "load_delta", lambda *given, **named: loads.append(1) or load(*given, **named))
    expected, magnitudes = BASE["a.weight"], seeded(*shape).abs()
    for _ in range(12):
        expected = expected + UP @ DOWN
        expected = expected * magnitudes / expected.norm(dim=shape.index(1), keepdim=True)
    found = converted(saved(BASE), lora=[lora(**{"a.dora_scale": magnitudes})] * 12)
    torch.testing.assert_close(found["a.weight"], expected)
    assert len(loads) == 12


@pytest.mark.parametrize("strength", ["1e39", "3e38", "-1e300"])
def test_a_merge_makes_no_infinities(refused, strength):
    assert "'a.weight': merging makes it infinite" in refused(saved(BASE), "--lora", f"{lora()}:{strength}")


def test_the_bases_own_infinities_stay():
    assert converted(saved({"a.weight": torch.full((8, 256), torch.inf)}), lora=lora())["a.weight"].isinf().all()
