"""Where trainers keep the moving average of a model's weights."""

import itertools
import re
from collections import defaultdict
from typing import Any, NamedTuple, TypeAlias

from convert.planning.selection.place import Selection, is_weights, view_of
from convert.remarks import LeftOut, Note
from readers.errors import TensorError
from readers.text import listed, quoted
from readers.tree import Children, join

Shapes: TypeAlias = dict[str, Any]

# An averaging module holds these beside the averaged model. torch's counts in `n_averaged`, and mmengine's in `steps`.
_BOOKKEEPING = {"n_averaged", "steps", "initted", "step", "decay", "num_updates"}
_BUFFERS = ("running_mean", "running_var", "num_batches_tracked")
_SWAPPED_OUT = "--ema put its average in its place"
_TWINS_TRIED = 16
_PREFIXES_TRIED = 64


def has_ema(name: str) -> bool:
    """Whether `ema` is one of a name's words."""
    return "ema" in name.lower() and "ema" in re.split(r"[^a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())


def several(keys: list[str]) -> TensorError:
    return TensorError(f"there are several sets of EMA weights ({listed(keys)}); choose one with --key")


def is_swapped(inside: dict[str, Any]) -> bool:
    """mmengine's EMAHook saves the average as `state_dict`, and the live weights as `ema_state_dict`."""
    first, second = inside.get("state_dict"), inside.get("ema_state_dict")
    if not isinstance(first, dict) or not isinstance(second, dict) or "steps" not in second:
        return False
    return any(f"module.{name}" in second for name in first if type(name) is str)


def held_model(tensors: Children) -> str | None:
    """The attribute under which these tensors, if they are an averaging module's, have the averaged model."""
    names = {name for name, _ in tensors}
    weights = names - _BOOKKEEPING
    owners = {name[: name.find(".") + 1] for name in weights}
    if owners - {"online_model."} == {"ema_model."}:  # ema-pytorch
        return "ema_model"
    return "module" if owners == {"module."} and not names.isdisjoint(("n_averaged", "steps")) else None


class _Split(NamedTuple):
    live: Shapes
    by_prefix: dict[str, Shapes]


def _split(tensors: Children) -> _Split:
    """Apart by the first step of their path that speaks of an average. Counters and decays are no evidence."""
    split = _Split({}, defaultdict(dict))
    for name, tensor in tensors:
        if getattr(tensor, "count", None) == 1:
            continue
        shape = getattr(tensor, "shape", None)
        steps = name.split(".") if "ema" in name.lower() else []
        depth = next((index + 1 for index, step in enumerate(steps[:-1]) if has_ema(step)), 0)
        if depth:
            split.by_prefix[".".join(steps[:depth])][".".join(steps[depth:])] = shape
        else:
            split.live[name] = shape
    return split


def _has_twin(group: Shapes, live: Shapes) -> bool:
    """Whether the group mirrors a live model. That tells an average from a layer that is called `ema`."""
    levels = zip(*(name.split(".")[:-1] for name in group), strict=False)
    shared = len(list(itertools.takewhile(lambda steps: len(set(steps)) == 1, levels)))
    inner = {name.split(".", shared)[-1]: shape for name, shape in group.items()}
    sample = max(inner, key=len)
    prefixes = [name.removesuffix(sample) for name in live if f".{name}".endswith(f".{sample}")]
    for prefix in sorted(prefixes, key=len)[:_TWINS_TRIED]:
        matched = sum(prefix + name in live and live[prefix + name] == shape for name, shape in inner.items())
        if 2 * matched > len(inner):
            return True
    return False


def averaged_prefixes(tensors: Children) -> list[str]:
    """The prefixes under which these tensors hold an average of a whole model."""
    live, by_prefix = _split(tensors)
    if not live:
        return list(by_prefix)
    found = []
    for prefix, group in sorted(by_prefix.items(), key=lambda pair: -len(pair[1]))[:_PREFIXES_TRIED]:
        parent = prefix[: prefix.rfind(".") + 1]
        beside = {name: shape for name, shape in live.items() if name.startswith(parent)}
        is_model_sized = not parent or 10 * len(group) >= len(live)
        if any(name.startswith("ema_model.") for name in group) or (is_model_sized and _has_twin(group, beside)):
            found.append(prefix)
    return found


def averaged_copies(tensors: Children) -> dict[str, set[str]]:
    """The names in each set of averages, by its prefix. One whose live weights are missing is no copy."""
    names, found = {name for name, _ in tensors}, {}
    for parent in sorted({name.rpartition("model_ema.")[0] for name in names if "model_ema." in name}):
        model, prefix = f"{parent}model.", f"{parent}model_ema"  # latent diffusion's
        twins = {f"{prefix}.{name.removeprefix(model).replace('.', '')}" for name in names if name.startswith(model)}
        if not twins.isdisjoint(names):
            found[prefix] = names & (twins | {f"{prefix}.{name}" for name in _BOOKKEEPING})
    live, by_prefix = _split(tensors)
    for prefix in averaged_prefixes(tensors):
        held = {name: shape for name, shape in by_prefix[prefix].items() if name.startswith("ema_model.")}
        if _has_twin(held or by_prefix[prefix], live):
            found[prefix] = {name for name in names if name.startswith(f"{prefix}.")}
    return found


def drop_averages(chosen: Selection) -> None:
    """--drop-ema."""
    for prefix, names in averaged_copies(chosen.tensors).items():
        copies = chosen.tree.adopt({name: tensor for name, tensor in chosen.tensors if name in names})
        chosen.leave(join(chosen.key, prefix), copies, "EMA copies, which --drop-ema leaves out")
        chosen.tensors = [(name, tensor) for name, tensor in chosen.tensors if name not in names]
        chosen.sets = {path: size for path, size in chosen.sets.items() if not f"{path}.".startswith(f"{prefix}.")}


def leave_bookkeeping(chosen: Selection) -> None:
    kept = []
    for name, tensor in chosen.tensors:
        if name in _BOOKKEEPING and getattr(tensor, "count", None) == 1:
            chosen.leave(join(chosen.key, name), tensor, "it is no weight's average")
        else:
            kept.append((name, tensor))
    chosen.tensors = kept


def is_nameless(chosen: Selection) -> bool:
    return not is_weights(chosen.tree, chosen.node) and all(
        re.fullmatch(r"(\w+\.)?\d+", name) for name, tensor in chosen.tensors if getattr(tensor, "count", 0) > 1
    )


def _earliest_matches(averages: Children, parameters: Children) -> list[str]:
    """For each average in turn, the next parameter of its shape; fewer if they run out."""
    rest = iter(parameters)
    found = (next((name for name, each in rest if _shape(each) == _shape(tensor)), None) for _, tensor in averages)
    return [name for name in found if name is not None]


def _shape(tensor: Any) -> Any:
    return getattr(tensor, "shape", None)


def _twins_in_order(averages: Children, live: Children) -> dict[str, str] | None:
    """diffusers and torch-ema list `parameters()`: the state dict without its buffers, and tied weights once."""
    first_names: dict[Any, str] = {}
    for name, tensor in live:
        first_names.setdefault(view_of(tensor), name)
    parameters = [(name, tensor) for name, tensor in live if first_names[view_of(tensor)] == name]
    parameters = [(name, tensor) for name, tensor in parameters if name.rpartition(".")[2] not in _BUFFERS]
    names = _earliest_matches(averages, parameters)
    is_only_way = names == _earliest_matches(averages[::-1], parameters[::-1])[::-1]
    if len(names) < len(averages) or not is_only_way or 2 * len(names) <= len(parameters):
        return None
    places = dict(zip(names, (name for name, _ in averages), strict=True))
    return {name: places[first] for name, tensor in live if (first := first_names[view_of(tensor)]) in places}


def named_after(beside: list[Selection], nameless: Selection) -> Selection:
    """The one model among those `beside` a list of averages that has their shapes, with each in its twin's place."""
    averages = [(name, tensor) for name, tensor in nameless.tensors if name.rpartition(".")[2].isdecimal()]
    matches = [(live, twins) for live in beside if (twins := _twins_in_order(averages, live.tensors))]
    if len(matches) != 1:
        raise TensorError(
            f"the EMA weights under '{nameless.key}' are a list without names, and their shapes do not tell whose "
            f"averages they are; --key {quoted(nameless.key)} takes them as they are"
        )
    ((live, twins),) = matches
    live.remarks = [
        remark for remark in live.remarks if not (isinstance(remark, LeftOut) and remark.name == nameless.key)
    ]
    live.remarks.append(Note(f"the EMA weights under '{nameless.key}' have no names, and took the live ones' in order"))
    by_place = dict(averages)
    for name, tensor in live.tensors:
        if name in twins:
            live.leave(join(live.key, name), tensor, _SWAPPED_OUT)
    live.tensors = [(name, by_place[twins[name]] if name in twins else tensor) for name, tensor in live.tensors]
    return live


def swap_in_twins(chosen: Selection) -> bool:
    """Latent diffusion keeps each average beside its twin, under the twin's name without its dots."""
    averages = {name: tensor for name, tensor in chosen.tensors if name.startswith("model_ema.")}
    if not averages or any(name.count(".") > 1 for name in averages):
        return False
    kept, swapped = [], 0
    for name, tensor in chosen.tensors:
        twin = "model_ema." + name.removeprefix("model.").replace(".", "")
        if name.startswith("model.") and twin in averages:
            chosen.leave(join(chosen.key, name), tensor, _SWAPPED_OUT)
            tensor, swapped = averages.pop(twin), swapped + 1
        if not name.startswith("model_ema."):
            kept.append((name, tensor))
    if not swapped:
        return False
    for name, tensor in averages.items():
        chosen.leave(join(chosen.key, name), tensor, "it is no weight's average")
    chosen.tensors = kept
    return True
