"""Nested containers to named tensors and back."""

from collections.abc import Mapping, Sequence
from typing import Any

from readers import monitor, structure
from readers.blobs.session import Session
from readers.errors import InputError, TensorError
from readers.tensors.foresight import foresee
from readers.tensors.tensor import TensorStorage
from readers.text import listed
from readers.tree import Tree


def flatten(nested: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split dicts, lists and tuples into named tensors and a descriptor of all the rest.

    Tensors are numpy arrays, torch tensors or `TensorStorage`, and are not copied. The descriptor is
    fit for JSON. Raises `TensorError` if two paths give one name, or for a value of another kind.
    """
    tensors: dict[str, Any] = {}
    for name, tensor in Tree(nested).walk(nested):
        if name in tensors:
            raise TensorError("two paths give this name; change one of the keys", tensor=name)
        tensors[name] = tensor
    names = {id(tensor): name for name, tensor in reversed(tensors.items())}
    return tensors, structure.describe(nested, names) | {"tensors": list(tensors)}


def unflatten(tensors: Mapping[str, Any] | Sequence[Any], descriptor: Mapping[str, Any]) -> Any:
    """Reverse `flatten`. `tensors` are by name, or in its order.

    Raises `TensorError` if they are too few or too many, and `InputError` for a damaged descriptor.
    """
    names = descriptor.get("tensors")
    if not isinstance(names, list):
        raise InputError("this is no descriptor; pass the second thing that flatten returns")
    if not isinstance(tensors, Mapping):
        if len(tensors) != len(names):
            word = "few" if len(tensors) < len(names) else "many"
            raise TensorError(f"too {word} tensors: the descriptor has {len(names)}, and {len(tensors)} were given")
        tensors = dict(zip(names, tensors, strict=True))
    if missing := [name for name in names if name not in tensors]:
        raise TensorError(f"too few tensors: the descriptor also needs {listed(missing)}")
    if extra := sorted(map(str, tensors.keys() - set(names))):
        raise TensorError(f"too many tensors: the descriptor has no place for {listed(extra)}")
    return structure.restore(dict(descriptor), tensors)


def with_arrays(root: Any, session: Session) -> Any:
    """A copy of a saved object with every tensor and long string read."""
    tree, arrays = Tree(root), {}
    tensors = tree.distinct(root)
    if not all(isinstance(tensor, TensorStorage) for tensor in tensors):
        name, tensor = next(pair for pair in tree.walk(root) if not isinstance(pair[1], TensorStorage))
        raise InputError(tensor.cause, tensor=name)
    session.check_growth(sum(tensor.nbytes for tensor in tensors))
    foresee(tensors, session)
    for done, tensor in enumerate(tensors):
        monitor.report(monitor.Event("open", done, len(tensors), tensor.name))
        arrays[str(id(tensor))] = tensor.numpy()
    return structure.restore(structure.describe(root, {int(name): name for name in arrays}), arrays)
