"""--vram and --comfyui. A card is given as the room that it has for the weights of a small, whole Flux."""

import functools
import json
import os
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

import convert
from convert.cards import card
from convert.cards.room import GIB, MIB
from convert.options import Options
from tests.convert.targets import hollow
from tests.sdcpp.networks import filled
from tests.support import seeded

FLUX_ROOM = int(128 * 128 * 2 * 0.01 * 3.1 * MIB) + 1 + 1000 * MIB
SMALL_QWEN = {"num_layers": 3, "num_attention_heads": 2, "joint_attention_dim": 256}


@functools.cache
def small_flux():
    sizes = {"num_layers": 1, "num_single_layers": 1, "num_attention_heads": 2, "joint_attention_dim": 4096}
    return filled(hollow.shapes_of("diffusers", "FluxTransformer2DModel", **sizes), torch.bfloat16)


@pytest.fixture
def flux():
    save_file(small_flux(), "diffusers.safetensors")
    convert.convert("diffusers.safetensors", "flux.safetensors", target="comfyui")
    return "flux.safetensors"


def with_room_for(share, source="flux.safetensors"):
    return FLUX_ROOM + int(share * os.path.getsize(source))


def comfyui(version="0.29.0", plugin=True):
    for folder in ("models/vae", "models/text_encoders", "custom_nodes/" + "ComfyUI-GGUF" + ".disabled" * (not plugin)):
        os.makedirs(f"Comfy/{folder}")
    Path("Comfy/comfyui_version.py").write_text(f'__version__ = "{version}"\n')
    return "Comfy"


def planned(source, out=None, **options):
    return convert.convert(source, out, dry_run=True, **options)


def kinds(report):
    return {tensor.type for tensor in report.tensors}


def test_one_command_from_a_card_to_a_placed_file(cli, flux):
    lora = {"lora_down.weight": seeded(2, 256) / 99, "lora_up.weight": seeded(256, 2, seed=1)}
    save_file({f"lora_unet_double_blocks_0_img_attn_proj.{name}": x for name, x in lora.items()}, "style.safetensors")
    flags = ["--vram", with_room_for(0.6), "--comfyui", comfyui(plugin=False), "--lora", "style.safetensors:0.8"]
    said = cli(flux, *flags, "--progress", "none").err
    (output,) = Path("Comfy/models/diffusion_models").iterdir()
    assert output.name == "flux+style-0.8-1.97GB-card.gguf"
    assert 0.58 < output.stat().st_size / os.path.getsize(flux) <= 0.6
    assert '"Unet Loader (GGUF)"' in said and "offload" not in said and len(said.splitlines()) == 4
    assert all(name in said.splitlines()[-1] for name in ("ComfyUI-GGUF", "CLIP-L", "T5", "Flux 1's VAE"))
    cli("verify", flux, output, *flags)


def test_a_source_that_fits_is_not_copied_unless_it_must_move_or_change(flux):
    report = convert.convert(flux, None, vram="8GB")
    assert (report.is_source, report.files, report.card.choice) == (True, [flux], "kept") and len(os.listdir()) == 2
    assert not planned("diffusers.safetensors", vram="8GB").is_source
    assert not planned(flux, vram="8GB", metadata={"a": "b"}).is_source
    (placed,) = convert.convert(flux, None, vram="8GB", comfyui=comfyui()).files
    assert Path(placed).name == flux and Path(placed).read_bytes() == Path(flux).read_bytes()
    assert planned(placed, vram="8GB", comfyui="Comfy").is_source


@pytest.mark.parametrize(
    ("capability", "version", "codes"),
    [
        (None, "0.29.0", None),
        (6.1, "0.29.0", None),
        (8.6, "0.29.0", "I8"),
        (8.6, "0.26.0", None),
        (8.9, "0.26.0", "F8_E4M3"),
    ],
)
def test_a_native_type_needs_the_card_and_the_version(flux, capability, version, codes):
    report = planned(flux, vram=with_room_for(0.8), compute_capability=capability, comfyui=comfyui(version))
    assert (report.card.choice, report.format) == (("native", "safetensors") if codes else ("fit", "GGUF"))
    assert kinds(report) & {"I8", "F8_E4M3"} == {codes} - {None}
    assert report.card.needed_bytes <= report.card.vram and not report.warnings


