"""`--help`, with the options in sections. typer's own sections need rich, which is slow to load."""

from collections import defaultdict
from typing import Any

from typer.core import TyperCommand

from convert.options import OPTIONS, Group

_TYPES, _TENSORS, _NAMES = "Types", "Which tensors", "Names"
_DIFFUSION, _OUTPUT, _OTHER = "Diffusion models", "Output", "Other options"
_ARGUMENTS, _OWN = "Arguments", "Options"
_ORDER = (_ARGUMENTS, _OWN, _TYPES, _OUTPUT, _TENSORS, _NAMES, _DIFFUSION, _OTHER)

_BY_GROUP = {Group.SUBTREE: _TENSORS, Group.CONTENT: _DIFFUSION, Group.WRITING: _OUTPUT}
_BY_NAME = {
    **dict.fromkeys(("type", "tensor_type_rules", "fit", "like", "imatrix", "imatrix_prefix"), _TYPES),
    **dict.fromkeys(("include", "exclude", "tied"), _TENSORS),
    **dict.fromkeys(("strip_prefix", "rename", "add_prefix"), _NAMES),
    "remove_metadata": _OUTPUT,
    **dict.fromkeys(("json", "quiet", "version", "help", "install_completion", "show_completion"), _OTHER),
}
_FEW = 12  # options, which need no sections

# `habits` reads these, so the parser does not know them.
_OTHER_SPELLINGS = {"type": "-t, ", "force": "-f, --overwrite, ", "out_dir": "-o, "}

_WHICH_TYPE = (
    ("f16, bf16", "Half the size of F32, for any program. bf16 if the model was trained in it."),
    ("int8_convrot", "Half of F16, in safetensors that ComfyUI loads with no plugin."),
    ("q8_0", "GGUF at half of F16. The closest to the original."),
    ("q4_k_m", "GGUF at a third of F16. Start here if memory is short."),
    ("q5_k_m, q6_k", "Between those two. Below q4, expect a visible loss."),
)


def _section(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return _ARGUMENTS
    if parameter.name in _BY_NAME:
        return _BY_NAME[parameter.name]
    return _BY_GROUP.get(OPTIONS[parameter.name].group, _OTHER) if parameter.name in OPTIONS else _OWN


class SectionedCommand(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        parameters = self.get_params(ctx)
        if len(parameters) <= _FEW:
            super().format_options(ctx, formatter)
            return
        sections: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for parameter in parameters:
            if record := parameter.get_help_record(ctx):
                flags, text = record
                sections[_section(parameter)].append((_OTHER_SPELLINGS.get(parameter.name or "", "") + flags, text))
        for title in filter(sections.__contains__, _ORDER):
            if title == _TYPES and _OUTPUT in sections and any(each.name == "force" for each in parameters):
                with formatter.section("Which type to choose (with none, each tensor keeps its own)"):
                    formatter.write_dl(_WHICH_TYPE)
            with formatter.section(title):
                formatter.write_dl(sections[title], col_max=24)
