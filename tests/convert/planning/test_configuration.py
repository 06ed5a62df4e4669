"""What only diffusers' configuration says reaches one file as a marker, or is said to be lost."""

import json
from pathlib import Path

import pytest
from safetensors.torch import load_file

import convert
from tests import diffusers_models
from tests.convert.targets import hollow as models
from tests.convert.targets.hollow import hollow, names_and_shapes, planned, verdicts
from tests.support import saved

WEIGHTS = "diffusion_pytorch_model.safetensors"
TIMESTEP_ZERO = "__index_timestep_zero__"


def describe(folder, name="config.json", **config):
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, name).write_text(json.dumps({"_class_name": "Any", **config}))


def folder_of(shapes, folder="transformer", **config):
    describe(folder, **config)
    hollow(shapes, f"{folder}/{WEIGHTS}")
    return folder


def pipeline(unet, **scheduler):
    describe("pipe/scheduler", "scheduler_config.json", **scheduler)
    folder_of(unet, "pipe/unet")
    return "pipe"


@pytest.mark.parametrize(
    ("scheduler", "markers", "flag"),
    [
        ({"prediction_type": "epsilon", "beta_end": 0.012}, set(), "-p"),
        ({"prediction_type": "v_prediction", "rescale_betas_zero_snr": True}, {"v_pred", "ztsnr"}, "--prediction v"),
        (
            {"_class_name": "EDMEulerScheduler", "prediction_type": "v_prediction", "sigma_max": 120},
            {"edm_vpred.sigma_max", "edm_vpred.sigma_min"},
            "--prediction edm_v",
        ),
    ],
)
def test_a_scheduler_becomes_markers(scheduler, markers, flag):
    report = planned(pipeline(models.sdxl(), **scheduler))
    assert {name for name in names_and_shapes(report) if not name.startswith("model.")} == markers
    assert verdicts(report) == ("yes", "yes") and flag in report.command and not report.warnings


def test_comfyui_is_told_what_it_does_not_look_for():
    pipeline(models.sd1(), prediction_type="v_prediction")
    report = planned("pipe/unet", "out.safetensors", target="comfyui")
    assert '"ModelSamplingDiscrete" with v_prediction' in report.loads_in[1].reason


@pytest.mark.parametrize("source", ["transformer", f"transformer/{WEIGHTS}"])
def test_qwen_edit_2511(cli, source):
    folder_of(models.qwen_image(), zero_cond_t=True)
    marked, plain = planned(source), planned(source, "out.safetensors")
    assert TIMESTEP_ZERO in names_and_shapes(marked) and verdicts(marked) == ("yes", "yes")
    assert TIMESTEP_ZERO not in names_and_shapes(plain) and verdicts(plain) == ("no", "no")
    assert "zero_cond_t" in cli("inspect", source).out


def test_a_strangers_configuration_is_not_read():
    describe(".", zero_cond_t=True)
    assert TIMESTEP_ZERO not in names_and_shapes(planned(models.qwen_image()))


@pytest.mark.parametrize(("theta", "expected"), [(2000.0, "yes"), (500, "no"), ([{"a": None}], "no")])
def test_a_value_that_the_loaders_take_for_granted(theta, expected):
    report = planned(folder_of(models.flux2(), rope_theta=theta))
    assert verdicts(report) == (expected, expected)
    assert any("rope_theta" in warning for warning in report.warnings) == (expected == "no")


def test_a_broken_configuration_is_a_doubt():
    Path(folder_of(models.flux2()), "config.json").write_text("<html>")
    assert verdicts(planned("transformer")) == ("unknown", "unknown")


@pytest.mark.parametrize("options", [{}, {"type": "f16"}])
def test_a_marked_file_and_an_earlier_unmarked_one_pass_verify(cli, options):
    describe("pipe/unet")
    saved(diffusers_models.unet(), "pipe/unet/diffusion_pytorch_model.bin")
    convert.convert("pipe", "earlier.safetensors", **options)
    describe("pipe/scheduler", "scheduler_config.json", prediction_type="v_prediction")
    assert convert.convert("pipe", "out.safetensors", verify=True, **options).verified
    assert load_file("out.safetensors")["v_pred"].shape == (0,)
    done = cli("verify", "pipe", "earlier.safetensors", *(f"--{key}={value}" for key, value in options.items()))
    assert "no marker" in done.err
