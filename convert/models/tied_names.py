"""The names under which transformers ties weights, and which of them it fills in again when a file lacks them."""

import re
from collections.abc import Sequence
from enum import StrEnum


class Tied(StrEnum):
    """Which names of a tied weight are stored. `--tied` takes the first two; the others are for a model folder."""

    ALL = "all"
    ONCE = "once"
    AS_TRANSFORMERS = "as transformers"  # without the names that it ties again
    WITH_HEADS = "with heads"  # the same, for a config that does not tie the output head


TYPED = (Tied.ONCE, Tied.ALL)

_SHARED = re.compile(r"(^|\.)shared\.weight$")
_STACK_EMBEDDING = re.compile(r"(^|[._])(en|de)coder\.embed_tokens\.weight$")
_EMBEDDING = re.compile(r"(^|\.)(shared|embed_tokens|embed_in|wte|word_embeddings?|(tok_)?embeddings)\.weight$")
_HEAD = re.compile(
    r"((^|\.)(lm_head|generator_lm_head|proj_out|embed_out|vocab_projector|output_projection|lm_loss)"
    r"|(^|\.)(predictions|lm_head|mlm_score)\.decoder|^decoder|^pred_layer\.proj)\.weight$"
)
_HEAD_BIAS = re.compile(r"(^|\.)(predictions|lm_head)\.decoder\.bias$")


def main_name(names: Sequence[str]) -> str:
    """Of the names of one tensor, that which transformers expects: the shared embedding's, and never a head's."""

    def rank(name: str) -> tuple[bool, bool]:
        return not _SHARED.search(name), bool(_HEAD.search(name) or _HEAD_BIAS.search(name))

    return min(names, key=rank)


def may_go(alias: str, main: str, tied: Tied) -> bool:
    """A loader starts a weight that it neither finds nor ties from random values, so only known pairs may go."""
    if tied in TYPED:
        return tied is Tied.ONCE
    if _STACK_EMBEDDING.search(alias) and _SHARED.search(main):
        return True
    if tied is Tied.WITH_HEADS:
        return False
    if _HEAD_BIAS.search(alias):
        return main == alias.replace(".decoder.bias", ".bias")
    return bool(_HEAD.search(alias) and _EMBEDDING.search(main))
