"""What a row of `families.py` holds."""

from dataclasses import dataclass
from typing import NamedTuple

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

    With a `translation`, these are another library's names, and that gives the original ones.
    """

    def __init__(self, *starts: str, columns: Columns | None = None, translation: Translation | None = None) -> None:
        self.starts = starts
        self.columns = columns
        self.translation = translation


@dataclass(frozen=True)
class Family:
    name: str
    signs: tuple[Sign, ...] = ()
    kind: str = DIFFUSION
    label: str | None = None  # general.architecture, where ComfyUI-GGUF has one
    needs: tuple[str, ...] = ("vae", "llm")  # the other components that it runs with
    unquantized: Fragments = ()  # first, last and conditioning layers: small, and every value passes through them
    f32: Fragments = ()  # used outside a linear layer, where the loaders unpack nothing
    outer_blocks: Fragments = ()  # raised by the mixes
    is_unet: bool = False
    is_video: bool = False
    has_decoder: bool = False  # a text encoder that is saved with the other half of its model
    keeps_prefix: bool = False  # stable-diffusion.cpp expects the prefix that the file comes with
    caveat: str | None = None
