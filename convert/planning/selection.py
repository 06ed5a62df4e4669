"""Which tensors of a saved object are the model, and what each is called."""

import math
import re
import shlex
from dataclasses import dataclass, field
from typing import Any

from convert.remarks import LeftOut, Note, Remark, Subtree
from readers.contents import Contents
from readers.errors import TensorError
from readers.tensors.tensor import TensorStorage
from readers.text import listed
from readers.tree import TENSOR_TYPES, Children, Record, Tree, is_mapping, is_module, join, module_members, undecoded

WRAPPERS = (
    *("state_dict", "model_state_dict", "model_state", "model", "module", "net", "network"),
    *("params_ema", "params", "ema", "state_dict_ema", "ema_state_dict", "model_ema"),
)
SMALLEST_SHARE = 0.01
_HARMLESS = ("torch.device", "builtins.", "datetime.", "pathlib.")


@dataclass
class Selection:
    """`tensors` pairs names with tensors, some of which may be `Unreadable`."""

    tree: Tree
    node: Any
    key: str = ""
    above: tuple[Any, ...] = ()
    tensors: Children = field(default_factory=list)
    remarks: list[Remark] = field(default_factory=list)

    def inside(self) -> dict[str, Any]:
        return dict(self.tree.children(self.node))

    def leave(self, name: str, node: Any, reason: str | None = None) -> None:
        above = (*self.above, self.node)
        tensors = self.tree.distinct(node, above)
        nbytes = sum(tensor.nbytes for tensor in tensors if isinstance(tensor, TensorStorage))
        if reason is None:
            reason = "--key NAME or --all takes it" if tensors else "--all keeps it"
        self.remarks.append(LeftOut(name, len(tensors), nbytes, reason, Subtree(self.tree, node, above)))

    def enter(self, name: str, child: Any, others: Children | None = None) -> None:
        if others is None:
            others = [pair for pair in self.tree.children(self.node) if pair[0] != name or pair[1] is not child]
            others = [pair for pair in others if not is_module(self.node) or self.tree.holds_tensors(pair[1])]
        for other, value in others:
            self.leave(join(self.key, other), value)
        self.above, self.node, self.key = (*self.above, self.node), child, join(self.key, name)


def is_optimizer(node: Any) -> bool:
    if type(node) is Record:
        node = node.entries or node.state
    return isinstance(node, dict) and "state" in node and "param_groups" in node


def is_weights(tree: Tree, node: Any) -> bool:
    """A module or a state dict."""
    if is_module(node):
        return True
    return is_mapping(node) and any("." in name and isinstance(v, TENSOR_TYPES) for name, v in tree.children(node))


def _model_bytes(tree: Tree, node: Any, above: tuple[Any, ...], unreadable: float = math.inf) -> float | None:
    """Tensor bytes outside optimizer state, or None if there are no such tensors. An unknown size is `unreadable`."""
    tensors = tree.distinct(node, above, skip=is_optimizer)
    return sum(t.nbytes if isinstance(t, TensorStorage) else unreadable for t in tensors) if tensors else None


def _find(chosen: Selection, key: str) -> None:
    rest = key
    while rest:
        inside = chosen.tree.children(chosen.node)
        steps = [pair for pair in inside if rest == pair[0] or rest.startswith(pair[0] + ".")]
        if steps:
            name, child = max(steps, key=lambda pair: len(pair[0]))
            chosen.enter(name, child)
            rest = rest[len(name) + 1 :]
        elif part := {name[len(rest) + 1 :]: value for name, value in inside if name.startswith(rest + ".")}:
            chosen.enter(rest, part, [pair for pair in inside if not pair[0].startswith(rest + ".")])
            chosen.tree.adopt(part)
            return
        else:
            names = {join(chosen.key, n.partition(".")[0]): 0 for n, v in inside if chosen.tree.holds_tensors(v)}
            raise TensorError(f"there is no key '{key}'; the keys with tensors are: {listed(names, 20) or 'none'}")


