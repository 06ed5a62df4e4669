import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from tests.support import assert_same, converted, saved


def network(seed):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Linear(6, 2))


def under(prefix, weights):
    return {prefix + name: tensor for name, tensor in weights.items()}


LIVE, AVERAGE, OTHER = (network(seed).state_dict() for seed in range(3))
STEP = torch.tensor(7)
EMA_PYTORCH = {"initted": torch.tensor(True), "step": STEP} | under("ema_model.", AVERAGE)
ONLINE = under("online_model.", LIVE)
MMENGINE = {"meta": {}, "state_dict": AVERAGE, "ema_state_dict": {"steps": STEP} | under("module.", LIVE)}
ROOTS = {
    "mmengine": MMENGINE,
    "AveragedModel under mmengine's key": {
        "state_dict": LIVE,
        "ema_state_dict": torch.optim.swa_utils.AveragedModel(network(1)).state_dict(),
    },
    "AveragedModel whole": {"model": network(0), "ema": torch.optim.swa_utils.AveragedModel(network(1))},
    "ema-pytorch": {"model": LIVE, "ema": EMA_PYTORCH | ONLINE},
    "ema-pytorch alone": EMA_PYTORCH | ONLINE,
    "ema-pytorch without the live model": {"model": LIVE, "ema": EMA_PYTORCH},
    "ema-pytorch in Lightning": {"state_dict": under("net.", LIVE) | under("ema.", EMA_PYTORCH | ONLINE)},
    "ema.": {"state_dict": under("model.", LIVE) | under("ema.", AVERAGE | {"decay": torch.tensor(0.9)})},
    "ema. beside bare names": LIVE | under("ema.", AVERAGE),
    "model_ema. with dots": under("model.", LIVE) | under("model_ema.", AVERAGE),
    "ema_model.": under("model.", LIVE) | under("ema_model.", AVERAGE),
    "generator_ema.": under("generator.", LIVE) | under("generator_ema.", AVERAGE) | under("discriminator.", OTHER),
    "mmagic": under("generator.", LIVE) | under("generator_ema.", {"steps": STEP} | under("module.", AVERAGE)),
    "deeper": {"nets": {"G": LIVE, "G_ema": AVERAGE}},
    "a module's child": nn.ModuleDict({"net": network(0), "net_ema": network(1)}),
}


@pytest.mark.parametrize("root", ROOTS.values(), ids=ROOTS)
def test_ema_takes_the_average_and_nothing_else(root):
    assert_same(converted(saved(root), ema=True), AVERAGE)


def test_a_prefix_in_a_flat_file():
    save_file(ROOTS["ema_model."], "in.safetensors")
    assert_same(converted("in.safetensors", ema=True), AVERAGE)


def test_mmengine_gives_its_average_by_default_and_says_where_the_rest_is(cli):
    said = cli(saved(MMENGINE), "default.safetensors").err
    assert "--key ema_state_dict.module" in said and "--ema" not in said
    assert_same(converted("in.pth", key="ema_state_dict.module"), LIVE)


@pytest.mark.parametrize("place", ["ema.", "2.ema."])
def test_a_layer_called_ema_is_no_average(place, cli, refused):
    root = LIVE | under(place, nn.Sequential(nn.Conv2d(2, 2, 1)).state_dict())
    assert "no EMA" in refused(saved(root), "--ema")
    assert "--ema" not in cli("in.pth", "out.safetensors").err


def test_two_averages_need_a_key(refused):
    root = under("G.", LIVE) | under("G_ema.", AVERAGE) | under("D_ema.", OTHER)
    assert "(G_ema, D_ema); choose one with --key" in refused(saved(root), "--ema")
