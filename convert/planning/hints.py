"""Options that would give the names which a model expects. Each hint is one line, with every flag that it needs."""

import re
from collections import defaultdict
from collections.abc import Sequence

from convert.options import Options
from convert.planning.inputs import Opened
from convert.planning.layout import Entry
from convert.planning.selection import Selection, select
from convert.planning.selection.ema import has_ema
from convert.planning.selection.place import WRAPPERS
from convert.remarks import Note, Remark, left_out
from readers.errors import ConvertError
from readers.text import listed, quoted
from readers.tree import join

# The attributes under which torch.compile, activation checkpointing, FSDP and DataParallel hold a model.
_PRIVATE_WRAPPERS = ("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module")
_PARALLEL = "module"
_WRAPPED = re.compile(rf"(?<![^.])(?:{'|'.join((*_PRIVATE_WRAPPERS, _PARALLEL))})\.")
_MOST_RENAMINGS = 8


def _parents_of_parallel(names: Sequence[str]) -> list[str]:
    """The paths that hold nothing but a `module`. Beside other members, it is a layer that is called so."""
    parents = {name[: found.start()] for name in names for found in re.finditer(r"(?<![^.])module\.", name)}
    members = defaultdict(set)
    for name in names if parents else ():
        for dot in re.finditer(r"^|\.", name):
            if name[: dot.end()] in parents:
                members[name[: dot.end()]].add(name[dot.end() :].partition(".")[0])
    return sorted((parent for parent in parents if members[parent] == {_PARALLEL}), reverse=True)


def _replaced(names: Sequence[str], pattern: str, replacement: str = "") -> list[str]:
    compiled = re.compile(pattern)
    return [compiled.sub(replacement, name) for name in names]


def _renamings(names: Sequence[str]) -> list[tuple[str, str]]:
    """Patterns and replacements that take the wrappers out of the middle of names."""
    found = []
    for wrapper in _PRIVATE_WRAPPERS:
        pattern = rf"\b{wrapper}\."
        if (changed := _replaced(names, pattern)) != list(names):
            found.append((pattern, ""))
            names = changed
    # Deepest first, so that each parent is still there when its turn comes.
    one_by_one = [(rf"^({re.escape(parent)})module\.", r"\1") for parent in _parents_of_parallel(names)]
    if not one_by_one:
        return found
    everywhere = r"\bmodule\."
    if len(one_by_one) == len({name[: at.start()] for name in names for at in re.finditer(everywhere, name)}):
        return [*found, (everywhere, "")]
    return found + one_by_one if len(one_by_one) <= _MOST_RENAMINGS else found


def _unwrapping(names: Sequence[str], options: Options) -> list[str]:
    """The flags to add to the user's own renaming, for names without wrappers."""
    for prefix in options.strip_prefix:
        names = [name.removeprefix(prefix) for name in names]
    for pattern, replacement in options.rename:
        names = [pattern.sub(replacement, name) for name in names]
    if not any(map(_WRAPPED.search, names)):
        return []
    count, prefix = len(set(names)), ""
    # Prefixes are stripped before any --rename, so only without one are these the names that they meet.
    while not options.rename and (first := _WRAPPED.match(names[0])) and all(n.startswith(first[0]) for n in names):
        prefix += first[0]
        names = [name.removeprefix(first[0]) for name in names]
    flags = ["--strip-prefix", prefix] if prefix else []
    for expression, text in _renamings(names):
        names = _replaced(names, expression, text)
        flags += ["--rename", f"{expression}={text}"]
    return flags if len(set(names)) == count else []


def _command(key: str | None, *flags: str) -> str:
    subtree = [] if not key else [f"--key={key}"] if key.startswith("-") else ["--key", key]
    return " ".join(map(quoted, [*subtree, *flags]))


def _names(selection: Selection) -> list[str]:
    return [name for name, _ in selection.tensors]


def _one_set(selection: Selection, options: Options) -> Note:
    def likelihood(path: str) -> tuple[bool, bool, int]:
        last = path.rpartition(".")[2]
        is_large = 100 * selection.sets[path] >= largest
        return is_large and not has_ema(path), is_large and last in WRAPPERS, selection.sets[path]

    largest = max(selection.sets.values())
    best = max(selection.sets, key=likelihood)
    names = [name.removeprefix(f"{best}.") for name in _names(selection) if name.startswith(f"{best}.")]
    keys = listed(join(selection.key, path) for path in selection.sets)
    flags = _command(join(selection.key, best), *_unwrapping(names, options))
    return Note(
        f"whole sets of weights were kept under their keys ({keys}); for one as its model names it, use {flags}"
    )


def _about_names(opened: Opened, entries: Sequence[Entry], options: Options) -> Note | None:
    selection = opened.selection
    if selection and selection.sets:
        return _one_set(selection, options)
    if not any(_WRAPPED.search(entry.tensor.name) for entry in entries):
        return None
    names = [weight.name for weight in opened.draft.weights]
    if options.include or options.exclude:
        kept = {entry.source_name for entry in entries}
        names = [name for name in names if name in kept]
    if not (flags := _unwrapping(names, options)):
        return None
    subtree = ["--all"] * options.all + ["--ema"] * options.ema + ["--drop-ema"] * options.drop_ema
    verb = "add" if options.strip_prefix or options.rename else "use"
    flags_text = _command(options.key, *subtree, *flags)
    return Note(f"the names are those of a wrapped model; for the bare model's, {verb} {flags_text}")


def _about_average(opened: Opened, options: Options) -> Note | None:
    selection = opened.selection
    if selection is None or options.ema or options.drop_ema or options.all:
        return None
    left = [remark.name for remark in left_out(selection.remarks) if remark.tensors]
    if not any(map(has_ema, (*left, *_names(selection)))):
        return None
    try:
        average = select(opened.contents, options.key, ema=True)
    except ConvertError:  # there is none, or only --key can choose among several
        return None
    taken = {id(tensor) for _, tensor in selection.tensors}
    if {id(tensor) for _, tensor in average.tensors} == taken:
        return None
    flags = _command(options.key, "--ema", *_unwrapping(_names(average), options))
    return Note(f"it holds EMA weights, which often work better; for those, use {flags}")


def hints(opened: Opened, entries: Sequence[Entry], options: Options) -> list[Remark]:
    found = _about_names(opened, entries, options), _about_average(opened, options)
    return [hint for hint in found if hint]
