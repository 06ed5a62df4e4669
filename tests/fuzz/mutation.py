"""Changing an input so that it still reaches its parser. Changed bytes are seldom JSON, so its values are changed."""

import copy
import json

NUMBERS = [0, 1, -1, 2, 3, 16, 64, 255, 1 << 31, 1 << 64, 10**400, 0.5, 1e300, float("inf"), float("nan")]
OTHERS = [None, True, False, "", ".", "..", "1", "\0", "\ud800", "(", [], [[]], [None], {}, {"": {}}]
TYPES = ["F32", "F16", "BF16", "F64", "F8_E4M3", "F8_E5M2", "F8_E8M0", "U8", "I8", "I32", "I64", "BOOL", "C64"]


def _places(node):
    """Each container within, with each of its keys."""
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from _places(node[key])


def _text(text, change_bytes):
    return change_bytes(text.encode(errors="replace")).decode(errors="replace")


def _value(value, others, chance, change_bytes):
    if chance.random() < 0.3:
        return copy.deepcopy(chance.choice(chance.choice([NUMBERS, OTHERS, others])))
    if type(value) is int:
        return chance.choice([value + 1, value - 1, value * 2, value // 2, 0, 1])
    if isinstance(value, str):
        return chance.choice(TYPES) if value in TYPES else _text(value, change_bytes)
    if isinstance(value, list):
        return chance.choice([[*value, 1], value[:-1], value[::-1]])
    return copy.deepcopy(chance.choice(NUMBERS + OTHERS))


def _change(root, chance, change_bytes):
    places = list(_places(root))
    if not places:
        return
    node, key = chance.choice(places)
    way = chance.random()
    if way < 0.1:
        del node[key]
    elif way < 0.25 and isinstance(node, dict):
        node[_text(key, change_bytes)] = copy.deepcopy(node[key]) if chance.random() < 0.5 else node.pop(key)
    else:
        node[key] = _value(node[key], [other[at] for other, at in places], chance, change_bytes)


def mutated(data, chance, change_bytes):
    """The first line, which names the target, is kept."""
    target, _, body = data.partition(b"\n")
    try:
        root = json.loads(body) if body.startswith(b"{") else None
    except (ValueError, RecursionError):
        root = None
    if root is None:
        return target + b"\n" + change_bytes(body)
    _change(root, chance, change_bytes)
    return target + b"\n" + json.dumps(root).encode()
