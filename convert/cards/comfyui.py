"""A ComfyUI on the disk: its version, its plugin and its models. None of its code is run."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from convert.mirror import find_models
from convert.models.inventory import components_of
from convert.models.workflow import Vae, Version
from convert.options import Options
from convert.planning import inputs
from convert.targets.comfyui_loading import Loading
from convert.weights import Draft
from readers.blobs.remote.links import local_path
from readers.blobs.session import Session
from readers.errors import ConvertError, InputError, UsageError

_VERSION = re.compile(rb'^__version__ = "(\d+)\.(\d+)\.(\d+)', re.MULTILINE)
_PLUGIN = re.compile(r"comfyui[-_]gguf(?!.*\.disabled$)", re.IGNORECASE)
_OLD_NAMES = {"diffusion_models": "unet", "text_encoders": "clip"}  # which it still reads
_FIRST_OF_A_DECODER = re.compile(r"(^|\.)decoder\.(conv_in|conv1)\.(.*\.)?weight$")
_MORE_PATHS = "extra_model_paths.yaml"


def _version_in(root: Path) -> Version | None:
    try:
        found = _VERSION.search((root / "comfyui_version.py").read_bytes())
    except FileNotFoundError:  # the desktop program keeps its code elsewhere
        return None
    return tuple(map(int, found.groups())) if found else None


def _more_paths(file: Path) -> Iterator[tuple[str, Path]]:
    """Other folders in which it looks, each with what they hold."""
    import yaml

    try:
        for section in filter(None, (yaml.safe_load(file.read_bytes()) or {}).values()):
            base = file.parent / os.path.expandvars(os.path.expanduser(section.get("base_path", "")))
            for kind in section.keys() - {"base_path", "is_default"}:
                yield from ((kind, base / line) for line in section[kind].splitlines() if line)
    except (yaml.YAMLError, AttributeError, TypeError):
        raise InputError("it is not sections of folders, as ComfyUI reads it; correct it", path=str(file)) from None


def _may_be(vae: Vae, draft: Draft) -> bool:
    shapes = [shape for name, shape in draft.shapes.items() if _FIRST_OF_A_DECODER.search(name)]
    fitting = [shape for shape in shapes if shape[1:2] == (vae.latent_channels,)]
    return any(len(shape) == vae.rank for shape in fitting) if vae.rank else bool(fitting) or not shapes


@dataclass(frozen=True)
class Installation:
    root: Path
    version: Version | None
    more_paths: tuple[tuple[str, Path], ...]

    @classmethod
    def at(cls, typed: str) -> Self:
        folder = local_path(os.path.expanduser(typed))
        for root in (folder, folder / "ComfyUI"):  # the portable one lies a level down
            if typed and (root / "models").is_dir():
                more = _more_paths(root / _MORE_PATHS) if (root / _MORE_PATHS).is_file() else ()
                return cls(root, _version_in(root), tuple(more))
        raise UsageError("it is not ComfyUI's folder; give the one that holds models/ and custom_nodes/", path=typed)

    def _folders(self, kind: str, parent: str = "models") -> list[Path]:
        names = {kind, _OLD_NAMES.get(kind, kind)}
        own = [self.root / parent / name for name in names]
        return list(filter(os.path.isdir, own + [path for name, path in self.more_paths if name in names]))

    def lists(self, file: str, kind: str) -> bool:
        """Whether the file lies among its models of this kind."""
        place = Path(os.path.realpath(os.path.dirname(file) or os.curdir))
        return any(place.is_relative_to(folder.resolve()) for folder in self._folders(kind))

    def is_before(self, version: Version) -> bool:
        return self.version is not None and self.version < version

    @property
    def has_plugin(self) -> bool:
        return any(_PLUGIN.match(name) for folder in self._folders("custom_nodes", "") for name in os.listdir(folder))

    def _models(self, kind: str) -> Iterator[Draft]:
        """Of those that can be read."""
        for found in find_models(list(map(str, self._folders(kind))), Path(os.devnull)):
            with contextlib.suppress(ConvertError), Session() as session:
                yield inputs.open_input(found.source, Options(), session).draft

    def lacks(self, how: Loading) -> list[str]:
        """What a model needs to run, and this ComfyUI does not have."""
        lacking = [f"the plugin {how.plugin}"] if how.plugin and not self.has_plugin else []
        drafts = self._models("text_encoders") if how.encoders else ()
        encoders = [components_of(draft.model, draft.shapes)[0] for draft in drafts if draft.model]
        for encoder in how.encoders:
            if not any(each.is_encoder(encoder) for each in encoders):
                lacking.append(f"{encoder.name} in models/text_encoders")
        if how.vae and not any(_may_be(how.vae, draft) for draft in self._models("vae")):
            lacking.append(f"{how.vae.name} in models/vae")
        return lacking
