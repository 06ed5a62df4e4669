"""TorchScript pickles a module as one flat dict. Its `code/` says which entries are weights."""

import re
from typing import Any

from readers import limits
from readers.blobs.blob import Blob
from readers.contents import SourceText
from readers.errors import damaged
from readers.pickles.rebuild import Rebuilder
from readers.text import counted, size_text, utf8_text
from readers.tree import Record, Tree, Unreadable, attributes

# The code is no valid Python, with attribute names such as `0` or `in`, and names are quoted without escapes.
_DECLARATION = re.compile(r"^class ([^\s(:]+)|^\s+(__parameters__|__buffers__) = (\[.*\])\s*$", re.MULTILINE)
_NAME = re.compile(r'"([^"]*)"')
_SCALAR_BYTES = 16
_FROZEN = (
    "the module was frozen, which turns its weights into constants without names; "
    "get the module from before torch.jit.freeze or torch.jit.trace, or its state_dict()"
)


def _names(literal: str) -> list[str]:
    limits.check(len(literal), limits.SOURCE_BYTES, "bytes in a list of TorchScript parameters")
    if _NAME.sub("", literal[1:-1]).strip(", "):
        raise damaged("a TorchScript class does not list its parameters")
    return _NAME.findall(literal)


def account_for_constants(builder: Rebuilder, module: Any, sizes: list[int]) -> None:
    """Tensors that freezing or tracing wrote into the code, given the bytes of each. Scalars are no weights."""
    sizes = [nbytes for nbytes in sizes if nbytes > _SCALAR_BYTES]
    if not sizes:
        return
    parameters = (attributes(module) or {}).get("_parameters") if type(module) is Record else None
    if type(parameters) is dict and not Tree(module).holds_tensors(module):
        parameters["CONSTANTS"] = Unreadable(_FROZEN)
    else:
        builder.blob.session.warn(
            f"{builder.blob.name}: its code has {counted(len(sizes), 'constant tensor')} ({size_text(sum(sizes))}), "
            "which state_dict() lacks and which cannot be taken; weights that were frozen are among them"
        )


def restore_modules(builder: Rebuilder, code: dict[str, Blob]) -> None:
    """Give each scripted module the state that an ordinary pickled module has."""
    limits.check(sum(blob.size for blob in code.values()), limits.HEADER_BYTES, "bytes of TorchScript code")
    declared: dict[str, dict[str, list[str]]] = {}
    for path, blob in code.items():
        module = path.removeprefix("code/").removesuffix(".py").replace("/", ".")
        builder.sources.append(SourceText(None, path, blob, module))
        lists: dict[str, list[str]] = {}
        for found in _DECLARATION.finditer(utf8_text(blob.read(0, blob.size))):
            builder.budget.spend(opcodes=10 + len(found[0]) // 4)
            if found[1]:
                lists = declared[f"{module}.{found[1]}"] = {}
            else:
                lists[found[2]] = _names(found[3])
    builder.globals |= {name: True for name in builder.globals if name in declared}

    def is_module(value: object) -> bool:
        return isinstance(value, Record) and "__parameters__" in declared.get(value.name, ())

    for record in builder.records:
        if not isinstance(record.state, dict) or not record.name.startswith("__torch__."):
            continue
        if record.name not in declared and not record.name.startswith("__torch__.torch.classes."):
            raise damaged(f"the code of TorchScript class {record.name} is missing")
        if is_module(record):
            builder.budget.spend(opcodes=len(record.state))
            state, lists = dict(record.state), declared[record.name]
            parts = {
                part: {name: state.pop(name) for name in names if name in state}
                for part, names in (
                    ("_parameters", lists["__parameters__"]),
                    ("_buffers", lists.get("__buffers__", [])),
                    ("_modules", [name for name, value in state.items() if is_module(value)]),
                )
            }
            record.state = state | parts
