"""What ComfyUI-GGUF, the custom node that gives ComfyUI its GGUF loaders, needs of a file."""

from collections.abc import Iterator
from dataclasses import replace

from convert.models.families import FAMILIES
from convert.models.parts import DIFFUSION, SAMPLING_MARKERS, TEKKEN, TOKENIZERS
from convert.models.recognise import Model
from convert.reasons import Choice, Reason, widened
from convert.targets.type_rules import Candidate
from convert.targets.verdict import Finding, ModelFile, no, unknown
from convert.weights import Draft, Weight
from readers.tensors.dtypes import DType
from readers.text import listed, shorten
from writers.formats.gguf_file import ARCHITECTURE

PROGRAM = "ComfyUI-GGUF"
_PARTS = (DIFFUSION, "t5xxl", "llm")

# The labels that it knows for each kind of model.
_LABELS = {("llm", "llama"), *((family.kind, family.label) for family in FAMILIES if family.label)}
_NO_LABEL = (None, "pig", "cow")
_UNDECODED = ("Q1_0", "Q2_0")
_TOKENIZER_BYTES = Reason("a tokenizer's bytes, which GGUF has no unsigned type for")


def label_of(model: Model) -> str | None:
    """The label to write. It takes one on trust, so only names that it loads may have one."""
    if model.has_convolutions_for_linears:  # which it repairs only in a file without a label
        return None
    return model.family.label if model.translation is None or model.family.is_unet else None


def _stays_packed(candidate: Candidate) -> bool:
    """It unpacks the weights of linear layers, tables and 2-D convolutions, and 1-D BF16. To it, BF16 is packed."""
    dtype = candidate.wanted
    if not (dtype is DType.BF16 or dtype.is_quantized):
        return False
    if candidate.rank < 2:
        return dtype is not DType.BF16
    is_raw = candidate.family is not None and candidate.is_among(candidate.family.f32)
    return is_raw or not (candidate.name.endswith("weight") and candidate.rank in (2, 4))


def _is_tokenizer(weight: Weight) -> bool:
    return weight.name.rpartition(".")[2] in TOKENIZERS and weight.values.dtype in (DType.U8, DType.I8)


def needed_type(candidate: Candidate) -> Choice | None:
    """The type that a weight needs if nobody asked to change it. F32 holds every value of a packed type."""
    if _is_tokenizer(candidate.weight):
        return Choice(DType.I8, _TOKENIZER_BYTES)
    if candidate.family and candidate.family.label and _stays_packed(candidate):
        return widened(candidate.wanted, DType.F32, lacked_by=f"for this tensor, {PROGRAM}")
    return None


def _signed(tokenizer: Weight) -> Weight:
    """The same bytes as I8. ComfyUI takes them whatever their type, so they must not be widened."""
    tensor = replace(tokenizer.values, dtype=DType.I8)
    return replace(tokenizer, values=tensor, stored=tensor)


def prepared(draft: Draft) -> Draft:
    """The draft with its markers and its tokenizer as a GGUF must hold them."""
    if any(map(_is_tokenizer, draft.weights)):
        draft = draft.holding(_signed(weight) if _is_tokenizer(weight) else weight for weight in draft.weights)
    return with_markers_in_sight(draft)


def unseen_markers(draft: Draft) -> list[Weight]:
    """The markers that a loader of diffusion models alone would drop, as it does every name outside their prefix."""
    model = draft.model
    if model is None or not model.family.has_sampling_markers or not model.prefix:
        return []
    names = {weight.name for weight in draft.weights}
    markers = (weight for weight in draft.weights if weight.name in SAMPLING_MARKERS)
    return [marker for marker in markers if model.prefix + marker.name not in names]


def with_markers_in_sight(draft: Draft) -> Draft:
    """The draft with those inside the prefix too. They stay outside, where alone stable-diffusion.cpp looks."""
    if not (markers := unseen_markers(draft)):
        return draft
    assert draft.model
    return draft + Draft(tuple(replace(marker, name=draft.model.prefix + marker.name) for marker in markers))


def _about_label(file: ModelFile) -> Iterator[Finding]:
    main, label = file.main, file.metadata.get(ARCHITECTURE)
    assert main.family
    if main.part not in _PARTS:
        yield no(f"{PROGRAM} loads only diffusion models, T5 and language models; write safetensors")
    elif main.family.label is None and isinstance(label, str) and (main.part, label) in _LABELS:
        yield unknown(f"{PROGRAM} takes the label '{label}' on trust, and has not been run with {main.family.name}")
    elif main.family.label is None:
        yield no(f"{PROGRAM} has no label for {main.family.name}; write safetensors")
    elif label in _NO_LABEL:
        if main.part != DIFFUSION or main.family.is_found_without_label is False:
            yield no(f"{PROGRAM} needs a label", "adds one")
        elif main.family.is_found_without_label is None:
            yield unknown(f"without a label {PROGRAM} has to guess the family", "adds one")
    elif not isinstance(label, str) or (main.part, label) not in _LABELS:
        yield no(f"{PROGRAM} does not know the label '{shorten(str(label), 40)}' for this kind of model")
    elif label == "llama" and not main.has_llama_cpp_names:
        yield no(f"under the label 'llama', {PROGRAM} would reorder the rows of Q and K")
    elif main.has_llama_cpp_names and main.family.tokenizer == TEKKEN and label != "llama":
        yield no(f"only under the label 'llama' does {PROGRAM} put the rows of Q and K back in order")
    elif file.model.has_convolutions_for_linears:
        yield no(f"with a label, {PROGRAM} does not make its 4-D proj_in linear again")


def _computes_with(dtype: DType) -> bool:
    return dtype in (DType.F32, DType.F16, DType.BF16) or (dtype.is_quantized and dtype.name not in _UNDECODED)


def findings(file: ModelFile) -> Iterator[Finding]:
    yield from _about_label(file)
    family, packed, unusable = file.main.family, [], []
    for name, weight in file.weights_of(file.main):
        dtype = weight.source_type
        if _stays_packed(Candidate(name, weight, file.main.part, family, dtype)):
            packed.append(weight.name)
        elif name in TOKENIZERS and dtype is not DType.I8:
            yield no(f"its {name} was widened to {dtype}, and is no tokenizer any more; convert the original again")
        elif name.endswith(("weight", "bias")) and not _computes_with(dtype):
            unusable.append(f"{weight.name} ({dtype})")
    if packed:
        yield no(f"{PROGRAM} does not unpack {listed(packed, 2)}", "widens such tensors")
    if unusable:
        yield no(f"{PROGRAM} cannot compute with {listed(unusable, 2)}; give a --type")
