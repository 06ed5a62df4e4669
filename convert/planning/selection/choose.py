"""From a saved object and the subtree options to named tensors."""

from typing import Any

from convert.planning.selection import ema as averages
from convert.planning.selection import packed
from convert.planning.selection.place import WRAPPERS, Selection, is_optimizer, is_weights, model_bytes
from convert.remarks import Note
from readers.contents import Contents
from readers.errors import TensorError
from readers.tensors.tensor import TensorStorage
from readers.tree import TENSOR_TYPES, Children, Record, Tree, is_mapping, is_module, join, module_members, undecoded

SMALLEST_SHARE = 0.01
_HARMLESS = ("torch.device", "builtins.", "datetime.", "pathlib.")
_SWAPPED = "mmengine saves the EMA weights as 'state_dict'; --key ema_state_dict.module takes the live ones"


def _enter_embedding(chosen: Selection, by_token: Any) -> bool:
    """Textual inversion keeps its vectors in a dict or a ParameterDict."""
    if is_mapping(by_token):
        match module_members(by_token)[0] if is_module(by_token) else chosen.tree.children(by_token):
            case [(token, TensorStorage() as tensor)]:
                chosen.enter("string_to_param", by_token)
                chosen.enter(token, chosen.tree.adopt({"emb_params": tensor}), [])
                return True
    return False


def _large_enough(chosen: Selection, inside: dict[str, Any], names: list[str]) -> list[str]:
    tree, above = chosen.tree, (*chosen.above, chosen.node)
    least = SMALLEST_SHARE * (model_bytes(tree, chosen.node, chosen.above, 0) or 0) if names else 0
    return [
        name
        for name in names
        if not isinstance(inside[name], TENSOR_TYPES)
        and (nbytes := model_bytes(tree, inside[name], above)) is not None
        and nbytes >= least
    ]


def _unwrap(chosen: Selection, ema: bool) -> bool:
    """Step through wrappers. Gives whether EMA weights are still to be found."""
    while is_mapping(chosen.node) and not is_weights(chosen.tree, chosen.node):
        inside = chosen.inside()
        if _enter_embedding(chosen, inside.get("string_to_param")):
            break
        if averages.is_swapped(inside):
            chosen.remarks.append(Note(_SWAPPED))
            chosen.enter("state_dict", inside["state_dict"])
            return False
        names = [name for name in inside if ema and averages.has_ema(name)]
        names += [name for name in WRAPPERS if name in inside and name not in names]
        if not (names := _large_enough(chosen, inside, names)):
            break
        if ema and averages.has_ema(names[0]):
            if len(averaged := [join(chosen.key, name) for name in names if averages.has_ema(name)]) > 1:
                raise averages.several(averaged)
            ema = False
        chosen.enter(names[0], inside[names[0]])
    return ema


def _stands_for_weight(name: str, value: Any, beside_tensors: bool) -> bool:
    """An object of an unknown class, under a name that a state dict gives to weights."""
    if type(value) is not Record or value.args is None or is_module(value) or value.name.startswith(_HARMLESS):
        return False
    return beside_tensors and ("." in name or name in ("weight", "bias")) and not name.endswith("_extra_state")


