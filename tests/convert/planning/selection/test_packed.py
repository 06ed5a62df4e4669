import pytest
import torch
from torch import nn
from torch.ao import quantization

from tests.support import assert_same, converted, saved, seeded

pytestmark = pytest.mark.filterwarnings("ignore")


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.plain = nn.Linear(4, 3)
        self.unbiased = nn.Linear(4, 3, bias=False)
        self.halved = nn.Linear(4, 3)
        self.by_channel = nn.Linear(4, 3)
        self.norm = nn.LayerNorm(3)
        self.both_ways = nn.LSTM(2, 2, 2, bidirectional=True)
        self.deep = nn.GRU(4, 2, 2)
        self.cell = nn.LSTMCell(4, 2)
        self.table = nn.Embedding(5, 4)

    def forward(self, x):
        return self.plain(x)


def quantized():
    torch.manual_seed(0)
    model = Layers()
    configs = dict.fromkeys(("plain", "unbiased", "both_ways", "deep", "cell"), quantization.default_dynamic_qconfig)
    configs["halved"] = quantization.float16_dynamic_qconfig
    configs["by_channel"] = quantization.per_channel_dynamic_qconfig
    configs["table"] = quantization.float_qparams_weight_only_qconfig
    return model, quantization.quantize_dynamic(model, configs)


def unpacked_by_torch(model):
    found = {f"norm.{name}": tensor for name, tensor in model.norm.state_dict().items()}
    for name, layer in model.named_children():
        if hasattr(layer, "get_weight"):
            parts = layer.get_weight() | layer.get_bias()
        elif name != "norm":
            parts = {"weight": layer.weight(), "bias": layer.bias() if name != "table" else None}
        else:
            continue
        found |= {f"{name}.{part}": tensor.dequantize() for part, tensor in parts.items() if tensor is not None}
    return found


SAVERS = {
    "state dict": lambda model: saved(model.state_dict()),
    "module": lambda model: saved({"model": model}),
    "scripted": lambda model: torch.jit.script(model).save("in.pth"),
}


@pytest.mark.parametrize("save", SAVERS.values(), ids=SAVERS)
def test_dynamic_layers_load_into_the_model_from_before(save, cli):
    original, model = quantized()
    save(model)
    found, expected = converted("in.pth", verify=True), unpacked_by_torch(model)
    if save is SAVERS["state dict"]:
        assert_same(converted("in.pth", key="plain"), {part: expected[f"plain.{part}"] for part in ("weight", "bias")})
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-6)
    original.load_state_dict(found)


def test_a_traced_linear_layer():
    model = quantization.quantize_dynamic(nn.Sequential(nn.Linear(4, 3)))
    torch.jit.trace(model, seeded(1, 4)).save("in.pth")
    assert_same(converted("in.pth"), {"0.weight": model[0].weight().dequantize(), "0.bias": model[0].bias()})


@pytest.mark.parametrize("save", SAVERS.values(), ids=SAVERS)
def test_static_layers_have_weight_and_bias_too(save):
    model = nn.Sequential(quantization.QuantStub(), nn.Conv2d(2, 2, 1), nn.Linear(4, 3)).eval()
    model.qconfig = quantization.get_default_qconfig(torch.backends.quantized.engine)
    model = quantization.prepare(model)
    model(seeded(1, 2, 4, 4))
    save(model := quantization.convert(model))
    found = converted("in.pth")
    for layer in (1, 2):
        torch.testing.assert_close(found[f"{layer}.weight"], model[layer].weight().dequantize())
        assert torch.equal(found[f"{layer}.bias"], model[layer].bias())
    if save is SAVERS["state dict"]:
        assert found["2.scale"].item() == pytest.approx(model[2].scale)


def test_an_rnn_that_could_be_read_two_ways_is_refused(refused):
    model = quantization.quantize_dynamic(nn.Sequential(nn.LSTM(2, 2, 2)))
    assert "two layers from two directions" in refused(saved(model.state_dict()))
    assert "0.weight_ih_l1" in converted(saved(model))
