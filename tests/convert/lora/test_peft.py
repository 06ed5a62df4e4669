"""Adapters of transformers models: the merged folder gives the live PEFT model's logits, or the refusal names why."""

import dataclasses
import json
import re
import tempfile
from pathlib import Path

import peft
import pytest
import torch
import transformers
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st
from peft.tuners.lora import config as options
from safetensors.torch import load_file, save_file

import convert
from tests.support import seeded

pytestmark = pytest.mark.filterwarnings("ignore")

SIZES = {"vocab_size": 40, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
LLAMA = {"intermediate_size": 24, "num_key_value_heads": 2}
MODELS = {
    "LlamaForCausalLM": LLAMA,
    "Gemma2ForCausalLM": LLAMA | {"head_dim": 8},
    "GPT2LMHeadModel": {"n_positions": 16},
    "GPTBigCodeForCausalLM": {"n_positions": 16},
    "GPTNeoXForCausalLM": {"intermediate_size": 24},
    "OPTForCausalLM": {"ffn_dim": 24, "word_embed_proj_dim": 16},
    "BloomForCausalLM": {},
    "OpenAIGPTLMHeadModel": {"n_positions": 16},
    "BertForMaskedLM": {"intermediate_size": 24},
    "RobertaForMaskedLM": {"intermediate_size": 24},
    "DebertaV2ForMaskedLM": {"intermediate_size": 24, "pooler_hidden_size": 16},
    "ModernBertForMaskedLM": {"intermediate_size": 24},
    "ViTModel": {"intermediate_size": 24, "image_size": 8, "patch_size": 4},
    "T5ForConditionalGeneration": {"d_ff": 24, "d_kv": 8, "num_decoder_layers": 2},
    "Qwen3MoeForCausalLM": LLAMA | {"num_experts": 2, "num_experts_per_tok": 2, "moe_intermediate_size": 8},
}
TEXT = torch.arange(2, 11)[None]


def made(name="LlamaForCausalLM", folder="base", **config):
    torch.manual_seed(0)
    kind = getattr(transformers, name)
    model = kind(kind.config_class(**SIZES | MODELS[name] | {"pad_token_id": 0} | config))
    model.save_pretrained(folder)
    return model


def trained(model, folder="adapter", tokens=None, saves_tables="auto", **fields):
    if tokens:
        model.resize_token_embeddings(tokens, mean_resizing=False)
    adapted = peft.get_peft_model(model, peft.LoraConfig(**{"r": 2, "lora_alpha": 5} | fields))
    with torch.no_grad():
        for seed, parameter in enumerate(each for each in adapted.parameters() if each.requires_grad):
            parameter += seeded(*parameter.shape, seed=seed) / 5
    adapted.save_pretrained(folder, save_embedding_layers=bool(tokens) or saves_tables)
    return adapted.eval()


def opened(kind, folder, **more):
    return kind.from_pretrained(Path(folder).resolve(), local_files_only=True, **more)


def assert_alike(adapted, folder="merged"):
    loaded, report = opened(type(adapted.get_base_model()), folder, output_loading_info=True)
    inputs = {"input_ids": TEXT} | ({"decoder_input_ids": TEXT} if loaded.config.is_encoder_decoder else {})
    inputs = {"pixel_values": seeded(1, 3, 8, 8)} if loaded.main_input_name == "pixel_values" else inputs
    assert not report["missing_keys"]
    torch.testing.assert_close(loaded.eval()(**inputs)[0], adapted(**inputs)[0], rtol=1e-3, atol=1e-4)


def merged_config():
    return json.loads(Path("merged/config.json").read_text())


# Each of LoraConfig's fields, with values other than its default. A layer is named by its role.
LAYERS = {
    "LlamaForCausalLM": {"table": "embed_tokens", "square": "o_proj", "wide": "up_proj", "norm": "norm"},
    "GPT2LMHeadModel": {"table": "wte", "square": "c_proj", "wide": "c_attn", "norm": "ln_f"},
}
ORDINARY = {
    "r": [1, 4],
    "lora_alpha": [1, 16],
    "exclude_modules": [["wide"]],
    "lora_dropout": [0.1],
    "fan_in_fan_out": [True],
    "bias": ["all", "lora_only"],
    "use_rslora": [True],
    "modules_to_save": [["table"], ["lm_head"], ["table", "lm_head"], ["norm"]],
    "init_lora_weights": [False, "gaussian", "orthogonal", "eva", "mica", "nora"],
    "rank_pattern": [{"square": 4}],
    "alpha_pattern": [{"square": 11}, {r".*\.1\..*": 3, "lm_head": 7}],
    "use_dora": [True],
    "ensure_weight_tying": [True],
    "task_type": ["CAUSAL_LM"],
}
RARE = {
    "init_lora_weights": ["pissa", "pissa_niter_2", "olora", "lora_ga"],
    "layers_to_transform": [[1]],
    "layers_pattern": [["layers", "h"]],
    "megatron_config": [{}],
    "megatron_core": ["other.core"],
    "trainable_token_indices": [[3, 4]],
    "loftq_config": [{"loftq_bits": 4}],
    "eva_config": [options.EvaConfig()],
    "corda_config": [options.CordaConfig()],
    "astra_config": [options.AstraConfig()],
    "lora_ga_config": [options.LoraGAConfig()],
    "velora_config": [options.VeloraConfig(num_groups=2)],
    "alora_invocation_tokens": [[5, 6]],
    "use_qalora": [True],
    "qalora_group_size": [4],
    "monteclora_config": [options.MontecloraConfig()],
    "layer_replication": [[(0, 2), (1, 2)]],
    "runtime_config": [options.LoraRuntimeConfig(ephemeral_gpu_offload=True)],
    "lora_bias": [True],
    "target_parameters": [["mlp.down_proj.weight"]],
    "use_bdlora": [options.BdLoraConfig(target_modules_bd_a=["proj", "attn"], nblocks=2, match_strict=False)],
    "arrow_config": [options.ArrowConfig()],
    "kasa_config": [options.KasaConfig()],
    "inference_mode": [True],
    "revision": ["v2"],
}
SET_BY_PEFT = {"peft_type", "peft_version", "auto_mapping", "base_model_name_or_path"}
# The words that a refusal must have, where the field is set. No other adapter may be refused.
REFUSALS = {
    "init_lora_weights": "pissa|olora|lora_ga",
    "trainable_token_indices": "trainable tokens",
    "lora_bias": r"no place for .*lora_B\.bias",
    **{name: name for name in ("alora_invocation_tokens", "use_qalora", "layer_replication", "target_parameters")},
    **{name: name for name in ("use_bdlora", "arrow_config", "kasa_config")},
}


def some_of(fields, most):
    choices = [(name, value) for name, values in fields.items() for value in values]
    return st.lists(st.sampled_from(choices), max_size=most, unique_by=lambda pair: pair[0]).map(dict)


def for_model(value, layers):
    if isinstance(value, dict):
        return {layers.get(key, key): each for key, each in value.items()}
    return [layers.get(each, each) for each in value] if isinstance(value, list) else value


def matches_or_is_refused(name, is_tied, fields, **saving):
    folder = Path(tempfile.mkdtemp(dir="."))
    fields = {key: for_model(value, LAYERS[name]) for key, value in fields.items()}
    model = made(name, folder / "base", tie_word_embeddings=is_tied)
    try:
        adapted = trained(model, folder / "adapter", **saving, **fields)
    except (ValueError, TypeError, RuntimeError, AttributeError):
        return False  # PEFT does not take the combination
    try:
        report = convert.convert(folder / "base", folder / "merged", lora=folder / "adapter")
    except convert.ConvertError as error:
        causes = [REFUSALS[key] for key in REFUSALS.keys() & fields]
        is_apart = not is_tied or "modules_to_save" in fields
        if saving.get("tokens") and is_apart and len(fields["target_modules"]) > 1:
            causes.append("vocabulary")  # of the table and the head, PEFT then saves only those that it adapts
        assert any(re.search(cause, str(error)) for cause in causes), error
    else:
        assert_alike(adapted, folder / "merged")
        assert not [text for text in report.warnings if "vocabulary" not in text]
    return True


ADAPTERS = {
    "name": st.sampled_from(list(LAYERS)),
    "is_tied": st.booleans(),
    "targets": st.lists(st.sampled_from(["table", "lm_head", "wide"]), unique=True),
    "ordinary": some_of(ORDINARY, 5),
    "rare": some_of(RARE, 1),
    "tokens": st.sampled_from([None, None, 44, 36]),
    "saves_tables": st.sampled_from(["auto", True, False]),
}


def any_configuration(name, is_tied, targets, ordinary, rare, tokens, saves_tables):
    fields = {"target_modules": ["square", *targets]} | ordinary | rare
    assume(matches_or_is_refused(name, is_tied, fields, tokens=tokens, saves_tables=saves_tables))


@settings(max_examples=30)
@given(st.fixed_dictionaries(ADAPTERS))
def test_any_configuration_matches_or_is_refused(adapter):
    any_configuration(**adapter)


@pytest.mark.slow
@settings(max_examples=500, phases=[Phase.generate])
@given(st.fixed_dictionaries(ADAPTERS))
def test_many_more_configurations(adapter):
    any_configuration(**adapter)


def test_every_field_of_pefts_is_drawn():
    drawn = {"target_modules", *ORDINARY, *RARE, *SET_BY_PEFT}
    assert {field.name for field in dataclasses.fields(peft.LoraConfig)} <= drawn


@pytest.mark.parametrize(("field", "value"), [(name, value) for name, values in RARE.items() for value in values])
def test_each_rare_field(field, value):
    needs = {"layers_pattern": {"layers_to_transform": [1]}, "alora_invocation_tokens": {"task_type": "CAUSAL_LM"}}
    needs |= {"init_lora_weights": {"lora_ga_config": options.LoraGAConfig()}}
    fields = {"target_modules": ["square"], field: value} | needs.get(field, {})
    assert matches_or_is_refused("LlamaForCausalLM", True, fields) or field == "arrow_config"  # which is not saved


@pytest.mark.parametrize(
    ("setting", "status", "words"),
    [
        *(({"init_lora_weights": name}, 1, f"a base that {name} had") for name in ("astra", "corda", "loftq")),
        ({"init_lora_weights": "novel"}, 1, "novel, which is not known to leave the base"),
        ({"arrow_config": {"top_k": 3}}, 1, "Arrow"),
        ({"novel_config": {"a": 1}}, 0, "warning: adapter's configuration has novel_config"),
    ],
)
def test_settings_that_need_data_or_a_later_peft(cli, setting, status, words):
    trained(made(), target_modules=["q_proj"])
    config = Path("adapter/adapter_config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | setting))
    assert words in cli("base", "merged", "--lora", "adapter", status=status).err


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("LlamaForCausalLM", {"target_modules": ["embed_tokens"]}),
        ("LlamaForCausalLM", {"target_modules": ["lm_head"], "use_dora": True}),
        ("Gemma2ForCausalLM", {"target_modules": ["embed_tokens"]}),
        ("OPTForCausalLM", {"target_modules": ["q_proj"], "modules_to_save": ["embed_tokens"]}),
        ("BloomForCausalLM", {"target_modules": ["word_embeddings"]}),
        ("GPT2LMHeadModel", {"target_modules": ["c_proj", "lm_head"]}),
        ("GPTBigCodeForCausalLM", {"target_modules": ["c_proj", "wte"], "fan_in_fan_out": True}),
    ],
)
def test_a_table_or_head_that_was_trained_alone_is_untied(cli, name, fields):
    adapted = trained(made(name, tie_word_embeddings=True), **fields)
    assert "warning" not in cli("base", "merged", "--lora", "adapter", "--verify").err
    assert_alike(adapted)
    assert merged_config()["tie_word_embeddings"] is False
    assert "warning" not in cli("verify", "base", "merged", "--lora", "adapter").err


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("LlamaForCausalLM", {"target_modules": ["q_proj"], "tokens": 44}),
        ("LlamaForCausalLM", {"target_modules": ["embed_tokens"], "ensure_weight_tying": True}),
        ("T5ForConditionalGeneration", {"target_modules": ["q"], "tokens": 44}),
        ("ModernBertForMaskedLM", {"target_modules": ["Wqkv"], "tokens": 44}),
    ],
)
def test_what_was_trained_together_stays_tied(cli, name, fields):
    adapted = trained(made(name, tie_word_embeddings=True), **fields)
    assert ("use the tokenizer" in cli("base", "merged", "--lora", "adapter").err) == ("tokens" in fields)
    assert_alike(adapted)
    assert merged_config()["tie_word_embeddings"] and "lm_head.weight" not in load_file("merged/model.safetensors")


