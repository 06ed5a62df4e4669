"""What PEFT's configuration may say of an adapter that is merged by its tensors.

What is known to be harmless passes, what is known to change the model is refused, and the rest is a doubt.
"""

import re
from collections.abc import Iterator

from convert.lora.config import PeftConfig
from convert.remarks import Caution
from readers.errors import TensorError
from readers.text import listed, shorten

WITH_PEFT = "merge it with PEFT's merge_and_unload, and convert that"
_KINDS = ("LORA", "LOHA", "LOKR")
_PLAIN_STARTS = ("true", "false", "gaussian", "eva", "orthogonal", "mica", "nora", "lycoris")
_CHANGES_THE_BASE = re.compile("pissa|olora|corda|astra|loftq|lora_ga")
_REFUSED = {
    "alora_invocation_tokens": "an aLoRA, which acts only after certain tokens, as no weights can; run it with PEFT",
    "arrow_config": "Arrow, which chooses among adapters for each token, as no weights can; run it with PEFT",
    "use_qalora": "a QA-LoRA, which pools its inputs; run it with PEFT",
    "kasa_config": f"KaSA, which cuts down the base's weights; {WITH_PEFT}",
    "use_bdlora": f"a BD-LoRA, whose factors are block-diagonal; {WITH_PEFT}",
    "target_parameters": f"a LoRA of bare parameters, such as fused experts; {WITH_PEFT}",
    "layer_replication": f"for a model with repeated layers; {WITH_PEFT}",
}
_HARMLESS = {
    "read": """
        peft_type init_lora_weights init_weights r lora_alpha alpha rank_pattern alpha_pattern use_rslora fan_in_fan_out
        modules_to_save task_type auto_mapping base_model_name_or_path""",
    "told by the tensors": """
        target_modules exclude_modules layers_to_transform layers_pattern bias lora_bias use_dora ensure_weight_tying
        trainable_token_indices use_effective_conv2d decompose_both decompose_factor""",
    "about training": """
        lora_dropout rank_dropout module_dropout rank_dropout_scale velora_config monteclora_config inference_mode
        merge_weights runtime_config revision peft_version""",
    "idle without another setting": """
        loftq_config eva_config corda_config astra_config lora_ga_config qalora_group_size megatron_core""",
}
_HARMLESS_KEYS = {key for keys in _HARMLESS.values() for key in keys.split()}


def _check_start(name: str, method: str) -> None:
    if _CHANGES_THE_BASE.match(method):
        cause = f"it was trained on a base that {method} had changed"
        raise TensorError(f"{cause}; have PEFT save it as a plain LoRA, or {WITH_PEFT}")
    if method not in _PLAIN_STARTS:
        raise TensorError(f"its {name} is {method}, which is not known to leave the base as it was; {WITH_PEFT}")


def _doubtful_keys(config: PeftConfig) -> Iterator[str]:
    """Those that are set and not known."""
    for key, value in config.settings.items():
        name = key.rpartition(".")[2]  # diffusers puts the component before it
        if not value:
            continue
        if name in _REFUSED:
            raise TensorError(f"its configuration has {name}, so this is {_REFUSED[name]}")
        if name == "peft_type" and value not in _KINDS:
            raise TensorError(f"its peft_type is {shorten(str(value))}, which is not merged; {WITH_PEFT}")
        if name in ("init_lora_weights", "init_weights"):
            _check_start(name, shorten(str(value).lower()))
        if name not in _HARMLESS_KEYS:
            yield key


def doubts_about(config: PeftConfig | None, whose: str) -> list[Caution]:
    """Raises `TensorError` for a setting that the tensors alone cannot honour."""
    if not (keys := listed(_doubtful_keys(config) if config else (), 4)):
        return []
    doubt = f"{whose} configuration has {keys}, which is not known to be harmless and was ignored"
    return [Caution(f"{doubt}; compare the result with PEFT's")]