class _Collector:
    """Takes the tensors under a selection's node, and records what it passes over."""

    def __init__(self, chosen: Selection, everything: bool) -> None:
        self._chosen = chosen
        self._tree = chosen.tree
        self._everything = everything
        self._keep_optimizer = everything or model_bytes(self._tree, chosen.node, chosen.above) is None
        self._set: str | None = None  # the path of the last whole set of weights that was entered

    def run(self) -> None:
        chosen = self._chosen
        for name, tensor in self._tree.walk(chosen.node, self._expand, chosen.above):
            chosen.tensors.append((name, tensor))
            if self._set and self._is_in_set(name):
                chosen.sets[self._set] = chosen.sets.get(self._set, 0) + getattr(tensor, "nbytes", 0)

    def _is_in_set(self, path: str) -> bool:
        return self._set is not None and (not self._set or path.startswith(f"{self._set}."))

    def _leave(self, path: str, name: str, value: Any, reason: str | None = None) -> None:
        self._chosen.leave(join(self._chosen.key, join(path, name)), value, reason)

    def _expand(self, path: str, node: Any) -> Children:
        inside = self._tree.children(node)
        if self._everything:
            return self._kept(path, inside)
        if not self._is_in_set(path) and _is_set(path, node, inside):
            self._set = path
        if is_module(node):
            unpacked, others = packed.in_module(node)
            for name, value in others:
                # Every layer has plain attributes. The model's own may be its configuration.
                if self._tree.holds_arrays(value) or (not path and name[:1] != "_" and name != "training"):
                    self._leave(path, name, value, "it is not in state_dict(); --all keeps it")
        else:
            unpacked = packed.in_state_dict(packed.in_convolution(node) or inside)
        for name, value in unpacked.spare:
            self._leave(path, name, value, "the layer has no use for it once its weights are unpacked")
        return unpacked.members if is_module(node) else self._kept(path, unpacked.members)

    def _kept(self, path: str, inside: Children) -> Children:
        kept, direct = [], any(isinstance(value, TENSOR_TYPES) for _, value in inside)
        for name, value in inside:
            if _stands_for_weight(name, value, direct) and not (self._everything and self._tree.holds_tensors(value)):
                value = undecoded(value)
            if self._tree.holds_tensors(value) and (self._keep_optimizer or not is_optimizer(value)):
                kept.append((name, value))
            elif not self._everything:
                self._leave(path, name, value)
        return kept


def _is_set(path: str, node: Any, inside: Children) -> bool:
    """A module or a state dict. That of a single layer has no dotted names, so only its key can tell."""
    names = [name for name, value in inside if isinstance(value, TENSOR_TYPES)] if is_mapping(node) else []
    key = path.rpartition(".")[2]
    is_called_so = key in WRAPPERS or "state_dict" in key
    return is_module(node) or any("." in name or (is_called_so and name == "weight") for name in names)


def _collected(
    contents: Contents, key: str | None, everything: bool, ema: bool, prefix: str = ""
) -> tuple[Selection, bool]:
    """Also gives whether EMA weights are still to be found."""
    chosen = Selection(Tree(contents.root), contents.root)
    chosen.find(key or "")
    unfound = _unwrap(chosen, ema) if ema or not (key or everything or contents.flat) else False
    chosen.find(prefix)
    _Collector(chosen, everything).run()
    return chosen, unfound


def _average(contents: Contents, key: str | None) -> Selection:
    chosen, unfound = _collected(contents, key, False, True)
    if unfound and averages.swap_in_twins(chosen):
        return chosen
    prefix = ""
    if unfound and not averages.held_model(chosen.tensors):
        prefixes = averages.averaged_prefixes(chosen.tensors)
        if len(prefixes) > 1:
            raise averages.several([join(chosen.key, prefix) for prefix in prefixes])
        if not prefixes:
            raise TensorError("it holds no EMA weights that --ema can find; leave --ema out, or use --key")
        prefix = prefixes[0]
        chosen, _ = _collected(contents, key, False, True, prefix)
    if attribute := averages.held_model(chosen.tensors):
        chosen, _ = _collected(contents, key, False, True, join(prefix, attribute))
    elif prefix:
        averages.leave_bookkeeping(chosen)
    if averages.is_nameless(chosen):
        parent = chosen.key.rpartition(".")[0]
        siblings = chosen.tree.children(chosen.above[-1]) if chosen.above else []
        keys = [join(parent, name) for name, node in siblings if is_weights(chosen.tree, node)]
        return averages.named_after([_collected(contents, each, False, False)[0] for each in keys], chosen)
    return chosen


def select(contents: Contents, key: str | None = None, everything: bool = False, ema: bool = False) -> Selection:
    return _average(contents, key) if ema else _collected(contents, key, everything, False)[0]