def test_a_comfyui_too_old_for_the_family_is_told_so_and_gets_no_newer_type():
    report = planned(
        hollow.hollow(hollow.z_image()), vram="1GB", to="safetensors", compute_capability=8.9, comfyui=comfyui("0.3.40")
    )
    assert report.card.choice == "kept" and "update it" in report.warnings[0]


def test_below_the_least_quality_it_is_offloaded(flux):
    small, smaller = (planned(flux, vram=size) for size in (with_room_for(0.1), "1GB"))
    assert small.card.is_offloaded and "offload" in small.card.reason and small.nbytes == smaller.nbytes
    least, q3 = (planned(flux, type=name).nbytes for name in ("q2_k", "q3_k"))
    assert (least + q3) / 2 < small.nbytes <= q3


@pytest.mark.parametrize("share", [0.1, 0.5])
def test_no_unguided_weight_goes_below_q3_k(flux, share):
    assert "Q3_K" in (found := kinds(planned(flux, vram=with_room_for(share)))) and "Q2_K" not in found


@pytest.mark.slow
def test_only_guided_weights_get_q2_k():
    save_file(filled(hollow.shapes_of("diffusers", "QwenImageTransformer2DModel", **SMALL_QWEN), torch.bfloat16), "q")
    assert {tensor.rounding for tensor in planned("q", vram="1GB").tensors if tensor.type == "Q2_K"} == {"guided"}


def test_a_file_that_is_small_already_is_not_made_worse(flux):
    convert.convert(flux, "q2.gguf", type="q2_k", rounding="nearest")
    report = planned("q2.gguf", vram="1GB")
    assert report.is_source and report.card.is_offloaded


def test_a_suffix_decides_the_format(flux):
    report = planned(flux, "out.safetensors", vram="1GB", compute_capability="12.0")
    assert (report.card.choice, report.card.is_offloaded) == ("native", True)
    assert planned(flux, "out.safetensors", vram="1GB").card.choice == "kept"


def test_sdcpp_gets_its_flags_and_no_layers_of_comfyuis(cli, flux):
    said = cli(flux, "--vram", with_room_for(0.8), "--compute-capability", 8.9, "--target", "sd.cpp", "--dry-run").err
    assert "sd-cli --diffusion-model flux-1.98GB-card.gguf" in said and "--backend te=cpu" in said
    assert "te=cpu" not in planned(hollow.hollow(hollow.clip()), vram="8GB", target="sd.cpp").card.flags


def test_a_checkpoint_gives_comfyui_gguf_only_its_diffusion_model(cli, flux):
    hollow.hollow(hollow.vae() | {"decoder.conv_in.weight": (512, 16, 3, 3)}, "vae.safetensors")
    convert.convert(flux, "all.safetensors", vae="vae.safetensors", target="comfyui", exclude="*_blocks.[1-3].resnets*")
    report = planned("all.safetensors", vram=with_room_for(0.6))
    assert report.model == "Flux 1 diffusion model" and not report.card.is_offloaded
    assert [each.name for each in report.left_behind] == ["vae"] and "--only" in report.left_behind[0].reason
    (placed,) = planned("all.safetensors", only="vae", comfyui=comfyui()).files
    assert Path(placed) == Path("Comfy/models/vae/all-vae.safetensors")


def test_a_mac_gets_no_fp8(flux, monkeypatch):
    convert.convert(flux, "fp8.safetensors", type="fp8")
    monkeypatch.setattr(card.platform, "system", lambda: "Linux")
    assert not planned("fp8.safetensors", vram="16GB").warnings
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(card.platform, "system", lambda: "Darwin")
    monkeypatch.setattr(card.platform, "machine", lambda: "arm64")
    assert "this Mac cannot" in planned("fp8.safetensors", vram="16GB").warnings[0]
    report = planned("fp8.safetensors", vram="auto")
    assert report.card.choice == "cast" and "F8_E4M3" not in kinds(report)


def test_int8_is_kept_only_for_a_card_that_may_run_it(flux):
    convert.convert(flux, "int8.safetensors", type="int8_convrot")
    unknown, old, new = (planned("int8.safetensors", vram="8GB", compute_capability=each) for each in (None, 6.1, 8.6))
    assert unknown.is_source and "not every card" in unknown.warnings[0]
    assert "I8" not in kinds(old) and new.is_source and not new.warnings


