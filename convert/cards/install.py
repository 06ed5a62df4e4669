"""`convert install-node`: putting our nodes into a ComfyUI."""

import json
import shutil
import sys
from pathlib import Path

from convert.cards.comfyui import Installation
from readers.errors import OutputError

_NODES = Path(__file__).with_name("nodes")
_COMMAND = "command.json"  # tells the nodes which Python has us, and us that the folder is ours


def install_nodes(comfyui: Installation) -> Path:
    """Gives their folder. An earlier copy is brought up to date."""
    folder = comfyui.root / "custom_nodes" / "ckpt-convert"
    if folder.exists() and any(folder.iterdir()) and not (folder / _COMMAND).is_file():
        raise OutputError("it exists, and install-node did not make it; move it away", path=str(folder))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _COMMAND).write_text(json.dumps({"python": sys.executable}), encoding="utf-8")
    for file in (file for pattern in ("*.py", "*.js", "*.json") for file in _NODES.rglob(pattern)):
        copy = folder / file.relative_to(_NODES)
        copy.parent.mkdir(exist_ok=True)
        shutil.copyfile(file, copy)  # without its permissions, which may forbid the next update
    return folder
