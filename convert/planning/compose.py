"""Joining components into one checkpoint, taking one out, and giving each the names that its loader expects."""

from collections import defaultdict
from dataclasses import replace

from convert import scaled
from convert.items import Item, Remarks
from convert.models import translate
from convert.models.families import COMPONENTS
from convert.models.parts import DIFFUSION, PARTS
from convert.models.recognise import Model, recognise
from readers.errors import TensorError
from readers.tensors.dtypes import DType
from readers.tensors.rows import halves_swapped, stacked
from readers.tensors.values import as_numpy_type
from readers.text import counted

# Read by stable-diffusion.cpp from outside any component: the schedule, and markers of the prediction type.
SETTINGS = ("alphas_cumprod", "v_pred", "edm_vpred.sigma_max")


def _pieces(items: list[Item], table: translate.Table) -> dict[str, list[Item] | None]:
    """For each fused tensor, its pieces in order; None if some are missing or do not fit."""
    found: dict[str, dict[int, Item]] = defaultdict(dict)
    for item in items:
        name, mark = translate.translated(item.name, table)
        if mark.isdigit() and not scaled.is_companion(item):
            found[name][int(mark)] = item
    return {
        name: [pieces[index] for index in sorted(pieces)]
        if len(pieces) == max(pieces) + 1 == translate.piece_count(name)
        and len({item.tensor.shape[1:] for item in pieces.values()}) == 1
        else None
        for name, pieces in found.items()
    }


def _layout(items: list[Item], model: Model) -> translate.Table:
    assert model.family.layout
    return translate.LAYOUTS[model.family.layout]([item.name for item in items])


def can_translate(items: list[Item], model: Model) -> bool:
    """Not a part of a model, such as one shard, that has only some pieces of a fused tensor."""
    own = [replace(i, name=model.part_of(i.name)[1], scheme=None) for i in items if not scaled.is_companion(i)]
    return all(_pieces(own, _layout(own, model)).values())


def _fuse(ordered: list[Item]) -> None:
    first = ordered[0]
    for item in ordered:
        scaled.fold(item)
    tensors = [item.tensor for item in ordered]
    if len({tensor.dtype for tensor in tensors}) > 1:
        tensors = [as_numpy_type(tensor, DType.F32) for tensor in tensors]
    first.tensor = stacked(tensors)
    first.origin = " + ".join(item.origin for item in ordered)
    first.unreadable = next((item.unreadable for item in ordered if item.unreadable), None)


def _translate(items: list[Item], table: translate.Table) -> list[Item]:
    fused, kept = _pieces(items, table), []
    for item in items:
        item.name, mark = translate.translated(item.name, table)
        if mark.isdigit() and not scaled.is_companion(item):
            if (pieces := fused[item.name]) is None:
                raise TensorError(f"the other pieces of {item.name} are missing or do not fit it", tensor=item.origin)
            if mark != "0":
                continue
            _fuse(pieces)
        elif mark == "swap" and not scaled.is_companion(item) and item.tensor.shape:
            scaled.fold(item)
            item.tensor = halves_swapped(item.tensor)
        kept.append(item)
    return kept


def split(items: list[Item], model: Model) -> dict[str | None, list[Item]]:
    """Items by component, None holding those of none. Their names stay as they are."""
    parts: dict[str | None, list[Item]] = defaultdict(list)
    for item in items:
        parts[None if item.name in SETTINGS else model.part_of(item.name)[0]].append(item)
    return parts


def bare(items: list[Item], part: str, model: Model | None, remarks: Remarks) -> list[Item]:
    """One component under the names that stable-diffusion.cpp's flag for it loads."""
    for item in items:
        item.name = item.name.removeprefix(model.parts.get(part, model.prefix) if model else "")
    if part in ("clip_l", "clip_g"):
        return _translate(items, translate.CLIP)
    if part == DIFFUSION and model and model.family.layout:
        before = len(items)
        items = _translate(items, _layout(items, model))
        fused = f", and {counted(before - len(items), 'projection')} fused into others" if before > len(items) else ""
        remarks.notes.append(f"diffusers' names were changed to the original {model.family.name} ones{fused}")
    return items


