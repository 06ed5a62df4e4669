"""What an adapter brings to a transformers model beside patches: a classifier's head, or another vocabulary."""

import re
from collections.abc import Sequence

from convert.lora.adapter import Patch, PatchKind
from convert.lora.base import Base
from convert.lora.config import PeftConfig
from convert.lora.keys import Slot, address_of
from convert.lora.sites import loaded_names
from convert.models import tied_names
from convert.weights import Weight
from readers.errors import TensorError

_CLASSIFIERS = {
    "SEQ_CLS": "ForSequenceClassification",
    "TOKEN_CLS": "ForTokenClassification",
    "QUESTION_ANS": "ForQuestionAnswering",
}
_CLASSIFIER_CLASS = re.compile(r"For(\w+Classification|QuestionAnswering)$")
_OWN_ENDING = re.compile(r"(For[A-Z]\w*|LMHeadModel|Model)$")
_SCORES = re.compile(r"(classifier(\.out_proj)?|score|qa_outputs)\.(weight|bias)")  # one for each label
_IN_A_BLOCK = re.compile(r"\.\d+\.")
_USUAL_LABELS = 2
# Their classifiers of sequences read from a pooler, which their masked language models lack.
_POOLED = """
    albert bert canine deberta deberta-v2 ernie fnet gte layoutlm luke markuplm megatron-bert nomic_bert rembert
    roc_bert squeezebert tapas"""


def _name_of(patch: Patch) -> str:
    return f"{address_of(patch.module).path}.{'bias' if patch.is_bias else 'weight'}"


def _whole(patches: Sequence[Patch]) -> dict[Patch, Weight]:
    return {patch: patch.tensors[Slot.REPLACEMENT] for patch in patches if patch.kind is PatchKind.REPLACEMENT}


def _set_class(base: Base, ending: str) -> None:
    classes = base.config.get("architectures")
    if isinstance(classes, list) and classes and not str(classes[0]).endswith(ending):
        base.settings["architectures"] = [_OWN_ENDING.sub("", str(classes[0])) + ending]


def _set_labels(base: Base, count: int) -> None:
    names = base.config.get("id2label")
    if count != (len(names) if isinstance(names, dict) else _USUAL_LABELS):
        base.settings["id2label"] = {str(label): f"LABEL_{label}" for label in range(count)}
        base.settings["label2id"] = {f"LABEL_{label}": label for label in range(count)}


def _classifiers_ending(base: Base, config: PeftConfig) -> str | None:
    task = config.task_of(base.config)
    found = _CLASSIFIER_CLASS.search(task)
    return found[0] if found else _CLASSIFIERS.get(task)


def _require_pooler(base: Base) -> None:
    if base.config.get("model_type") in _POOLED.split() and not any("pooler." in name for name in base.weights):
        raise TensorError(
            "its classifier was trained on a pooler that neither it nor the model holds; give as IN the classifier "
            "as it was saved before training, or train it again with the pooler in modules_to_save"
        )


def take_classifier(base: Base, patches: Sequence[Patch], config: PeftConfig) -> None:
    """It is trained on a base that has another head, or none."""
    if not (ending := _classifiers_ending(base, config)):
        return
    for patch, trained in _whole(patches).items():
        name, weight = _name_of(patch), base.weight_at(patch)
        if weight is None and not _IN_A_BLOCK.search(name):
            base.add(trained, name)
        if _SCORES.fullmatch(name) and trained.shape:
            if weight and weight.shape[1:] == trained.shape[1:]:
                base.resize(weight, trained.values)
            _set_class(base, ending)
            _set_labels(base, trained.shape[0])
    if ending == _CLASSIFIERS["SEQ_CLS"]:
        _require_pooler(base)


def take_vocabulary(base: Base, patches: Sequence[Patch], config: PeftConfig, table: Weight) -> None:
    """Tokens were added or cut off before training. PEFT then saves the table and the head whole."""
    tokens, resized = table.shape[0], False
    names = {table.name, *filter(tied_names.is_by_token, base.weights)}
    for patch, trained in _whole(patches).items():
        weight = base.weight_at(patch)
        if weight is None or not trained.shape or weight.name not in names:
            continue
        if weight.shape[0] == tokens != trained.shape[0] and weight.shape[1:] == trained.shape[1:]:
            base.resize(weight, trained.values)
            base.settings["vocab_size"], resized = trained.shape[0], True
    by_token = {name: each.shape for name, each in base.weights.items() if each.shape and name in names}
    for patch in patches:
        if (weight := base.weight_at(patch)) and weight.name in by_token and patch.shape[0] != weight.shape[0]:
            raise TensorError(
                f"it was trained with a vocabulary of {patch.shape[0]} tokens where the model has {weight.shape[0]}, "
                "and does not hold the new ones; save it with save_embedding_layers=True",
                tensor=patch.module,
            )
    stale = [name for name, shape in by_token.items() if tokens == (shape[-1] if shape[0] == 1 else shape[0])]
    if resized and stale and not _classifiers_ending(base, config):
        raise TensorError(
            f"it was trained with a vocabulary of {base.settings['vocab_size']} tokens, and does not hold {stale[0]} "
            "at that size; call resize_token_embeddings on the model, save it, and give that as IN"
        )


def find_outer_level(base: Base, patches: Sequence[Patch]) -> None:
    """A model that is saved without a head lacks the first level of its names. Beside a head it needs that."""
    if "text_config" in base.config or "vision_config" in base.config:  # these are stored with their levels moved
        return
    names = {*base.weights, *loaded_names(base.weights)}
    for patch in patches:
        level, _, rest = _name_of(patch).partition(".")
        if rest in names and not any(name.startswith(f"{level}.") for name in names):
            base.outer_level = f"{level}."
        if _IN_A_BLOCK.search(rest):
            return