def test_a_pickle_with_both_names_and_a_file_without_a_config(cli):
    model = made(tie_word_embeddings=True)
    torch.save(model.state_dict(), "base/pytorch_model.bin")
    Path("base/model.safetensors").rename("alone.safetensors")
    adapted = trained(model, target_modules=["embed_tokens"])
    cli("base", "merged", "--lora", "adapter")
    assert_alike(adapted)
    assert "set tie_word_embeddings to false" in cli("alone.safetensors", "out.sft", "--lora", "adapter").err
    torch.testing.assert_close(load_file("out.sft"), load_file("merged/model.safetensors"))


def test_a_model_that_was_saved_without_its_head_gets_the_level_for_one(cli):
    model = made("GPT2LMHeadModel")
    model.transformer.save_pretrained("base")
    adapted = trained(model, target_modules=["c_proj", "wte"])
    cli("base", "merged", "--lora", "adapter", "--verify")
    assert load_file("merged/model.safetensors").keys() == made("GPT2LMHeadModel", "other").state_dict().keys()
    assert_alike(adapted)


def test_a_second_adapter_finds_what_the_first_untied_and_strength_0_changes_nothing(cli):
    trained(made(tie_word_embeddings=True), "first", target_modules=["lm_head"], saves_tables=False)
    cli("base", "between", "--lora", "first")
    second = opened(transformers.LlamaForCausalLM, "between")
    adapted = trained(second, target_modules=["embed_tokens"], saves_tables=False)
    cli("base", "merged", "--lora", "first", "--lora", "adapter")
    assert_alike(adapted)
    cli("base", "same", "--lora", "first:0")
    assert Path("same/config.json").read_bytes() == Path("base/config.json").read_bytes()


