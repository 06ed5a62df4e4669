import pytest
import safetensors.torch
import torch

import convert
from tests.support import assert_same, converted, metadata_in, saved, seeded


def tied_model():
    model = torch.nn.ModuleDict({"lm_head": torch.nn.Linear(32, 64, bias=False), "wte": torch.nn.Embedding(64, 32)})
    model.lm_head.weight = model.wte.weight
    return model


@pytest.mark.parametrize("legacy", [False, True])
def test_once_keeps_the_embedding_and_safetensors_loads_the_rest(cli, legacy):
    model, empty = tied_model(), tied_model()
    assert list(converted(saved(model.state_dict(), legacy=legacy), tied="once")) == ["wte.weight"]
    assert metadata_in("out.safetensors")["lm_head.weight"] == "wte.weight"
    safetensors.torch.load_model(empty, "out.safetensors")
    assert_same(empty.state_dict(), model.state_dict())
    cli("verify", "in.pth", "out.safetensors")
    cli("verify", "in.pth", "out.safetensors", "--tied", "all", status=1)


def test_the_summary_says_what_all_names_cost():
    (note,) = convert.convert(saved(tied_model().state_dict()), "out.safetensors", type="f16").notes
    assert "adds 4.1 kB (lm_head.weight = wte.weight); --tied once" in note


def test_other_views_of_a_storage_are_not_ties():
    x, z = seeded(4, 4), torch.complex(seeded(2), seeded(2, seed=1))
    views = {"x": x, "t": x.T, "top": x[:2], "bottom": x[2:], "equal": x.clone(), "z": z, "conj": z.conj()}
    assert sorted(converted(saved(views), tied="once")) == sorted(views)


def test_an_excluded_name_leaves_its_twin():
    assert list(converted(saved(tied_model().state_dict()), tied="once", exclude="wte.*")) == ["lm_head.weight"]
