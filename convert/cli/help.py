"""`--help`, with the options in sections. typer's own sections need rich, which is slow to load."""

from collections import defaultdict
from typing import Any

from typer.core import TyperCommand

from convert.cli.flags import REPORTING
from convert.options import OPTIONS, Section

_ARGUMENTS, _OWN = "Arguments", "Options"
_DECLARED = OPTIONS | REPORTING
_TYPERS = ("version", "help", "install_completion", "show_completion")
_FEW = 12  # options, which need no sections

_WHICH_TYPE = (
    ("f16, bf16", "Half the size of F32, for any program. bf16 if the model was trained in it."),
    ("int8_convrot", "Linear layers at half of F16, for ComfyUI with no plugin. From F32, add --other-type f16."),
    ("q8_0", "GGUF at half of F16. The closest to the original."),
    ("q4_k_m", "GGUF at a third of F16. Start here if memory is short."),
    ("q5_k_m, q6_k", "Between those two. Below q4, expect a visible loss."),
)


def _section(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return _ARGUMENTS
    if option := _DECLARED.get(parameter.name):
        return option.place.section.value
    return Section.OTHER.value if parameter.name in _TYPERS else _OWN


def _aliases(name: str) -> tuple[str, ...]:
    """`other_tools` reads these, so the parser does not know them."""
    return _DECLARED[name].aliases if name in _DECLARED else ("-o",) if name == "out_dir" else ()


class SectionedCommand(TyperCommand):
    _is_bare = False  # run with no arguments, when the examples should stay on the screen

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        self._is_bare = not args
        return super().parse_args(ctx, args)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        if self._is_bare:
            formatter.write_paragraph()
            formatter.write_text(f"`{ctx.command_path} --help` lists the options, and says which type to choose.")
            return
        parameters = self.get_params(ctx)
        if len(parameters) <= _FEW:
            super().format_options(ctx, formatter)
            return
        sections: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for parameter in parameters:
            if record := parameter.get_help_record(ctx):
                flags, text = record
                sections[_section(parameter)].append((", ".join([*_aliases(parameter.name or ""), flags]), text))
        for title in filter(sections.__contains__, (_ARGUMENTS, _OWN, *(each.value for each in Section))):
            if title == Section.TYPES.value and any(each.name == "force" for each in parameters):
                with formatter.section("Which type to choose (with none, each tensor keeps its own)"):
                    formatter.write_dl(_WHICH_TYPE)
            with formatter.section(title):
                formatter.write_dl(sections[title], col_max=24)
