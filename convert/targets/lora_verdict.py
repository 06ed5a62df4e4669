"""What can be told of a LoRA without the model that it is for."""

from collections.abc import Collection, Iterator

from convert.lora.adapter import Adapter, Patch, read_adapter
from convert.lora.config import header_config
from convert.lora.keys import Slot, is_pefts
from convert.lora.paths import Speller, is_control_lora
from convert.lora.vetting import doubts_about
from convert.targets.verdict import Finding, ModelFile, no, unknown
from readers.errors import InputError, TensorError
from readers.text import listed

_WAY_OUT = "--target sd.cpp or comfyui writes the form that it takes"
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


def _about_patch(patch: Patch, speller: Speller, ignored: Collection[Slot]) -> Iterator[Finding]:
    for slot in ignored:
        if slot in patch:
            yield no(f"it ignores {_WHAT[slot]}; bake this one in with --lora")
    if is_pefts(patch.module):
        yield no(f"it reads neither PEFT's names nor its alpha; {_WAY_OUT}")
    elif patch.scale != 1 and Slot.ALPHA not in patch and Slot.SCALE not in patch:
        yield no(f"it does not read alpha from a header; {_WAY_OUT}")
    elif not speller.loads_as_it_is(patch.module) or not all(key.endswith(_SHARED_SUFFIXES) for key in patch.keys):
        can_respell = speller.respelled(patch.module).module != patch.module and speller.has_base
        way_out = f"{_WAY_OUT} where there is one, and --lora bakes it in" if can_respell else "--lora bakes it in"
        yield unknown(f"it may find no layer for {listed(patch.keys[:1])}; {way_out}")


def _about_adapter(adapter: Adapter, ignored: Collection[Slot]) -> Iterator[Finding]:
    if is_control_lora(adapter):
        if Slot.REPLACEMENT in ignored:
            yield no("it does not widen a model for a Control LoRA; bake this one in with --lora")
        return
    speller = Speller(adapter)
    for patch in adapter.patches:
        yield from _about_patch(patch, speller, ignored)
    if adapter.unknown_keys:
        yield unknown(f"it may ignore {listed(adapter.unknown_keys, 2)}")


def about_lora(file: ModelFile, ignored: Collection[Slot] = ()) -> list[Finding]:
    """What speaks against a LoRA. The program passes over the `ignored` tensors, and applies the rest of a patch."""
    try:
        adapter = read_adapter(file.draft.weights, header_config(file.metadata))
        for patch in adapter.patches:
            patch.check()
        doubts = [unknown(doubt.text) for doubt in doubts_about(adapter.config, "its")]
        return [*_about_adapter(adapter, ignored), *doubts]
    except InputError as error:
        return [no(f"{error.tensor}: {error.args[0]}")]
    except TensorError:
        return [unknown("it is a kind of adapter that is not judged")]
