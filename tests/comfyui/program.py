"""The real ComfyUI and ComfyUI-GGUF on a CPU. All of this runs in the process behind the `comfyui` fixture."""

import contextlib
import importlib.util
import logging
import os
import sys
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import torch

# Imported by parts of ComfyUI that no loader uses. `nodes` is its user interface's list of nodes.
_UNUSED = ("torchvision", "torchvision.transforms", "torchvision.transforms.functional", "torchvision.models")
_UNUSED += ("torchvision.ops", "torchaudio", "torchaudio.functional", "torchaudio.transforms", "av", "kornia", "nodes")


class Loaded(NamedTuple):
    """ComfyUI only logs the weights that a file lacks or has too many, and then runs."""

    model: Any
    missing: list[str]
    unexpected: list[str]


def start(comfyui, comfyui_gguf, base):
    sys.dont_write_bytecode = True
    sys.path.append(str(comfyui))
    import transformers.utils

    transformers.utils.is_torchvision_available()  # it remembers the true answer
    sys.modules.update({name: mock.MagicMock(__spec__=importlib.util.spec_from_loader(name, None)) for name in _UNUSED})
    from comfy.cli_args import args

    args.cpu, args.fp32_unet, args.fp32_text_enc, args.base_directory = True, True, True, str(base)
    spec = importlib.util.spec_from_file_location("comfyui_gguf", comfyui_gguf / "__init__.py")
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
    logging.disable(logging.WARNING)


def call(folder, function, arguments, keywords):
    import folder_paths

    os.chdir(folder)
    with torch.inference_mode(), mock.patch.object(folder_paths, "get_full_path", lambda _, name: str(folder / name)):
        return function(*arguments, **keywords)


@contextlib.contextmanager
def _loads_recorded():
    """Gives the result of every `load_state_dict`."""
    loads, load = [], torch.nn.Module.load_state_dict

    def recorded(module, weights, *arguments, **keywords):
        result = load(module, weights, *arguments, **keywords)
        loads.append(result)
        return result

    with mock.patch.object(torch.nn.Module, "load_state_dict", recorded):
        yield loads


def _loaded(model, loads):
    assert loads, "ComfyUI loaded no weights"
    missing = [name for result in loads for name in result.missing_keys]
    return Loaded(model, missing, [name for result in loads for name in result.unexpected_keys])


def diffusion_model(path):
    """As "Unet Loader (GGUF)" or "Load Diffusion Model". `model` is ComfyUI's, and has the `diffusion_model`."""
    import comfy.sd
    from comfyui_gguf.nodes import UnetLoaderGGUF

    with _loads_recorded() as loads:
        if Path(path).suffix == ".gguf":
            (patcher,) = UnetLoaderGGUF().load_unet(path)
        else:
            patcher = comfy.sd.load_diffusion_model(path)
    return _loaded(patcher.model, loads)


def text_encoder(path, kind):
    """As "CLIPLoader (GGUF)" or "Load CLIP", with `kind` for their `type`. `model` is ComfyUI's CLIP object."""
    import comfy.sd
    from comfyui_gguf.nodes import CLIPLoaderGGUF

    with _loads_recorded() as loads:
        if Path(path).suffix == ".gguf":
            (clip,) = CLIPLoaderGGUF().load_clip(path, kind)
        else:
            clip = comfy.sd.load_clip([path], clip_type=comfy.sd.CLIPType[kind.upper()])
    return _loaded(clip, loads)


def describe(path):
    """What ComfyUI takes a diffusion model for, and which weights it misses or ignores."""
    model, missing, unexpected = diffusion_model(path)
    found = {"config": type(model.model_config).__name__, "sampling": model.model_type.name}
    return found | {"missing": missing, "unexpected": unexpected}


def forward(path, *arguments, sizes=None, **keywords):
    """Runs a diffusion model's network at float32. Numpy arrays go in as tensors, and one comes back.

    `sizes` replace those that ComfyUI has written into it, so that a small model can stand for a large one.
    """
    import comfy.model_detection

    detect = comfy.model_detection.model_config_from_unet

    def resized(*arguments, **keywords):
        if config := detect(*arguments, **keywords):
            config.unet_config |= sizes or {}
        return config

    def as_tensor(value):
        if isinstance(value, list):
            return list(map(as_tensor, value))
        return torch.from_numpy(value) if hasattr(value, "__array_interface__") else value

    with mock.patch.object(comfy.model_detection, "model_config_from_unet", resized):
        network = diffusion_model(path).model.diffusion_model
    result = network(*map(as_tensor, arguments), **{name: as_tensor(value) for name, value in keywords.items()})
    parts = result if isinstance(result, list) else [result]  # a video, and its sound
    arrays = [torch.Tensor(part).numpy() for part in parts]
    return arrays if len(arrays) > 1 else arrays[0]
