"""torch's quantized layers, which pack their weights into objects of their own (torch/ao/nn/quantized).

Each is given the names that the layer had before it was quantized.
"""

import re
from collections import defaultdict
from typing import Any, NamedTuple

from readers.tensors.tensor import TensorStorage
from readers.tree import TENSOR_TYPES, Children, Record, Unreadable, attributes, is_module, module_members

_PACKED = re.compile(
    r"(?P<layer>.*\.|)(?:"
    r"(?P<linear>_packed_params\._packed_params)"
    r"|(?P<table>_packed_params\._packed_weight)"
    r"|_packed_params\.(?P<plain>weight|bias)"
    r"|_packed_weight_(?P<cell>ih|hh)"
    r"|_all_weight_values\.(?P<position>\d{1,6})\.param)",
    re.DOTALL,
)
_HOLDERS = ("_packed_params", "_all_weight_values")
_CONVOLUTION_STATE = 15  # items, of which the weight and the bias are numbers 10 and 11
_NO_DIRECTIONS = (
    "it is of a quantized RNN whose state dict does not tell two layers from two directions; "
    "save the whole module, or the model from before quantize_dynamic"
)


class Unpacked(NamedTuple):
    """`spare` tensors repeat others, or say nothing."""

    members: Children
    spare: Children


def _state(value: Any) -> Any:
    """What a packed object's `__getstate__` gave. Pickle wraps that, and TorchScript does not."""
    match value:
        case Record("torch.ScriptObject", _, (state, str())):
            return state
        case Record(_, _, tuple(state)):
            return state
    return value


def _linear(value: Any, suffix: str = "") -> Children | None:
    match _state(value):
        case (weight, bias, *_) if isinstance(weight, TENSOR_TYPES):
            biases = [(f"bias{suffix}", bias)] if isinstance(bias, TENSOR_TYPES) else []
            return [(f"weight{suffix}", weight), *biases]
    return None


def _table(value: Any) -> Children | None:
    match _state(value):
        case (int(), [weight], *_) | weight if isinstance(weight, TENSOR_TYPES):
            return [("weight", weight)]
    return None


def _cell(value: Any) -> Children | None:
    match _state(value):
        case (str(), _, _, _, [from_input, from_hidden]):
            first, second = _linear(from_input, "_ih"), _linear(from_hidden, "_hh")
            return first + second if first and second else None
    return None


def _is_bidirectional(cells: list[Children]) -> bool | None:
    """A second direction has the first's input, and a second layer has the first's output."""
    if len(cells) % 2:
        return False
    inputs = [getattr(dict(cell)["weight_ih"], "shape", ())[-1:] for cell in cells]
    hidden = getattr(dict(cells[0])["weight_hh"], "shape", ())[-1:]
    if any(width != hidden for width in inputs[1:]):
        return True
    return False if inputs[0] != hidden or len(cells) > 2 else None


def _recurrent(by_position: dict[int, Children], is_bidirectional: bool | None) -> Children:
    cells = [by_position[position] for position in sorted(by_position)]
    if is_bidirectional is None:
        is_bidirectional = _is_bidirectional(cells)
    if is_bidirectional is None:
        return [("_all_weight_values", Unreadable(_NO_DIRECTIONS))]
    named: Children = []
    for position, cell in by_position.items():
        layer, is_reverse = divmod(position, 2 if is_bidirectional else 1)
        named += [(f"{name}_l{layer}{'_reverse' * is_reverse}", tensor) for name, tensor in cell]
    return named


def _is_only(value: Any, number: float) -> bool:
    return isinstance(value, TensorStorage) and value.count == 1 and value.numpy().item() == number


def _idle_scales(inside: dict[str, Any], layer: str) -> list[str]:
    """A dynamic layer scales its output by 1 and shifts it by 0. A static one's numbers are kept."""
    scale, zero_point = f"{layer}scale", f"{layer}zero_point"
    return [scale, zero_point] if _is_only(inside.get(scale), 1) and _is_only(inside.get(zero_point), 0) else []


def in_state_dict(inside: Children, is_bidirectional: bool | None = None) -> Unpacked:
    if not any("_packed_" in name or "_all_weight_values." in name for name, _ in inside):
        return Unpacked(inside, [])
    by_name = dict(inside)
    members: Children = []
    spare: Children = []
    idle: set[str] = set()
    cells: dict[str, dict[int, Children]] = defaultdict(dict)
    for name, value in inside:
        found, parts = _PACKED.fullmatch(name), None
        layer = found["layer"] if found else ""
        if found and found["position"] and (cell := _cell(value)):
            cells[layer][int(found["position"])] = cell
            spare += [(f"{name}.biases", biases) for biases in _state(value)[1:2] if biases]
            continue
        if found and found["cell"]:
            parts = _linear(value, f"_{found['cell']}")
        elif found and found["table"]:
            parts = _table(value)
        elif found and (found["linear"] or found["plain"]):
            parts = _linear(value) if found["linear"] else [(found["plain"], value)]
            idle.update(_idle_scales(by_name, layer) if parts else ())
        if parts is None:
            members.append((name, value))
        for part, tensor in parts or ():  # a cell's biases are its parameters too
            (spare if layer + part in by_name else members).append((layer + part, tensor))
    for layer, by_position in cells.items():
        members += [(layer + name, tensor) for name, tensor in _recurrent(by_position, is_bidirectional)]
    spare += [pair for pair in members if pair[0] in idle]
    return Unpacked([pair for pair in members if pair[0] not in idle], spare)


def _as_saved(name: str, holder: Any) -> Children:
    """What `state_dict()` makes of a submodule that only holds packed weights."""
    if not is_module(holder):  # before torch 1.6 it was pickled as its weight and bias
        return [(f"{name}._packed_params" if _linear(holder) else name, holder)]
    members, others = module_members(holder)
    found = [(f"{name}.{inner}", value) for inner, value in others if inner.startswith("_packed_") or inner == "param"]
    for inner, value in members:
        parameter = (attributes(value) or {}).get("param") if is_module(value) else None
        found.append((f"{name}.{inner}.param", parameter) if parameter else (f"{name}.{inner}", value))
    return found


def in_module(module: Record) -> tuple[Unpacked, Children]:
    """A module's members, and its attributes that are none."""
    members, others = module_members(module)
    if not any(name.startswith(("_packed_", *_HOLDERS)) for name, _ in (*members, *others)):
        return Unpacked(members, []), others
    inside = [pair for pair in others if pair[0] in ("_packed_weight_ih", "_packed_weight_hh")]
    others = [pair for pair in others if pair[0] not in dict(inside)]
    for name, value in members:
        inside += _as_saved(name, value) if name in _HOLDERS else [(name, value)]
    is_bidirectional = (attributes(module) or {}).get("bidirectional")
    return in_state_dict(inside, is_bidirectional if type(is_bidirectional) is bool else None), others


def in_convolution(node: Any) -> Children | None:
    """A quantized convolution is pickled as a tuple, where other modules have their attributes."""
    if type(node) is Record and ".quantized." in node.name and type(node.state) is tuple:
        return _linear(node.state[10:12]) if len(node.state) == _CONVOLUTION_STATE else None
    return None
