import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from tests.support import assert_same, converted, saved, tensors_in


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


@pytest.mark.parametrize("key", ["model", "unet"])
def test_a_list_of_averages_takes_the_live_names(key):
    from diffusers.training_utils import EMAModel

    live, average = network(0), network(1)
    for model in (live, average):
        model.append(nn.Linear(6, 2, bias=False))
        model[3].weight = model[2].weight
    live[1].running_mean += 1
    ema = EMAModel(average.parameters())
    source = saved({key: live.state_dict(), "ema": ema.state_dict()})
    found = converted(source, ema=True)
    ema.copy_to(live.parameters())
    assert_same(found, live.state_dict())


def test_a_list_of_averages_that_could_be_of_a_buffer_is_refused(refused):
    live = {"a.frequencies": torch.ones(6), "a.bias": torch.zeros(6), "b.weight": torch.zeros(2, 6)}
    root = {"model": live, "ema": {"shadow_params": [torch.ones(6), torch.ones(2, 6)]}}
    assert "do not tell whose" in refused(saved(root), "--ema")


FLAT = {"model_ema." + name.replace(".", ""): tensor for name, tensor in AVERAGE.items()} | {"model_ema.decay": STEP}
WITHOUT_AVERAGES = {
    "latent diffusion": ({"state_dict": under("model.", LIVE) | FLAT}, under("model.", LIVE)),
    "ema-pytorch in Lightning": (ROOTS["ema-pytorch in Lightning"], under("net.", LIVE)),
    "ema-pytorch alone": (EMA_PYTORCH | ONLINE, ONLINE | {"initted": EMA_PYTORCH["initted"], "step": STEP}),
    "a GAN": (ROOTS["generator_ema."], under("generator.", LIVE) | under("discriminator.", OTHER)),
    "deeper": (ROOTS["deeper"], under("nets.G.", LIVE)),
    "none": (LIVE, LIVE),
    "only averages": (FLAT | {"vae.w": STEP}, FLAT | {"vae.w": STEP}),
    "only ema-pytorch's": (under("ema.", EMA_PYTORCH | ONLINE) | {"a.w": torch.ones(2)},) * 2,
}


@pytest.mark.parametrize(("root", "expected"), WITHOUT_AVERAGES.values(), ids=WITHOUT_AVERAGES)
def test_drop_ema_leaves_out_copies_and_never_the_only_weights(root, expected, cli):
    said = cli(saved(root), "out.safetensors", "--drop-ema").err
    assert_same(tensors_in("out.safetensors"), expected)
    assert "warning" not in said and "use --ema" not in said
    cli("verify", "in.pth", "out.safetensors", "--drop-ema")
