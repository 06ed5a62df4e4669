"""HunyuanVideo's fp8 release: `NAME.pt` has the codes, and `NAME_map.pt` beside it one scale for each layer."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from readers.blobs.remote import places
from readers.blobs.remote.places import Place
from readers.blobs.session import Session
from readers.errors import blame
from readers.formats import torch_legacy, torch_zip
from readers.schemes.arrays.lazy import constant
from readers.tensors.dtypes import DType
from readers.tensors.tensor import TensorStorage
from readers.tensors.values import values

_SIGN = "txt_in.individual_token_refiner."
_SAMPLE = 4096
_LARGEST_TYPICAL = 4.0  # a weight's typical size is far below this, and that of a code scaled to 448 is above


def map_path(path: Place) -> Place:
    return path.parent / f"{Path(path.name).stem}_map.pt"


def is_bare_codes(tensor: TensorStorage) -> bool:
    return tensor.dtype is DType.F8_E4M3 and len(tensor.shape) == 2 and tensor.name.endswith(".weight")


def scales_beside(path: Place) -> Mapping[str, TensorStorage]:
    """By layer. They are single numbers, so they are read at once and the file is closed."""
    file = map_path(path)
    if not places.is_file(file):
        return {}
    with Session() as session, blame(str(file)):
        blob = session.open(file)
        root = (torch_zip if torch_zip.probe(blob) else torch_legacy).read(blob).root
        entries = root.items() if isinstance(root, dict) else ()
        found = {
            layer: constant(values(scale).astype(np.float32).reshape(()))
            for layer, scale in entries
            if isinstance(layer, str) and isinstance(scale, TensorStorage) and scale.count == 1 and scale.dtype.is_real
        }
        session.finish_checks()
    return found


def scale_of(weight_name: str, scales: Mapping[str, TensorStorage]) -> TensorStorage | None:
    """The map's names lack the wrappers, such as `module.`, that the weights are saved under."""
    parts = weight_name.split(".")[:-1]
    return next(filter(None, (scales.get(".".join(parts[first:])) for first in range(len(parts)))), None)


def is_the_model(names: Iterable[str]) -> bool:
    return any(_SIGN in name for name in names)


def lacks_its_scale(codes: TensorStorage) -> bool:
    """There are plain fp8 casts of this model too, and only the values tell them from the release."""
    sample = values(codes, 0, min(codes.count, _SAMPLE))
    return bool(len(sample) and np.abs(sample).mean() > _LARGEST_TYPICAL)
