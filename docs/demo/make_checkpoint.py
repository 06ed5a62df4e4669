"""Writes tiny.pth, the training checkpoint that `make demo` and the docs' examples use. Needs torch."""

import argparse
from collections import OrderedDict
from pathlib import Path

import torch
from torch import nn

torch.manual_seed(0)
layers = OrderedDict(conv=nn.Conv2d(3, 4, 3), flat=nn.Flatten(), norm=nn.LayerNorm(256), fc=nn.Linear(256, 8))
model = nn.Sequential(layers)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
model(torch.randn(2, 3, 10, 10)).square().mean().backward()
optimizer.step()
saved = {"epoch": 3, "args": argparse.Namespace(lr=0.01, data="digits")}
saved |= {"state_dict": model.state_dict(), "optimizer": optimizer.state_dict()}
torch.save(saved, Path(__file__).with_name("tiny.pth"))
