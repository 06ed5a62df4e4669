"""Real models with short inputs, and how far their output moves when their weights change."""

import functools
from pathlib import Path

import torch
import transformers
from matplotlib import cbook
from PIL import Image
from safetensors.torch import save_file

import convert
from benchmarks.models import GPT2, SMOL

TEXTS, TOKENS = 8, 64
# Each model's class, by whether it informed the table of sensitivities.
INFORMING = {
    "google/flan-t5-base": "T5EncoderModel",
    SMOL: "AutoModelForCausalLM",
    GPT2: "AutoModelForCausalLM",
    "google-bert/bert-base-uncased": "AutoModel",
}
HELD_OUT = {
    "FacebookAI/roberta-base": "AutoModel",
    "google/vit-base-patch16-224": "AutoModel",
}
# distilgpt2 was not measured for the table, but showed the need for its rule on large heads.
EVERY_MODEL = INFORMING | {"distilbert/distilgpt2": "AutoModelForCausalLM"} | HELD_OUT


def _load(name: str) -> transformers.PreTrainedModel:
    torch.manual_seed(0)
    cls = getattr(transformers, EVERY_MODEL[name])
    return cls.from_pretrained(name, dtype=torch.float32).eval()


def _own_tokens(model: transformers.PreTrainedModel) -> torch.Tensor:
    torch.manual_seed(0)
    start = torch.full((TEXTS, 1), model.config.bos_token_id)
    lengths = {"min_new_tokens": TOKENS - 1, "max_new_tokens": TOKENS - 1, "pad_token_id": 0}
    return model.generate(start, attention_mask=torch.ones_like(start), do_sample=True, **lengths)


@functools.cache
def _prose() -> list[str]:
    return transformers.AutoTokenizer.from_pretrained(GPT2).batch_decode(_own_tokens(_load(GPT2))[:, 1:])


def _pictures(size: int) -> torch.Tensor:
    photograph = Image.open(cbook.get_sample_data("grace_hopper.jpg"))
    crops = [photograph.crop(box).resize((size, size)) for box in (None, (100, 50, 400, 350), (0, 300, 300, 600))]
    pixels = [torch.frombuffer(bytearray(crop.tobytes()), dtype=torch.uint8).view(size, size, 3) for crop in crops]
    return torch.stack(pixels).permute(0, 3, 1, 2) / 127.5 - 1


class Subject:
    """A language model reads text that it wrote itself, a text encoder reads gpt2's, and ViT sees a photograph."""

    def __init__(self, name: str) -> None:
        self.name = name.split("/")[1]
        self.model = _load(name)
        self.predicts = self.model.can_generate()
        if self.predicts:
            self.inputs = {"input_ids": _own_tokens(self.model)}
        elif self.model.main_input_name == "pixel_values":
            self.inputs = {"pixel_values": _pictures(self.model.config.image_size)}
        else:
            tokenizer = transformers.AutoTokenizer.from_pretrained(name)
            self.inputs = tokenizer(_prose(), truncation=True, padding=True, max_length=TOKENS, return_tensors="pt")
        self.weights = dict(self.model.named_parameters())
        with torch.no_grad():
            self.expected = self.output()

    def output(self) -> torch.Tensor:
        """A row for each token: log-probabilities, or the last hidden state."""
        result = self.model(**self.inputs)
        rows = (result.logits.log_softmax(-1) if self.predicts else result.last_hidden_state).flatten(0, 1)
        return rows[self.inputs["attention_mask"].flatten().bool()] if "attention_mask" in self.inputs else rows

    def save(self, path: Path) -> Path:
        save_file({name: weight.detach().contiguous() for name, weight in self.weights.items()}, path)
        return path

    @torch.no_grad()
    def error_of(self, report: convert.Report) -> float:
        """With the weights of a conversion's output: KL divergence in nats a token, or relative squared error."""
        source_names = {tensor.name: tensor.source_name for tensor in report.tensors}
        with convert.open(report.files[0]) as output:
            for tensor in output.tensors:
                self.weights[source_names[tensor.name]].copy_(torch.from_numpy(tensor.numpy().astype("float32")))
        if self.predicts:
            return float(
                torch.nn.functional.kl_div(self.output(), self.expected, reduction="batchmean", log_target=True)
            )
        return float((self.output() - self.expected).square().sum() / self.expected.square().sum())
