"""The weights of one checkpoint: its selected tensors, with each scheme's codes and scales as one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from convert.planning.selection import Selection
from convert.remarks import Caution, Note, Remark
from convert.weights import Companion, Draft, Origin, Weight
from readers.contents import Contents
from readers.schemes.known import true_values
from readers.schemes.layers import find_layers, is_marker
from readers.tensors.dtypes import DType
from readers.tensors.tensor import TensorStorage
from readers.tensors.values import Computed
from readers.text import counted, listed
from readers.tree import Unreadable

_NOTHING = TensorStorage("", DType.F32, (0,), Computed("float32", lambda *_: NotImplemented))
_DEEPSPEED_KEYS = {"param_shapes", "ds_version", "ds_config"}
_PLACEHOLDER = (
    "an empty placeholder, as DeepSpeed ZeRO-3 leaves; the weights are in the optimizer files, "
    "so run the zero_to_fp32.py in the checkpoint's folder and convert what that writes"
)


def _each_tensor(selection: Selection, path: str, folder: str) -> Iterator[Weight]:
    for position, (name, found) in enumerate(selection.tensors):
        cause = found.cause if isinstance(found, Unreadable) else None
        read = _NOTHING if cause else found
        tensor = TensorStorage(name, read.dtype, read.shape, read.source, saved=read.saved)
        origin = Origin(path, folder + name, position, tensor.dtype, tensor.nbytes)
        yield Weight(name, tensor, (origin,), tensor, is_marker=is_marker(name), unreadable=cause)


def _about_forms(contents: Contents, weights: Sequence[Weight]) -> Iterator[Remark]:
    if unusual := [name for name, is_ordinary in contents.globals.items() if not is_ordinary]:
        yield Note(f"named in the file, and not run: {listed(unusual, 12)}")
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


def _with_schemes_decoded(draft: Draft) -> Draft:
    by_tensor = {weight.values: weight for weight in draft.weights}
    whole: dict[Weight, Weight] = {}
    companions: set[Weight] = set()
    for layer in find_layers(list(by_tensor)):
        codes = by_tensor[layer.codes]
        others = [by_tensor[tensor] for tensor in layer.companions.values() if by_tensor[tensor] not in companions]
        companions.update(others)
        values = true_values(layer)
        whole[codes] = replace(
            codes,
            values=values or layer.codes,
            companions=tuple(Companion(other.name, other.values, other.origins[0]) for other in others),
            is_decodable=values is not None,
            unreadable=next(filter(None, (each.unreadable for each in (codes, *others))), None),
        )
    return draft.holding(whole.get(weight, weight) for weight in draft.weights if weight not in companions)


def weights_of(contents: Contents, selection: Selection, path: str, folder: str = "") -> Draft:
    """`folder` goes before the names that reports give the input's tensors."""
    weights = tuple(_each_tensor(selection, path, folder))
    draft = Draft(weights, (*selection.remarks, *_about_forms(contents, weights)))
    return _with_schemes_decoded(_with_placeholders_marked(draft, contents))