def test_encoders_and_vaes_are_known_by_their_headers(flux):
    root = comfyui()
    os.makedirs("shared/clip")
    Path("Comfy/extra_model_paths.yaml").write_text("mine:\n  base_path: ../shared\n  clip: clip\n")
    hollow.hollow(hollow.clip(), "shared/clip/a.safetensors")
    hollow.hollow(hollow.umt5(), "Comfy/models/text_encoders/t5xxl.safetensors")
    hollow.hollow(hollow.wan_vae(), "Comfy/models/vae/ae.safetensors")
    Path("Comfy/models/vae/cut.safetensors").write_bytes(b"\x99")
    lacks = planned(flux, comfyui=root).comfyui.lacks
    assert len(lacks) == 2 and "T5" in lacks[0] and "VAE" in lacks[1]
    hollow.hollow(hollow.t5(), "Comfy/models/text_encoders/b.safetensors")
    hollow.hollow(hollow.vae() | {"decoder.conv_in.weight": (512, 16, 3, 3)}, "Comfy/models/vae/c.safetensors")
    assert planned(flux, comfyui=root).comfyui.lacks == []


def test_an_encoder_goes_to_its_own_folder():
    report = planned(hollow.hollow(hollow.t5()), vram="8GB", compute_capability=8.6, comfyui=comfyui())
    assert report.card.choice == "native" and Path(report.files[0]).parent.name == "text_encoders"


def test_a_batch(flux):
    found = convert.batch(flux, "out", to="gguf", vram="1GB", rounding="nearest")
    assert "offload" in found["results"][0]["warnings"][0]
    assert convert.batch(flux, "out", to="gguf", vram="1GB", rounding="nearest")["results"][0]["status"] == "skipped"


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in is a shell script")
def test_nvidia_smi(monkeypatch):
    def found(**typed):
        return card.card_of(Options.parse(typed))

    Path("nvidia-smi").write_text("#!/bin/sh\necho '24576, 6.1'; echo '8188, 8.9'; echo '[N/A], 12.1'")
    os.chmod("nvidia-smi", 0o755)
    monkeypatch.setenv("PATH", os.getcwd())
    assert found(vram="auto") == card.Card(8188 * MIB, (8, 9)) and found(vram="auto").size == "8"
    assert found(vram="24GB", compute_capability="auto") == card.Card(24 * GIB, (6, 1))
    assert found(vram="24GB").capability is None
    monkeypatch.setenv("PATH", os.curdir)
    monkeypatch.setattr(card.platform, "system", lambda: "Linux")
    with pytest.raises(convert.UsageError, match="give the card's size"):
        found(vram="auto")


@pytest.mark.parametrize("typed", ["8GB", "8 gb", "8G", "8GiB", "8", 8, 8.0, "8192MB", "8192MiB", 8 * GIB])
def test_eight_gigabytes(typed):
    assert Options.parse({"vram": typed}).vram == 8 * GIB


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--vram 8MB", "such as 8GB"),
        ("--vram 8192", "such as 8GB"),
        ("--vram 8GB -t q8_0", "chooses the types"),
        ("--compute-capability 8.9", "give that too"),
        ("--vram 8GB --compute-capability 4090", "such as 8.9"),
        ("--comfyui nowhere", "not ComfyUI's folder"),
        ("out.gguf --comfyui .", "leave out OUT"),
        ("--comfyui . --target sd.cpp", "leave out --target"),
        ("--vram 8GB --to folder", "single file"),
    ],
)
def test_wrong_usage(cli, flags, words):
    assert words in cli("in.safetensors", *flags.split(), status=2).err


def test_an_unknown_model(refused):
    assert "use --fit or --type" in refused(hollow.hollow({"w": (4, 4)}), "--vram", "8GB")


def test_installing_the_nodes_replaces_only_its_own(cli):
    folder = Path(comfyui(), "custom_nodes/ckpt-convert")
    cli("install-node", "Comfy")
    fresh = (folder / "loading.py").read_text()
    (folder / "loading.py").write_text("old")
    cli("install-node", "Comfy")
    assert (folder / "loading.py").read_text() == fresh and list(folder.glob("web/*.js"))
    assert json.loads((folder / "command.json").read_text()) == {"python": sys.executable}
    (folder / "command.json").unlink()
    assert "did not make it" in cli("install-node", "Comfy", status=1).err
