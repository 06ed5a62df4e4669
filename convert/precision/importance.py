"""--imatrix: finding each quantized tensor's entry."""

import functools
from pathlib import Path

from convert.items import Item, Remarks
from convert.models.recognise import Model
from convert.targets import sdcpp
from readers.blobs.session import Session
from readers.errors import TensorError
from readers.formats.imatrix import read_imatrix
from readers.text import counted, listed
from writers.encodings.encode import SEARCHED


def attach(items: list[Item], model: Model | None, path: str, session: Session, remarks: Remarks) -> None:
    entries = read_imatrix(Path(path), session)
    names = sdcpp.canonical_names(model, [item.name for item in items])
    found = {item: next((entries[n] for n in (*names[item.name], item.origin) if n in entries), None) for item in items}
    if not any(found.values()):
        raise TensorError(
            f"the importance matrix matches no tensor: it has {listed(entries, 2)}, and the model has "
            f"{listed(names, 2)}; collect one for this model",
            path=path,
        )
    searched = [item for item in items if item.dtype in SEARCHED and not item.is_copied and item.tensor.count]
    for item in searched:
        if entry := found[item]:
            *outer, _, columns = (1, *item.tensor.shape)
            if entry.sums.count not in (columns, columns * outer[-1]):
                raise TensorError(
                    f"its entry has {entry.sums.count} values, and its rows have {columns}; "
                    "collect the matrix for this model",
                    path=path,
                    tensor=item.name,
                )
            item.importance = functools.partial(entry.columns, columns)
            item.reason += ", with importances"
    if not searched:
        remarks.warnings.append("--imatrix has no effect, as no tensor gets a type that uses one")
    elif without := [item.name for item in searched if not item.importance]:
        remarks.warnings.append(
            f"the importance matrix has no entry for {counted(len(without), 'tensor')}: {listed(without)}"
        )
