"""Tied weights: one tensor of the input under several names."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

from convert.models.tied_names import Tied, main_name, may_go
from convert.planning.layout import Entry
from convert.remarks import Note, Remark
from convert.weights import Draft, Weight
from readers.text import listed, size_text


def _identity(weight: Weight) -> Hashable:
    """A key that two weights share only if they are the same view of the same storage, and unchanged."""
    tensor, saved = weight.values, weight.values.saved
    if weight.stored is not tensor or weight.companions or weight.unreadable or not tensor.count:
        return weight
    flags = frozenset(saved.flags) - {"requires_grad", "parameter"}
    storage = saved.storage or id(tensor.source)
    return weight.path, storage, saved.offset, saved.strides, flags, tensor.shape, tensor.dtype


def _aliases(weights: Iterable[Weight]) -> dict[str, str]:
    """The main name for each further name of a tensor."""
    groups: dict[Hashable, list[str]] = defaultdict(list)
    for weight in weights:
        groups[_identity(weight)].append(weight.name)
    aliases: dict[str, str] = {}
    for names in groups.values():
        if len(names) > 1:
            main = main_name(names)
            aliases |= {name: main for name in names if name != main}
    return aliases


def stored_once(draft: Draft, tied: Tied | None) -> tuple[Draft, dict[str, str]]:
    """The draft without its aliases, and each dropped name with the one that stays, as `save_model` records them."""
    if tied in (None, Tied.ALL):
        return draft, {}
    aliases = _aliases(draft.weights)
    dropped = {alias: main for alias, main in aliases.items() if may_go(alias, main, tied)}

    def why(weight: Weight) -> str | None:
        return f"tied to {dropped[weight.name]}, and stored once" if weight.name in dropped else None

    return draft.without(why), dropped


def about_repeats(entries: Sequence[Entry], tied: Tied | None) -> list[Remark]:
    """Why the output is larger than its input."""
    aliases = _aliases(dict.fromkeys(entry.planned.weight for entry in entries))
    if not aliases:
        return []
    added = sum(entry.tensor.nbytes for entry in entries if entry.planned.weight.name in aliases)
    pairs = listed((f"{alias} = {main}" for alias, main in aliases.items()), 2)
    text = f"tied weights are stored under each of their names, which adds {size_text(added)} ({pairs})"
    return [Note(f"{text}; --tied once stores them once" if tied is None else text)]


def is_recorded(metadata: Iterable[tuple[str, object]], names: Iterable[str]) -> bool:
    """Whether a file's metadata gives other names for its tensors, as `stored_once` has it do."""
    present = set(names)
    return any(isinstance(main, str) and main in present and alias not in present for alias, main in metadata)
