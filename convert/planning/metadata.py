"""Which metadata an output carries."""

import contextlib
import fnmatch
import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

from convert.lora.config import HEADER_KEY, name_of
from convert.mixes import TypeRequest
from convert.models.parts import DIFFUSION, USUAL_PREFIX
from convert.options import Options
from convert.planning import rounding_record
from convert.planning.inputs import Opened
from convert.planning.layout import Entry
from convert.remarks import Caution, Note, Remark
from readers import limits, structure
from readers.errors import InputError, TensorError
from readers.json_text import parse_json
from readers.metadata import QUANTIZED_LAYERS, Metadata, describes_bytes
from readers.schemes.settings import CONFIG_KEY
from readers.tensors.dtypes import DType
from readers.text import listed, quoted
from writers.encodings.known import encoding_of
from writers.formats.format import Format
from writers.formats.gguf_file import ARCHITECTURE, FILE_TYPE, IMATRIX_COUNT, QUANTIZATION_VERSION

MERGED_LORAS = "merged_loras"
_TORCHAO_NAMES = "tensor_names"  # each of them is a key too


def _about_spent_schemes(source: Metadata, entries: Sequence[Entry]) -> set[str]:
    """The keys in which ModelOpt and torchao describe their layers, once no such layer is left."""
    planned = [entry.planned for entry in entries]
    copied = [each.weight.scheme for each in planned if each.is_copied and each.weight.scheme]
    changed = [each for each in planned if (each.weight.was_packed and not each.is_copied) or each.becomes_a_layer]
    if not changed or not all(scheme.is_standard for scheme in copied):
        return set()
    tensor_names = {each.weight.name for each in planned} | {entry.source_name for entry in entries}
    return {CONFIG_KEY, *([_TORCHAO_NAMES, *tensor_names] if _TORCHAO_NAMES in source else [])}


def _carried(source: Metadata, entries: Sequence[Entry]) -> Metadata:
    """The input's keys that are still true."""
    spent = _about_spent_schemes(source, entries)
    metadata = source.where(lambda key: not describes_bytes(key) and key not in spent)
    layers = _layers_still_quantized(source.get(QUANTIZED_LAYERS), entries)
    return metadata | {QUANTIZED_LAYERS: layers} if layers else metadata


def _layers_still_quantized(text: Any, entries: Sequence[Entry]) -> str | None:
    """ComfyUI's record of its quantized layers, for those that were copied, under their new names."""
    try:
        record = parse_json(text, QUANTIZED_LAYERS) if isinstance(text, str) else None
    except InputError:
        return None
    if not isinstance(record, dict) or not isinstance(layers := record.get("layers"), dict):
        return None
    new_names = {entry.source_name: entry.tensor.name for entry in entries if entry.planned.is_copied}
    kept = {}
    for layer, scheme in layers.items():
        for prefix in ("", USUAL_PREFIX):
            name = new_names.get(f"{prefix}{layer}.weight", "")
            if name.endswith(".weight"):
                kept[name.removeprefix(prefix).removesuffix(".weight")] = scheme
    return json.dumps(record | {"layers": kept}) if kept else None


def _file_type(entries: Sequence[Entry], request: TypeRequest | None) -> int | None:
    """That of the request, if any weight took it; otherwise that of the type with the most values."""
    counts: Counter[DType] = Counter()
    for entry in entries:
        counts[entry.tensor.dtype] += entry.tensor.count if entry.tensor.dtype.is_real else 0
    if request and any(counts[dtype] for dtype in (request.dtype, *request.raised.values())):
        return request.file_type
    ((commonest, _),) = counts.most_common(1)
    return encoding_of(commonest).file_type


