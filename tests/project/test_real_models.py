import os

import numpy as np
import pytest
import torch

from tests.support import Gguf, relative_rmse, saved


@pytest.mark.slow
@pytest.mark.parametrize("legacy", [False, True], ids=["zip", "legacy"])
@pytest.mark.parametrize("name", ["openai-community/gpt2", "google/flan-t5-base"])
def test_logits_are_identical_and_gguf_reads_back(cli, name, legacy):
    from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM

    loader, text = AutoModelForSeq2SeqLM if "t5" in name else AutoModelForCausalLM, torch.arange(100, 120)[None]
    model = loader.from_pretrained(name).eval()
    model.config.save_pretrained("model")
    cli(saved(weights := model.state_dict(), legacy=legacy), "model/model.safetensors")
    assert torch.equal(loader.from_pretrained("model")(text, labels=text).logits, model(text, labels=text).logits)
    for kind in ("f16", "q8_0"):
        cli("in.pth", f"{kind}.gguf", "--type", kind)
        out = Gguf(f"{kind}.gguf")
        assert list(out.types) == list(weights) and kind.upper() in out.types.values()
        for key, x in weights.items():
            found = out.values(key)
            if out.types[key] == "Q8_0":
                assert relative_rmse(found, x) < 0.02
            else:
                assert np.array_equal(found, x.numpy().astype(found.dtype))
    for file in ("in.pth", "model/model.safetensors", "f16.gguf", "q8_0.gguf"):
        os.remove(file)
