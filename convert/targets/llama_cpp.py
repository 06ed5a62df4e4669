"""llama.cpp's own models, which stay loadable by it when they are requantized."""

from collections.abc import Collection

from convert.models.families import LLAMA_CPP
from convert.models.recognise import Model
from convert.targets.target import Target
from convert.targets.type_rules import Candidate, Rule
from readers.tensors.dtypes import DType
from writers.formats.format import Format
from writers.formats.gguf_file import GGUF

_UNPACKED = (
    r"ffn_gate_inp|pos(ition)?_embd|token_types|_norm\b|conv|attn_rel_b|patch_embd|altup|laurel|per_layer_model_proj"
    r"|time_mix_(first|lerp|[wavg]\d|decay_w\d)"
)


def _unchanged(candidate: Candidate) -> DType:
    return candidate.weight.source_type


_RULES = (
    Rule("llama.cpp computes with 1-D tensors as they are", lambda c: c.rank < 2, _unchanged),
    Rule("llama.cpp keeps routers, positions and convolutions unquantized", lambda c: c.matches(_UNPACKED), _unchanged),
    Rule("llama.cpp packs only weights", lambda c: not c.name.endswith("weight"), _unchanged),
)


class LlamaCpp(Target):
    """llama.cpp's needs. It renames and drops nothing, so it has no name for `--target` and stands in for `none`."""

    program = "ggml"
    refuses_long_names = True

    def is_automatic(self, model: Model, format: Format) -> bool:
        return model.family is LLAMA_CPP and format is GGUF

    def type_rules(self, wanted: DType) -> tuple[Rule, ...]:
        return () if wanted is DType.F32 else _RULES

    def name_in_mix(self, name: str, all_names: Collection[str]) -> str:
        is_also_the_head = name == "token_embd.weight" and "output.weight" not in all_names
        return "output.weight" if is_also_the_head else name
