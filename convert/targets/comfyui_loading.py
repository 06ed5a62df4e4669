"""How ComfyUI loads a file: from which folder, with which node and plugin, from which version on, and beside what."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from convert.models.families import EMBEDDING, FAMILIES
from convert.models.inventory import Component
from convert.models.parts import DIFFUSION, ONLY_COMFYUI, TOKENIZERS
from convert.models.workflow import Encoder, Vae, Version, Workflow
from convert.targets import comfyui_gguf
from convert.targets.verdict import ModelFile
from convert.weights import Draft
from readers.schemes.scheme import Kind
from writers.formats.gguf_file import GGUF

CHECKED = (0, 29, 0)  # a verdict is for this version, unless it names a later one
LAYERS_SINCE = {
    Kind.FP8: (0, 4, 0),
    Kind.FP8_E5M2: (0, 8, 0),
    Kind.NVFP4: (0, 8, 0),
    Kind.MXFP8: (0, 18, 0),
    Kind.INT8: (0, 27, 0),
    Kind.INT8_CONVROT: (0, 27, 0),
    Kind.W4A4: (0, 28, 0),
    Kind.W4A8: (0, 31, 0),
}

_CHECKPOINT = "checkpoints", "Load Checkpoint"
_ENCODERS = "text_encoders"
# For each kind, its folder under models/ and its node.
_LOADERS = {
    DIFFUSION: ("diffusion_models", "Load Diffusion Model"),
    "vae": ("vae", "Load VAE"),
    **dict.fromkeys(("clip_l", "clip_g", "t5xxl", "llm"), (_ENCODERS, "Load CLIP")),
    "clip_vision": ("clip_vision", "Load CLIP Vision"),
    "controlnet": ("controlnet", "Load ControlNet Model"),
    "lora": ("loras", "Load LoRA"),
    "upscaler": ("upscale_models", "Load Upscale Model"),
    EMBEDDING.kind: ("embeddings", "CLIP Text Encode (Prompt)"),
}
_CLIP_NODES = ("Load CLIP", "DualCLIPLoader", "TripleCLIPLoader", "QuadrupleCLIPLoader")
_GGUF_NODES = {"Load Diffusion Model": "Unet Loader (GGUF)", "Load CLIP": "CLIPLoader (GGUF)"}


class Loading(NamedTuple):
    """How to load a file that ComfyUI's verdict has nothing against."""

    folder: str  # under models/
    node: str
    plugin: str | None
    since: Version
    workflow: Workflow | None  # a diffusion model's
    encoders: tuple[Encoder, ...]  # that it needs from other files
    vae: Vae | None  # likewise


def tokenizer_prefix(encoder_prefix: str) -> str:
    """In a checkpoint, a tokenizer lies beside its encoder."""
    return encoder_prefix.partition(".")[0] + "."


def with_tokenizer_in_sight(checkpoint: Draft) -> Draft:
    own = [prefix for prefix in checkpoint.model.parts.values() if prefix in ONLY_COMFYUI] if checkpoint.model else []
    places = {prefix + name: tokenizer_prefix(prefix) + name for prefix in own for name in TOKENIZERS}
    moving = {old: new for old, new in places.items() if old in checkpoint.shapes}
    if not moving:
        return checkpoint
    rest = checkpoint.without(lambda weight: "the encoder has its own" if weight.name in moving.values() else None)
    return rest.renamed(lambda name: moving.get(name, name))


def taken_from(file: ModelFile) -> list[Component]:
    """The components that its node gives. "Load Checkpoint" would fill an encoder that is missing with noise."""
    main, workflow = file.main, file.main.workflow
    if not file.is_checkpoint or file.format is GGUF or workflow is None:
        return [main]
    found = [each for each in file.components[1:] if each.prefix in workflow.prefixes(each.part)]
    # In the place of another kind of encoder, one would fail to load.
    kinds = {family for encoder in workflow.encoders for family in encoder.families}
    found = [each for each in found if each.part == "vae" or each.family is None or each.family in kinds]
    has_all = {each.part for each in found} >= {encoder.part for encoder in workflow.encoders}
    return [main, *(each for each in found if each.part == "vae" or has_all or workflow.runs_with_any_encoder)]


