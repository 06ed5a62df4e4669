"""One module for each family of models, or for a few close relatives.

Every `Family` that a module here binds to a name is known. There is no list of them, and no order.
"""

import importlib
import pkgutil

from convert.models.family import Family
from convert.models.parts import TEKKEN


def _found_in_modules() -> tuple[Family, ...]:
    modules = (importlib.import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__))
    families = (value for module in modules for value in vars(module).values() if isinstance(value, Family))
    return tuple(dict.fromkeys(families))


FAMILIES = _found_in_modules()
# For the families whose LoRAs we know.
LORAS = {family: family.loras for family in FAMILIES if family.loras}

# These are told by the form of all their names, in `recognise`.
LORA = Family("LoRA", kind="lora")
EMBEDDING = Family("textual-inversion embedding", kind="embedding")
LLAMA_CPP = Family("llama.cpp model", kind="llama.cpp")
REORDERED_MISTRAL = Family("Mistral with llama.cpp's layers", kind=LLAMA_CPP.kind, label="llama", tokenizer=TEKKEN)
COMPONENTS = Family("components without a diffusion model", kind="components")
