"""What can be told of a LoRA without the model that it is for."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator

from convert.targets.judging.verdict import Finding, no, unknown
from readers.text import listed

_FACTOR = re.compile(r"(?P<layer>.+?)[._](?P<factor>lora[._](?:down|up|A|B)|hada_w[12]_[ab]|lokr_w[12])(?![a-z])")
_WHOLE_SETS = (
    {"lora_down", "lora_up"},
    {"lora.down", "lora.up"},
    {"lora_A", "lora_B"},
    {"hada_w1_a", "hada_w1_b", "hada_w2_a", "hada_w2_b"},
    {"lokr_w1", "lokr_w2"},
)
_STARTS = ("lora_unet_", "lora_te", "unet.", "transformer.", "diffusion_model.", "text_encoder.")
_IN_A_BLOCK = re.compile(r"(block|layer)s?[._]\d")


def about_lora(names: Collection[str]) -> Iterator[Finding]:
    factors: dict[str, set[str]] = defaultdict(set)
    for found in filter(None, map(_FACTOR.match, names)):
        factors[found["layer"]].add(found["factor"])
    if halves := [layer for layer, found in factors.items() if found not in _WHOLE_SETS]:
        yield no(f"a factor is missing from {listed(halves, 2)}")
    if strangers := [name for name in names if not name.startswith(_STARTS)]:
        yield unknown(f"it may find no layer for names such as {listed(strangers[:1])}")
    if not any(map(_IN_A_BLOCK.search, names)):
        yield unknown("none of its names is that of a layer in a model's blocks")