def clip_node(workflow: Workflow, is_gguf: bool = False) -> str:
    return _in_format(_CLIP_NODES[len(workflow.encoders) - 1], is_gguf)


def _in_format(node: str, is_gguf: bool) -> str:
    return _GGUF_NODES.get(node, f"{node} (GGUF)") if is_gguf else node


def layers_since(file: ModelFile) -> Version:
    """The first release that has all its kinds of quantized layers."""
    return max((LAYERS_SINCE.get(weight.scheme.kind, ()) for weight in file.draft.weights if weight.scheme), default=())


def loading(file: ModelFile) -> Loading:
    workflow, is_gguf = file.main.workflow, file.format is GGUF
    parts = {component.part for component in taken_from(file)}
    is_all_in_one = len(parts) > 1 or (workflow is not None and not workflow.encoders)
    folder, node = _CHECKPOINT if is_all_in_one else _LOADERS[file.main.part]
    return Loading(
        folder,
        _in_format(node, is_gguf),
        comfyui_gguf.PROGRAM if is_gguf else None,
        max(workflow.since if workflow else (), layers_since(file)),
        workflow,
        workflow.encoders if workflow and parts <= {DIFFUSION, "vae"} else (),
        workflow.vae if workflow and "vae" not in parts else None,
    )


def _typed(workflow: Workflow) -> str:
    return f" (type {workflow.clip_type})" if workflow.clip_type else ""


def _uses(encoder: Component, is_gguf: bool) -> str:
    """Each node that takes an encoder, with the families that it does so for."""
    uses: dict[str, dict[str, None]] = defaultdict(dict)
    for family in sorted(FAMILIES, key=lambda family: family.name):
        for workflow in family.workflows:
            if any(map(encoder.is_encoder, workflow.encoders)):
                uses[clip_node(workflow, is_gguf)][family.name + _typed(workflow)] = None
    return "; ".join(f'"{node}" for {", ".join(families)}' for node, families in uses.items())


def _how_to_sample(file: ModelFile) -> Iterator[str]:
    """Where it does not look for the markers, or not for this pair of them, a node has to say the same."""
    is_v, is_zero_snr = (marker in file.by_name for marker in ("v_pred", "ztsnr"))
    if (is_v or is_zero_snr) and not (is_v and file.model.family.has_sampling_markers):
        yield f'add "ModelSamplingDiscrete" with {"v_prediction" if is_v else "eps"}{" and zsnr" * is_zero_snr}'


def steps_to_load(file: ModelFile, how: Loading) -> Iterator[str]:
    """Once it is in its folder."""
    uses = _uses(file.main, file.format is GGUF) if how.folder == _ENCODERS else ""
    first = "load it with " + (uses or f'"{how.node}"')
    taken = [component.part for component in taken_from(file)]
    if len(taken) == len(file.components) or not file.is_checkpoint:
        yield first
    else:
        what = "diffusion model" + "".join(f" and the {part}" for part in taken[1:])
        yield f"{first}, which takes only the {what}; --only extracts the other components"
    needs = [how.vae.name] if how.vae else []
    if how.workflow and how.encoders:
        names = " + ".join(encoder.name for encoder in how.encoders)
        needs.append(f'{names} in "{clip_node(how.workflow)}"{_typed(how.workflow)}')
    if needs:
        yield f"it needs {', and '.join(needs)}"
    yield from _how_to_sample(file)


def _steps(file: ModelFile, how: Loading) -> Iterator[str]:
    first, *rest = steps_to_load(file, how)
    yield f"put it in models/{how.folder}, and {first}"
    yield from rest
    if how.plugin:
        passes_metadata = ", in a version that passes metadata on" * bool(file.model.family.configuration.for_header)
        yield f"install the plugin {how.plugin}{passes_metadata}"


def instructions(file: ModelFile) -> str:
    if file.model.family is EMBEDDING:
        return f"put it in models/embeddings, and write embedding:{file.path.stem} in a prompt"
    how = loading(file)
    version = f"from version {'.'.join(map(str, how.since))} on, " if how.since > CHECKED else ""
    return version + "; ".join(_steps(file, how))
