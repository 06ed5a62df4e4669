"""What can be told of a LoRA without the model that it is for."""

from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from convert.lora.adapter import Adapter, Patch, read_adapter
from convert.lora.config import header_config
from convert.lora.keys import Slot, is_pefts
from convert.lora.paths import Found, Speller, is_control_lora
from convert.lora.vetting import doubts_about
from convert.models.family import UNSUPPORTED, Family, Support
from convert.targets.verdict import NO, UNKNOWN, Finding, ModelFile, no, unknown
from readers.errors import InputError, TensorError
from readers.text import listed

_REMEDY, _BAKE = "writes the form that it takes", "--lora bakes it in"
_SHARED_SUFFIXES = (
    *(f".{slot}" for slot in Slot if slot not in (Slot.SCALE, Slot.UP_BIAS, Slot.TABLE_DOWN, Slot.TABLE_UP)),
    ".lora_A.weight",
    ".lora_B.weight",
)
_WHAT = {
    Slot.MAGNITUDE: "a DoRA's magnitudes",
    Slot.KRON_2_CORE: "a LoKr's cores",
    Slot.REPLACEMENT: "weights that replace the model's",
}


class LoraReader(NamedTuple):
    """What one program does with a LoRA."""

    ignored: Collection[Slot]  # it passes over these tensors, and applies the rest of a patch
    finds: Callable[[Found], bool | None]
    support: Callable[[Family], Support]


def _about_patch(patch: Patch, speller: Speller, reader: LoraReader) -> Iterator[Finding]:
    for slot in reader.ignored:
        if slot in patch:
            yield no(f"it ignores {_WHAT[slot]}; bake this one in with --lora")
    respelled = speller.respelled(patch.module).module
    is_found = reader.finds(speller.found(patch.module))
    if is_pefts(patch.module):
        cause = "it reads neither PEFT's names nor its alpha"
        yield no(f"{cause}; {_BAKE}") if is_pefts(respelled) else no(cause, _REMEDY)
    elif patch.scale != 1 and Slot.ALPHA not in patch and Slot.SCALE not in patch:
        yield no("it does not read alpha from a header", _REMEDY)
    elif not is_found or not all(key.endswith(_SHARED_SUFFIXES) for key in patch.keys):
        verdict, what = (NO, "ignores") if is_found is False else (UNKNOWN, "may find no layer for")
        cause, helps = f"it {what} {listed(patch.keys[:1])}", reader.finds(speller.found(respelled))
        yield Finding(verdict, cause, _REMEDY) if helps else Finding(verdict, f"{cause}; {_BAKE}")


def _about_adapter(adapter: Adapter, reader: LoraReader) -> Iterator[Finding]:
    if adapter.bases and all(reader.support(base) is UNSUPPORTED for base in adapter.bases):
        yield no(f"it does not have {adapter.bases[0].name}, which this LoRA seems to be for")
    if is_control_lora(adapter):
        if Slot.REPLACEMENT in reader.ignored:
            yield no("it does not widen a model for a Control LoRA; bake this one in with --lora")
        return
    speller = Speller(adapter)
    for patch in adapter.patches:
        yield from _about_patch(patch, speller, reader)
    if adapter.unknown_keys:
        yield unknown(f"it may ignore {listed(adapter.unknown_keys, 2)}")


def about_lora(file: ModelFile, reader: LoraReader) -> list[Finding]:
    """What speaks against a LoRA."""
    try:
        adapter = read_adapter(file.draft.weights, header_config(file.metadata))
        for patch in adapter.patches:
            patch.check()
        doubts = [unknown(doubt.text) for doubt in doubts_about(adapter.config, "its")]
        return [*_about_adapter(adapter, reader), *doubts]
    except InputError as error:
        return [no(f"{error.tensor}: {error.args[0]}")]
    except TensorError:
        return [unknown("it is a kind of adapter that is not judged")]
