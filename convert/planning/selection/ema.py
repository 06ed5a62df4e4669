"""Where trainers keep the moving average of a model's weights."""

import itertools
import re
from collections import defaultdict
from typing import Any, NamedTuple, TypeAlias

from convert.planning.selection.place import Selection, is_weights
from readers.errors import TensorError
from readers.text import listed, quoted
from readers.tree import Children, join

Shapes: TypeAlias = dict[str, Any]

# An averaging module holds these beside the averaged model. torch's counts in `n_averaged`, and mmengine's in `steps`.
_BOOKKEEPING = {"n_averaged", "steps", "initted", "step", "decay", "num_updates"}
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


def leave_bookkeeping(chosen: Selection) -> None:
    kept = []
    for name, tensor in chosen.tensors:
        if name in _BOOKKEEPING and getattr(tensor, "count", None) == 1:
            chosen.leave(join(chosen.key, name), tensor, "it is no weight's average")
        else:
            kept.append((name, tensor))
    chosen.tensors = kept


def refuse_nameless(chosen: Selection) -> None:
    if not is_weights(chosen.tree, chosen.node) and all(
        re.fullmatch(r"(\w+\.)?\d+", name) for name, tensor in chosen.tensors if getattr(tensor, "count", 0) > 1
    ):
        raise TensorError(
            f"the EMA weights under '{chosen.key}' are a list without names, which no model can load; "
            f"--key {quoted(chosen.key)} takes them as they are"
        )


def swap_in_twins(chosen: Selection) -> bool:
    """Latent diffusion keeps each average beside its twin, under the twin's name without its dots."""
    averages = {name: tensor for name, tensor in chosen.tensors if name.startswith("model_ema.")}
    if not averages or any(name.count(".") > 1 for name in averages):
        return False
    kept, swapped = [], 0
    for name, tensor in chosen.tensors:
        twin = "model_ema." + name.removeprefix("model.").replace(".", "")
        if name.startswith("model.") and twin in averages:
            chosen.leave(join(chosen.key, name), tensor, "--ema put its average in its place")
            tensor, swapped = averages.pop(twin), swapped + 1
        if not name.startswith("model_ema."):
            kept.append((name, tensor))
    if not swapped:
        return False
    for name, tensor in averages.items():
        chosen.leave(join(chosen.key, name), tensor, "it is no weight's average")
    chosen.tensors = kept
    return True
