"""Types in the names of files, as in `flux-Q4_K_M.gguf`."""

import re
from collections import Counter
from collections.abc import Iterable

from convert.mixes import REQUESTS, TypeRequest, parse_type
from convert.option_values import Budget
from readers.tensors.dtypes import FP8, DType
from readers.tensors.tensor import TensorStorage
from writers.formats.format import Format

_SPELLINGS = {*REQUESTS, "fp16", "fp32", "fp8_e4m3fn", "fp8_e4m3", "fp8_e5m2"}
_ANY = "|".join(name.replace("_", "[-_]") for name in sorted(_SPELLINGS, key=len, reverse=True))
# `kl-f16` is an autoencoder's scale, and `fp16-fix` a VAE in F32 that also runs in F16.
_LABEL = re.compile(rf"(?<![a-z0-9])(?<!kl[-_])(?<!vq[-_])(?:{_ANY})(?![a-z0-9]|[-_]fix)", re.IGNORECASE)
_LEAST_SHARE = 0.25  # of the values, for a plain float type: most files keep a few tensors in one


def types_in(name: str) -> list[TypeRequest]:
    return [parse_type(label) for label in _LABEL.findall(name)]


def labelled(stem: str, request: TypeRequest | Budget | str | None) -> str:
    """With this type or size at its end, in place of any type that it names."""
    if request is None:
        return stem
    bare = re.sub(rf"[-_.]?{_LABEL.pattern}", "", stem, flags=re.IGNORECASE).lstrip("-_.")
    if isinstance(request, Budget):
        request = "".join(request.text.split())
    return f"{bare or 'model'}-{request if isinstance(request, str) else request.name.upper()}"


def about_name(name: str, tensors: Iterable[TensorStorage], asked: TypeRequest | None, format: Format) -> list[str]:
    """A warning, if a file's name promises a type that it does not hold."""
    if not (named := types_in(name)):
        return []
    counts = Counter[DType]()
    for tensor in tensors:
        counts[tensor.dtype] += tensor.count

    def is_held(label: TypeRequest) -> bool:
        if label.name == "fp8":  # as people use it, with or without scales
            return any(counts[dtype] for dtype in FP8)
        if label is asked:
            return any(counts[dtype] for dtype in (label.dtype, *label.raised.values()))
        if asked and asked.dtype is label.dtype and not label.dtype.is_quantized:
            return False  # another scheme with the same codes
        if not label.dtype.is_real:  # libraries pack such codes into integers of any width
            return any(count for dtype, count in counts.items() if not dtype.is_real)
        if not label.dtype.is_quantized:
            return counts[label.dtype] > _LEAST_SHARE * counts.total()
        # Q4_K is true of every mix that is based on it.
        is_contradicted = asked is not None and (asked.dtype is not label.dtype or bool(label.raised))
        return counts[label.dtype] > 0 and not is_contradicted

    if any(map(is_held, named)):
        return []
    label, ((commonest, _),) = named[-1], counts.most_common(1)
    if label is asked:
        cause = f"no tensor could take that type, and it holds {commonest}; rename it"
    elif asked:
        cause = f"it is written with --type {asked.name}; rename it"
        cause += f", or pass --type {label.name}" if label.encoding.is_held_by(format) else ""
    elif label.encoding.is_held_by(format):
        cause = f"it holds {commonest}; add --type {label.name}"
    else:
        cause = f"it holds {commonest}, and {format.name} has no such type; rename it"
    return [f"the name {name} says {label.name.upper()}, but {cause}"]
