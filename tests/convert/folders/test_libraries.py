"""Folders that transformers, diffusers and PEFT saved as pickles, and then load from what we write."""

import json
import os
import shutil
from pathlib import Path

import pytest
import torch

from tests.support import metadata_in, saved, tensors_in

TEXT = torch.arange(3, 11)[None]


def size_of(folder):
    return sum(file.stat().st_size for file in Path(folder).rglob("*") if file.is_file())


def as_bin(model, folder, name="pytorch_model.bin"):
    model.config.save_pretrained(folder)
    saved(model.state_dict(), f"{folder}/{name}")
    return model.eval()


def loaded(kind, folder, **options):
    model, info = kind.from_pretrained(folder, use_safetensors=True, output_loading_info=True, **options)
    assert not any(info.values()), info
    return model.eval()


def logits(model):
    return model(TEXT, labels=TEXT).logits


def tiny(kind, **more):
    import transformers as t

    torch.manual_seed(0)
    bert = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    model, sizes = {
        "t5": ("T5ForConditionalGeneration", {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}),
        "gpt2": ("GPT2LMHeadModel", {"n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 16}),
        "bert": ("BertForMaskedLM", bert),
        "llama": ("LlamaForCausalLM", bert),
    }[kind]
    model = getattr(t, model)
    tokens = {"vocab_size": 512, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 0}
    return model(model.config_class(**tokens, **sizes, **more))


@pytest.mark.parametrize("kind", ["t5", "gpt2", "bert"])
def test_a_tied_model_gets_the_names_that_transformers_itself_saves(cli, kind):
    model = as_bin(tiny(kind), "old")
    cli("old", "new", "--verify")
    assert torch.equal(logits(loaded(type(model), "new")), logits(model))
    assert size_of("new") <= size_of("old")
    model.save_pretrained("theirs", save_original_format=False)
    assert sorted(tensors_in("new/model.safetensors")) == sorted(tensors_in("theirs/model.safetensors"))
    cli("verify", "old", "new")


def test_a_head_that_the_config_does_not_tie_is_kept(cli):
    model = tiny("llama", tie_word_embeddings=False)
    model.lm_head.weight = model.model.embed_tokens.weight
    as_bin(model, "old")
    assert "tied weights are stored under each" in cli("old", "new").err
    assert torch.equal(logits(loaded(type(model), "new")), logits(model))


def test_a_sharded_variant_is_found_by_transformers(cli):
    model = as_bin(tiny("gpt2").half(), "old", "pytorch_model.fp16.bin")
    cli("old", "new", "--max-shard-size", "10kB")
    assert "model.safetensors.index.fp16.json" in os.listdir("new")
    assert torch.equal(logits(loaded(type(model), "new", variant="fp16", dtype=torch.float16)), logits(model))
    cli("verify", "old", "new")


def test_a_new_type_is_the_one_that_loads(cli):
    model = as_bin(tiny("gpt2", dtype="float32"), "old")
    cli("old", "--type", "bf16")
    assert loaded(type(model), "old-BF16", dtype="auto").dtype == torch.bfloat16
    cli("verify", "old", "old-BF16")
    shutil.copy("old/config.json", "old-BF16")
    assert "config.json: differs" in cli("verify", "old", "old-BF16", status=1).out


def test_an_adapter_loads_in_peft_and_is_never_sharded(cli):
    import peft

    settings = peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    model = peft.get_peft_model(tiny("llama"), settings).eval()
    model.save_pretrained("old", safe_serialization=False)
    assert "not sharded" in cli("old", "new", "--max-shard-size", "100").err
    assert sorted(os.listdir("new")) == ["README.md", "adapter_config.json", "adapter_model.safetensors"]
    assert torch.equal(logits(peft.PeftModel.from_pretrained(tiny("llama"), "new").eval()), logits(model))


def tiny_pipeline():
    import diffusers as d
    import transformers as t

    torch.manual_seed(0)
    small = {"block_out_channels": (8,), "norm_num_groups": 4, "layers_per_block": 1, "sample_size": 8}
    blocks = {"down_block_types": ("CrossAttnDownBlock2D",), "up_block_types": ("CrossAttnUpBlock2D",)}
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1}
    vocabulary = {"<|startoftext|>": 0, "<|endoftext|>": 1, "a</w>": 2}
    return d.StableDiffusionPipeline(
        vae=d.AutoencoderKL(**small),
        text_encoder=t.CLIPTextModel(t.CLIPTextConfig(vocab_size=3, bos_token_id=0, eos_token_id=1, **sizes)).eval(),
        tokenizer=t.CLIPTokenizer(vocabulary, [], model_max_length=8),
        unet=d.UNet2DConditionModel(cross_attention_dim=8, attention_head_dim=2, **small, **blocks),
        scheduler=d.DDIMScheduler(steps_offset=1, clip_sample=False),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )


@pytest.mark.parametrize("variant", [None, "ema"])
def test_a_pipeline_draws_the_same_picture(cli, variant):
    def picture(pipeline):
        seed = torch.Generator().manual_seed(0)
        return pipeline("a", height=8, width=8, num_inference_steps=2, generator=seed, output_type="pt").images

    pipeline = tiny_pipeline()
    pipeline.save_pretrained("old", safe_serialization=False, variant=variant)
    shutil.rmtree("old/text_encoder")  # transformers saves no pickles
    as_bin(pipeline.text_encoder, "old/text_encoder", ".".join(filter(None, ("pytorch_model", variant, "bin"))))
    assert not list(Path("old").rglob("*.safetensors"))
    report = json.loads(cli("old", "new", "--json", "--verify", *["--max-shard-size", "20kB"] * bool(variant)).out)
    assert report["nbytes"] == size_of("new") <= size_of("old")
    assert not list(Path("new").rglob("*.bin")) and not report["warnings"]
    assert not variant or os.path.exists("new/unet/diffusion_pytorch_model.safetensors.index.ema.json")
    again = type(pipeline).from_pretrained("new", use_safetensors=True, variant=variant)
    assert torch.equal(picture(again), picture(pipeline))
    cli("verify", "old", "new")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["openai/whisper-tiny", "google-t5/t5-small"])
def test_published_models_load_with_identical_outputs_and_are_no_larger(cli, name):
    import transformers as t

    is_speech = "whisper" in name
    kind = t.WhisperForConditionalGeneration if is_speech else t.T5ForConditionalGeneration
    reader = t.WhisperProcessor if is_speech else t.AutoTokenizer
    model = as_bin(kind.from_pretrained(name), "old")
    model.generation_config.save_pretrained("old")
    reader.from_pretrained(name).save_pretrained("old")
    cli("old", "new")
    cli("verify", "old", "new")
    given = torch.randn(1, 80, 3000, generator=torch.Generator().manual_seed(0)) if is_speech else TEXT
    assert torch.equal(loaded(kind, "new")(given, labels=TEXT).logits, model(given, labels=TEXT).logits)
    assert reader.from_pretrained("new")(text="a cat").input_ids == reader.from_pretrained(name)(text="a cat").input_ids
    assert size_of("new") <= size_of("old"), metadata_in("new/model.safetensors")
    shutil.rmtree("old")
    shutil.rmtree("new")
