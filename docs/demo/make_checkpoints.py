"""Writes the files that the docs' examples use. Needs torch; run it in this folder."""

import argparse
from collections import OrderedDict

import torch
from torch import nn

__file__ = "make_checkpoints.py"  # a legacy file records it, and should hold no local path


class Gain(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(4))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x * self.weight


torch.manual_seed(0)
layers = OrderedDict(conv=nn.Conv2d(3, 4, 3), flat=nn.Flatten(), norm=nn.LayerNorm(256), fc=nn.Linear(256, 8))
model = nn.Sequential(layers)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
model(torch.randn(2, 3, 10, 10)).square().mean().backward()
optimizer.step()
saved = {"epoch": 3, "args": argparse.Namespace(lr=0.01, data="digits")}
torch.save(saved | {"state_dict": model.state_dict(), "optimizer": optimizer.state_dict()}, "tiny.pth")
torch.save(Gain(), "module.pth", _use_new_zipfile_serialization=False)
