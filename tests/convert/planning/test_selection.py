import argparse
import json

import pytest
import torch

import convert
from tests.support import assert_same, converted, saved, seeded

A, B = ({"fc.weight": seeded(8, 8, seed=seed), "fc.bias": seeded(8, seed=seed)} for seed in (1, 2))
OPTIMIZER = {"state": {0: {"exp_avg": seeded(4000)}}, "param_groups": [{"lr": 0.1}]}


def under(prefix, weights):
    return {prefix + name: tensor for name, tensor in weights.items()}


@pytest.mark.parametrize(
    ("root", "options", "expected"),
    [
        ({"state_dict": A, "optimizer": OPTIMIZER, "epoch": 3}, {}, A),
        ({"model": {"module": A}, "ema": B}, {}, A),
        ({"params": A, "params_ema": B}, {}, B),
        ({"model": A, "template": seeded(2).to("meta")}, {}, A),
        (argparse.Namespace(net=A), {}, A),
        ({"model": {"x": seeded(1)}, "big": seeded(200)}, {}, {"model.x": seeded(1), "big": seeded(200)}),
        ({"model": B, **A}, {}, A | under("model.", B)),
        ({"G": A, "D": B, "opt": OPTIMIZER}, {}, under("G.", A) | under("D.", B)),
        (OPTIMIZER, {}, {"state.0.exp_avg": seeded(4000)}),
        (seeded(3), {}, {"tensor": seeded(3)}),
        ([seeded(3), {7: (seeded(2),)}], {}, {"0": seeded(3), "1.7.0": seeded(2)}),
        (
            {"string_to_token": {"*": torch.tensor(265)}, "string_to_param": {"*": seeded(2, 768)}},
            {},
            {"emb_params": seeded(2, 768)},
        ),
        (
            {
                "string_to_token": {"*": torch.tensor(265)},
                "string_to_param": torch.nn.ParameterDict({"*": seeded(2, 8)}),
            },
            {},
            {"emb_params": seeded(2, 8)},
        ),
        ({"nets": {"G": A, "D": B}}, {"key": "nets.D"}, B),
        (under("unet.", A) | under("vae.", B), {"key": "vae"}, B),
        ({"model": A, "ema": B}, {"all": True}, under("model.", A) | under("ema.", B)),
        ({"G": A, "G_ema": B, "schema": A}, {"ema": True}, B),
        (
            {"state_dict": under("model.", A) | {"model_ema.fcweight": B["fc.weight"], "model_ema.decay": seeded()}},
            {"ema": True},
            under("model.", A | {"fc.weight": B["fc.weight"]}),
        ),
        (A, {"include": "fc.*", "exclude": "*bias"}, {"fc.weight": A["fc.weight"]}),
        (
            under("module.", A),
            {"include": "module.*", "strip_prefix": "module.", "rename": r"^f(c)=\1", "add_prefix": "x.f"},
            under("x.", A),
        ),
    ],
)
def test_which_tensors_under_which_names(root, options, expected):
    assert_same(converted(saved(root), **options), expected)


@pytest.mark.parametrize(
    ("root", "arguments", "words"),
    [
        ({"model": A}, ["--ema"], "no EMA"),
        ({"G_ema": A, "D_ema": B}, ["--ema"], "--key"),
        ({"model": A, "ema": {"shadow_params": list(B.values())[::-1]}}, ["--ema"], "--key"),
        ({"G": A}, ["--key", "D"], "the keys with tensors are: G"),
        (A, ["--rename", r"\..*=.x"], "both fc.weight and fc.bias"),
        (A, ["--include", "nothing"], "no tensors"),
    ],
)
def test_what_cannot_be_selected(refused, root, arguments, words):
    assert words in refused(saved(root), *arguments)


@pytest.mark.parametrize(
    "arguments",
    [
        "--type q9",
        "--type q4_k",
        "--rename (=x",
        "--rename x",
        "--metadata k",
        "--all --ema",
        "--threads 0",
        "--target x",
        "--max-shard-size big",
        "--tensor-type-rules a=b",
    ],
)
def test_wrong_usage(refused, arguments):
    assert "Traceback" not in refused(saved(A), *arguments.split(), status=2)


def test_nothing_goes_unmentioned(cli):
    root = {
        "model": under("module.", A),
        "ema": B,
        "optimizer": OPTIMIZER,
        "args": argparse.Namespace(lr=1),
        "epoch": 3,
    }
    result = cli(saved(root), "out.safetensors", "--exclude", "nothing")
    assert not result.out
    for words in (
        "under 'model'",
        "--key ema",
        "--key optimizer",
        "args, epoch",
        "--all",
        "not run: argparse.Namespace",
    ):
        assert words in result.err
    assert "--strip-prefix module." in result.err and "2 F32 (288 B)" in result.err
    quiet = cli("in.pth", "out.safetensors", "--exclude", "nothing", "--quiet", "--force")
    assert quiet.err == "warning: --exclude nothing matches no tensor\n"
    assert "--key G" in cli(saved({"G": A, "D": B}), "gan.safetensors").err


@pytest.mark.parametrize(
    "arguments", ["out.safetensors --type bf16", "out.gguf --type q8_0", "out.sft --max-shard-size 300"]
)
def test_a_dry_run_gives_the_exact_size(cli, tmp_path, arguments):
    source = saved(A | {"wide": seeded(3, 32)})
    planned = json.loads(cli(source, *arguments.split(), "--dry-run", "--json").out)
    assert f"output size: {planned['nbytes']} bytes" in cli(source, *arguments.split(), "--dry-run").out
    assert not list(tmp_path.glob("*out*"))
    cli(source, *arguments.split())
    assert sum(path.stat().st_size for path in tmp_path.glob("*out*")) == planned["nbytes"]


def test_the_first_type_rule_wins():
    report = convert.convert(
        saved(A | {"other": seeded(2)}), "out.sft", type="f16", tensor_type_rules="bias=f32,^fc=bf16"
    )
    assert {t.name: t.type for t in report.tensors} == {"fc.weight": "BF16", "fc.bias": "F32", "other": "F16"}
