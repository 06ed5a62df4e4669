"""The user's graphics card, as it was typed or as the machine tells."""

import os
import platform
import re
import shutil
import subprocess
from dataclasses import dataclass

from convert.cards.room import GIB
from convert.option_values import Capability
from convert.options import AUTO, Options
from readers.errors import UsageError

_QUERY = ("--query-gpu=memory.total,compute_cap", "--format=csv,noheader,nounits")
_ROW = re.compile(r"^(\d+), *(\d+)\.(\d+)", re.MULTILINE)
_ANSWER_SECONDS = 20
MAC_SHARE = 2 / 3  # of its memory, which macOS lets the GPU have


@dataclass(frozen=True)
class Card:
    """Only NVIDIA's have a `capability`."""

    nbytes: int
    capability: Capability | None = None
    is_mac: bool = False

    @property
    def size(self) -> str:
        """In GB, as on its box."""
        return f"{self.nbytes / GIB:.3g}"

    def reaches(self, capability: Capability) -> bool:
        return self.capability is not None and self.capability >= capability


def _nvidia_cards() -> list[Card]:
    program = shutil.which("nvidia-smi")
    if not (program and os.path.isabs(program)):  # Windows would take one from the folder of a download
        return []
    try:
        answer = subprocess.run([program, *_QUERY], capture_output=True, timeout=_ANSWER_SECONDS).stdout
    except (OSError, subprocess.TimeoutExpired):
        return []
    rows = _ROW.findall(answer.decode(errors="replace"))
    return [Card(int(mib) << 20, (int(major), int(minor))) for mib, major, minor in rows]


def is_apple_silicon() -> bool:
    return (platform.system(), platform.machine()) == ("Darwin", "arm64")


def _of_this_machine() -> Card:
    if cards := _nvidia_cards():
        return max(cards, key=lambda card: (card.capability, card.nbytes))  # CUDA puts the fastest first
    if is_apple_silicon():
        return Card(int(MAC_SHARE * os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")), is_mac=True)
    raise UsageError(
        "--vram auto found neither an NVIDIA card nor Apple silicon; give the card's size, as in --vram 8GB"
    )


def card_of(options: Options) -> Card:
    vram, capability = options.vram, options.compute_capability
    card = Card(vram) if isinstance(vram, int) else _of_this_machine()
    if isinstance(capability, tuple):
        return Card(card.nbytes, capability)
    if capability == AUTO and vram != AUTO:
        nearest = min(_nvidia_cards(), key=lambda each: abs(each.nbytes - card.nbytes), default=card)
        return Card(card.nbytes, nearest.capability)
    return card
