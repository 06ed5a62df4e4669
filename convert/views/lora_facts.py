"""What `convert inspect` says of a LoRA."""

from collections.abc import Iterable, Iterator
from typing import Any

from convert.lora.adapter import Adapter, Patch, lacks_alpha
from convert.lora.bases import likely_base
from convert.lora.keys import Slot
from readers.text import counted, listed


def _kind(patch: Patch) -> str:
    return f"{patch.kind.value} with DoRA" if Slot.MAGNITUDE in patch else patch.kind.value


def facts_of(adapter: Adapter) -> dict[str, Any]:
    """`alphas` are those that give each patch's scale when divided by its rank; none if that is not known."""
    ranks = {patch: patch.rank for patch in adapter.patches if patch.rank}
    alphas = {float(f"{patch.scale * rank:.6g}") for patch, rank in ranks.items()}
    return {
        "kinds": list(dict.fromkeys(map(_kind, adapter.patches))),
        "patches": len(adapter.patches),
        "ranks": sorted(set(ranks.values())),
        "alphas": [] if lacks_alpha(adapter) else sorted(alphas),
        "base": likely_base(adapter),
    }


def _numbers(numbers: Iterable[float]) -> str:
    return listed((f"{number:g}" for number in numbers), 4) or "unknown"


def lines(facts: dict[str, Any]) -> Iterator[str]:
    sizes = f"; rank {_numbers(facts['ranks'])}; alpha {_numbers(facts['alphas'])}" if facts["ranks"] else ""
    yield f"  {listed(facts['kinds'])} on {counted(facts['patches'], 'tensor')}{sizes}"
    yield f"  it seems to be for {facts['base']}" if facts["base"] else "  its names do not tell what it is for"