def test_a_head_that_transformers_renames(cli):
    adapted = trained(made("GPTNeoXForCausalLM"), target_modules=["dense", "lm_head", "embed_out"])
    cli("base", "merged", "--lora", "adapter")
    assert_alike(adapted)


@pytest.mark.parametrize(
    ("name", "kind", "task", "target"),
    [
        ("LlamaForCausalLM", "LlamaForSequenceClassification", "SEQ_CLS", "embed_tokens"),
        ("RobertaForMaskedLM", "RobertaForSequenceClassification", "SEQ_CLS", "query"),
        ("BertForMaskedLM", "BertForTokenClassification", "TOKEN_CLS", "word_embeddings"),
    ],
)
def test_a_classifier_brings_its_head(cli, name, kind, task, target):
    made(name, tie_word_embeddings=True)
    model = opened(getattr(transformers, kind), "base", num_labels=3)
    adapted = trained(model, target_modules=[target], task_type=task)
    cli("base", "merged", "--lora", "adapter", "--verify")
    assert_alike(adapted)
    assert merged_config()["architectures"] == [kind]
    assert "warning" not in cli("verify", "base", "merged", "--lora", "adapter").err
    model = opened(getattr(transformers, kind), "merged", num_labels=5, ignore_mismatched_sizes=True)
    adapted = trained(model, target_modules=[target], task_type=task)
    cli("merged", "again", "--lora", "adapter")
    assert_alike(adapted, "again")


