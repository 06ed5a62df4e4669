"""Joining components into one checkpoint, and taking one out."""

from collections import defaultdict
from collections.abc import Mapping

from convert.models.families import COMPONENTS, LLAMA_CPP
from convert.models.families.clip import CLIP, CLIP_G_WIDTH, CLIP_WIDTHS, OPEN_CLIP, TO_OPEN_CLIP
from convert.models.family import Family
from convert.models.inventory import Component, components_of
from convert.models.parts import DIFFUSION, ONLY_COMFYUI, PARTS, SETTINGS, USUAL_PREFIX
from convert.models.recognise import Model, by_prefixes
from convert.planning.translation import by_table, obstacle, with_original_names
from convert.remarks import Caution
from convert.weights import Draft, Weight
from readers.errors import TensorError

_CLIPS = {"clip_l", "clip_g"}
_LATENT_CHANNELS = (4, 16, 32, 48)  # of the released VAEs; any other number is somebody's own model


def _part_of(weight: Weight, model: Model) -> str | None:
    return None if weight.name in SETTINGS else model.part_of(weight.name)[0]


def without_prefix(draft: Draft, prefix: str) -> Draft:
    return draft.renamed(lambda name: name.removeprefix(prefix)) if prefix else draft


def _with_prefix(draft: Draft, prefix: str) -> Draft:
    return draft.renamed(lambda name: prefix + name)


def alone(component: Draft, prefix: str, translates: bool = True) -> Draft:
    """One component under the names that a loader's flag for it reads."""
    bare = without_prefix(component, prefix)
    return with_original_names(bare) if translates else bare


def as_checkpoint(draft: Draft, model: Model, translates: bool = True) -> Draft:
    """The diffusion model first, under its original names and its usual prefix; then the other components."""
    parts: dict[str | None, list[Weight]] = defaultdict(list)
    for weight in draft.weights:
        parts[_part_of(weight, model)].append(weight)
    own = draft.holding(parts.pop(DIFFUSION, []))
    if not model.family.keeps_prefix:
        own = alone(own, model.prefix, translates)
    others = tuple(weight for weights in parts.values() for weight in weights)
    return _with_prefix(own, USUAL_PREFIX) + Draft(others)


def _taken_out(draft: Draft, prefix: str) -> tuple[Draft, Draft]:
    """What is under a prefix, without it; and the rest."""
    own = Draft(tuple(weight for weight in draft.weights if weight.name.startswith(prefix)))
    others = draft.holding(weight for weight in draft.weights if not weight.name.startswith(prefix))
    return without_prefix(own, prefix), others


def with_encoders_translated(draft: Draft) -> Draft:
    """A checkpoint with its encoders under transformers' names. The loaders read OpenCLIP's in one, so those stay."""
    model = draft.model
    for part, prefix in model.parts.items() if model else ():
        own, others = _taken_out(draft, prefix)
        if part not in (DIFFUSION, "vae") and own.model and own.model.translation and own.model.family is not OPEN_CLIP:
            draft = others + _with_prefix(with_original_names(own), prefix)
    return draft


def moved(draft: Draft, component: Component, prefix: str) -> Draft:
    """A checkpoint with one component under another prefix. One that ends in `.model.` is for OpenCLIP's names."""
    own, others = _taken_out(draft, component.prefix)
    if component.family is OPEN_CLIP and not prefix.endswith(".model."):
        own = with_original_names(own)
    elif component.family is CLIP and prefix.endswith(".model."):
        own = own.without(
            lambda weight: "OpenCLIP has no position ids" if weight.name.endswith(".position_ids") else None
        )
        if obstacle(own.weights, TO_OPEN_CLIP):
            return draft
        own = own.holding(by_table(own.weights, TO_OPEN_CLIP))
    return others + _with_prefix(own, prefix)


def only(draft: Draft, part: str | None, translates: bool = True) -> Draft:
    if part is None:
        return draft
    model = draft.model or by_prefixes(draft.shapes)
    if part not in model.parts:
        held = ", ".join(model.parts) or "no component that --only knows; try --key"
        raise TensorError(f"there is no {part} in it; it holds {held}", path=draft.weights[0].path)
    settings = tuple(weight for weight in draft.weights if part == DIFFUSION and weight.name in SETTINGS)
    rest = draft.holding(weight for weight in draft.weights if weight not in settings)
    copies = {model.parts[part] + weight.name for weight in settings}
    rest = rest.without(lambda weight: "a second copy of a marker" if weight.name in copies else None)
    own = rest.without(lambda weight: None if _part_of(weight, model) == part else f"not part of {part}")
    return alone(own, model.parts[part], translates or part != DIFFUSION) + Draft(settings)


def _component(draft: Draft, part: str) -> Draft:
    """The named component of a file, which may be that alone or a whole checkpoint."""
    model = draft.model
    if model is None:
        return draft
    if len(model.parts) > 1:
        return only(draft, part)
    if model.kind != part and model.kind != LLAMA_CPP.kind and {part, model.kind} != _CLIPS:
        cause = f"it was given as --{part}, but is this: {model}; check the option"
        raise TensorError(cause, path=draft.weights[0].path)
    return alone(draft, model.prefix)


