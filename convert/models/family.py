"""What a row of `families.py` holds."""

from collections.abc import Container
from dataclasses import dataclass
from typing import NamedTuple

from convert.models.anatomy import Anatomy, Census
from convert.models.name_table import Translation
from convert.models.parts import DIFFUSION

# Parts of names. `^` ties one to the start of the name within its component.
Fragments = tuple[str, ...]


class Columns(NamedTuple):
    """The second size of a tensor whose name ends so."""

    ending: str
    size: int


class Sign:
    """One way to tell a family: the starts of names that are all present, after the component's prefix.

    `without` has those of look-alikes. With a `translation`, these are another library's names, and that gives the
    original ones.
    """

    def __init__(
        self,
        *starts: str,
        without: tuple[str, ...] = (),
        columns: Columns | None = None,
        translation: Translation | None = None,
    ) -> None:
        self.starts = starts
        self.without = without
        self.columns = columns
        self.translation = translation

    def unless(self, *starts: str) -> "Sign":
        return Sign(*self.starts, without=self.without + starts, columns=self.columns, translation=self.translation)

    def shows(self, found: Census, prefix: str = "") -> bool:
        if not all(found.has(prefix + start) for start in self.starts):
            return False
        if any(found.has(prefix + start) for start in self.without):
            return False
        return self.columns is None or self.columns.size in found.columns(prefix, self.columns.ending)


ANY = range(1 << 63)


class Size(NamedTuple):
    """As the family's anatomy measures them."""

    widths: Container[int] = ANY
    depths: Container[int] = ANY


@dataclass(frozen=True)
class Support:
    """What one program does with a family. Its `refusal` says why it does not load it at all."""

    sizes: tuple[Size, ...] = (Size(),)  # those that it is known to build
    may_build_others: bool = False
    reads_diffusers: bool = False
    refusal: str | None = None
    doubt: str | None = None

    def builds(self, width: int, depth: int) -> bool:
        return any(width in size.widths and depth in size.depths for size in self.sizes)


def only(*sizes: tuple[int, int]) -> Support:
    """For a program that has the released widths and depths written into it."""
    return Support(tuple(Size((width,), (depth,)) for width, depth in sizes))


def at_least(*sizes: tuple[int, int], reads_diffusers: bool = False) -> Support:
    """For a program that builds these, and some variants that we do not tell from broken models."""
    return Support(only(*sizes).sizes, may_build_others=True, reads_diffusers=reads_diffusers)


def wide(*widths: int) -> Support:
    """For a program that counts the blocks."""
    return Support((Size(widths),))


def with_heads_of(length: int) -> Support:
    """For a program that takes the width and the depth from the file."""
    return Support((Size(ANY[length::length]),))


UNSUPPORTED = Support(refusal="it does not have this family")


class Flag(NamedTuple):
    """Words that `sd-cli` needs, beside the components; with a `sign`, only for the models that show it."""

    words: str
    sign: Sign | None = None


@dataclass(frozen=True, eq=False)
class Family:
    name: str
    signs: tuple[Sign, ...] = ()
    anatomy: Anatomy | None = None
    kind: str = DIFFUSION
    label: str | None = None  # general.architecture, where ComfyUI-GGUF has one
    sdcpp: Support = Support()
    comfyui: Support = Support()
    needs: tuple[str, ...] = ("vae", "llm")  # the other components that it runs with
    may_have: tuple[str, ...] = ()  # and those that only some of its models or loaders take
    latent_channels: tuple[int, ...] = ()  # of its VAE
    encoders: tuple[str, ...] = ()  # the families of its T5 or language model
    text_columns: Columns | None = None  # where other models have the same names, for another text encoder
    flags: tuple[Flag, ...] = ()
    unquantized: Fragments = ()  # first, last and conditioning layers: small, and every value passes through them
    f32: Fragments = ()  # used outside a linear layer, where the loaders unpack nothing
    only_f32: Fragments = ()  # stable-diffusion.cpp keeps the file's type, and then computes as if it were F32
    outer_blocks: Fragments = ()  # raised by the mixes
    tokenizer: str | None = None  # the tensor that ComfyUI takes it from, where it does not bring its own
    is_unet: bool = False
    is_video: bool = False
    has_decoder: bool = False  # a text encoder that is saved with the other half of its model
    keeps_prefix: bool = False  # stable-diffusion.cpp expects the prefix that the file comes with
