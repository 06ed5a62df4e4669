"""Sound inputs for each target, from which the fuzzer starts."""

import json
import pickle
import sys
import types
import warnings
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch.distributed.checkpoint as dcp

from convert.batches import stamp
from readers.schemes.markers import MARKERS
from tests.readers.samples import make_samples
from tests.support import Reduced, elsewhere, saved, seeded
from writers.formats.safetensors_file import STAMP


def _model(tensors, **other_files):
    return {"model.safetensors": tensors} | {f"{name}.json": content for name, content in other_files.items()}


def _layer(**leaves):
    return {f"l.{leaf.replace('__', '.')}": described for leaf, described in leaves.items()}


def _marked_layers():
    swizzled, rows = ["F8_E4M3", 128, 16], ["F32", 16, 1]
    tensors = {
        "float8_e4m3fn": _layer(weight=["F8_E4M3", 16, 256], weight_scale=["F32"], input_scale=["F32"]),
        "float8_e5m2": _layer(weight=["F8_E5M2", 16, 256], weight_scale=["F32"]),
        "mxfp8": _layer(weight=["F8_E4M3", 32, 256], weight_scale=["U8", 128, 8], bias=["F32", 30]),
        "nvfp4": _layer(weight=["U8", 16, 128], weight_scale=swizzled, weight_scale_2=["F32"]),
        "int8_tensorwise": _layer(weight=["I8", 16, 256], weight_scale=rows),
        "convrot_w4a4": _layer(weight=["I8", 16, 128], weight_scale=["F32", 16]),
        "asym_w4a8_int8": _layer(
            weight=["I8", 16, 128],
            weight_s_rel=["F8_E4M3", 16, 16],
            weight_s_channel=["F32", 16],
            weight_codebook=["F32", 16],
        ),
    }
    for marker in MARKERS.values():
        layer = tensors[marker["format"]]
        yield _model(layer | _layer(comfy_quant=marker))
        yield _model(layer | {"__metadata__": {"_quantization_metadata": {"layers": {"l": marker}}}})


def _other_layers():
    def configured(tensors, **settings):
        return _model(tensors, config={"quantization_config": settings})

    state = {"quant_type": "nf4", "blocksize": 64, "shape": [8, 32], "nested_blocksize": 2, "nested_offset": 0.25}
    nf4 = _layer(
        weight=["U8", 128, 1],
        weight__absmax=["U8", 4],
        weight__quant_map=["F32", 16],
        weight__nested_absmax=["F32", 2],
        weight__nested_quant_map=["F32", 256],
    )
    yield _model(nf4 | {"l.weight.quant_state.bitsandbytes__nf4": state})
    yield _model(_layer(weight=["I8", 8, 32], SCB=["F32", 8]))
    yield _model(_layer(weight=["F8_E4M3", 8, 32], scale_weight=["F32"]) | {"scaled_fp8": ["F8_E4M3", 2]})
    yield _model(_layer(weight___data=["I8", 8, 32], weight___scale=["F32", 8, 1]))
    yield _model(_layer(_weight_qdata=["I8", 8, 32], _weight_scale=["F32", 8, 1], _weight_zero_point=["I8", 8, 1]))
    yield _model(_layer(down_proj_blocks=["U8", 2, 8, 2, 16], down_proj_scales=["U8", 2, 8, 2]))
    yield _model(_layer(weight_packed=["U8", 8, 16], weight_scale=["F8_E4M3", 8, 2], weight_global_scale=["F32", 1]))
    yield configured(_layer(weight=["F8_E4M3", 8, 32], weight_scale_inv=["F32", 2, 2]), weight_block_size=[4, 16])
    words = _layer(qzeros=["I32", 2, 1], scales=["F16", 2, 8])
    gptq = words | _layer(qweight=["I32", 4, 8], g_idx=["I32", 32])
    yield configured(gptq, quant_method="gptq", bits=4, group_size=16, checkpoint_format="gptq")
    yield configured(words | _layer(qweight=["I32", 32, 1]), quant_method="awq", bits=4, version="gemm")
    modelopt = _layer(weight=["U8", 8, 16], weight_scale=["F8_E4M3", 8, 2], weight_scale_2=["F32"])
    yield _model(modelopt | {"__metadata__": {"quantization_config": {"quant_method": "modelopt"}}})


def _loras():
    def patch(module, **leaves):
        return {f"{module}.{leaf.replace('__', '.')}": ["F32", *shape] for leaf, shape in leaves.items()}

    config = {"peft_type": "LORA", "r": 2, "lora_alpha": 4, "use_rslora": False, "fan_in_fan_out": False}
    config |= {"alpha_pattern": {"fc": 8}, "rank_pattern": {"fc": 2}, "init_lora_weights": True}
    config |= {"base_model_name_or_path": "base", "auto_mapping": {"base_model_class": "Base"}}
    peft = patch("base_model.model.a.fc", lora_A__weight=(2, 4), lora_B__weight=(8, 2), lora_magnitude_vector=(8,))
    yield {"adapter_model.safetensors": peft, "adapter_config.json": config}
    diffusers = patch("transformer.a.fc", lora_A__weight=(2, 4), lora_B__weight=(8, 2), lora_B__bias=(8,))
    yield _model(diffusers | {"__metadata__": {"lora_adapter_metadata": {"transformer.lora_alpha": 4, "r": 2}}})
    linear, convolution = "lora_unet_a_fc", "lora_unet_a_conv"
    for tensors in (
        patch(linear, lora_down__weight=(2, 4), lora_up__weight=(8, 2), alpha=(), dora_scale=(8, 1)),
        patch(convolution, lora_down__weight=(2, 4, 1, 1), lora_mid__weight=(2, 2, 3, 3), lora_up__weight=(8, 2, 1, 1)),
        patch(linear, hada_w1_a=(8, 2), hada_w1_b=(2, 4), hada_w2_a=(8, 2), hada_w2_b=(2, 4), alpha=()),
        patch(linear, lokr_w1=(2, 2), lokr_w2_a=(4, 1), lokr_w2_b=(1, 2), alpha=()),
        patch(convolution, lokr_w1=(2, 2), lokr_t2=(1, 1, 3, 3), lokr_w2_a=(1, 4), lokr_w2_b=(1, 2)),
        patch("diffusion_model.a.fc", diff=(8, 4), diff_b=(8,)),
    ):
        yield _model(tensors)


