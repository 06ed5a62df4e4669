"""What is known of a family of models. Each module of `families/` fills this in."""

import functools
from collections.abc import Callable, Collection, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from enum import Enum
from typing import Any, NamedTuple

from convert.models.anatomy import Anatomy, Census, Names, Respellings
from convert.models.configuration import Configuration
from convert.models.memory import MemoryUse
from convert.models.name_table import NameTable, Translation
from convert.models.parts import DIFFUSION
from convert.models.time_curve import TimeFed
from convert.models.workflow import Workflow

# Parts of names. `^` ties one to the start of the name within its component.
Fragments = tuple[str, ...]


class Role(Enum):
    """What a matrix does in its block."""

    QUERIES = "attention queries"
    KEYS = "attention keys"
    VALUES = "attention values"
    FUSED_QKV = "fused QKV"
    ATTENTION_OUT = "attention output"
    FEED_FORWARD_IN = "feed-forward input"
    FEED_FORWARD_OUT = "feed-forward output"
    MODULATION = "modulation"
    TABLE = "embedding table"
    HEAD = "language model head"


class InputSize(NamedTuple):
    """The second size of a tensor whose name ends so."""

    ending: str
    size: int


class Sign:
    """One way to tell a family: the starts of names that are all present, after the component's prefix.

    `without` has those of look-alikes that we do not know. With a `translation`, these are another library's names,
    and that gives the original ones.
    """

    def __init__(
        self,
        *starts: str,
        without: Names = (),
        input_size: InputSize | None = None,
        translation: Translation | None = None,
    ) -> None:
        self.starts = starts
        self.without = without
        self.input_size = input_size
        self.translation = translation

    def shows(self, found: Census, prefix: str = "") -> bool:
        if not all(found.has(prefix + start) for start in self.starts):
            return False
        if any(found.has(prefix + start) for start in self.without):
            return False
        return self.input_size is None or self.input_size.size in found.columns(prefix, self.input_size.ending)


class LoraSign(NamedTuple):
    """One way to tell a family's LoRAs: a pattern in their modules' paths, with underscores for dots."""

    pattern: str
    inputs: tuple[int, ...] = ()  # if given, one of those modules takes in one of these sizes
    unless: tuple[int, ...] = ()  # and none takes in one of these


class Loras(NamedTuple):
    """How a family's LoRAs are told and spelled."""

    signs: tuple[LoraSign, ...]
    diffusers_class: str  # as PEFT's configuration names it, which settles the matter
    translation: Translation | None = None  # none if diffusers' names are the original ones
    kohya_loads: bool = False  # both loaders find its original layers under kohya's names, if their words survive
    left_to_loaders: str | None = None  # a pattern for modules that they place, under kohya's names, and we cannot
    once_loaded: NameTable = NameTable()  # from the original names to those that a LoRA must have
    other_keys: Respellings = ()  # from a trainer's own keys to the usual ones


def is_among(name: str, fragments: Fragments) -> bool:
    return any(name.startswith(each[1:]) if each[0] == "^" else each in name for each in fragments)


# Why a program does not build a model, if its names and shapes show that.
Limit = Callable[[Census], str | None]


def takes(name: str, *sizes: int) -> Limit:
    """For a first layer whose inputs a program has written into it."""

    def objection(found: Census) -> str | None:
        others = [size for size in found.shapes.get(name, ())[1:2] if size not in sizes]
        return f"it builds {name} for {' or '.join(map(str, sizes))} inputs, not {others[0]}" if others else None

    return objection


@dataclass(frozen=True)
class Support:
    """What one program does with a family. Each text is the reason of a verdict."""

    sizes: Collection[tuple[int, int]] = ()  # the widths and depths, if it has them written into it
    widths: Collection[int] = ()  # if it has only those, and counts the blocks
    head_width: int = 0  # if it takes both from the file, and needs whole heads
    may_build_others: bool = False  # variants that we do not tell from broken models
    limits: tuple[Limit, ...] = ()
    respellings: Respellings = ()  # from the family's spellings that it does not read, to those that it does
    reads_row_scales: bool = False  # an fp8 weight's `weight_scale`, with no marker
    reads_untranslated: bool = False  # it translates the other library's names itself
    other_prefixes: Names = ()  # that it removes for this family alone
    refusal: str | None = None  # why it does not load it at all
    doubt: str | None = None
    only_llama_cpp: str | None = None  # why it loads it only under llama.cpp's names
    llama_cpp_doubt: str | None = None  # why it may not load it under those

    def builds(self, width: int, depth: int) -> bool:
        """Whether it is known to build this size, as the family's anatomy measures it."""
        if self.sizes or self.widths:
            return (width, depth) in self.sizes or width in self.widths
        return not self.head_width or (width > 0 and width % self.head_width == 0)


