"""Small models with the same bytes on every system: their values come from a hash, by exact arithmetic."""

import hashlib
import json
import math
import shutil
import struct
import zipfile
from pathlib import Path

import numpy as np

DEMOS = Path(__file__).parents[2] / "docs/demo"
WIDTH, BLOCKS, RANK = 256, 3, 4


def _values(name, shape):
    """Bell-shaped, and with no more than BF16's eight bits."""
    noise = np.frombuffer(hashlib.shake_128(name.encode()).digest(4 * math.prod(shape)), np.uint8)
    return ((noise.reshape(*shape, 4).sum(-1, np.int32) - 510) // 2 / 2048).astype(np.float32)


def _write_safetensors(path, shapes, dtype="BF16"):
    header, data = {}, bytearray()
    for name, shape in shapes.items():
        values = _values(name, shape)
        stored = values.view(np.uint16)[..., 1::2] if dtype == "BF16" else values / np.float32(3)
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [len(data), len(data) + stored.nbytes]}
        data += stored.tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def _write_importances(path, shapes):
    """As llama.cpp's .dat: a name, a count of calls and a value for each column."""
    data = struct.pack("<i", len(shapes))
    for name, (_, columns) in shapes.items():
        data += struct.pack(f"<i{len(name)}sii", len(name), name.encode(), 1, columns)
        data += (np.abs(_values(name, (columns,))) + np.float32(1 / 64)).tobytes()
    path.write_bytes(data)


def _qwen_image():
    square, time = (WIDTH, WIDTH), "time_text_embed.timestep_embedder"
    linears = {"img_in": (WIDTH, 64), "txt_in": square, "norm_out.linear": (2 * WIDTH, WIDTH), "proj_out": (64, WIDTH)}
    linears |= {f"{time}.linear_1": (WIDTH, 256), f"{time}.linear_2": square}
    norms = {"txt_norm": (WIDTH,)}
    for block in (f"transformer_blocks.{number}" for number in range(BLOCKS)):
        for name in ("to_q", "to_k", "to_v", "to_out.0", "add_q_proj", "add_k_proj", "add_v_proj", "to_add_out"):
            linears[f"{block}.attn.{name}"] = square
        for name in ("norm_q", "norm_k", "norm_added_q", "norm_added_k"):
            norms[f"{block}.attn.{name}"] = (128,)
        for stream in (f"{block}.img", f"{block}.txt"):
            linears |= {f"{stream}_mlp.net.0.proj": square, f"{stream}_mlp.net.2": square}
            linears[f"{stream}_mod.1"] = (2 * WIDTH, WIDTH)
    weights = {f"{name}.weight": shape for name, shape in (linears | norms).items()}
    return weights | {f"{name}.bias": shape[:1] for name, shape in linears.items()}


def _lora():
    layers = [f"diffusion_model.transformer_blocks.1.{name}" for name in ("attn.to_q", "img_mlp.net.2")]
    factors = {"lora_A": (RANK, WIDTH), "lora_B": (WIDTH, RANK)}
    return {f"{layer}.{factor}.weight": shape for layer in layers for factor, shape in factors.items()}


def write_all(folder):
    for name in ("tiny.pth", "module.pth"):
        shutil.copyfile(DEMOS / name, folder / name)
    with zipfile.ZipFile(folder / "archive.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(DEMOS / "tiny.pth", "folder/tiny.pth")
    layers = {f"layers.{number}.weight": (64, 512) for number in range(12)}
    _write_safetensors(folder / "layers.safetensors", layers, "F32")
    _write_importances(folder / "layers.dat", layers)
    _write_safetensors(folder / "qwen.safetensors", _qwen_image())
    _write_safetensors(folder / "lora.safetensors", _lora())
    (folder / "folder").mkdir()
    (folder / "folder/config.json").write_bytes(b'{"torch_dtype": "float32"}\n')
    shutil.copyfile(folder / "layers.safetensors", folder / "folder/model.safetensors")
