"""Writes the model of `make demo`: a LongCat-Image of two narrow blocks, with random weights. Needs no torch."""

import pickle
import sys

import numpy as np

WIDTH, HEAD = 256, 128

layers = {"img_in": (WIDTH, 64), "txt_in": (WIDTH, 3584)}
layers |= {"time_in.in_layer": (WIDTH, 256), "time_in.out_layer": (WIDTH, WIDTH)}
layers |= {"final_layer.adaLN_modulation.1": (2 * WIDTH, WIDTH), "final_layer.linear": (64, WIDTH)}
double = {"mod.lin": (6, 1), "attn.qkv": (3, 1), "attn.proj": (1, 1), "mlp.0": (4, 1), "mlp.2": (1, 4)}
single = {"modulation.lin": (3, 1), "linear1": (7, 1), "linear2": (1, 5)}
blocks = {"double_blocks.0.img_": double, "double_blocks.0.txt_": double, "single_blocks.0.": single}
for block, sizes in blocks.items():
    layers |= {block + name: (rows * WIDTH, columns * WIDTH) for name, (rows, columns) in sizes.items()}

random, weights = np.random.default_rng(0), {}
for name, shape in layers.items():
    weights[f"{name}.weight"] = random.normal(0, shape[1] ** -0.5, shape)
    weights[f"{name}.bias"] = np.zeros(shape[0])
for attention in ("double_blocks.0.img_attn", "double_blocks.0.txt_attn", "single_blocks.0"):
    weights |= {f"{attention}.norm.{name}_norm.weight": np.ones(HEAD) for name in ("query", "key")}
# A trained embedder listens to the slow waves of the timestep, and has a few loud channels.
weights["time_in.in_layer.weight"] *= 2 * (np.arange(256) % 128 > 70)
weights["time_in.out_layer.bias"][::50] = 5

with open(sys.argv[1], "wb") as file:
    pickle.dump({name: x.astype(np.float16) for name, x in weights.items()}, file)