UNSUPPORTED = Support(refusal="it does not have this family")


class Flag(NamedTuple):
    """Words that `sd-cli` needs, beside the components; with a `sign`, only for the models that show it."""

    words: str
    sign: Sign | None = None


@dataclass(frozen=True, eq=False)
class Family:
    """A kind of diffusion model, VAE, encoder or upscaler. `name` is for people: no rule compares it."""

    name: str
    signs: tuple[Sign, ...] = ()  # the first that shows decides the translation
    anatomy: Anatomy | None = None
    _: KW_ONLY
    kind: str = DIFFUSION
    instead_of: tuple["Family", ...] = ()  # those whose signs its models or LoRAs may show too
    loras: Loras | None = None
    configuration: Configuration = field(default_factory=Configuration)

    # Its weights
    unquantized: Fragments = ()  # first, last and conditioning layers: small, and every value passes through them
    f32: Fragments = ()  # used outside a linear layer, where the loaders unpack nothing
    only_f32: Fragments = ()  # stable-diffusion.cpp keeps the file's type, and then computes as if it were F32
    outer_blocks: Fragments = ()  # raised by the mixes
    roles: Mapping[str, tuple[Role, ...]] = field(default_factory=dict)  # by pattern, where `roles.py` would err
    sensitivities: Mapping[str, float] = field(default_factory=dict)  # measured, as factors on a role's, by pattern
    time_fed: tuple[TimeFed, ...] = ()  # layers whose input we can compute, and so round for
    has_decoder: bool = False  # a text encoder that is saved with the other half of its model
    is_unet: bool = False

    # What it runs with
    needs: Names = ("vae", "llm")  # the other components
    may_have: Names = ()  # and those that only some of its models or loaders take
    # By a pipeline's folder, the starts of the names in it that the original has inside the diffusion model.
    kept_apart: Mapping[str, Names] = field(default_factory=dict)
    latent_channels: tuple[int, ...] = ()  # of its VAE
    memory: tuple[MemoryUse, ...] = (MemoryUse(),)  # the first that is for its width
    clip_l_width: int = 768
    encoders: tuple["Family", ...] = ()  # what its T5 or language model may be; messages name the last
    text_size: InputSize | None = None  # where other models have the same names, for another text encoder
    has_sampling_markers: bool = False  # which the loaders look for in its file

    # stable-diffusion.cpp
    sdcpp: Support = Support()
    flags: tuple[Flag, ...] = ()
    is_video: bool = False  # of an encoder: the models that take it are
    keeps_prefix: bool = False  # it expects the prefix that the file comes with
    importance_names: Respellings = ()  # from the original names to those that it records importances under

    # ComfyUI and ComfyUI-GGUF
    comfyui: Support = Support()
    workflows: tuple[Workflow, ...] = ()  # the first that suits a model is its own
    tokenizer: str | None = None  # the tensor that it takes one from, where it does not bring its own
    label: str | None = None  # general.architecture, where ComfyUI-GGUF has one
    is_found_without_label: bool | None = None  # None if that depends on axes of size 1, which a writer may have lost

    def variant(self, name: str, signs: tuple[Sign, ...], **changes: Any) -> "Family":
        """A relative that is taken instead of this one, and has all of it but its LoRAs and the `changes`."""
        relative = replace(self, name=name, signs=signs, instead_of=(self,), loras=None)
        return replace(relative, **changes)

    def workflow(self, found: Census) -> Workflow | None:
        suiting = (each for each in self.workflows if not each.when or each.when[1] in found.columns("", each.when[0]))
        return next(suiting, None)

    @functools.cached_property
    def look_alikes(self) -> frozenset["Family"]:
        """Those that it is taken instead of, directly or through another."""
        return frozenset(self.instead_of).union(*(other.look_alikes for other in self.instead_of))


def most_particular(shown: Collection[Family]) -> list[Family]:
    """Of the families whose signs a file shows, those that give way to no other. One, unless it mixes models."""
    standing = (family for family in shown if not any(family in other.look_alikes for other in shown))
    return sorted(standing, key=lambda family: family.name)
