"""The weights of one checkpoint: its selected tensors, with each scheme's codes and scales as one."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from convert.planning.selection import Selection
from convert.remarks import Caution, Note, Remark, left_out
from convert.weights import Companion, Draft, Origin, Weight
from readers.blobs.remote.places import Place
from readers.blobs.session import Session
from readers.contents import Contents
from readers.schemes import hunyuan, markers
from readers.schemes.arrays.grids import scaled
from readers.schemes.known import decode
from readers.schemes.layers import Layer, find_layers, is_marker, may_be_codes
from readers.schemes.scaled import as_comfy
from readers.schemes.scheme import Dialect, Kind, Scheme
from readers.schemes.settings import Settings, may_be_label
from readers.tensors.dtypes import DType
from readers.tensors.foresight import foresee
from readers.tensors.tensor import TensorStorage
from readers.tensors.values import Computed
from readers.text import counted, listed
from readers.tree import Unreadable

_NOTHING = TensorStorage("", DType.F32, (0,), Computed("float32", lambda *_: NotImplemented))
_DEEPSPEED_KEYS = {"param_shapes", "ds_version", "ds_config"}
_SCALES_KEY = re.compile(r"(^|[._])(scales?|absmax|quant_state)$")
_PLACEHOLDER = (
    "an empty placeholder, as DeepSpeed ZeRO-3 leaves; the weights are in the optimizer files, "
    "so run the zero_to_fp32.py in the checkpoint's folder and convert what that writes"
)


def _each_tensor(selection: Selection, path: str, folder: str) -> Iterator[Weight]:
    for position, (name, found) in enumerate(selection.tensors):
        cause = found.cause if isinstance(found, Unreadable) else None
        read = _NOTHING if cause else found
        tensor = TensorStorage(name, read.dtype, read.shape, read.source, saved=read.saved)
        origin = Origin(path, folder + name, position, tensor.dtype, tensor.nbytes, tensor)
        yield Weight(name, tensor, (origin,), tensor, is_marker=is_marker(name), unreadable=cause)


def _about_forms(contents: Contents, weights: Sequence[Weight]) -> Iterator[Remark]:
    if unusual := [name for name, is_ordinary in contents.globals.items() if not is_ordinary]:
        yield Note(f"the file names Python code that torch.load would run, and that was not run: {listed(unusual, 12)}")
    forms = [(weight.name, weight.values.saved) for weight in weights]
    for flag, becomes in (("quantized", "decoded to F32"), ("sparse", "made dense")):
        if names := [name for name, saved in forms if flag in saved.flags]:
            yield Note(f"{counted(len(names), flag + ' tensor')} {becomes}: {listed(names, 3)}")
    if names := [name for name, saved in forms if saved.dtype and "quantized" not in saved.flags]:
        yield Note(f"opaque or sub-byte types are taken as whole integers: {listed(names, 3)}")


def _with_placeholders_marked(draft: Draft, contents: Contents) -> Draft:
    matrices = [weight for weight in draft.weights if weight.name.endswith(".weight") and not weight.unreadable]
    empty = [weight for weight in matrices if weight.shape == (0,)]
    if not empty:
        return draft
    is_deepspeed = isinstance(contents.root, dict) and not _DEEPSPEED_KEYS.isdisjoint(contents.root)
    are_most = len(empty) > max(1, len(matrices) / 2)
    if not (is_deepspeed or are_most):
        return draft.saying(Caution(f"{empty[0].name} has no elements; it may be {_PLACEHOLDER}"))
    marked = {weight: replace(weight, unreadable=f"it is {_PLACEHOLDER}") for weight in empty}
    return draft.holding(marked.get(weight, weight) for weight in draft.weights)


def _added(weight: Weight, leaf: str, tensor: TensorStorage, path: str) -> Companion:
    """A companion that the input holds elsewhere than among its tensors."""
    origin = weight.origins[0]
    source_name = origin.name.removesuffix("weight") + leaf
    added = Origin(path, source_name, origin.position, tensor.dtype, tensor.nbytes)
    return Companion(weight.name.removesuffix("weight") + leaf, tensor, added)


def _whole(codes: Weight, others: Sequence[Weight], layer: Layer, keeps_header: bool) -> Weight:
    scheme, values = decode(layer)
    companions = [Companion(other.name, other.values, other.origins[0]) for other in others]
    if not keeps_header and (marker := layer.settings.marker_of(codes.name)) and layer.leaf == "weight":
        companions = [each for each in companions if each.tensor is not layer.get(markers.LEAF)]
        companions.append(_added(codes, markers.LEAF, markers.marker_tensor(marker), codes.path))
    name = codes.name if scheme.obstacle else layer.weight_name
    return replace(
        codes,
        name=name,
        stored_name=None if name == codes.name else codes.name,
        values=values if scheme.obstacle else replace(values, name=name),
        companions=tuple(companions),
        scheme=scheme,
        is_decodable=scheme.obstacle is None,
        unreadable=next(filter(None, (each.unreadable for each in (codes, *others))), None),
    )


def _with_schemes_decoded(draft: Draft, settings: Settings, keeps_header: bool) -> Draft:
    by_tensor = {weight.values: weight for weight in draft.weights}
    whole: dict[Weight, Weight] = {}
    companions: set[Weight] = set()
    for layer in find_layers(list(by_tensor), settings):
        codes = by_tensor[layer.codes]
        others = [by_tensor[tensor] for tensor in layer.companions.values() if by_tensor[tensor] not in companions]
        companions.update(others)
        whole[codes] = _whole(codes, others, layer, keeps_header)
    if not whole:
        return draft
    return draft.holding(whole.get(weight, weight) for weight in draft.weights if weight not in companions)


def _without_scales(draft: Draft, lacking: Collection[Weight], scheme: Scheme) -> Draft:
    """They can still be copied, which gives no usable model."""
    if not lacking:
        return draft
    marked = {weight: replace(weight, scheme=scheme, is_decodable=False) for weight in lacking}
    warning = f"{counted(len(lacking), 'weight')} may be only codes, as {scheme.obstacle}; {scheme.way_out}"
    return draft.holding(marked.get(weight, weight) for weight in draft.weights).saying(Caution(warning))


def _with_scale(weight: Weight, scale: TensorStorage, path: str) -> Weight:
    """A copy then has it as ComfyUI's scaled fp8, since one file must hold it all."""
    codes, marker = weight.values, markers.marker_tensor(markers.MARKERS[Kind.FP8])
    return replace(
        weight,
        values=scaled(codes, scale),
        companions=(_added(weight, "weight_scale", scale, path), _added(weight, markers.LEAF, marker, path)),
        scheme=Scheme(Kind.HUNYUAN_FP8, as_comfy=as_comfy(codes, scale)),
    )