@pytest.mark.parametrize(
    ("name", "fields", "words"),
    [
        ("T5ForConditionalGeneration", {"target_modules": ["q", "lm_head"]}, "no way is known to untie"),
        ("T5ForConditionalGeneration", {"target_modules": ["q", "shared"]}, "no way is known to untie"),
        ("BertForMaskedLM", {"target_modules": ["word_embeddings"]}, "no way is known to untie"),
        ("OpenAIGPTLMHeadModel", {"target_modules": ["tokens_embed"]}, "no way is known to untie"),
        ("Qwen3MoeForCausalLM", {"target_modules": [], "target_parameters": ["experts.down_proj"]}, "fused experts"),
    ],
)
def test_what_no_merge_can_give(refused, name, fields, words):
    trained(made(name), **fields)
    assert words in refused("base", "--lora", "adapter", out="merged")


@pytest.mark.parametrize("family", ["Bert", "DebertaV2"])
def test_a_classifier_needs_the_pooler_that_it_was_trained_on(cli, refused, family):
    made(f"{family}ForMaskedLM")
    kind = getattr(transformers, f"{family}ForSequenceClassification")
    (model := opened(kind, "base")).save_pretrained("untrained")
    adapted = trained(model, task_type="SEQ_CLS")
    assert "pooler" in refused("base", "--lora", "adapter", out="merged")
    cli("untrained", "merged", "--lora", "adapter")
    assert_alike(adapted)
    adapted = trained(opened(kind, "base"), task_type="SEQ_CLS", modules_to_save=["pooler"])
    cli("base", "whole", "--lora", "adapter")
    assert_alike(adapted, "whole")


