"""What a configuration may say of layers that we decode by their tensors alone.

What is known to be harmless passes, what is known to change the model is an obstacle, and the rest is a doubt.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from readers.schemes.scheme import UndecodableError, require
from readers.schemes.settings import Settings, objects_among
from readers.text import listed

_METHODS = {"gptq", "awq", "compressed-tensors", "fp8", "fbgemm_fp8", "mxfp4", "mxfp8", "nvfp4", "modelopt"}
_COMPRESSED_FORMATS = {
    *("dense", "mixed-precision", "int-quantized", "float-quantized", "naive-quantized", "mxfp8-quantized"),
    *("pack-quantized", "nvfp4-pack-quantized", "mxfp4-pack-quantized"),
}
_FUSED_TRANSFORMS = ("weight_input", "weight_output")  # the others are applied to activations, by the loader
_HARMLESS = {
    "read by a decoder, or below": """
        quant_method method format checkpoint_format version backend group_size q_group_size desc_act static_groups sym
        config_groups weight_block_size weight_scale_semantics transform_config""",
    "told by the tensors": """
        bits w_bit zero_point pack_dtype dynamic fmt scale_fmt expert_dtype weight_scale_method quant_algo quant_type
        quantization_status sparsity_config lm_head ignore ignored_layers exclude_modules quantized_layers
        modules_to_not_convert modules_to_convert modules_in_block_to_quantize block_name_to_quantize""",
    "about activations": "activation_scheme activation_scale_ub kv_cache_scheme kv_cache_quant_algo",
    "about how it was made": """
        meta producer dataset tokenizer batch_size pad_token_id model_seqlen damp_percent damp_auto_increment
        true_sequential act_group_aware cache_block_outputs module_name_preceding_first_block model_name_or_path
        model_file_base_name global_compression_ratio""",
    "about how to run it": """
        use_exllama disable_exllama exllama_config use_cuda_fp16 max_input_length do_fuse fuse_max_seq_len
        modules_to_fuse dequantize""",
}
_HARMLESS_KEYS = {key for keys in _HARMLESS.values() for key in keys.split()}


def unknown(what: str) -> str:
    return f"{what} is not known to be harmless, and was ignored in decoding; compare the result with the original"


def about_keys(entries: Mapping[str, Any], harmless: Collection[str], whose: str) -> Iterator[str]:
    if keys := [key for key, value in entries.items() if value and key not in harmless]:
        yield unknown(f"{whose} {listed(keys, 4)}")


def _is_fused(transforms: Any) -> bool:
    groups = objects_among(transforms.get("config_groups")) if isinstance(transforms, dict) else []
    places = [each.get("location") for group in groups for each in objects_among(group.get("apply"))]
    return bool(places) and all(place in _FUSED_TRANSFORMS for place in places)


def about_configuration(settings: Settings) -> Iterator[str]:
    """Raises `UndecodableError` for an obstacle."""
    try:
        config, methods = settings.config, settings.stated("quant_method", "method")
    except UndecodableError as error:
        yield f"{error}, so the quantized weights were decoded by their tensors alone; get that file again"
        return
    require(not config.get("is_marlin_format"), "its configuration has is_marlin_format, for another order of codes")
    require(not config.get("rotation"), "its configuration has a rotation, which only its own loader applies")
    transforms = config.get("transform_config")
    require(not transforms or _is_fused(transforms), "it has a transform_config, which only its own loader applies")
    if methods == {"compressed-tensors"}:
        formats = sorted(settings.stated("format") - _COMPRESSED_FORMATS)
        require(not formats, f"its format is {listed(formats):.60}")
    if others := sorted(methods - _METHODS):
        yield unknown(f"the quantization method {listed(others)}")
    else:
        yield from about_keys(config, _HARMLESS_KEYS, "the quantization's setting")
