"""--rounding, from file to file. tests/comfyui holds each family's curve to the real module's input."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import convert
from tests.convert.precision.time_fed import EMBEDDER, IMAGE, PLAIN, TEXT, WIDTH, model, output_error, saved_model
from tests.support import Gguf, converted, relative_rmse, seeded, tensors_in, write_gguf
from writers.encodings.known import ENCODINGS


def weights_in(path):
    if not path.endswith(".gguf"):
        return converted(path, type="f32")
    file = Gguf(path)
    return {name: torch.from_numpy(file.values(name).astype(np.float32)) for name in file.tensors}


def made(source, out="out.gguf", **options):
    report = convert.convert(source, out, force=True, **options)
    return report, {tensor.name: tensor for tensor in report.tensors}, weights_in(out)


def guided_names(tensors):
    return {tensor.name for tensor in tensors if tensor.rounding == "guided"}


@pytest.mark.parametrize(("name", "out"), [("q2_k", "a.gguf"), ("iq4_nl", "a.gguf"), ("nvfp4", "a.safetensors")])
def test_only_time_fed_layers_change_and_the_report_has_their_error(name, out):
    options = {"type": name, "tensor_type_rules": f"_mod={name}"}
    report, tensors, guided = made(saved_model(), out, verify=True, **options)
    assert guided_names(report.tensors) == {IMAGE, TEXT}
    checked = convert.verify("in.safetensors", out, **options)
    assert checked["ok"] and {each["name"] for each in checked["tensors"] if each["rounding"] == "guided"} == {
        IMAGE,
        TEXT,
    }
    plain_report, plain_tensors, plain = made("in.safetensors", out, rounding="nearest", **options)
    assert not guided_names(plain_report.tensors) and b"ckpt_convert.rounding" not in Path(out).read_bytes()
    assert {name for name in plain if not torch.equal(plain[name], guided[name])} == {IMAGE, TEXT}
    assert output_error(guided) < 0.15 * output_error(plain)
    assert tensors[IMAGE].guided_rmse == pytest.approx(output_error(guided), rel=0.3)
    assert plain_tensors[IMAGE].guided_rmse == pytest.approx(output_error(plain), rel=0.3)
    assert tensors[IMAGE].rmse == pytest.approx(relative_rmse(guided[IMAGE].numpy(), model()[IMAGE]), rel=1e-4)
    assert tensors[PLAIN].guided_rmse is None


def test_a_type_that_is_never_guided_has_that_error_measured_on_request():
    _, unasked, weights = made(saved_model(), type="q8_0")
    _, asked, _ = made("in.safetensors", type="q8_0", verify=True)
    assert unasked[IMAGE].guided_rmse is None
    assert asked[IMAGE].guided_rmse == pytest.approx(output_error(weights), rel=0.3)


def test_a_guided_nvfp4_layer_asks_for_exact_inputs():
    convert.convert(saved_model(), "out.sft", type="nvfp4", tensor_type_rules="_mod=nvfp4")
    markers = {
        name: json.loads(bytes(x.tolist())) for name, x in tensors_in("out.sft").items() if "comfy_quant" in name
    }
    marked = {name for name, marker in markers.items() if marker.get("full_precision_matrix_mult")}
    assert marked == {name.replace("weight", "comfy_quant") for name in (IMAGE, TEXT)} < set(markers)


def test_q8_0_keeps_ggmls_bytes():
    for way in ("auto", "nearest"):
        convert.convert(saved_model(), f"{way}.gguf", type="q8_0", rounding=way)
    assert Path("auto.gguf").read_bytes() == Path("nearest.gguf").read_bytes()


def test_the_curve_is_that_of_the_embedder_as_written():
    """After a LoRA, and after its own rounding."""
    layer = f"{EMBEDDER}.linear_2"
    save_file(
        {f"{layer}.lora_down.weight": seeded(8, WIDTH), f"{layer}.lora_up.weight": seeded(WIDTH, 8) / 16}, "l.sft"
    )
    options = {"type": "q2_k", "lora": "l.sft", "tensor_type_rules": "timestep_embedder=q2_k,_mod=q2_k"}
    guided, plain = (made(saved_model(), rounding=way, **options)[2] for way in ("auto", "nearest"))
    assert output_error(guided) < 0.15 * output_error(plain)
    assert output_error(guided | {name: x for name, x in model().items() if EMBEDDER in name}) > 3 * output_error(
        guided
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({f"{EMBEDDER}.linear_1.weight": None}, "no readable"),
        ({f"{EMBEDDER}.linear_2.weight": seeded(WIDTH, 32)}, "unexpected shape"),
        ({f"{EMBEDDER}.linear_2.weight": seeded(32, WIDTH), f"{EMBEDDER}.linear_2.bias": None}, "gives 32 values"),
        ({"style_embedder.weight": seeded(WIDTH, 8)}, "style_embedder"),
    ],
)
def test_a_curve_that_cannot_be_known_is_not_guessed(change, cause):
    weights = {name: x for name, x in (model() | change).items() if x is not None}
    report = convert.convert(saved_model(weights), "out.gguf", type="q4_k")
    assert not guided_names(report.tensors)
    assert any("rounded to nearest" in note and cause in note for note in report.notes), report.notes


@pytest.mark.parametrize("fill", [0.0, float("nan")])
def test_an_embedder_that_gives_nothing_leaves_the_nearest_levels(fill):
    dead = {name: torch.full_like(x, fill) for name, x in model().items() if "linear_2" in name}
    source = saved_model(model() | dead)
    guided, plain = (made(source, type="q4_k", rounding=way)[2] for way in ("auto", "nearest"))
    assert relative_rmse(guided[IMAGE].numpy(), plain[IMAGE]) < 1e-3


def test_the_bytes_do_not_depend_on_threads():
    for threads in (1, 3):
        convert.convert(saved_model(), f"{threads}.gguf", type="q4_k", threads=threads)
    assert Path("1.gguf").read_bytes() == Path("3.gguf").read_bytes()


def test_fit_spends_what_guiding_frees():
    source = saved_model()
    (_, guided, weights), (_, plain, plain_weights) = (
        made(source, fit="4.5bpw", rounding=way) for way in ("auto", "nearest")
    )
    assert guided[IMAGE].nbytes < plain[IMAGE].nbytes and guided[PLAIN].nbytes > plain[PLAIN].nbytes
    assert output_error(weights) < output_error(plain_weights)


def test_quantizing_a_guided_file_again_guides_it_again():
    errors = []
    for way in ("auto", "nearest"):
        convert.convert(saved_model(), "first.gguf", type="q5_k", rounding=way, force=True)
        report, _, weights = made("first.gguf", type="q3_k", tensor_type_rules="_mod=q3_k")
        assert guided_names(report.tensors) == {IMAGE, TEXT}
        errors.append(output_error(weights))
    assert errors[0] < errors[1]
    assert guided_names(convert.convert("out.gguf", "copy.gguf").tensors) == {IMAGE, TEXT}
    assert convert.verify("out.gguf", "copy.gguf")["ok"]


def importance_matrix():
    weights = {f"{name}.in_sum2": torch.rand(1, WIDTH, generator=torch.manual_seed(0)) for name in (IMAGE, TEXT, PLAIN)}
    counts = {f"{name}.counts": torch.ones(1, 1) for name in (IMAGE, TEXT, PLAIN)}
    tensors = {name: x.numpy() for name, x in (weights | counts).items()}
    return write_gguf("matrix.gguf", tensors, fill=lambda writer: writer.add_type("imatrix"))


@pytest.mark.parametrize("options", [{}, {"rounding": "nearest"}, {"imatrix": "matrix.gguf"}])
def test_verify_needs_no_options_and_finds_one_wrong_code(options):
    importance_matrix()
    _, _, weights = made(source := saved_model(), type="q4_k", tensor_type_rules="_mod=q4_k", **options)
    assert "rounding" in options or output_error(weights) < 0.01
    assert convert.verify(source, "out.gguf")["ok"]
    sound, tensor = Path("out.gguf").read_bytes(), Gguf("out.gguf").tensors[IMAGE]
    for block in np.random.RandomState(0).randint(0, 6 * WIDTH, 4):
        damaged = bytearray(sound)
        damaged[tensor.data_offset + 144 * block + 60] ^= 0x08
        Path("damaged.gguf").write_bytes(damaged)
        assert [each["name"] for each in convert.verify(source, "damaged.gguf")["tensors"] if each["problem"]] == [
            IMAGE
        ]


def test_diff_and_verify_say_why_the_own_error_is_higher(cli):
    _, tensors, _ = made(source := saved_model(), type="q4_k")
    for command in ("diff", "verify"):
        arguments = command, source, "out.gguf"
        assert "higher on purpose" in " ".join(cli(*arguments, status=None).out.split())
        found = json.loads(cli(*arguments, "--json", status=None).out)["tensors"]
        (entry,) = (each for each in found if IMAGE in (each.get("name"), each.get("name_a")))
        assert entry["rounding"] == "guided" and entry["guided_rmse"] < entry["rmse"] / 5
        assert entry["guided_rmse"] == pytest.approx(tensors[IMAGE].guided_rmse, rel=0.3)


def merged(name, patch, **options):
    """The share of the change that is kept, what the report says of that, and the error."""
    suffix = ".gguf" if "q" in name else ".safetensors"
    save_file({"blocks.0.a.weight": seeded(256, 512) / 50}, "weight.safetensors")
    _, _, before = made("weight.safetensors", base := f"base{suffix}", type=name)
    before = before["blocks.0.a.weight"]
    down, up = seeded(4, 512, seed=1), seeded(256, 4, seed=2)
    change = up @ down if patch == "low rank" else seeded(256, 512, seed=3)
    scale = 0.25 * relative_rmse(before.numpy(), seeded(256, 512) / 50) * before.norm() / change.norm()
    factors = (
        {"lora_down.weight": down, "lora_up.weight": up * scale} if patch == "low rank" else {"diff": change * scale}
    )
    save_file({f"blocks.0.a.{leaf}": x for leaf, x in factors.items()}, "lora.safetensors")
    report, _, after = made(base, f"merged{suffix}", lora="lora.safetensors", **options)
    assert convert.verify(base, f"merged{suffix}", lora="lora.safetensors")["ok"]
    change, made_change = change * scale, after["blocks.0.a.weight"] - before
    return float((made_change * change).sum() / change.square().sum()), report, float((made_change - change).norm())


KEPT_TYPES = [encoding.name for encoding in ENCODINGS if encoding.levels]
USUAL = ("q4_0", "q4_k", "q8_0", "fp8", "f8_e4m3", "nvfp4")


@pytest.mark.parametrize(
    "name", [name if name in USUAL else pytest.param(name, marks=pytest.mark.slow) for name in KEPT_TYPES]
)
def test_a_small_lora_survives_a_quantized_base(name):
    kept, report, error = merged(name, "low rank")
    assert 0.93 < kept < 1.05 and report.lora_kept == pytest.approx(kept, abs=0.05) and not report.warnings
    kept_at_random, _, error_at_random = merged(name, "full rank")
    assert 0.8 < kept_at_random < 1.1 and error < error_at_random


def test_a_lora_that_is_lost_is_a_warning():
    kept, report, _ = merged("q4_0", "low rank", rounding="nearest")
    assert kept < 0.5 and report.lora_kept == pytest.approx(kept, abs=0.05)
    assert any(f"keep {report.lora_kept:.0%} of" in warning for warning in report.warnings)
