"""The plan of a model folder: a conversion for each set of weights, and the files that go with them."""

import functools
import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from convert.folders import config as configs
from convert.folders import survey
from convert.folders.names import Stem
from convert.folders.source import CONFIG, Name, SourceFolder
from convert.folders.survey import Weights
from convert.models.parts import JOINABLE
from convert.models.tied_names import Tied
from convert.options import AUTO, OPTIONS, Options
from convert.planning.output import OutputPlan, Part
from convert.planning.plan import Plan, make_plan
from convert.precision.chooser import Written
from convert.precision.labels import types_in
from convert.targets.known import NONE
from readers.blobs.session import Session
from readers.errors import InputError, UsageError, blame
from readers.schemes.settings import OWN_FILES
from readers.text import listed
from writers.formats.layout import Layout, copy_of, holding
from writers.formats.safetensors_file import SAFETENSORS
from writers.output import Destination

# In the metadata of a folder's weights. It tells `verify` that the small files are ours to answer for.
MARK = "ckpt_convert.folder"
WITHOUT_HEADS, _WITH_HEADS = "1", "2"  # its values; an earlier release left all heads behind
_ABOUT_QUANTIZATION = (*OWN_FILES, "hf_quant_config.json")  # by these alone, vLLM takes a model for quantized
_ONE_FILE = "for one file, pass --to safetensors or --to gguf"
_FOR_ONE_FILE = ("all", "only", "fit", "like", "tokenizer", *JOINABLE)
_FOR_ONE_MODEL = ("key", "ema", "lora")


def _given(options: Options, names: Collection[str]) -> str | None:
    """The flag of the first of these options that was given."""
    given = (name for name in OPTIONS if name in names and getattr(options, name))
    return next((f"--{name}" for name in given), None)


def check_options(options: Options) -> None:
    """Refuse what would give a folder that its library cannot load."""
    flag = "--target" if options.target not in (AUTO, NONE.name) else _given(options, _FOR_ONE_FILE)
    if flag:
        raise UsageError(f"{flag} does not apply to a model folder, which keeps its parts and names; {_ONE_FILE}")
    for request in options.type_requests:
        if not request.encoding.is_held_by(SAFETENSORS):
            raise UsageError(f"a model folder cannot hold {request.name}; pass --to gguf, or choose another type")
        if request.encoding.scheme:
            raise UsageError(f"from_pretrained cannot load {request.name}, a ComfyUI type; pass --to safetensors")


def _is_second(weights: Weights, everything: Sequence[Weights]) -> bool:
    """Whether it is a variant beside others, of which the first is the one that the config describes."""
    same = (each for each in everything if (each.folder, each.name.stem) == (weights.folder, weights.name.stem))
    return next(same) != weights


def _options_for(weights: Weights, everything: Sequence[Weights], source: SourceFolder, options: Options) -> Options:
    config = source.settings(weights.folder / CONFIG) if weights.name.stem is Stem.TRANSFORMERS else {}
    tied = Tied.ALL if options.tied is Tied.ALL else configs.tying_for(config)
    options = replace(options, target=NONE.name, tied=tied)
    if not (weights.name.stem is Stem.DIFFUSERS or configs.is_for_transformers(config)):
        options = replace(options, max_shard_size=None)  # no other library reads an index
    variant = weights.name.variant
    has_plain = any(each.folder == weights.folder and not each.name.variant for each in everything)
    if variant and has_plain and types_in(variant):  # `fp16` is to stay what its name says
        options = replace(options, type=None, tensor_type_rules=())
    return options


def _label(weights: Weights, everything: Sequence[Weights]) -> str:
    is_first_there = next(each for each in everything if each.folder == weights.folder) == weights
    if not is_first_there:
        return f"{weights.folder / weights.name.file_name}:"
    return f"{weights.folder}/" if weights.folder.name else ""


def weights_and_options(source: SourceFolder, options: Options) -> dict[Weights, Options]:
    """Each set of weights, with the options that it is converted by."""
    check_options(options)
    everything = survey.weights_in(source.sizes)
    if not everything:
        raise InputError(
            f"it holds no weights under a name that from_pretrained loads, such as pytorch_model.bin; {_ONE_FILE}",
            path=source.source,
        )
    if len({weights.folder for weights in everything}) > 1 and (flag := _given(options, _FOR_ONE_MODEL)):
        raise UsageError(
            f"{flag} is for one model, and this has several; give one of its subfolders as IN, or {_ONE_FILE}"
        )
    return {weights: _options_for(weights, everything, source, options) for weights in everything}


