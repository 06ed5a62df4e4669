"""The names under which transformers ties weights, and which of them it fills in again when a file lacks them."""

import re
from collections.abc import Mapping, Sequence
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
_BIAS_BY_TOKEN = re.compile(
    r"((^|\.)((predictions|lm_head)(\.decoder)?\.|vocab_projector\.|final_logits_)|^decoder\.)bias$"
)
# The models that only gain a head when `tie_word_embeddings` is turned off: T5 also loses a scale, and BERT a bias.
_HEADS_BY_TABLE = {
    r"(model\.)?((language|text)_model\.)?embed_tokens|(transformer\.)?(wte|word_embeddings)": "lm_head",
    r"language_model\.model\.embed_tokens": "language_model.lm_head",
    r"backbone\.embeddings": "lm_head",
}
_HEADS_BY_MODEL_TYPE = {"opt": "lm_head", "whisper": "proj_out"}


def is_head(name: str) -> bool:
    return bool(_HEAD.search(name))


def is_by_token(name: str) -> bool:
    """Whether it has a row, or a value, for each token of the vocabulary."""
    return any(pattern.search(name) for pattern in (_EMBEDDING, _HEAD, _BIAS_BY_TOKEN))


def table_among(shapes: Mapping[str, tuple[int, ...]], tokens: object) -> str:
    """The name of a model's table of tokens, told by that or else by its rows; an empty one if it has none."""

    def rank(name: str) -> tuple[bool, bool, bool, int]:
        return bool(_SHARED.search(name)), bool(_EMBEDDING.search(name)), shapes[name][0] == tokens, shapes[name][0]

    matrices = (name for name, shape in shapes.items() if len(shape) == 2 and not is_head(name))
    return max((name for name in matrices if any(rank(name)[:3])), key=rank, default="")


def stacks_sharing(table: str) -> list[str]:
    """Its further names, in an encoder and a decoder."""
    stacks = ("encoder", "decoder") if _SHARED.search(table) else ()
    return [f"{table.removesuffix('shared.weight')}{stack}.embed_tokens.weight" for stack in stacks]


def head_once_untied(table: str, model_type: object) -> str | None:
    """The name that transformers then looks for, if it is known that nothing else changes."""
    by_table = (head for pattern, head in _HEADS_BY_TABLE.items() if re.fullmatch(rf"({pattern})\.weight", table))
    head = _HEADS_BY_MODEL_TYPE.get(str(model_type)) or next(by_table, None)
    return head and f"{head}.weight"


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
