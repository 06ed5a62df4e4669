import shlex

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

import convert
from tests.support import assert_same, saved, seeded, tensors_in


def network(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(4, 6), nn.Sequential(nn.Linear(6, 6), nn.LayerNorm(6)))


def under(prefix, weights):
    return {prefix + name: tensor for name, tensor in weights.items()}


def hinted(source, **options):
    """The flags at the end of each hint."""
    notes = convert.convert(source, "plan.safetensors", dry_run=True, **options).notes
    return [shlex.split(note[note.index(" --") :]) for note in notes if " use --" in note or " add --" in note]


def follow(cli, flags):
    said = cli("in.pth", "out.safetensors", "--force", *flags).err
    assert "warning" not in said and "wrapped" not in said and "whole sets" not in said
    return tensors_in("out.safetensors")


def with_inner(wrap):
    model = network()
    model[1] = wrap(model[1])
    return model


BARE, AVERAGE = network().state_dict(), network(1).state_dict()
ROOTS = {
    "DataParallel": nn.DataParallel(network()).state_dict(),
    "compiled and parallel": under("module._orig_mod.", BARE),
    "a parallel child": with_inner(nn.DataParallel).state_dict(),
    "a checkpointed child, pickled": nn.DataParallel(with_inner(checkpoint_wrapper)),
    "deep": {"a": {"b": [{"c": {"d": {"e": under("module.", BARE)}}}]}, "rng": seeded(3)},
    "beside an empty module": {"criterion": nn.MSELoss(), "run": {"actor": BARE}},
    "beside a small one": {"loss": nn.BatchNorm1d(1), "it's mine": under("_orig_mod.", BARE)},
    "below a wrapper": {"model": {"-G": BARE, "steps": torch.tensor(1)}},
}


@pytest.mark.parametrize("root", ROOTS.values(), ids=ROOTS)
def test_the_hinted_flags_give_the_state_dict(root, cli):
    (flags,) = hinted(saved(root))
    assert_same(follow(cli, flags), BARE)


WRAPPERS = st.lists(st.sampled_from(["module.", "_orig_mod.", "_checkpoint_wrapped_module."]), max_size=2).map("".join)


@given(outer=WRAPPERS, inner=WRAPPERS, keys=st.lists(st.sampled_from(["run", "a b", "nets", 3]), max_size=3))
def test_any_wrappers_at_any_depth(outer, inner, keys, cli):
    root = {outer + name[:2] + inner * name.startswith("1.") + name[2:]: tensor for name, tensor in BARE.items()}
    for key in keys:
        root = {key: root, "epoch": 1}
    hints = hinted(saved(root))
    assert len(hints) == bool(outer or inner or keys)
    assert_same(follow(cli, hints[0] if hints else []), BARE)


def test_a_layer_called_module_keeps_its_name(cli):
    weights = {"a.module.weight": seeded(2), "a.norm.weight": seeded(3), "b.weight": seeded(4)}
    assert not hinted(saved(weights))
    (flags,) = hinted(saved({name.replace("b.", "b.module."): tensor for name, tensor in weights.items()}))
    assert_same(follow(cli, flags), weights)


def test_a_single_layer_under_a_telling_key(cli):
    layer = nn.Linear(3, 2).state_dict()
    (flags,) = hinted(saved({"head_state_dict": layer}))
    assert_same(follow(cli, flags), layer)


def test_a_hint_adds_to_the_users_own_renaming(cli):
    (flags,) = hinted(saved({"state_dict": under("model._orig_mod.", BARE)}), strip_prefix="model.")
    assert_same(follow(cli, ["--strip-prefix", "model.", *flags]), BARE)


@pytest.mark.parametrize(
    "root",
    [
        {"model": network(), "ema": network(1)},
        {"state_dict": BARE, "state_dict_ema": under("module.", AVERAGE)},
        {"state_dict": under("model.", BARE) | under("ema.", AVERAGE)},
    ],
)
def test_an_average_that_was_not_asked_for(root, cli):
    (flags,) = hinted(saved(root))
    assert "--ema" in flags
    assert_same(follow(cli, flags), AVERAGE)


@pytest.mark.parametrize(
    "root",
    [
        {"state_dict": BARE},
        {"params": BARE, "params_ema": AVERAGE},
        {"model": None, "ema": network()},
        {"model": BARE, "ema": {"shadow_params": list(AVERAGE.values())[::-1]}},
        {"criterion": nn.MSELoss(), "x": seeded(3)},
    ],
)
def test_no_hint_where_no_flag_would_help(root):
    assert not hinted(saved(root))
