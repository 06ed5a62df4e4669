"""A place in a saved object, and what was passed over on the way to it."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from convert.remarks import LeftOut, Remark, Subtree
from readers.errors import TensorError
from readers.tensors.tensor import TensorStorage
from readers.text import listed, quoted
from readers.tree import TENSOR_TYPES, Children, Record, Tree, is_mapping, is_module, join

WRAPPERS = (
    *("state_dict", "model_state_dict", "model_state", "model", "module", "net", "network"),
    *("params_ema", "params", "ema", "state_dict_ema", "ema_state_dict", "model_ema"),
)
_ENCODED = "the bytes of arrays that only their own library can decode; --all keeps them as bytes"


@dataclass
class Selection:
    """`tensors` pairs names with tensors, some of which may be `Unreadable`.

    `sets` has the bytes of each whole set of weights among them that lies below `node`, by its path from there.
    """

    tree: Tree
    node: Any
    key: str = ""
    above: tuple[Any, ...] = ()
    tensors: Children = field(default_factory=list)
    remarks: list[Remark] = field(default_factory=list)
    sets: dict[str, int] = field(default_factory=dict)

    def inside(self) -> dict[str, Any]:
        return dict(self.tree.children(self.node))

    def leave(self, name: str, node: Any, reason: str | None = None) -> None:
        above = (*self.above, self.node)
        tensors = self.tree.distinct(node, above)
        if not tensors and (sizes := self.tree.encoded_arrays(node, above)):
            self.remarks.append(LeftOut(name, len(sizes), sum(sizes), _ENCODED))
            return
        nbytes = sum(tensor.nbytes for tensor in tensors if isinstance(tensor, TensorStorage))
        if reason is None and not tensors:
            reason = "--all keeps it"
        elif reason is None:
            reason = "--all takes it" if isinstance(node, TENSOR_TYPES) else f"--key {quoted(name)} or --all takes it"
        self.remarks.append(LeftOut(name, len(tensors), nbytes, reason, Subtree(self.tree, node, above)))

    def enter(self, name: str, child: Any, others: Children | None = None) -> None:
        if others is None:
            others = [pair for pair in self.tree.children(self.node) if pair[0] != name or pair[1] is not child]
            if is_module(self.node):
                others = [pair for pair in others if self.tree.holds_arrays(pair[1])]
        for other, value in others:
            self.leave(join(self.key, other), value)
        self.above, self.node, self.key = (*self.above, self.node), child, join(self.key, name)

    def find(self, key: str) -> None:
        """Go down a dotted path, which may end within the dotted names of a state dict."""
        rest = key
        while rest:
            inside = self.tree.children(self.node)
            steps = [pair for pair in inside if rest == pair[0] or rest.startswith(pair[0] + ".")]
            if steps:
                name, child = max(steps, key=lambda pair: len(pair[0]))
                self.enter(name, child)
                rest = rest[len(name) + 1 :]
            elif part := {name[len(rest) + 1 :]: value for name, value in inside if name.startswith(rest + ".")}:
                self.enter(rest, part, [pair for pair in inside if not pair[0].startswith(rest + ".")])
                self.tree.adopt(part)
                return
            else:
                names = {join(self.key, n.partition(".")[0]): 0 for n, v in inside if self.tree.holds_tensors(v)}
                raise TensorError(f"there is no key '{key}'; the keys with tensors are: {listed(names, 20) or 'none'}")


def view_of(tensor: Any) -> Hashable:
    """Tied weights have the same one."""
    if not isinstance(tensor, TensorStorage):
        return id(tensor)
    return tensor.saved.storage or id(tensor), tensor.saved.offset, tensor.saved.strides, tensor.shape, tensor.dtype


def is_optimizer(node: Any) -> bool:
    if type(node) is Record:
        node = node.entries or node.state
    return isinstance(node, dict) and "state" in node and "param_groups" in node


def is_weights(tree: Tree, node: Any) -> bool:
    """A module or a state dict."""
    if is_module(node):
        return True
    if not is_mapping(node) or not tree.holds_tensors(node):
        return False
    return any("." in name and isinstance(value, TENSOR_TYPES) for name, value in tree.children(node))


def model_bytes(tree: Tree, node: Any, above: tuple[Any, ...], unreadable: float = math.inf) -> float | None:
    """Tensor bytes outside optimizer state, or None if there are no such tensors. An unknown size is `unreadable`."""
    tensors = tree.distinct(node, above, skip=is_optimizer)
    return sum(t.nbytes if isinstance(t, TensorStorage) else unreadable for t in tensors) if tensors else None