def _has_ema(name: str) -> bool:
    return "ema" in re.split(r"[^a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())


def _unwrap(chosen: Selection, ema: bool) -> bool:
    """Step through wrappers. Gives whether EMA weights are still to be found."""
    tree = chosen.tree
    while is_mapping(chosen.node) and not is_weights(tree, chosen.node):
        inside, above = chosen.inside(), (*chosen.above, chosen.node)
        if is_mapping(inside.get("string_to_param")):
            match tree.children(inside["string_to_param"]):
                case [(token, TensorStorage() as tensor)]:
                    chosen.enter("string_to_param", inside["string_to_param"])
                    chosen.enter(token, tree.adopt({"emb_params": tensor}), [])
                    break
        names = [name for name in inside if ema and _has_ema(name)]
        names += [name for name in WRAPPERS if name in inside and name not in names]
        least = SMALLEST_SHARE * (_model_bytes(tree, chosen.node, chosen.above, 0) or 0) if names else 0
        names = [
            name
            for name in names
            if not isinstance(inside[name], TENSOR_TYPES)
            and (nbytes := _model_bytes(tree, inside[name], above)) is not None
            and nbytes >= least
        ]
        if not names:
            break
        if ema and _has_ema(names[0]):
            if len(averaged := [join(chosen.key, name) for name in names if _has_ema(name)]) > 1:
                raise TensorError(f"there are several sets of EMA weights ({listed(averaged)}); choose one with --key")
            ema = False
        chosen.enter(names[0], inside[names[0]])
    return ema


def _refuse_nameless(chosen: Selection) -> None:
    if not is_weights(chosen.tree, chosen.node) and all(
        re.fullmatch(r"(\w+\.)?\d+", name) for name, tensor in chosen.tensors if getattr(tensor, "count", 0) > 1
    ):
        raise TensorError(
            f"the EMA weights under '{chosen.key}' are a list without names, which no model can load; "
            f"--key {shlex.quote(chosen.key)} takes them as they are"
        )


def _swap_in_ema(chosen: Selection) -> None:
    """Latent diffusion keeps each average beside its twin, under the twin's name without its dots."""
    averages = {name: tensor for name, tensor in chosen.tensors if name.startswith("model_ema.")}
    kept, swapped = [], 0
    for name, tensor in chosen.tensors:
        twin = "model_ema." + name.removeprefix("model.").replace(".", "")
        if name.startswith("model.") and twin in averages:
            chosen.leave(join(chosen.key, name), tensor, "--ema put its average in its place")
            tensor, swapped = averages.pop(twin), swapped + 1
        if not name.startswith("model_ema."):
            kept.append((name, tensor))
    if not swapped:
        raise TensorError("it holds no EMA weights that --ema can find; leave --ema out, or use --key")
    for name, tensor in averages.items():
        chosen.leave(join(chosen.key, name), tensor, "it is no weight's average")
    chosen.tensors = kept


def _stands_for_weight(name: str, value: Any, beside_tensors: bool) -> bool:
    """An object of an unknown class, under a name that a state dict gives to weights."""
    if type(value) is not Record or value.args is None or is_module(value) or value.name.startswith(_HARMLESS):
        return False
    return beside_tensors and ("." in name or name in ("weight", "bias")) and not name.endswith("_extra_state")


def _collect(chosen: Selection, everything: bool) -> None:
    tree = chosen.tree
    keep_optimizer = everything or _model_bytes(tree, chosen.node, chosen.above) is None

    def expand(path: str, node: Any) -> Children:
        inside = tree.children(node)
        if is_module(node) and not everything:
            inside, others = module_members(node)
            for name, value in others:
                # Every layer has plain attributes. The model's own may be its configuration.
                if tree.holds_tensors(value) or (not path and name[:1] != "_" and name != "training"):
                    chosen.leave(join(chosen.key, join(path, name)), value, "it is not in state_dict(); --all keeps it")
            return inside
        kept, direct = [], any(isinstance(value, TENSOR_TYPES) for _, value in inside)
        for name, value in inside:
            if _stands_for_weight(name, value, direct) and not (everything and tree.holds_tensors(value)):
                value = undecoded(value)
            if tree.holds_tensors(value) and (keep_optimizer or not is_optimizer(value)):
                kept.append((name, value))
            elif not everything:
                chosen.leave(join(chosen.key, join(path, name)), value)
        return kept

    chosen.tensors = list(tree.walk(chosen.node, expand, chosen.above))


def select(contents: Contents, key: str | None = None, everything: bool = False, ema: bool = False) -> Selection:
    chosen = Selection(Tree(contents.root), contents.root)
    if key:
        _find(chosen, key)
    unfound = _unwrap(chosen, ema) if ema or not (key or everything or contents.flat) else False
    _collect(chosen, everything)
    if unfound:
        _swap_in_ema(chosen)
    elif ema:
        _refuse_nameless(chosen)
    if not everything and not is_weights(chosen.tree, chosen.node):
        inside = chosen.inside().items()
        if sets := [join(chosen.key, name) for name, value in inside if is_weights(chosen.tree, value)]:
            way = f"--key {shlex.quote(sets[0])} takes one, named as its model expects"
            chosen.remarks.append(Note(f"whole sets of weights were kept under their keys ({listed(sets)}); {way}"))
    return chosen