def test_a_vits_layers_that_transformers_renames(cli):
    made("ViTModel")
    model = opened(transformers.ViTForImageClassification, "base", num_labels=3)
    adapted = trained(model, target_modules="all-linear", modules_to_save=["classifier"])
    cli("base", "merged", "--lora", "adapter")
    assert_alike(adapted)
    assert {name.partition(".")[0] for name in load_file("merged/model.safetensors")} == {"vit", "classifier"}


def test_an_adapter_that_was_trained_without_the_head(cli):
    made()
    model = opened(transformers.LlamaModel, "base")
    adapted = trained(model, target_modules=["q_proj", "embed_tokens"], task_type="FEATURE_EXTRACTION")
    cli("base", "merged", "--lora", "adapter")
    assert_alike(adapted)


def test_an_adapter_that_finds_no_place_at_all_is_sent_to_peft(refused):
    made("GPT2LMHeadModel", "other")
    trained(made(), target_modules=["q_proj"])
    assert "If this is its base, merge it with PEFT" in refused("other", "--lora", "adapter", out="merged")


def test_a_vocabulary_that_was_not_saved(refused):
    (model := made()).resize_token_embeddings(44, mean_resizing=False)
    trained(model, target_modules=["embed_tokens"], saves_tables=False)
    assert "a vocabulary of 44 tokens where the model has 40" in refused("base", "--lora", "adapter", out="merged")


def test_a_vision_towers_layers_are_not_taken_for_the_language_models(cli):
    vision = SIZES | {"intermediate_size": 8, "image_size": 8, "patch_size": 4}
    text = SIZES | MODELS["Gemma2ForCausalLM"]
    config = transformers.Gemma3Config(text_config=text, vision_config=vision, mm_tokens_per_image=4)
    (model := transformers.Gemma3ForConditionalGeneration(config)).save_pretrained("base")
    adapted = trained(model, target_modules=".*vision.*q_proj")
    cli("base", "merged", "--lora", "adapter")
    torch.testing.assert_close(opened(type(model), "merged").state_dict(), adapted.merge_and_unload().state_dict())


def test_a_decoders_layers_are_not_taken_for_the_encoders(refused):
    model = made("T5ForConditionalGeneration")
    save_file({name: x.clone() for name, x in model.state_dict().items() if "encoder" in name}, "encoder.sft")
    trained(model, target_modules=r".*(encoder.*\.0|decoder.*\.1)\.layer\.0\.SelfAttention\.q")
    assert re.search(
        "no place for 2 trained tensors: .*decoder.*merge_and_unload", refused("encoder.sft", "--lora", "adapter")
    )