def _shards():
    first, second = (f"model-0000{number}-of-00002.safetensors" for number in (1, 2))
    index = {"metadata": {"total_size": 16}, "weight_map": {"a.w": first, "b.w": second}}
    yield {first: {"a.w": ["F32", 2]}, second: {"b.w": ["F32", 2]}, "model.safetensors.index.json": index}
    yield {
        f"shard-0000{rank + 1}-model-00001-of-00001.safetensors": {
            "a.w": ["F32", 2, 3],
            "__metadata__": {"DCP_SHARDING_INFO": {"a.w": {"saved_offsets": [2 * rank, 0]}}, "DCP_VERSION": "1.0"},
        }
        for rank in (0, 1)
    }


def _folders():
    weights = {"a.weight": ["F32", 2, 4]}
    config = {"model_type": "t5", "torch_dtype": "float32", "tie_word_embeddings": False, "architectures": ["T5Model"]}
    yield _model(weights, config=config | {"text_config": {"dtype": "float32"}}, tokenizer={"model": {}})
    quantized = _layer(weight=["F8_E4M3", 8, 32], weight_scale=["F32"])
    yield _model(quantized, config=config | {"quantization_config": {"quant_method": "fp8"}})
    yield {
        "model_index.json": {"_class_name": "Pipeline", "unet": ["diffusers", "UNet"], "vae": [None, None]},
        "unet/config.json": {"_class_name": "UNet"},
        "unet/diffusion_pytorch_model.safetensors": weights,
    }


def _encoders():
    attention = "encoder.block.0.layer.0.SelfAttention"
    tensors = {f"{attention}.{letter}.weight": ["F32", 4, 4] for letter in "qkvo"}
    tensors |= {"shared.weight": ["F32", 8, 4], "spiece_model": ["U8", 10]}
    yield _model(tensors) | {"spiece.model": "\n\x03abc"}


def _stamps():
    for record in ({"version": 1, "digest": "ab"}, stamp.Stamp(stamp.VERSION, "ab", "cd", "ef")._asdict()):
        yield _model({"a.w": ["F32", 2], "__metadata__": {STAMP: record}})


def _other_frameworks():
    halves = np.arange(6, dtype=np.uint16)
    pieces = {"w": {"OriginShape": (2, 3), "slices": ["w@@.0", "w@@.1"]}}
    paddle = {"w@@.0": halves[:4], "w@@.1": halves[4:], "UnpackBigParamInfor@@": pieces}
    yield pickle.dumps(paddle | {"StructuredToParameterName@@": {"w": "linear_0.w_0"}}, 2)
    with mock.patch.dict(sys.modules, jax=types.ModuleType("jax")), elsewhere("jax._src.array") as move:

        @move
        def _reconstruct_array(): ...

        array = Reduced(_reconstruct_array, (*np.eye(2).__reduce__(), {"weak_type": False}))
        data = pickle.dumps({"params": {"kernel": array}}, 4)
    yield data


def _folders_of_pickles():
    """These folders stay, and a target puts its input in the place of their pickle."""
    state = {"model": {"a.w": seeded(2, 3).T, "b.w": seeded(2)}, "steps": [1, 2]}
    with warnings.catch_warnings(action="ignore"):
        dcp.save(state, checkpoint_id="distributed", no_dist=True)
    with zipfile.ZipFile(saved(state, "unzipped.pth")) as archive:
        archive.extractall()
    return {
        "distributed": [Path("distributed/.metadata").read_bytes()],
        "unzipped": [Path("unzipped/data.pkl").read_bytes()],
    }


def make_seeds():
    """Works in the current folder."""
    scenes = {
        "layers": [*_marked_layers(), *_other_layers()],
        "lora": _loras(),
        "shards": _shards(),
        "folder": _folders(),
        "tokenizer": _encoders(),
        "stamp": _stamps(),
    }
    bodies = {target: [json.dumps(scene).encode() for scene in each] for target, each in scenes.items()}
    bodies |= _folders_of_pickles()
    bodies["file"] = [*make_samples().values(), *_other_frameworks()]
    bodies["size"] = [b"6GB", b"5.5 GiB", b"4.5bpw", b"style.safetensors:-0.8e0"]
    bodies["url"] = [
        b"hf://org/name@refs%2Fpr%2F1/unet/model.safetensors",
        b"https://huggingface.co/org/name/blob/main/model.bin?download=true",
        b"http://name:word@[::1]:8000/a%20b/models.zip@model.pth?key=1#part",
    ]
    bodies["reply"] = [
        b"content-range: bytes 0-99/1000\nretry-after: 12\nx-error-code: GatedRepo",
        b"content-range: bytes 5-5/6\nretry-after: Wed, 21 Oct 2015 07:28:00 GMT\ndate: Wed, 21 Oct 2015 07:27:00 GMT",
        b'content-range: bytes 0-0/1\nratelimit: "api";r=0;t=55\nratelimit-policy: "fixed window";"api";q=500;w=300',
    ]
    return {
        f"{target} {number}": target.encode() + b"\n" + body
        for target, each in bodies.items()
        for number, body in enumerate(each)
    }
