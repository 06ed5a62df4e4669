"""What ComfyUI loads, under which names, in which types, and with which node."""

from collections.abc import Iterator
from dataclasses import dataclass

from convert.lora.paths import Found
from convert.models.family import Family, Support
from convert.models.inventory import Component
from convert.models.parts import DIFFUSION, HEADER_CONFIG, USUAL_PREFIX
from convert.models.recognise import Model
from convert.reasons import Choice, Reason
from convert.targets import comfyui_gguf, comfyui_loading, sdcpp_types
from convert.targets.loader import Loader
from convert.targets.target import Naming
from convert.targets.type_rules import Candidate, Rule
from convert.targets.verdict import Finding, ModelFile, no, unknown
from convert.weights import Draft, Weight
from readers.schemes.markers import LEAF, MARKERS
from readers.schemes.scheme import Kind
from readers.tensors.dtypes import DType
from writers.formats.format import Format
from writers.formats.gguf_file import GGUF

_OWN_SCHEMES = {*MARKERS, Kind.LEGACY_FP8}
_REMOVED_PREFIXES = {DIFFUSION: ("", USUAL_PREFIX, "model.", "net."), "controlnet": ("", "control_model.")}


@dataclass(frozen=True)
class ComfyUI(Loader):
    """ComfyUI with no plugin, which reads safetensors."""

    name = "comfyui"
    program = "ComfyUI"

    makes_layers: bool = False

    def for_format(self, format: Format | None) -> Loader:
        return _ComfyUIGguf() if format is GGUF else self

    def _naming_alone(self, model: Model) -> Naming:
        # Translating a UNet itself, it leaves scales and markers behind.
        is_loaded = model.translation is None or (model.family.is_unet and not self.makes_layers)
        if not is_loaded:
            return Naming.ORIGINAL
        return Naming.AS_THEY_ARE if model.prefix in _REMOVED_PREFIXES.get(model.kind, ()) else Naming.UNPREFIXED

    def prefix_for(self, component: Component, main: Component) -> str:
        prefixes = main.workflow.prefixes(component.part) if main.workflow else ()
        return component.prefix if not prefixes or component.prefix in prefixes else prefixes[0]

    def prepared(self, draft: Draft) -> Draft:
        is_alone = draft.model is not None and len(draft.model.parts) == 1
        return comfyui_gguf.with_markers_in_sight(draft) if is_alone else comfyui_loading.with_tokenizer_in_sight(draft)

    def reads_scheme(self, weight: Weight, format: Format) -> bool:
        """It reads its own. One that has its marker and that we do not know may be a later one."""
        if weight.scheme is None or weight.scheme.kind is Kind.UNKNOWN:
            return weight.is_marker or any(companion.name.endswith(LEAF) for companion in weight.companions)
        has_correction = any(companion.name.endswith("weight_correction") for companion in weight.companions)
        is_convolution = len(weight.shape) > 3
        return weight.scheme.kind in _OWN_SCHEMES and not has_correction and not is_convolution

    def type_rules(self, wanted: DType) -> tuple[Rule, ...]:
        # It computes in 16 bits or more, whatever the file has.
        return () if wanted in (DType.F64, DType.F32, DType.F16, DType.BF16) else sdcpp_types.ONLY_LINEAR_LAYERS

    def needed_type(self, candidate: Candidate) -> Choice | None:
        return sdcpp_types.marker_type(candidate)

    def name_bytes(self, format: Format) -> int | None:
        return None

    def _finds(self, found: Found) -> bool | None:
        return found.comfyui

    def _support(self, family: Family) -> Support:
        return family.comfyui

    def _about_component(self, component: Component, file: ModelFile) -> Iterator[Finding]:
        yield from super()._about_component(component, file)
        if (family := component.family) is None:
            return
        if component.has_llama_cpp_names and file.format is not GGUF:
            yield no("it reads llama.cpp's names only from GGUF")
        if component.table and any(weight.scheme for _, weight in file.weights_of(component)):
            yield no(f"it loses the scales when it translates these names; --only {component.part} translates them")
        has_vocabulary = component.has_llama_cpp_names and "tokenizer.ggml.tokens" in file.metadata
        place = component.prefix if component is file.main else comfyui_loading.tokenizer_prefix(component.prefix)
        if family.tokenizer and place + family.tokenizer not in file.by_name and not has_vocabulary:
            way_out = "add it with --tokenizer" if component is file.main else "join an encoder that has one"
            yield no(f"it takes {family.name}'s tokenizer from the file, which has none; {way_out}")
        if family.configuration.for_header and HEADER_CONFIG not in file.metadata:
            way_out = "convert the original checkpoint, or diffusers' whole folder for this target"
            yield no(
                f"it takes {family.name}'s settings from the metadata '{HEADER_CONFIG}', which is missing; {way_out}"
            )

    def findings(self, file: ModelFile) -> Iterator[Finding]:
        main, taken = file.main, comfyui_loading.taken_from(file)
        if file.format is GGUF and main.family and not main.family.comfyui.refusal:
            yield from comfyui_gguf.findings(file)
        yield from self._about_model(file, taken)
        if main.prefix not in _REMOVED_PREFIXES.get(main.part, ("",)):
            yield no(f"it does not look under '{main.prefix}'", "removes that")
        if file.is_checkpoint and not main.prefix:
            yield unknown("its diffusion model has no prefix to tell it from the others", "adds one")
        if file.is_sharded:
            yield no("it does not read shards; write one file")
        if len(taken) == 1 and (markers := comfyui_gguf.unseen_markers(file.draft)):
            yield no(f"it would miss {markers[0].name}, and sample wrongly", "puts it where it looks")
        yield from self._about_scales(file)

    def instructions(self, file: ModelFile) -> str:
        return comfyui_loading.instructions(file)


class _ComfyUIGguf(ComfyUI):
    """ComfyUI through ComfyUI-GGUF."""

    def naming(self, model: Model) -> Naming:
        naming = super().naming(model)
        # stable-diffusion.cpp removes no other prefix, and this way one file serves both.
        return Naming.UNPREFIXED if naming is Naming.AS_THEY_ARE and model.prefix != USUAL_PREFIX else naming

    def prefix_for(self, component: Component, main: Component) -> str:
        return component.prefix  # it takes only the diffusion model

    def prepared(self, draft: Draft) -> Draft:
        return comfyui_gguf.prepared(draft)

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

    def _reads_untranslated(self, model: Model, prefix: str) -> bool:
        return model.family.is_unet  # it cannot fuse packed tensors
