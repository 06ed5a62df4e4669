"""Mistral Small's Q and K in llama.cpp's order, the only one in which both loaders read them from GGUF.

transformers rotates a head's first half with its second; llama.cpp rotates neighbours. The layers also get
llama.cpp's names, so that no program takes the rows for transformers'.
"""

from dataclasses import dataclass, replace

from convert.models.families.language_models import LLAMA_CPP_LLM, MISTRAL
from convert.remarks import Note
from convert.weights import Draft, Weight
from readers.tensors.tensor import Saved, TensorStorage

_HEAD = 128  # rows
_ROWS = {"self_attn.q_proj.weight": 32 * _HEAD, "self_attn.k_proj.weight": 8 * _HEAD}  # ComfyUI-GGUF assumes these
_TO_LLAMA_CPP = LLAMA_CPP_LLM.reversed()


@dataclass(frozen=True, slots=True)
class _Interleaved:
    tensor: TensorStorage

    def read_into(self, start: int, out: memoryview) -> None:
        length, dtype = self.tensor.shape[1], self.tensor.dtype
        while out:
            row, column = divmod(start, length)
            head, place = divmod(row, _HEAD)
            pair, half = divmod(place, 2)
            old_row = head * _HEAD + half * (_HEAD // 2) + pair
            nbytes = min(dtype.nbytes(length - column), len(out))
            self.tensor.source.read_into(old_row * length + column, out[:nbytes])
            start, out = start + length - column, out[nbytes:]


def _rows_expected(weight: Weight) -> int | None:
    is_in_layer = weight.name.startswith("model.layers.")
    return next((rows for ending, rows in _ROWS.items() if is_in_layer and weight.name.endswith(ending)), None)


def _interleaved(weight: Weight) -> Weight:
    weight.require_values()
    values = replace(weight.values, source=_Interleaved(weight.values), saved=Saved())
    return replace(weight, values=values, stored=values if weight.stored is weight.values else None)


def _llama_cpp_name(name: str) -> str:
    """The table keeps its name: under llama.cpp's, ComfyUI-GGUF would want the tokenizer as metadata."""
    return _TO_LLAMA_CPP.new_name(name) if name.startswith("model.layers.") else name


def in_llama_cpp_order(draft: Draft) -> Draft:
    model = draft.model
    if model is None or model.family is not MISTRAL or model.translation or model.prefix:
        return draft
    rotated = {weight for weight in draft.weights if _rows_expected(weight)}
    if any(len(weight.shape) != 2 or weight.shape[0] != _rows_expected(weight) for weight in rotated):
        return draft
    reordered = draft.holding(_interleaved(weight) if weight in rotated else weight for weight in draft.weights)
    note = Note("the layers have llama.cpp's names, and Q and K its order of rows, which both loaders read")
    return reordered.renamed(_llama_cpp_name).saying(note)
