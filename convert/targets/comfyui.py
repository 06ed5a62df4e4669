"""What ComfyUI loads, under which names, in which types, and with which node."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from convert.models.components import OPEN_CLIP
from convert.models.families import EMBEDDING, LORA, SD1, SD2, SDXL
from convert.models.family import Family
from convert.models.inventory import Component
from convert.models.parts import DIFFUSION, PARTS, USUAL_PREFIX
from convert.models.recognise import Model
from convert.reasons import Choice, Reason
from convert.remarks import Remark
from convert.targets import comfyui_gguf, sdcpp_types
from convert.targets.judging import schemes
from convert.targets.judging.adapters import about_lora
from convert.targets.judging.verdict import (
    Finding,
    ModelFile,
    about_anatomy,
    about_container,
    no,
    unknown,
    unread_names,
    unrecognised,
)
from convert.targets.target import Naming, Target
from convert.targets.type_rules import Candidate, Rule
from convert.weights import Draft, Weight
from readers.metadata import Metadata
from readers.tensors.dtypes import DType
from readers.tensors.tensor import TensorStorage
from writers.formats.format import Format
from writers.formats.gguf_file import GGUF

_REMOVED_PREFIXES = {DIFFUSION: ("", USUAL_PREFIX, "model.", "net."), "controlnet": ("", "control_model.")}
_LOADS_AS_CHECKPOINT = ("checkpoints", "Load Checkpoint")
# For each kind, its folder under models/ and its node.
_LOADERS = {
    DIFFUSION: ("diffusion_models", "Load Diffusion Model"),
    "vae": ("vae", "Load VAE"),
    **dict.fromkeys(("clip_l", "clip_g", "t5xxl", "llm"), ("text_encoders", "Load CLIP")),
    "clip_vision": ("clip_vision", "Load CLIP Vision"),
    "controlnet": ("controlnet", "Load ControlNet Model"),
    "lora": ("loras", "Load LoRA"),
    "upscaler": ("upscale_models", "Load Upscale Model"),
}
_GGUF_NODES = {DIFFUSION: "Unet Loader (GGUF)", **dict.fromkeys(comfyui_gguf.ENCODERS, "CLIPLoader (GGUF)")}
# Where "Load Checkpoint" looks for the other components.
_IN_CHECKPOINT = {
    SD1: ("first_stage_model.", "cond_stage_model.transformer."),
    SD2: ("first_stage_model.", "cond_stage_model.model.", "conditioner.embedders.0.model."),
    SDXL: (
        *("first_stage_model.", "conditioner.embedders.0.transformer."),
        *("conditioner.embedders.0.model.", "conditioner.embedders.1.model."),
    ),
}


def _checkpoint_prefixes(family: Family) -> tuple[str, ...]:
    vae = "first_stage_model." if family.label == "sd3" else "vae."
    return _IN_CHECKPOINT.get(family) or (vae, *(PARTS[part].prefixes[0] for part in ("clip_l", "clip_g", "t5xxl")))


@dataclass(frozen=True)
class ComfyUI(Target):
    """For safetensors, which it reads itself."""

    name = "comfyui"
    program = "ComfyUI"
    translates_encoders = True
    respells_loras = True
    follows_families = True

    makes_layers: bool = False

    def for_format(self, format: Format | None) -> Target:
        return _ComfyUIGguf() if format is GGUF else self

    def naming(self, model: Model) -> Naming:
        # Translating a UNet itself, it leaves scales and markers behind.
        is_loaded = model.translation is None or (model.family.is_unet and not self.makes_layers)
        if model.kind == DIFFUSION and len(model.parts) > 1:
            is_usual = model.prefix == USUAL_PREFIX and model.translation is None
            return Naming.AS_THEY_ARE if is_usual else Naming.CHECKPOINT
        if not is_loaded:
            return Naming.ORIGINAL
        return Naming.AS_THEY_ARE if model.prefix in _REMOVED_PREFIXES.get(model.kind, ()) else Naming.UNPREFIXED

    def prepared(self, draft: Draft) -> Draft:
        is_alone = draft.model is not None and len(draft.model.parts) == 1
        return comfyui_gguf.with_markers_in_sight(draft) if is_alone else draft

    def reads_scheme(self, weight: Weight, format: Format) -> bool:
        return schemes.is_read_by_comfyui(weight)

    def type_rules(self, wanted: DType) -> tuple[Rule, ...]:
        # It computes in 16 bits or more, whatever the file has.
        return () if wanted in (DType.F64, DType.F32, DType.F16, DType.BF16) else sdcpp_types.ONLY_LINEAR_LAYERS

    def needed_type(self, candidate: Candidate) -> Choice | None:
        return sdcpp_types.marker_type(candidate)

    def review(
        self, model: Model | None, tensors: Sequence[TensorStorage], metadata: Metadata, format: Format
    ) -> list[Remark]:
        return []  # it reads names of any length

    def _is_checkpoint(self, file: ModelFile) -> bool:
        prefixes = _checkpoint_prefixes(file.model.family)
        return file.is_checkpoint and all(component.prefix in prefixes for component in file.components[1:])

    def _reads_untranslated(self, component: Component) -> bool:
        assert component.model
        family = component.model.family
        return family is OPEN_CLIP or family.comfyui.reads_diffusers

    def _about_component(self, component: Component, file: ModelFile) -> Iterator[Finding]:
        model, family = component.model, component.family
        if model is None or family is None:
            yield unrecognised(component)
            return
        yield from about_anatomy(component, family.comfyui)
        if component.has_llama_cpp_names and file.format is not GGUF:
            yield no("it reads llama.cpp's names only from GGUF")
        if model.translation and not self._reads_untranslated(component):
            yield unread_names(component, self.name)
        elif model.translation and any(weight.scheme for _, weight in file.weights_of(component)):
            yield no(f"it loses the scales when it translates these names; --only {component.part} translates them")
        has_vocabulary = component.has_llama_cpp_names and "tokenizer.ggml.tokens" in file.metadata
        if family.tokenizer and family.tokenizer not in component.shapes and not has_vocabulary:
            yield no(f"it takes {family.name}'s tokenizer from the file, which has none; add it with --tokenizer")

    def findings(self, file: ModelFile) -> Iterator[Finding]:
        main = file.main
        if file.format is GGUF and main.family and not main.family.comfyui.refusal:
            yield from comfyui_gguf.findings(file)
        yield from about_container(file)
        if main.family is LORA:
            yield from about_lora(file)
        elif main.family is not EMBEDDING:
            for component in file.components if self._is_checkpoint(file) else [main]:
                yield from self._about_component(component, file)
        if main.prefix not in _REMOVED_PREFIXES.get(main.part, ("",)):
            yield no(f"it does not look under '{main.prefix}'; --target comfyui removes that")
        if file.is_checkpoint and not main.prefix:
            yield unknown("its diffusion model has no prefix to tell it from the others; --target comfyui adds one")
        if file.is_sharded:
            yield no("it does not read shards; write one file")
        if not self._is_checkpoint(file) and (markers := comfyui_gguf.unseen_markers(file.draft)):
            yield no(f"it would miss {markers[0].name}, and sample wrongly; --target comfyui puts it where it looks")
        if format := file.format:
            yield from schemes.about_scales(file.draft.weights, lambda each: self.reads_scheme(each, format), self.name)

    def _loader(self, file: ModelFile) -> tuple[str, str]:
        return _LOADS_AS_CHECKPOINT if self._is_checkpoint(file) else _LOADERS[file.main.part]

    def instructions(self, file: ModelFile) -> str:
        if file.model.family is EMBEDDING:
            return f"put it in models/embeddings, and write embedding:{file.path.stem} in a prompt"
        folder, node = self._loader(file)
        words = f'put it in models/{folder}, and load it with "{node}"'
        if file.is_checkpoint and not self._is_checkpoint(file):
            return f"{words}, which takes only the diffusion model; --only extracts the other components"
        return words


class _ComfyUIGguf(ComfyUI):
    def naming(self, model: Model) -> Naming:
        naming = super().naming(model)
        # stable-diffusion.cpp removes no other prefix, and this way one file serves both.
        return Naming.UNPREFIXED if naming is Naming.AS_THEY_ARE and model.prefix != USUAL_PREFIX else naming

    def prepared(self, draft: Draft) -> Draft:
        return comfyui_gguf.with_tokenizers_signed(comfyui_gguf.with_markers_in_sight(draft))

    def reads_scheme(self, weight: Weight, format: Format) -> bool:
        return False

    def type_rules(self, wanted: DType) -> tuple[Rule, ...]:
        return sdcpp_types.RULES

    def needed_type(self, candidate: Candidate) -> Choice | None:
        if candidate.wanted is DType.F64:
            return Choice(DType.F32, Reason(f"{comfyui_gguf.PROGRAM} cannot use F64"))
        return sdcpp_types.marker_type(candidate) or comfyui_gguf.needed_type(candidate)

    def label(self, model: Model) -> str | None:
        return comfyui_gguf.label_of(model)

    def _is_checkpoint(self, file: ModelFile) -> bool:
        return False

    def _reads_untranslated(self, component: Component) -> bool:
        """It cannot fuse packed tensors."""
        return component.model is not None and component.model.family.is_unet

    def _loader(self, file: ModelFile) -> tuple[str, str]:
        return _LOADERS[file.main.part][0], _GGUF_NODES[file.main.part]
