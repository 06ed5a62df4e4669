"""`convert inspect`: what a checkpoint holds, from its headers alone."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from convert.lora.adapter import Adapter, Patch, lacks_alpha
from convert.lora.keys import Slot
from convert.models.families import LORA
from convert.options import Options
from convert.planning import inputs
from convert.planning.checkpoint import weights_of
from convert.planning.configuration import configured
from convert.planning.selection import Selection, is_optimizer, is_weights, select
from convert.planning.selection.ema import averaged_copies, has_ema
from convert.planning.selection.place import view_of
from convert.report import LoadsIn
from convert.targets.known import verdict_line, verdicts, without_verdicts
from convert.targets.verdict import ModelFile, if_one_shard
from convert.views import listing, outline
from convert.weights import Draft, count_schemes
from readers.blobs.remote.links import is_url
from readers.blobs.session import Session
from readers.contents import Contents
from readers.errors import ConvertError, blame
from readers.structure import saved_object
from readers.tensors.tensor import TensorStorage
from readers.text import counted, listed, shorten, size_text
from readers.tree import TENSOR_TYPES, Tree, is_module, join
from writers.formats.known import FORMATS

SET_DEPTH = 4
MOST_SETS = 200
_AVERAGES = "EMA weights"


def _kind_of_set(tree: Tree, key: str, node: Any) -> str:
    if is_optimizer(node):
        return "optimizer state"
    if is_module(node):
        return "module"
    if is_weights(tree, node):
        return "state dict"
    return _AVERAGES if has_ema(key.rpartition(".")[2]) else "tensors"


def _set(key: str, kind: str, tensors: Collection[Any], is_taken: bool) -> dict[str, Any]:
    nbytes = sum(getattr(tensor, "nbytes", 0) for tensor in tensors)
    return {"key": key, "kind": kind, "tensors": len(tensors), "nbytes": nbytes, "taken": is_taken}


def _averages_among(tree: Tree, key: str, node: Any) -> Iterator[dict[str, Any]]:
    """Those that lie in one state dict with their live weights."""
    tensors = [(name, value) for name, value in tree.children(node) if isinstance(value, TENSOR_TYPES)]
    for prefix, names in averaged_copies(tensors).items():
        yield _set(join(key, prefix), _AVERAGES, [tensor for name, tensor in tensors if name in names], False)


def _sets(tree: Tree, taken: str) -> list[dict[str, Any]]:
    """Modules, state dicts and optimizer states, nearest the top first."""
    found: list[dict[str, Any]] = []
    level: list[tuple[str, Any, tuple[Any, ...]]] = [("", tree.root, ())]
    for _ in range(SET_DEPTH):
        deeper = []
        for key, node, above in level[: MOST_SETS - len(found)]:
            kind, is_taken = _kind_of_set(tree, key, node), key == taken
            if kind != "tensors" or is_taken:
                found.append(_set(key, kind, tree.distinct(node, above), is_taken))
            if kind == "state dict":
                found += _averages_among(tree, key, node)
            for name, child in tree.children(node) if kind == "tensors" else ():
                is_cycle = any(child is outer for outer in (*above, node))
                if tree.holds_tensors(child) and not isinstance(child, TENSOR_TYPES) and not is_cycle:
                    deeper.append((join(key, name), child, (*above, node)))
        level = deeper
    return [entry for entry in found if entry["tensors"]]


def _tied(tensors: list[tuple[str, TensorStorage]]) -> list[list[str]]:
    groups: dict[Any, list[str]] = defaultdict(list)
    for name, tensor in tensors:
        if tensor.count:
            groups[view_of(tensor)].append(name)
    return [names for names in groups.values() if len(names) > 1]


def _facts(chosen: Selection, draft: Draft) -> dict[str, Any]:
    tensors = [(name, tensor) for name, tensor in chosen.tensors if isinstance(tensor, TensorStorage)]
    tied = _tied(tensors)
    repeats = {name for names in tied for name in names[1:]}
    types: dict[str, dict[str, int]] = defaultdict(lambda: {"tensors": 0, "parameters": 0, "nbytes": 0})
    for name, tensor in tensors:
        row, counts = types[tensor.dtype.name], name not in repeats
        row["tensors"] += 1
        row["parameters"] += tensor.count * counts
        row["nbytes"] += tensor.nbytes * counts
    model, packed = draft.model, [weight for weight in draft.weights if weight.scheme]
    stored = {origin.name for weight in packed for origin in weight.inputs}
    plain = sum(tensor.count for name, tensor in tensors if name not in repeats and name not in stored)
    schemes = count_schemes(weight for weight in packed if weight.source_name not in repeats)
    return {
        "model": str(model) if model else None,
        "key": chosen.key or None,
        "parameters": plain + sum(each.parameters for each in schemes),
        "schemes": [
            {"name": each.kind.value, "weights": each.weights, "parameters": each.parameters, "nbytes": each.nbytes}
            for each in schemes
        ],
        "types": dict(sorted(types.items(), key=lambda pair: -pair[1]["nbytes"])),
        "sets": _sets(chosen.tree, chosen.key),
        "tied": tied,
        "tensors": [{"name": n, "type": t.dtype.name, "shape": t.shape, "nbytes": t.nbytes} for n, t in tensors],
        "unreadable": [{"name": n, "cause": t.cause} for n, t in chosen.tensors if not isinstance(t, TensorStorage)],
    }


def _loads_in(source: str, contents: Contents, chosen: Selection, session: Session) -> list[LoadsIn]:
    """The verdicts on the file as it is. A loader takes all of a flat one, whatever a conversion would."""
    tensors = contents.root.items() if contents.flat else chosen.tensors
    named = [replace(tensor, name=name) for name, tensor in tensors if isinstance(tensor, TensorStorage)]
    draft = inputs.as_a_loader_finds(named, contents.metadata, source)
    if (model := draft.model) is None:
        return without_verdicts(draft.shapes)
    format = next((format for format in FORMATS if format.reader is contents.reader), None)
    paths = [Path(file.name) for file in session.files.values()]
    index = next((path for path in paths if path.suffix == ".json"), None)
    path = index or (paths[0] if len(paths) == 1 else Path(source))
    path = Path(path.name) if is_url(source) else path  # a loader needs it downloaded
    lacks = if_one_shard(source, len(paths)) or configured(draft, session.locate(source), may_mark=False).lost
    is_sharded = format is not None and len(paths) > 1
    return verdicts(ModelFile(path, format, model, draft, contents.metadata, is_sharded, lacks))


def _kind(patch: Patch) -> str:
    return f"{patch.kind.value} with DoRA" if Slot.MAGNITUDE in patch else patch.kind.value


def _lora_facts(adapter: Adapter) -> dict[str, Any]:
    ranks = {patch: patch.rank for patch in adapter.patches if patch.rank}
    # Those that give each patch's scale when divided by its rank.
    alphas = {float(f"{patch.scale * rank:.6g}") for patch, rank in ranks.items()}
    return {
        "kinds": list(dict.fromkeys(map(_kind, adapter.patches))),
        "patches": len(adapter.patches),
        "ranks": sorted(set(ranks.values())),
        "alphas": [] if lacks_alpha(adapter) else sorted(alphas),
        "base": adapter.likely_base,
    }


def _lora(source: str, contents: Contents, draft: Draft, session: Session) -> dict[str, Any] | None:
    if draft.model is None or draft.model.family is not LORA:
        return None
    try:
        return _lora_facts(inputs.adapter_of(source, contents, draft, session))
    except ConvertError as error:  # the rest is still worth seeing
        session.warn(str(error))
        return None


def overview(source: str, options: Options, with_tree: bool) -> dict[str, Any]:
    """All that is known of one model. These fields are public, as the JSON of `convert inspect`."""
    with Session(ignore_checksums=options.ignore_checksums) as session, blame(source):
        contents = inputs.open_contents(source, session)
        chosen = select(contents, options.key, options.all, options.ema)
        draft = weights_of(contents, chosen, source, dialect=options.dialect, session=session)
        return {
            "source": source,
            "format": contents.format,
            "version": contents.version,
            "nbytes": session.nbytes,
            **_facts(chosen, draft),
            "lora": _lora(source, contents, draft, session),
            "loads_in": list(map(asdict, _loads_in(source, contents, chosen, session))),
            "metadata": dict(contents.metadata),
            "globals": [{"name": name, "ordinary": ordinary} for name, ordinary in sorted(contents.globals.items())],
            "tree": outline.outline(saved_object(contents)) if with_tree else None,
            "warnings": session.warnings,
        }


def _numbers(numbers: Iterable[float]) -> str:
    return listed((f"{number:g}" for number in numbers), 4) or "unknown"


def _lora_lines(facts: dict[str, Any]) -> Iterator[str]:
    sizes = f"; rank {_numbers(facts['ranks'])}; alpha {_numbers(facts['alphas'])}" if facts["ranks"] else ""
    yield f"  {listed(facts['kinds'])} on {counted(facts['patches'], 'tensor')}{sizes}"
    yield f"  it seems to be for {facts['base']}" if facts["base"] else "  its names do not tell what it is for"


def _value_text(value: Any) -> str:
    if isinstance(value, list) and len(value) > 8:
        return f"{shorten(repr(value[:4])[:-1], 70)}, ...] ({len(value):,} items)"
    return shorten(value if isinstance(value, str) else repr(value), 100)


def _count_row(name: str, counts: dict[str, Any], noun: str) -> tuple[str, ...]:
    return name, counted(counts[f"{noun}s"], noun), f"{counts['parameters']:,}", size_text(counts["nbytes"])


def _set_row(entry: dict[str, Any]) -> tuple[str, ...]:
    key = entry["key"] or "(the whole file)"
    mark = "<- a conversion takes this" if entry["taken"] else ""
    return key, entry["kind"], counted(entry["tensors"], "tensor"), size_text(entry["nbytes"]), mark


def lines(facts: dict[str, Any], each_tensor: bool) -> Iterator[str]:
    version = f", version {facts['version']}" if facts["version"] else ""
    yield f"{facts['source']}: {facts['format']}{version}, {size_text(facts['nbytes'])}"
    if facts["model"]:
        yield f"model: {facts['model']}"
        yield from _lora_lines(facts["lora"]) if facts["lora"] else ()
        yield from (f"  {verdict_line(LoadsIn(**each))}" for each in facts["loads_in"])
    if facts["schemes"]:
        yield f"quantized as: {listed(scheme['name'] for scheme in facts['schemes'])}"
    once = ", tied ones counted once" if facts["tied"] else ""
    yield f"parameters: {facts['parameters']:,} in {counted(len(facts['tensors']), 'tensor')}{once}"
    yield from listing.table([_count_row(name, row, "tensor") for name, row in facts["types"].items()], "<>>>")
    sections = {
        "quantized": listing.table([_count_row(row["name"], row, "weight") for row in facts["schemes"]], "<>>>"),
        "sets of weights": listing.table(list(map(_set_row, facts["sets"])), "<<>><"),
        "tied": [f"  {shorten(' = '.join(names), 300)}" for names in facts["tied"]],
        "unreadable": [f"  {entry['name']}: {entry['cause']}" for entry in facts["unreadable"]],
        "metadata": [f"  {shorten(key, 100)}: {_value_text(value)}" for key, value in facts["metadata"].items()],
    }
    for title, section in sections.items():
        if section:
            yield f"{title}:"
            yield from section if each_tensor else section[:30]
            if len(section) > 30 and not each_tensor:
                yield f"  and {len(section) - 30:,} more; --tensors lists all"
    if facts["globals"]:
        yield "named in the pickle (nothing was run; ! is not ordinary for a checkpoint):"
        yield from (f"  ! {shorten(entry['name'])}" for entry in facts["globals"] if not entry["ordinary"])
        if ordinary := [entry["name"] for entry in facts["globals"] if entry["ordinary"]]:
            yield f"    {listed(ordinary, len(ordinary))}"
    if facts["tree"] is not None:
        yield "tree:"
        yield from outline.lines(facts["tree"])
    if facts["tensors"] and (each_tensor or facts["tree"] is None):
        yield "tensors:"
        yield from (listing.each if each_tensor else listing.folded)(facts["tensors"])
