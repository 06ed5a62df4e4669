"""What the programs that get a verdict have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from convert.lora.keys import Slot
from convert.models.families import COMPONENTS, EMBEDDING, LORA
from convert.models.family import Family, Support
from convert.models.inventory import Component
from convert.models.parts import DIFFUSION, USUAL_PREFIX
from convert.models.recognise import Model
from convert.targets.lora_verdict import about_lora
from convert.targets.target import Naming, Target
from convert.targets.verdict import Finding, ModelFile, about_anatomy, no, unknown
from readers.schemes.scheme import Kind
from readers.text import listed
from writers.formats.format import Format

_NOT_IN_EVERY_COMFYUI = {Kind.W4A8, Kind.UNKNOWN}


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
    def _naming_alone(self, model: Model) -> Naming:
        """The names of a model that is no checkpoint."""

    def naming(self, model: Model) -> Naming:
        if model.kind == DIFFUSION and len(model.parts) > 1:
            is_usual = model.prefix == USUAL_PREFIX and model.translation is None
            return Naming.AS_THEY_ARE if is_usual else Naming.CHECKPOINT
        return self._naming_alone(model)

    def _reads_untranslated(self, model: Model, prefix: str) -> bool:
        return self._support(model.family).reads_untranslated

    def _about_model(self, file: ModelFile, components: Sequence[Component]) -> Iterator[Finding]:
        """What it finds of the file as a whole, and of those components that it loads."""
        if file.lacks:
            yield file.lacks
        if file.model.family is COMPONENTS:
            yield no("it has several components and no diffusion model; --only takes one out")
        if file.format is None:
            yield unknown("only safetensors and GGUF files are judged; convert it to one")
        if file.main.family is LORA:
            yield from about_lora(file, self.ignored_in_loras)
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
            yield no(f"it reads only this family's original names; --target {self.name} translates them")
        if support.only_llama_cpp and not component.has_llama_cpp_names:
            yield no(support.only_llama_cpp)

    def _about_scales(self, file: ModelFile) -> Iterator[Finding]:
        """A loader misreads, without a word, any scheme that it does not apply."""
        if file.format is None:
            return
        packed = [weight for weight in file.draft.weights if weight.was_packed]
        if unread := [weight for weight in packed if not self.reads_scheme(weight, file.format)]:
            are_decodable = all(weight.is_decodable for weight in unread)
            way_out = f"--target {self.name} multiplies them in" if are_decodable else "get the unquantized model"
            yield no(f"it does not apply the scales of {listed((weight.name for weight in unread), 2)}; {way_out}")
        kinds = {weight.scheme.kind for weight in packed if weight.scheme}
        if later := sorted(kind.value for kind in kinds & _NOT_IN_EVERY_COMFYUI):
            yield unknown(f"only versions later than 0.29 may have its kind of layers ({listed(later)})")
