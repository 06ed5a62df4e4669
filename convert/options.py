"""Every option, declared once. The command line, the API's keywords and the batch stamp all follow from this."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import KW_ONLY, dataclass, field, fields
from enum import Flag, auto
from pathlib import Path
from typing import Annotated, Any, Self, get_args

from convert import option_values as values
from convert.models import tied_names
from convert.models.parts import DIFFUSION, JOINABLE, PARTS
from convert.option_values import LoraFile, Renaming, TypeRule
from convert.precision.fit.budget import Budget, parse_budget
from convert.precision.mixes import REQUESTS, TypeRequest
from convert.targets.known import AUTO, TARGETS
from readers.blobs.remote.links import concealed
from readers.errors import UsageError
from readers.schemes.scheme import Dialect
from writers.formats.format import Format
from writers.formats.known import FORMATS, format_for


class Group(Flag):
    """A command takes whole groups of options."""

    SUBTREE = auto()
    CONTENT = auto()
    WRITING = auto()
    RUNNING = auto()
    READING = auto()


@dataclass(frozen=True)
class Option:
    """The flag is the field's name, with dashes. One that takes no `value` is a switch."""

    group: Group
    help: str
    value: str | None = None  # what help calls it
    parse: Callable[[Any], Any] = lambda typed: typed
    _: KW_ONLY
    flags: tuple[str, ...] = ()  # all its spellings, if not just that one
    typed_as: Any = str  # on the command line; a list makes it repeatable
    choices: Collection[str] = ()  # for completion
    is_input: bool = False  # a file that is read
    changes_output: bool = True  # so one that is forgotten makes a batch convert again, and never skip wrongly

    def with_paths(self, value: Any, change: Callable[[str], Any]) -> Any:
        """An input's parsed value, with each path in it changed."""
        if isinstance(value, tuple):
            return tuple(each._replace(path=change(each.path)) for each in value)
        return change(value)


def _repeatable(group: Group, help: str, value: str, parse: Callable[[Any], Any] = values.strings) -> Option:
    return Option(group, f"{help} Repeatable.", value, parse, typed_as=list[str])


def _input(help: str, flags: tuple[str, ...] = ()) -> Option:
    return Option(Group.CONTENT, help, "FILE", concealed, flags=flags, is_input=True)


def _part(typed: str) -> str:
    return DIFFUSION if typed.lower() in ("unet", "transformer", "dit") else values.one_of("--only", PARTS)(typed)


def _component(part: str) -> Option:
    return _input(f"Join this {part} into the output.", flags=(f"--{part}",))


FOLDER = "folder"
_TO_NAMES = (*(format.name.lower() for format in FORMATS), FOLDER)
_TARGET_NAMES = (AUTO, *TARGETS)