def _unknown_as_checkpoint(draft: Draft) -> Draft:
    known = tuple(prefix for part in PARTS.values() for prefix in part.prefixes)
    draft = draft.renamed(lambda name: name if name.startswith(known) else USUAL_PREFIX + name)
    return draft.saying(Caution("the model is not recognised, so it is taken to be a diffusion model"))


def _joined(main: Draft, components: Mapping[str, Draft], translates: bool) -> Draft:
    model = main.model
    if model is None:
        old_prefixes = {part: PARTS[part].prefixes for part in components}
        whole = _unknown_as_checkpoint(main)
    elif model.kind == DIFFUSION or model.family is COMPONENTS:
        old_prefixes = {part: (model.parts[part],) for part in components if part in model.parts}
        whole = as_checkpoint(main, model, translates)
    else:
        raise TensorError(f"components are joined to a diffusion model, and this is: {model}; give that one as IN")
    for part, prefixes in old_prefixes.items():
        whole = _without_replaced(whole, part, prefixes)
    is_unet = model is not None and model.family.is_unet
    for part, component in components.items():
        # A replacement goes where the loaders found the old one, unless that prefix is for another spelling.
        old = model.parts.get(part) if model else None
        whole += _with_prefix(
            component, old if old and (part == "vae" or old in ONLY_COMFYUI) else PARTS[part].canonical(is_unet)
        )
    return whole


def _without_replaced(draft: Draft, part: str, prefixes: tuple[str, ...]) -> Draft:
    return draft.without(lambda weight: f"replaced by --{part}" if weight.name.startswith(prefixes) else None)


def _misfit(family: Family, part: str, draft: Draft) -> str | None:
    """Why a component cannot work with a family's diffusion model, if its names and shapes show that."""
    if part not in family.needs + family.may_have:
        return f"{family.name} has no {part}; it takes {', '.join(f'--{each}' for each in family.needs) or 'no others'}"
    if draft.model is None:
        return None
    (component, *_) = components_of(draft.model, draft.shapes)
    found = component.census
    if part == "vae" and family.latent_channels:
        first_layers = ("decoder.conv_in.weight", "decoder.conv1.weight")
        for channels in (size for name in first_layers for size in found.columns(name, name)):
            if channels in _LATENT_CHANNELS and channels not in family.latent_channels:
                expected = " or ".join(map(str, family.latent_channels))
                return f"this VAE has {channels} latent channels, and {family.name}'s has {expected}"
    if part in _CLIPS:
        expected_width = CLIP_G_WIDTH if part == "clip_g" else family.clip_l_width
        for width in found.columns("text_model.", "token_embedding.weight"):
            if width in CLIP_WIDTHS and width != expected_width:
                return f"this CLIP is {width} wide, and {family.name}'s {part} is {expected_width} wide"
    is_other = component.family and family.encoders and component.family not in family.encoders
    if part in ("t5xxl", "llm") and is_other and component.is_whole:
        return f"{family.name} needs {family.encoders[-1].name}, and this is: {component.model}"
    return None


def join(main: Draft, components: Mapping[str, Draft], translates: bool = True) -> Draft:
    """One checkpoint, in which each component replaces the main input's own."""
    if not components:
        return main
    own = {part: _component(draft, part) for part, draft in components.items()}
    if main.model and main.model.kind == DIFFUSION:
        for part, draft in own.items():
            if cause := _misfit(main.model.family, part, draft):
                raise TensorError(f"it does not fit as --{part}: {cause}", path=draft.weights[0].path)
    return _joined(main, own, translates)


def of_the_diffusion_model(folder: Draft, starts: tuple[str, ...]) -> Draft:
    why = "the loaders take it from a file that goes with the text encoder"
    return folder.without(lambda weight: None if weight.name.startswith(starts) else why)


def pipeline(folders: Mapping[str, Draft], translates: bool = True) -> Draft:
    """One checkpoint from a pipeline's folders, the diffusion model's first. An encoder is told by its names."""
    (_, main), *others = folders.items()
    components: dict[str, Draft] = {}
    for folder, draft in others:
        kind = draft.model.kind if draft.model else None
        encoder = kind if kind in PARTS else "llm"
        part = "vae" if folder == "vae" else encoder
        if part == "clip_l" and part in components:
            part = "clip_g"
        if part in components:
            main += draft.without(lambda _: "a second encoder of its kind; convert its folder alone")
        elif part == "llm" and kind is None and not any(weight.name.startswith("model.") for weight in draft.weights):
            components[part] = _with_prefix(draft, "model.")  # saved without its head, and so without that level
        else:
            components[part] = draft
    return _joined(main, {part: _component(draft, part) for part, draft in components.items()}, translates)