def _about_quantization(folder: Name, source: SourceFolder) -> list[Name]:
    return [folder / name for name in _ABOUT_QUANTIZATION if folder / name in source.sizes]


def _true_config(name: Name, plan: Plan, source: SourceFolder) -> tuple[Layout | None, list[str], list[str]]:
    """The config, if it has to change; notes; and warnings."""
    config, entries = source.settings(name), plan.entries
    notes: list[str] = []
    warnings = []
    if configs.is_decoded(entries):
        keys = configs.drop_quantization(config)
        if keys or _about_quantization(name.parent, source):
            with blame(plan.source):
                configs.require_all_decoded(entries)
        notes += (f"{name}: {key} is removed, as its layers were decoded" for key in keys)
    if plan.merging.settings:
        configs.update(config, plan.merging.settings)
        notes.append(f"{name}: the LoRA sets {plan.merging.settings_text}")
    if dtype := configs.set_dtype(config, entries):
        notes.append(f"{name}: the dtype is set to {dtype}")
    if configs.is_still_quantized(config) and not all(entry.planned.is_copied for entry in entries):
        warnings.append(f"{name} describes quantized layers, which were not decoded; only the rest changed type")
    text = json.dumps(config, indent=2) + "\n"
    return holding(text.encode()) if notes else None, notes, warnings


def _about_options(chosen: Mapping[Weights, Options], asked: Options) -> Iterable[str]:
    names = {str(weights.folder / weights.name.file_name): own for weights, own in chosen.items()}
    if kept := listed(name for name, own in names.items() if asked.type_requests and not own.type_requests):
        yield f"variants that are named for a type keep it: {kept}"
    if whole := listed(name for name, own in names.items() if asked.max_shard_size and not own.max_shard_size):
        yield f"not sharded, as only transformers and diffusers read shards: {whole}"


def plan_folder(
    address: str,
    output: Path,
    options: Options,
    session: Session,
    written: Callable[[Weights], Written | None] = lambda _: None,
    takes_heads: bool = True,
) -> OutputPlan:
    source = SourceFolder(address, output, session)
    chosen = weights_and_options(source, options)
    everything, parts = list(chosen), {}
    for weights, own in chosen.items():
        plan = make_plan(
            source.address(weights.file), SAFETENSORS, own, session, whole_set=True, written=written(weights)
        )
        whole, index = (output / weights.folder / name for name in (weights.name.file_name, weights.name.index_name))
        part = Part(plan, own, whole, index, functools.partial(weights.files_in, output), _label(weights, everything))
        parts[weights] = part
    read = {name for name in source.sizes if source.was_opened(name) and not survey.is_settings(name)}
    decoded = (weights.folder for weights, part in parts.items() if configs.is_decoded(part.plan.entries))
    outdated = {name for folder in decoded for name in _about_quantization(folder, source)}
    copied, heads, left, warnings = survey.rest_of(source, everything, read, outdated, takes_heads)
    if stale := listed(str(output / name) for name in sorted(outdated) if (output / name).exists()):
        warnings.append(f"{stale} describes quantized layers, and the new weights have none; remove it to load them")
    small_files = {output / name: copy_of(str(name), source.open(name)) for name in copied}
    notes = list(_about_options(chosen, options))
    if heads:
        notes.append(
            f"copied and not converted, since a model's own code opens them by name: {listed(map(str, heads))}"
        )
    for weights, part in parts.items():
        if weights.name.stem in (Stem.TRANSFORMERS, Stem.DIFFUSERS) and not _is_second(weights, everything):
            changed, its_notes, its_warnings = _true_config(weights.folder / CONFIG, part.plan, source)
            small_files |= {output / weights.folder / CONFIG: changed} if changed else {}
            notes += its_notes
            warnings += its_warnings
    marked = [part.with_metadata({MARK: _WITH_HEADS if heads else WITHOUT_HEADS}) for part in parts.values()]
    return OutputPlan(address, Destination(output, True), marked, small_files, left, notes, warnings)
