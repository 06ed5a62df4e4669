"""What the programs that get a verdict have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from convert.lora.keys import Slot
from convert.lora.paths import Found
from convert.models.anatomy import Respellings, respelled
from convert.models.families import COMPONENTS, EMBEDDING, LORA
from convert.models.family import Family, Support
from convert.models.inventory import Component
from convert.models.parts import DIFFUSION, USUAL_PREFIX
from convert.models.recognise import Model
from convert.targets.lora_verdict import LoraReader, about_lora
from convert.targets.target import Naming, Target
from convert.targets.verdict import Finding, ModelFile, about_anatomy, no, unknown
from convert.weights import Weight
from readers.schemes.scheme import Kind
from readers.tensors.dtypes import FP8
from readers.text import listed
from writers.formats.format import Format


def _has_row_scales(weight: Weight) -> bool:
    scales = [(each.name.rpartition(".")[2], each.tensor.shape) for each in weight.companions]
    return weight.source_type in FP8 and scales == [("weight_scale", weight.shape[:1])]


class Loader(Target, ABC):
    """A program that draws pictures. It is a target, and it judges any file."""

    translates_encoders = True
    respells_loras = True
    follows_families = True
    ignored_in_loras: tuple[Slot, ...] = ()

    @abstractmethod
    def for_format(self, format: Format | None) -> "Loader": ...

    @abstractmethod
    def findings(self, file: ModelFile) -> Iterator[Finding]:
        """What speaks against its loading the file, the most basic cause first."""

    @abstractmethod
    def instructions(self, file: ModelFile) -> str:
        """How to load a file that nothing speaks against."""

    def command(self, file: ModelFile) -> str | None:
        return None

    @abstractmethod
    def _support(self, family: Family) -> Support: ...

    @abstractmethod
    def _finds(self, found: Found) -> bool | None: ...

    @abstractmethod
    def _naming_alone(self, model: Model) -> Naming:
        """The names of a model that is no checkpoint."""

    def naming(self, model: Model) -> Naming:
        if model.kind == DIFFUSION and len(model.parts) > 1:
            is_usual = model.prefix == USUAL_PREFIX and model.translation is None
            return Naming.AS_THEY_ARE if is_usual else Naming.CHECKPOINT
        return self._naming_alone(model)

    def respellings(self, family: Family) -> Respellings:
        return self._support(family).respellings

    def _reads_untranslated(self, model: Model, prefix: str) -> bool:
        return self._support(model.family).reads_untranslated

    def _about_model(self, file: ModelFile, components: Sequence[Component]) -> Iterator[Finding]:
        """What it finds of the file as a whole, and of those components that it loads."""
        if codes := [weight.name for weight in self._unread(file) if not weight.is_decodable]:  # no target takes those
            yield no(f"it does not apply the scales of {listed(codes, 2)}; get the unquantized model")
        if file.lacks:
            yield file.lacks
        if file.model.family is COMPONENTS:
            yield no("it has several components and no diffusion model; --only takes one out")
        if file.format is None:
            yield unknown("only safetensors and GGUF files are judged; convert it to one")
        if file.main.family is LORA:
            yield from about_lora(file, LoraReader(self.ignored_in_loras, self._finds, self._support))
        elif file.main.family is not EMBEDDING:
            for component in components:
                yield from self._about_component(component, file)

    def _about_component(self, component: Component, file: ModelFile) -> Iterator[Finding]:
        model, family = component.model, component.family
        if model is None or family is None:
            yield unknown(f"its {component.part} is not recognised")
            return
        support = self._support(family)
        yield from about_anatomy(component, support)
        if component.table and not self._reads_untranslated(model, component.prefix):
            if others := component.table.uncovered(component.shapes):
                yield no(f"it reads only this family's original names, which have no place for {listed(others, 2)}")
            yield no("it reads only this family's original names", "translates them")
        if not component.table and (others := [n for n in component.shapes if respelled(n, support.respellings) != n]):
            wanted = respelled(others[0], support.respellings)
            yield no(f"it reads {listed(others[:1])} only as {listed([wanted])}", "renames such tensors")
        if support.only_llama_cpp and not component.has_llama_cpp_names:
            yield no(support.only_llama_cpp)

    def _unread(self, file: ModelFile) -> list[Weight]:
        """A loader misreads, without a word, any scheme that it does not apply."""
        if (format := file.format) is None:
            return []
        unread = [
            weight for weight in file.draft.weights if weight.was_packed and not self.reads_scheme(weight, format)
        ]
        if file.main.family and self._support(file.main.family).reads_row_scales:
            return [weight for weight in unread if not _has_row_scales(weight)]
        return unread

    def _about_scales(self, file: ModelFile) -> Iterator[Finding]:
        if unread := [weight.name for weight in self._unread(file)]:
            cause = f"it does not apply the scales of {listed(unread, 2)}"
            yield no(f"{cause}; give another --type") if file.made_for == self.name else no(cause, "multiplies them in")
        if any(weight.scheme and weight.scheme.kind is Kind.UNKNOWN for weight in file.draft.weights):
            yield unknown("its kind of quantized layers is not known; a late version may have it")
