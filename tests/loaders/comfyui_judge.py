"""What ComfyUI makes of names and shapes. All of this runs in its process, on tensors that are never filled."""

import contextlib
import importlib
from unittest import mock

import torch

from tests.loaders.records import LOADS

# It builds these, and no released file has them or needs them.
_SPARE = ("logit_scale", "text_projection.weight", "position_ids", "norm_final.weight", "encoder.embed_tokens.weight")


def module(path, settings, operations=None):
    import comfy.ops

    home, _, name = f"comfy.ldm.{path}".rpartition(".")
    with torch.device("meta"):
        operations = operations or comfy.ops.disable_weight_init
        cls = getattr(importlib.import_module(home), name)
        return cls(**settings, operations=operations, device="meta", dtype=torch.float32)


def shapes_of(path, settings):
    return {name: tuple(x.shape) for name, x in module(path, settings).state_dict().items()}


@contextlib.contextmanager
def _loads_recorded():
    """By module, the names that were missing and left over. Nothing is copied, so a model takes no memory."""
    loads, load = [], torch.nn.Module.load_state_dict

    def recorded(module, weights, **_):
        result = load(module, weights, strict=False, assign=True)
        loads.append((module, *result))
        return result

    import comfy.text_encoders.spiece_tokenizer as spiece

    def tokenizer(self, model, **_):
        assert model is not None, "no tokenizer"
        self.add_bos, self.add_eos, self.special_tokens = False, True, None
        self.tokenizer = mock.Mock(encode=lambda _: [1], get_piece_size=lambda: 0)

    with (
        mock.patch.object(torch.nn.Module, "load_state_dict", recorded),
        mock.patch.object(torch.nn.Module, "to", lambda module, *_, **__: module),
        mock.patch.object(spiece.SPieceTokenizer, "__init__", tokenizer),
    ):
        yield loads


def _tensors(shapes):
    return {name: torch.empty(shape) for name, shape in shapes.items()}


def _fault(loads, whole, elsewhere=None):
    inside = set(whole.modules())
    own = [(missing, unexpected) for module, missing, unexpected in loads if module in inside]
    for verb, names in zip(("lacks", "ignores"), zip(*own, strict=True), strict=True):
        needed = (name for each in names for name in each if not name.endswith(_SPARE))
        if names := [name for name in needed if not (elsewhere and elsewhere in name)]:
            return f"{verb} {names[0]}" + f" and {len(names) - 1} more" * (len(names) > 1)
    return None


def _load(shapes, metadata):
    """The model, the encoders and the outcome, which for a checkpoint names the other parts that load."""
    import comfy.controlnet
    import comfy.sd

    with _loads_recorded() as loads:
        if "input_hint_block.0.weight" in shapes:
            control = comfy.controlnet.load_controlnet_state_dict(_tensors(shapes))
            return None, None, _fault(loads, control.control_model) or LOADS if control else "does not know it"
        if not (model := comfy.sd.load_diffusion_model_state_dict(_tensors(shapes), metadata=metadata)):
            return None, None, "does not know it"
        # LTX-2.0's connectors may come with its text encoder.
        fault = _fault(loads, model.model, "_connector." if "caption_projection.linear_1.bias" in shapes else None)
        if fault or not any(name.startswith(("model.diffusion_model.", "model.visual.")) for name in shapes):
            return model, None, fault or LOADS
        parts = comfy.sd.load_state_dict_guess_config(_tensors(shapes), output_clip=False, output_model=False)
        vae = parts[2].first_stage_model
        try:
            clip = comfy.sd.load_state_dict_guess_config(_tensors(shapes), output_vae=False, output_model=False)[1]
        except (AssertionError, RuntimeError):
            clip = None
        has = {
            "vae": vae and (not list(vae.parameters()) or not _fault(loads, vae)),
            "encoders": clip and _is_whole(clip, loads),
        }
        return model, clip, " + ".join([LOADS, *(part for part in has if has[part])])


def _is_whole(clip, loads):
    inside = set(clip.cond_stage_model.modules())
    missing = [name for module, names, _ in loads if module in inside for name in names]
    return not [name for name in missing if not name.endswith(_SPARE)]


def outcome(shapes, metadata):
    try:
        return _load(shapes, metadata)[2]
    except (RuntimeError, KeyError, ValueError, AssertionError) as error:
        return "fails: " + " ".join(str(error).split())[:120]


def ignored(base, modules):
    """The modules of a LoRA that it finds no weight for."""
    import comfy.lora

    model, clip, _ = _load(base, None)
    known = comfy.lora.model_lora_keys_unet(model.model, {})
    known |= comfy.lora.model_lora_keys_clip(clip.cond_stage_model, {}) if clip else {}
    return [module for module in modules if module not in known]