def _prefixed(items: list[Item], part: str, unet: bool) -> list[Item]:
    for item in items:
        item.name = PARTS[part].canonical(unet) + item.name
    return items


def _component(items: list[Item], part: str, remarks: Remarks) -> list[Item]:
    """The named component of a file, which may be that alone or a whole checkpoint."""
    model = recognise(items)
    if model and len(model.parts) > 1:
        return only(items, part, remarks)
    fits = model is None or model.kind in (part, "llama.cpp") or {part, model.kind} == {"clip_l", "clip_g"}
    if not fits:
        raise TensorError(f"it was given as --{part}, but is this: {model}; check the option", path=items[0].path)
    return bare(items, part, model, remarks)


def join(main: list[Item], components: dict[str, list[Item]], remarks: Remarks) -> list[Item]:
    model = recognise(main)
    if model is None:
        known = tuple(prefix for part in PARTS.values() for prefix in part.prefixes)
        remarks.warnings.append("the model is not recognised, so it is taken to be a diffusion model")
        _prefixed([item for item in main if not item.name.startswith(known)], DIFFUSION, False)
        replaced = {part: PARTS[part].prefixes for part in components}
    elif model.kind not in (DIFFUSION, "components"):
        raise TensorError(f"components are joined to a diffusion model, and this is: {model}; give that one as IN")
    else:
        replaced = {part: (model.parts[part],) for part in components if part in model.parts}
        main = with_canonical_diffusion(main, model, remarks)
    main = remarks.drop(
        main, lambda item: next((f"replaced by --{p}" for p in replaced if item.name.startswith(replaced[p])), None)
    )
    for part, items in components.items():
        main += _prefixed(_component(items, part, remarks), part, bool(model and model.is_unet))
    return main


def with_canonical_diffusion(items: list[Item], model: Model, remarks: Remarks) -> list[Item]:
    parts = split(items, model)
    own = _prefixed(
        bare(parts.pop(DIFFUSION, []), DIFFUSION, None if model.family.as_saved else model, remarks), DIFFUSION, False
    )
    return own + [item for others in parts.values() for item in others]


def pipeline(folders: dict[str, list[Item]], remarks: Remarks) -> list[Item]:
    """A text encoder's folder does not say what it is, so its names do."""
    (_, main), *rest = folders.items()
    components: dict[str, list[Item]] = {}
    for folder, items in rest:
        model = recognise(items)
        part = "vae" if folder == "vae" else model.kind if model and model.kind in PARTS else "llm"
        part = "clip_g" if part == "clip_l" and part in components else part
        if part in components:
            remarks.drop(items, lambda _: "a second encoder of its kind; convert its folder alone")
            continue
        components[part] = items
        if part == "llm" and not any(item.name.startswith("model.") for item in items):
            for item in items:  # saved without its language-model head, and so without that level
                item.name = f"model.{item.name}"
    return join(main, components, remarks)


def only(items: list[Item], part: str, remarks: Remarks) -> list[Item]:
    model = recognise(items)
    if model is None:  # the prefixes still say which component is which
        found = {p: s for p in PARTS for s in PARTS[p].prefixes[::-1] if any(i.name.startswith(s) for i in items)}
        model = Model(COMPONENTS, COMPONENTS.kind, "", found)
    if part not in model.parts:
        held = ", ".join(model.parts) or "no component that --only knows; try --key"
        raise TensorError(f"there is no {part} in it; it holds {held}", path=items[0].path)
    own = split(items, model)[part]
    settings = [item for item in items if part == DIFFUSION and item.name in SETTINGS]
    kept = set(map(id, own + settings))
    remarks.drop(items, lambda item: None if id(item) in kept else f"not part of {part}")
    return bare(own, part, model, remarks) + settings