def _about_storage(source: Metadata, entries: Sequence[Entry], request: TypeRequest | None) -> Metadata:
    """The standard keys that say how a file's tensors are stored."""
    metadata = Metadata()
    if all(entry.planned.is_copied for entry in entries) and type(source.get(FILE_TYPE)) is int:
        metadata |= source.where(lambda key: key == FILE_TYPE)
    elif (file_type := _file_type(entries, request)) is not None:
        metadata |= {FILE_TYPE: file_type}
    quantized = [entry.planned for entry in entries if entry.tensor.dtype.is_quantized]
    if quantized:
        metadata |= {QUANTIZATION_VERSION: 2}
    if weighted := sum(planned.has_importances for planned in quantized):
        metadata |= {IMATRIX_COUNT: weighted}
    elif any(planned.is_copied for planned in quantized):
        metadata |= source.where(lambda key: key.startswith("quantize.imatrix."))
    return metadata


def _about_nesting(opened: Opened, entries: Sequence[Entry], is_wanted: bool) -> tuple[Metadata, list[Remark]]:
    """The saved structure that `--all` writes."""
    contents, selection = opened.contents, opened.selection
    if not is_wanted or selection is None:
        if structure.KEY in contents.metadata:
            return Metadata(), [Note("the input's saved nesting and plain values are left behind; --all keeps them")]
        return Metadata(), []
    root = structure.saved_object(contents) if selection.node is contents.root else selection.node
    selected = dict(selection.tensors)
    # Backwards, so that a tied tensor goes by its first name.
    names = {id(selected[e.source_name]): e.tensor.name for e in reversed(entries) if e.source_name in selected}
    omitted: list[str] = []
    text = json.dumps(structure.describe(root, names, omitted), separators=(",", ":"))
    if sum(map(text.count, ",[{")) > limits.JSON_ITEMS or len(text) > limits.HEADER_BYTES:
        raise TensorError(
            "its plain values are too many for a header; take a part of it with --key, or leave out --all"
        )
    remarks: list[Remark] = (
        [Caution(f"too large for the metadata, and saved as None: {listed(omitted)}")] if omitted else []
    )
    return Metadata({structure.KEY: text}), remarks


def _without(source: Metadata, globs: Sequence[str]) -> tuple[Metadata, list[Remark]]:
    """A key that says how the tensors are stored stays, since they cannot be read without it."""
    removable = [key for key in source if not describes_bytes(key)]
    matches = {glob: {key for key in removable if key == glob or fnmatch.fnmatchcase(key, glob)} for glob in globs}
    removed = set[str]().union(*matches.values())
    idle = [glob for glob, keys in matches.items() if not keys]
    remarks: list[Remark] = [Caution(f"--remove-metadata {quoted(glob)} matches no key to remove") for glob in idle]
    return source.where(lambda key: key not in removed), remarks


def _with_loras(metadata: Metadata, entries: Sequence[Entry], options: Options) -> Metadata:
    if HEADER_KEY in metadata and any(entry.tensor.name.endswith(".alpha") for entry in entries):
        metadata = metadata.where(lambda key: key != HEADER_KEY)  # its alpha has become tensors
    if not options.lora:
        return metadata
    merged = [{"name": name_of(file.path), "strength": file.strength} for file in options.lora]
    with contextlib.suppress(InputError):  # then it is not our list, and is replaced
        earlier = parse_json(str(metadata.get(MERGED_LORAS, "[]")), MERGED_LORAS)
        merged = [*earlier, *merged] if isinstance(earlier, list) else merged
    return metadata | {MERGED_LORAS: json.dumps(merged)}


def output_metadata(
    opened: Opened, entries: Sequence[Entry], options: Options, format: Format, label: str | None
) -> tuple[Metadata, list[Remark]]:
    source, about_removal = _without(opened.contents.metadata, options.remove_metadata)
    metadata = _carried(source, entries)
    if options.only not in (None, DIFFUSION):  # the label was the diffusion model's
        metadata = metadata.where(lambda key: key != ARCHITECTURE)
    metadata = _with_loras(metadata, entries, options)
    if format.has_standard_keys:
        metadata |= {ARCHITECTURE: label} if label else {}
        metadata |= _about_storage(source, entries, options.type)
    metadata |= rounding_record.recorded(entries, source)
    nesting, remarks = _about_nesting(opened, entries, options.all)
    return metadata | nesting | options.metadata, remarks + about_removal
