"""The passes that decide names: the filters, the renaming options, and what the target reads."""

import fnmatch
import functools
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from operator import methodcaller

from convert.models.anatomy import respelled
from convert.models.families import LORA
from convert.models.inventory import components_of
from convert.models.parts import DIFFUSION
from convert.options import Options
from convert.planning import compose
from convert.planning.layout import Entry
from convert.planning.translation import FROM_DIFFUSERS
from convert.remarks import Caution, Note, Remark
from convert.targets.target import Naming, Target
from convert.targets.verdict import Finding, no
from convert.weights import Draft, Weight
from readers.errors import TensorError
from readers.text import listed, quoted

_BLOCK = re.compile(r"(?P<stack>.*?)\.\d+(?=\.)")


def _matches(glob: str, *names: str) -> bool:
    # A name that holds brackets is matched as typed, too.
    return any(name == glob or fnmatch.fnmatchcase(name, glob) for name in names)


def _matching(weights: Sequence[Weight], flag: str, globs: Sequence[str]) -> tuple[set[Weight], list[Remark]]:
    found: set[Weight] = set()
    remarks: list[Remark] = []
    for glob in globs:
        hits = {weight for weight in weights if _matches(glob, weight.name, weight.source_name)}
        found |= hits
        if hits:
            continue
        companions = (companion for weight in weights for companion in weight.companions)
        if any(_matches(glob, companion.name, companion.origin.name) for companion in companions):
            remarks.append(Caution(f"{flag} {quoted(glob)} matches only scales, which go where their weights go"))
        else:
            remarks.append(Caution(f"{flag} {quoted(glob)} matches no tensor"))
    return found, remarks


def filtered(draft: Draft, options: Options) -> Draft:
    if not options.include and not options.exclude:
        return draft
    included, about_include = _matching(draft.weights, "--include", options.include)
    excluded, about_exclude = _matching(draft.weights, "--exclude", options.exclude)

    def why(weight: Weight) -> str | None:
        if options.include and weight not in included:
            return "not matched by --include"
        return "matched by --exclude" if weight in excluded else None

    has_scales = any(weight.companions and not why(weight) for weight in draft.weights)
    kept = draft.without(lambda weight: None if weight.is_marker and has_scales else why(weight))
    if not kept.weights:
        raise TensorError(f"--include and --exclude leave no tensors of {listed(w.name for w in draft.weights)}")
    return replace(kept, filtered_out=tuple(filter(why, draft.weights))).saying(*about_include, *about_exclude)


def if_blocks_filtered_out(draft: Draft) -> Finding | None:
    """A `no` if the filters took out whole blocks: without its last ones, a model looks whole and shallower."""
    if not draft.filtered_out or draft.model is None or draft.model.family is LORA:  # a LoRA may skip blocks
        return None
    kept = {found[0]: found["stack"] for weight in draft.weights if (found := _BLOCK.match(weight.name))}
    stacks = set(kept.values())
    others = filter(None, (_BLOCK.match(weight.name) for weight in draft.filtered_out))
    gone = dict.fromkeys(found[0] for found in others if found["stack"] in stacks and found[0] not in kept)
    return no(f"--include and --exclude took out the whole of {listed(gone, 2)}") if gone else None


def _renamed(draft: Draft, option: str, matches: Callable[[str], object], change: Callable[[str], str]) -> Draft:
    names = [name for weight in draft.weights for name in (weight.name, *(each.name for each in weight.companions))]
    names += filter(None, (weight.stored_name for weight in draft.weights))
    if not any(map(matches, names)):
        draft = draft.saying(Caution(f"{option} matches no tensor"))
    return draft.renamed(change)


def renamed(draft: Draft, options: Options) -> Draft:
    for prefix in options.strip_prefix:
        starts_so, stripped = methodcaller("startswith", prefix), methodcaller("removeprefix", prefix)
        draft = _renamed(draft, f"--strip-prefix {quoted(prefix)}", starts_so, stripped)
    for pattern, replacement in options.rename:
        replaced = functools.partial(pattern.sub, replacement)
        draft = _renamed(draft, f"--rename {quoted(pattern.pattern)}", pattern.search, replaced)
    if added := options.add_prefix:
        draft = draft.renamed(lambda name: added + name)
    return draft


def _in_their_places(draft: Draft, target: Target) -> Draft:
    """The main component in the spelling that the target reads, and the others under the prefixes that it looks for."""
    if (model := draft.model) is None or model.kind not in (DIFFUSION, "controlnet"):
        return draft
    main, *others = components_of(model, draft.shapes)
    if not model.translation and (respellings := target.respellings(model.family)):
        changes = {model.prefix + name: model.prefix + respelled(name, respellings) for name in main.shapes}
        draft = draft.renamed(lambda name: changes.get(name, name))
    for component in others:
        if (prefix := target.prefix_for(component, main)) != component.prefix:
            draft = compose.moved(draft, component, prefix)
    return draft


def _named_for(draft: Draft, options: Options, target: Target, written: Collection[str] | None) -> Draft:
    model = draft.model
    if not options.all:
        draft = draft.without(target.unused(draft))
    if model is None or options.add_prefix:
        return draft
    is_diffusers = model.kind in FROM_DIFFUSERS and model.translation is not None
    if options.all and model.translation:  # a fused or split tensor has no one place in the saved nesting
        return draft
    match target.naming(model):
        case Naming.AS_THEY_ARE:
            named = draft
        case Naming.UNPREFIXED:
            named = compose.without_prefix(draft, model.prefix)
        case Naming.ORIGINAL:
            named = compose.alone(draft, model.prefix)
        case Naming.CHECKPOINT:
            named = compose.as_checkpoint(draft, model)
    if target.translates_encoders and len(model.parts) > 1 and not options.all:
        named = compose.with_encoders_translated(named)
    is_an_earlier_releases = written is not None and all(weight.name in written for weight in named.weights)
    if not options.all and not is_an_earlier_releases:
        named = _in_their_places(named, target)
    if named is draft:
        return draft
    old_names = {weight.name for weight in draft.weights}
    example = next((weight for weight in named.weights if weight.name not in old_names), None)
    if example is None or is_diffusers:  # a translation says so itself
        return named
    change = f"{example.source_name} to {example.name}"
    return named.saying(Note(f"names were changed to those that {target.program} loads, as {change}"))


def for_target(draft: Draft, options: Options, target: Target, written: Collection[str] | None = None) -> Draft:
    """The draft without the weights that the target never loads, and under the names that it reads.

    `written` has the names of an output that is being verified.
    """
    draft = _named_for(draft, options, target, written)
    return target.prepared(draft if options.all else target.rearranged(draft))


def check_names(entries: Sequence[Entry]) -> None:
    sources: dict[str, str] = {}
    for entry in entries:
        name, source = entry.tensor.name, entry.source_name
        if name in sources:
            if sources[name] == source:
                cause = "two paths in the file give this name; use --key to take one of them, or --exclude"
            else:
                cause = f"both {sources[name]} and {source} would get this name; change the renaming, or use --exclude"
            raise TensorError(cause, tensor=name)
        if source and not name:
            raise TensorError("the renaming leaves it no name", tensor=source)
        sources[name] = source