def _with_scales_from_beside(draft: Draft, settings: Settings, path: Place) -> Draft:
    bare = [weight for weight in draft.weights if hunyuan.is_bare_codes(weight.values) and not weight.was_packed]
    if not bare:
        return draft
    file, scales = hunyuan.map_path(path), hunyuan.scales_beside(path)
    found = {weight: hunyuan.scale_of(settings.whole_name(weight.name), scales) for weight in bare}
    whole = {weight: _with_scale(weight, scale, str(file)) for weight, scale in found.items() if scale}
    if whole:
        draft = draft.holding(whole.get(weight, weight) for weight in draft.weights)
        draft = draft.saying(Note(f"the scales of {counted(len(whole), 'fp8 weight')} were taken from {file.name}"))
    if not whole and not hunyuan.is_the_model(weight.name for weight in draft.weights):
        return draft
    lacking = [weight for weight in bare if weight not in whole and hunyuan.lacks_its_scale(weight.values)]
    obstacle, way_out = "the scales are in another file", f"put the release's {file.name} beside it"
    return _without_scales(draft, lacking, Scheme(Kind.HUNYUAN_FP8, obstacle=obstacle, way_out=way_out))


def _with_lost_scales_marked(draft: Draft) -> Draft:
    """Those that lie beside the state dict, which the selection leaves behind."""
    left = (each.name for each in left_out(draft.remarks) if each.tensors)
    name = next((name for name in left if _SCALES_KEY.search(name)), None)
    if name is None:
        return draft
    bare = [weight for weight in draft.weights if may_be_codes(weight.values) and not weight.was_packed]
    obstacle, way_out = f"there are scales under '{name}'", "copy both with --all, or get the unquantized model"
    return _without_scales(draft, bare, Scheme(Kind.UNKNOWN, obstacle=obstacle, way_out=way_out))


def weights_of(
    contents: Contents,
    selection: Selection,
    path: str,
    folder: str = "",
    *,
    dialect: Dialect | None = None,
    is_component: bool = False,
    session: Session | None = None,
) -> Draft:
    """`folder` goes before the names that reports give the input's tensors.

    A component's header does not reach the output, so the markers in it become tensors. Nor do a subtree's names.
    With the `session`, files beside a URL are found too.
    """
    weights = tuple(_each_tensor(selection, path, folder))
    draft = Draft(weights, (*selection.remarks, *_about_forms(contents, weights)))
    draft = _with_placeholders_marked(draft, contents)
    place = session.locate(path) if session else Path(path)
    if session:  # the schemes read each layer's label, one after another
        foresee((each.values for each in weights if may_be_label(each.values)), session)
    settings = Settings(contents.metadata, place, selection.key, dialect)
    draft = _with_schemes_decoded(draft, settings, keeps_header=not (is_component or folder or selection.key))
    return _with_lost_scales_marked(_with_scales_from_beside(draft, settings, place))
