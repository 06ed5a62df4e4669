"""What a diffusers folder says of a model that its weights do not show. One file has no place for most of it."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

# The model's config.json, its scheduler's keys after `SCHEDULER`, and those of a folder that is joined to it
# after that folder's name and a dot.
Config = Mapping[str, Any]
SCHEDULER = "scheduler."


class Marker(NamedTuple):
    """A tensor by which the loaders know a setting. Most are empty."""

    name: str
    key: str  # of the setting
    value: float | None = None
    is_inside: bool = False  # it takes the diffusion model's prefix


class AnyOf(tuple[Any, ...]):
    """Values that mean the same to a loader."""


class Configuration(NamedTuple):
    """How the loaders come by a family's settings."""

    assumed: Mapping[str, Any] = {}  # values that are written into them
    markers: Callable[[Config], Iterator[Marker]] = lambda config: iter(())
    is_guessed: bool = False  # without the markers, they tell the same from the weights
    for_header: Callable[[Config], Mapping[str, Any]] | None = None  # the arguments that ComfyUI reads from metadata

    def contradicted(self, config: Config) -> Iterator[tuple[str, Any, Any]]:
        """Each key that has another value than the loaders assume, with both values."""
        for key, assumed in self.assumed.items():
            allowed = assumed if isinstance(assumed, AnyOf) else (assumed,)
            if key in config and config[key] not in allowed:
                yield key, config[key], allowed[0]
