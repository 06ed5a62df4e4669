"""CkptConvertInspect: what a file is, where it loads, and how small it can be made."""

import os
from collections.abc import Iterator
from typing import Any

from . import command
from .lists import Listed, models_in, one_of, size_text, state_of


def _files() -> dict[str, Listed]:
    return models_in("diffusion_models", "checkpoints", "text_encoders", "loras", "vae", "controlnet")


def _lines(path: str) -> Iterator[str]:
    facts = command.run("inspect", "--json", "--", path)
    types = [scheme["name"] for scheme in facts["schemes"]] or list(facts["types"])
    yield facts["model"] or "not recognised"
    yield f"{facts['format']}, {size_text(facts['nbytes'])}, {facts['parameters']:,} parameters in {', '.join(types)}"
    for each in facts["loads_in"]:
        yield f"{each['program']}: {each['verdict']}; {each['reason']}".replace(path, os.path.basename(path))
    yield from (f"warning: {text}" for text in facts["warnings"])
    sizes = command.run("inspect", "--json", "--sizes", "--", path)["sizes"]
    worthwhile = {size["type"]: size for size in sizes if size["recommended"]}
    for size in sorted(worthwhile.values(), key=lambda size: -size["nbytes"]):
        yield f"as {size['type']}: {size_text(size['nbytes'])}, with an error of {size['rmse']:.2%}"


class CkptConvertInspect:
    CATEGORY = "ckpt-convert"
    DESCRIPTION = "Shows what a file is, which programs load it, and its size at each type worth choosing."
    FUNCTION = "inspect"
    OUTPUT_NODE = True
    RETURN_TYPES = ("STRING",)

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        return {"required": {"file": (list(_files()),)}}

    @classmethod
    def IS_CHANGED(cls, file: object = None) -> str:
        """So that ComfyUI notices a file that was replaced."""
        listed = _files().get(str(file))
        return str(listed and state_of(listed.path))

    def inspect(self, file: object) -> dict[str, Any]:
        files = _files()
        summary = "\n".join(_lines(files[one_of(files, file, "files")].path))
        return {"ui": {"summary": [summary]}, "result": (summary,)}
