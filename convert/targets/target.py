"""What a target is: one loader's needs."""

from collections.abc import Callable, Collection, Iterable, Sequence
from enum import Enum, auto

from convert.models.anatomy import Respellings
from convert.models.family import Family
from convert.models.inventory import Component
from convert.models.recognise import Model
from convert.reasons import Choice
from convert.remarks import Caution, Remark
from convert.targets.type_rules import Candidate, Rule
from convert.weights import Draft, Weight
from readers.errors import TensorError
from readers.metadata import Metadata
from readers.tensors.dtypes import DType
from readers.tensors.tensor import TensorStorage
from readers.text import listed
from writers.formats.format import Format


class Naming(Enum):
    """The names that a loader reads a model under."""

    AS_THEY_ARE = auto()
    UNPREFIXED = auto()  # without the prefix that a trainer or exporter put before them
    ORIGINAL = auto()  # that, and translated from another library's
    CHECKPOINT = auto()  # the diffusion model's original ones under its usual prefix, beside the other components


class Target:
    """What a program needs of an output. This base needs nothing, and is `--target none`."""

    name = "none"
    program = "the loader"  # for messages
    translates_encoders = False  # those inside a checkpoint
    respells_loras = False
    follows_families = False  # whether the mixes raise the blocks that a family's module names
    refuses_long_names = False

    def is_automatic(self, model: Model, format: Format) -> bool:
        return False

    def for_format(self, format: Format | None) -> "Target":
        """Its needs for one format: a loader has a reader for each, and they differ."""
        return self

    # Names

    def unused(self, draft: Draft) -> Callable[[Weight], str | None]:
        """A function that gives the reason to leave a weight out, if there is one."""
        return lambda weight: None

    def naming(self, model: Model) -> Naming:
        return Naming.AS_THEY_ARE

    def respellings(self, family: Family) -> Respellings:
        """Of a family's spellings, to the one that it reads."""
        return ()

    def prefix_for(self, component: Component, main: Component) -> str:
        """Where it looks for one of a checkpoint's other components."""
        return component.prefix

    def rearranged(self, draft: Draft) -> Draft:
        """The draft with values in another order, where it needs that. Not under --all, which keeps their order."""
        return draft

    def prepared(self, draft: Draft) -> Draft:
        """The last changes to the weights, once they have their names."""
        return draft

    # Types

    def reads_scheme(self, weight: Weight, format: Format) -> bool:
        """Whether it applies the scales that this weight is stored with."""
        return True

    def required_type(self, model: Model | None) -> Choice | None:
        """The type of every floating-point weight, whatever `--type` says."""
        return None

    def type_rules(self, wanted: DType) -> tuple[Rule, ...]:
        """Rules of which the first that applies wins over `--type`."""
        return ()

    def name_in_mix(self, name: str, all_names: Collection[str]) -> str:
        return name

    def needed_type(self, candidate: Candidate) -> Choice | None:
        """The type of a weight that `--type` leaves alone, if it cannot keep its own in its place in the model."""
        return None

    def replacement_type(self, weight: Weight, dtype: DType, format: Format) -> Choice | None:
        """The type of a weight that nobody asked to change, if it cannot be loaded as `dtype`."""
        return None

    # The finished plan

    def label(self, model: Model) -> str | None:
        """GGUF's general.architecture."""
        return None

    def review(
        self, model: Model | None, tensors: Sequence[TensorStorage], metadata: Metadata, format: Format
    ) -> list[Remark]:
        """What there is to say about the output's tensors. Raises `TensorError` if it would not load at all."""
        most = self.name_bytes(format)
        long = names_longer_than(most, (tensor.name for tensor in tensors))
        if long and self.refuses_long_names:
            cause = f"its name is longer than the {most} bytes that {self.program} reads"
            raise TensorError(f"{cause}; use --rename, or write safetensors", tensor=long[0])
        return [Caution(f"stock ggml reads names of up to {most} bytes, and not: {listed(long, 2)}")] if long else []

    def name_bytes(self, format: Format) -> int | None:
        """The longest name that it reads, if there is a limit."""
        return format.name_bytes


def names_longer_than(most: int | None, names: Iterable[str]) -> list[str]:
    return [name for name in names if len(name.encode("utf-8", "replace")) > most] if most else []