@dataclass(frozen=True)
class Options:
    """What was asked for, parsed and checked before any file is opened."""

    key: Annotated[str | None, Option(Group.SUBTREE, "Take this dotted subtree.", "PATH")] = None
    all: Annotated[
        bool, Option(Group.SUBTREE, "Take every tensor; a conversion keeps the nesting and plain values too.")
    ] = False
    ema: Annotated[bool, Option(Group.SUBTREE, "Take the EMA weights.")] = False

    include: Annotated[tuple[str, ...], _repeatable(Group.CONTENT, "Take only names that match.", "GLOB")] = ()
    exclude: Annotated[tuple[str, ...], _repeatable(Group.CONTENT, "Leave out names that match.", "GLOB")] = ()
    strip_prefix: Annotated[
        tuple[str, ...], _repeatable(Group.CONTENT, "Remove this from the start of names.", "PREFIX")
    ] = ()
    rename: Annotated[
        tuple[Renaming, ...], _repeatable(Group.CONTENT, "Then replace within names.", "REGEX=TEXT", values.renamings)
    ] = ()
    add_prefix: Annotated[str | None, Option(Group.CONTENT, "Then put this before names.", "PREFIX")] = None
    tied: Annotated[
        tied_names.Tied | None,
        Option(
            Group.CONTENT,
            "Store tied weights under one name, or under all. Default: all, and once in a model folder.",
            "once|all",
            values.one_of("--tied", tied_names.TYPED),
            choices=tied_names.TYPED,
        ),
    ] = None
    type: Annotated[
        TypeRequest | None,
        Option(
            Group.CONTENT,
            f"Store floating-point tensors as: {', '.join(REQUESTS)}. Default: keep.",
            "TYPE",
            values.type_request,
            flags=("--type", "--dtype"),
            choices=REQUESTS,
        ),
    ] = None
    fit: Annotated[
        Budget | None,
        Option(
            Group.CONTENT, "Choose the best types for a file of at most 6GB, 5.5GiB or 4.5bpw.", "SIZE", parse_budget
        ),
    ] = None
    like: Annotated[str | None, _input("Give each weight the type that it has in this file.")] = None
    tensor_type_rules: Annotated[
        tuple[TypeRule, ...],
        _repeatable(
            Group.CONTENT, "Types by name; the first match wins over --type.", "REGEX=TYPE,...", values.type_rules
        ),
    ] = ()
    target: Annotated[
        str,
        Option(
            Group.CONTENT,
            "Whose rules to apply: auto, sd.cpp, comfyui or none. "
            "For a known model going to GGUF, auto writes the file that both load; "
            "with the type of a quantized layer, it is comfyui.",
            "TARGET",
            values.one_of("--target", _TARGET_NAMES),
            choices=_TARGET_NAMES,
        ),
    ] = AUTO
    vae: Annotated[str | None, _component("vae")] = None
    clip_l: Annotated[str | None, _component("clip_l")] = None
    clip_g: Annotated[str | None, _component("clip_g")] = None
    t5xxl: Annotated[str | None, _component("t5xxl")] = None
    llm: Annotated[str | None, _component("llm")] = None
    lora: Annotated[
        tuple[LoraFile, ...],
        Option(
            Group.CONTENT,
            "Merge this LoRA in, or a PEFT folder. Repeatable.",
            "FILE[:STRENGTH]",
            values.lora_files,
            typed_as=list[str],
            is_input=True,
        ),
    ] = ()
    only: Annotated[
        str | None,
        Option(
            Group.CONTENT,
            f"Extract one component: {', '.join(PARTS)}.",
            "PART",
            _part,
            choices=PARTS,
        ),
    ] = None
    imatrix: Annotated[str | None, _input("An importance matrix for the quantizers (.dat or GGUF).")] = None
    imatrix_prefix: Annotated[
        str | None, Option(Group.CONTENT, "Whose entries to take, where the matrix holds several models'.", "PREFIX")
    ] = None
    tokenizer: Annotated[
        str | None, _input("Store this tokenizer in a UMT5, Gemma or Mistral encoder, where ComfyUI looks for it.")
    ] = None

    to: Annotated[
        str | None,
        Option(
            Group.WRITING,
            "The format, where no suffix gives it: safetensors, gguf, or folder for a Hugging Face model folder.",
            "FORMAT",
            values.one_of("--to", _TO_NAMES),
            choices=_TO_NAMES,
            changes_output=False,
        ),
    ] = None
    metadata: Annotated[
        Mapping[str, str], _repeatable(Group.WRITING, "Add a metadata entry.", "KEY=VALUE", values.metadata)
    ] = field(default_factory=dict)
    remove_metadata: Annotated[
        tuple[str, ...], _repeatable(Group.CONTENT, "Leave out the input's metadata keys that match.", "GLOB")
    ] = ()
    max_shard_size: Annotated[
        int | None,
        Option(Group.WRITING, "Write safetensors shards of at most this size, and an index.", "5GB", values.shard_size),
    ] = None
    dry_run: Annotated[
        bool, Option(Group.WRITING, "Show the plan and the output's size; write nothing.", changes_output=False)
    ] = False
    verify: Annotated[
        bool, Option(Group.WRITING, "Compare the output with the input before it takes its name.", changes_output=False)
    ] = False
    force: Annotated[bool, Option(Group.WRITING, "Replace an existing output.", changes_output=False)] = False

    threads: Annotated[
        int | None,
        Option(
            Group.RUNNING,
            "Worker threads. Default: one for each core, up to 8.",
            "N",
            values.thread_count,
            typed_as=int,
            changes_output=False,
        ),
    ] = None
    dialect: Annotated[
        Dialect | None,
        Option(
            Group.READING,
            f"Whose quantized layers IN has, where it does not tell: {', '.join(Dialect)}.",
            "NAME",
            values.one_of("--dialect", tuple(Dialect)),
            choices=tuple(map(str, Dialect)),
        ),
    ] = None
    ignore_checksums: Annotated[bool, Option(Group.READING, "Go on after a bad checksum, with a warning.")] = False

    @classmethod
    def parse(cls, typed: Mapping[str, Any]) -> Self:
        """From the keywords of the API or the command line. Other keys are ignored."""
        present = {name: typed[name] for name in OPTIONS if typed.get(name) is not None}
        options = cls(**{name: OPTIONS[name].parse(value) for name, value in present.items()})
        if options.all and options.ema:
            raise UsageError("--all takes everything and --ema takes one set of weights; give one of them")
        if options.imatrix_prefix is not None and not options.imatrix:
            raise UsageError("--imatrix-prefix picks entries of an importance matrix; give that with --imatrix")
        if options.all and options.tied is tied_names.Tied.ONCE:
            raise UsageError("--all keeps every name and --tied once leaves some out; give one of them")
        if options.fit and (options.type or options.like):
            raise UsageError("--fit chooses the types itself; leave out --type and --like, or use --tensor-type-rules")
        return options

    @property
    def joined(self) -> dict[str, str]:
        """The path of each component that is to be joined."""
        return {part: path for part in JOINABLE if (path := getattr(self, part))}

    @property
    def type_requests(self) -> list[TypeRequest]:
        return [*([self.type] if self.type else []), *(rule.request for rule in self.tensor_type_rules)]

    def format_for(self, destination: Path) -> Format:
        """The format that OUT's suffix picks, if it can do what was asked."""
        format = format_for(destination)
        for request in self.type_requests:
            if not request.encoding.is_held_by(format):
                suffix = next(other.suffixes[0] for other in FORMATS if request.encoding.is_held_by(other))
                raise UsageError(f"{format.name} has no type {request.name}; write a {suffix} file, or choose another")
        if self.max_shard_size and not format.can_shard:
            names = " or ".join(other.name for other in FORMATS if other.can_shard)
            raise UsageError(f"--max-shard-size is for {names} output only")
        return format


OPTIONS: dict[str, Option] = {each.name: get_args(each.type)[1] for each in fields(Options)}
