"""Every option, declared once. The command line, the API's keywords and the batch stamp all follow from this."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import KW_ONLY, dataclass, field, fields
from enum import Enum, Flag, auto
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self, get_args

from convert import option_values as values
from convert.mixes import REQUESTS, TypeRequest
from convert.models import tied_names
from convert.models.parts import DIFFUSION, JOINABLE, PARTS
from convert.option_values import Budget, Capability, LoraFile, Renaming, TypeRule, parse_budget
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


class Section(Enum):
    """Of `--help`, in its order."""

    TYPES = "Types"
    OUTPUT = "Output"
    TENSORS = "Which tensors"
    NAMES = "Names"
    DIFFUSION = "Diffusion models"
    OTHER = "Other options"


class Place(NamedTuple):
    group: Group
    section: Section


_SUBTREE = Place(Group.SUBTREE, Section.TENSORS)
_TENSORS = Place(Group.CONTENT, Section.TENSORS)
_NAMES = Place(Group.CONTENT, Section.NAMES)
_TYPES = Place(Group.CONTENT, Section.TYPES)
_DIFFUSION = Place(Group.CONTENT, Section.DIFFUSION)
_WRITING = Place(Group.WRITING, Section.OUTPUT)
_READING = Place(Group.READING, Section.OTHER)
RUNNING = Place(Group.RUNNING, Section.OTHER)


@dataclass(frozen=True)
class Option:
    """One flag and keyword. The flag is the field's name, with dashes. One that takes no `value` is a switch."""

    place: Place
    help: str
    value: str | None = None  # what help calls it
    parse: Callable[[Any], Any] = lambda typed: typed
    _: KW_ONLY
    flags: tuple[str, ...] = ()  # the spellings that the parser knows, if not just that one
    aliases: tuple[str, ...] = ()  # those of other tools, which are rewritten first
    typed_as: Any = str  # on the command line; a list makes it repeatable
    accepts: str = "str"  # the keyword's type, in the names of `option_values`
    choices: Collection[str] = ()  # for completion
    is_input: bool = False  # a file that is read
    changes_output: bool = True  # so one that is forgotten makes a batch convert again, and never skip wrongly

    @property
    def group(self) -> Group:
        return self.place.group

    def with_paths(self, value: Any, change: Callable[[str], Any]) -> Any:
        """An input's parsed value, with each path in it changed."""
        if isinstance(value, tuple):
            return tuple(each._replace(path=change(each.path)) for each in value)
        return change(value)


def _repeatable(
    place: Place, help: str, value: str, parse: Callable[[Any], Any] = values.strings, **more: Any
) -> Option:
    more = {"accepts": "Strings" if parse is values.strings else "Pairs"} | more
    return Option(place, f"{help} Repeatable.", value, parse, typed_as=list[str], **more)


def _input(place: Place, help: str, **more: Any) -> Option:
    return Option(place, help, "FILE", concealed, accepts="PathLike", is_input=True, **more)


def _component(part: str, *aliases: str) -> Option:
    return _input(_DIFFUSION, f"Join this {part} into the output.", flags=(f"--{part}",), aliases=aliases)


def one_of(place: Place, help: str, value: str, flag: str, choices: Collection[str], **more: Any) -> Option:
    return Option(place, help, value, values.one_of(flag, choices), choices=tuple(map(str, choices)), **more)


def _part(typed: str) -> str:
    return DIFFUSION if typed.lower() in ("unet", "transformer", "dit") else values.one_of("--only", PARTS)(typed)


FOLDER, AUTO, NEAREST = "folder", "auto", "nearest"
TARGET_NAMES = (AUTO, "sd.cpp", "comfyui", "none")
_TO_NAMES = (*(format.name.lower() for format in FORMATS), FOLDER)

_TIED = "Store tied weights under one name, or under all. Default: all, and once in a model folder."
_TYPE = f"Store floating-point tensors as: {', '.join(REQUESTS)}. Default: keep."
_OTHER_TYPE = f"For the tensors that a quantized --type leaves alone: {', '.join(values.OTHER_TYPES)}."
_FIT = "Choose the best types for a file of at most 6GB, 5.5GiB or 4.5bpw."
_ROUNDING = "auto rounds the weights whose inputs are known so that their errors cancel; nearest rounds all plainly."
_VRAM = "Choose the best file to run on a card with this much memory, such as 8GB; auto finds the card."
_CAPABILITY = "An NVIDIA card's, for --vram, so that it may get a type that it runs natively; or auto."
_COMFYUI = "Write into the right models folder of this ComfyUI, and say what it still lacks."
_RULES = "Types by name; the first match wins over --type."
_TARGET = (
    "Whose rules to apply: auto, sd.cpp, comfyui or none. For a known model going to GGUF, auto writes the file that "
    "both load; with the type of a quantized layer, it is comfyui."
)
_LORA = "Merge this LoRA in, or a PEFT folder."
_TOKENIZER = "Store this tokenizer in a UMT5, Gemma or Mistral encoder, where ComfyUI looks for it."
_TO = "The format, where no suffix gives it: safetensors, gguf, or folder for a Hugging Face model folder."
_SHARDS = "Write safetensors shards of at most this size, and an index."
_THREADS = "Worker threads. Default: one for each core, up to 8."
_DIALECT = f"Whose quantized layers IN has, where it does not tell: {', '.join(Dialect)}."


@dataclass(frozen=True)
class Options:
    """What was asked for, parsed and checked before any file is opened."""

    key: Annotated[str | None, Option(_SUBTREE, "Take this dotted subtree.", "PATH")] = None
    all: Annotated[
        bool, Option(_SUBTREE, "Take every tensor; a conversion keeps the nesting and plain values too.")
    ] = False
    ema: Annotated[bool, Option(_SUBTREE, "Take the EMA weights.")] = False

    include: Annotated[tuple[str, ...], _repeatable(_TENSORS, "Take only names that match.", "GLOB")] = ()
    exclude: Annotated[tuple[str, ...], _repeatable(_TENSORS, "Leave out names that match.", "GLOB")] = ()
    drop_ema: Annotated[bool, Option(_TENSORS, "Leave out EMA copies of weights that are there too.")] = False
    strip_prefix: Annotated[tuple[str, ...], _repeatable(_NAMES, "Remove this from the start of names.", "PREFIX")] = ()
    rename: Annotated[
        tuple[Renaming, ...], _repeatable(_NAMES, "Then replace within names.", "REGEX=TEXT", values.renamings)
    ] = ()
    add_prefix: Annotated[str | None, Option(_NAMES, "Then put this before names.", "PREFIX")] = None
    tied: Annotated[tied_names.Tied | None, one_of(_TENSORS, _TIED, "once|all", "--tied", tied_names.TYPED)] = None

    type: Annotated[
        TypeRequest | None,
        Option(
            _TYPES,
            _TYPE,
            "TYPE",
            values.type_request,
            flags=("--type", "--dtype"),
            aliases=("-t",),
            accepts="Type",
            choices=REQUESTS,
        ),
    ] = None
    other_type: Annotated[
        TypeRequest | None,
        Option(_TYPES, _OTHER_TYPE, "TYPE", values.other_type, accepts="Type", choices=values.OTHER_TYPES),
    ] = None
    no_widen: Annotated[bool, Option(_TYPES, "A tensor that is narrower than --type keeps its type.")] = False
    fit: Annotated[Budget | None, Option(_TYPES, _FIT, "SIZE", parse_budget, accepts="str | float")] = None
    vram: Annotated[int | str | None, Option(_TYPES, _VRAM, "SIZE", values.card_bytes, accepts="str | float")] = None
    compute_capability: Annotated[
        Capability | str | None, Option(_TYPES, _CAPABILITY, "X.Y", values.capability, accepts="str | float")
    ] = None
    like: Annotated[str | None, _input(_TYPES, "Give each weight the type that it has in this file.")] = None
    tensor_type_rules: Annotated[
        tuple[TypeRule, ...],
        _repeatable(_TYPES, _RULES, "REGEX=TYPE,...", values.type_rules, aliases=("--tensor-type",)),
    ] = ()
    rounding: Annotated[str, one_of(_TYPES, _ROUNDING, "auto|nearest", "--rounding", (AUTO, NEAREST))] = AUTO
    target: Annotated[str, one_of(_DIFFUSION, _TARGET, "TARGET", "--target", TARGET_NAMES)] = AUTO
    comfyui: Annotated[str | None, Option(_DIFFUSION, _COMFYUI, "DIR", concealed, accepts="PathLike")] = None
    vae: Annotated[str | None, _component("vae")] = None
    clip_l: Annotated[str | None, _component("clip_l", "--clip-l")] = None
    clip_g: Annotated[str | None, _component("clip_g", "--clip-g")] = None
    t5xxl: Annotated[str | None, _component("t5xxl")] = None
    llm: Annotated[str | None, _component("llm", "--qwen2vl")] = None
    lora: Annotated[
        tuple[LoraFile, ...],
        _repeatable(_DIFFUSION, _LORA, "FILE[:STRENGTH]", values.lora_files, accepts="Loras", is_input=True),
    ] = ()
    only: Annotated[
        str | None, Option(_DIFFUSION, f"Extract one component: {', '.join(PARTS)}.", "PART", _part, choices=PARTS)
    ] = None
    imatrix: Annotated[
        str | None, _input(_TYPES, "An importance matrix for the quantizers (.dat or GGUF).", aliases=("--imat-in",))
    ] = None
    imatrix_prefix: Annotated[
        str | None, Option(_TYPES, "Whose entries to take, where the matrix holds several models'.", "PREFIX")
    ] = None
    tokenizer: Annotated[str | None, _input(_DIFFUSION, _TOKENIZER)] = None

    to: Annotated[str | None, one_of(_WRITING, _TO, "FORMAT", "--to", _TO_NAMES, changes_output=False)] = None
    metadata: Annotated[
        Mapping[str, str], _repeatable(_WRITING, "Add a metadata entry.", "KEY=VALUE", values.metadata)
    ] = field(default_factory=dict)
    remove_metadata: Annotated[
        tuple[str, ...],
        _repeatable(Place(Group.CONTENT, Section.OUTPUT), "Leave out the input's metadata keys that match.", "GLOB"),
    ] = ()
    max_shard_size: Annotated[int | None, Option(_WRITING, _SHARDS, "5GB", values.shard_size, accepts="str | int")] = (
        None
    )
    dry_run: Annotated[
        bool, Option(_WRITING, "Show the plan and the output's size; write nothing.", changes_output=False)
    ] = False
    verify: Annotated[
        bool, Option(_WRITING, "Compare the output with the input before it takes its name.", changes_output=False)
    ] = False
    force: Annotated[
        bool, Option(_WRITING, "Replace an existing output.", aliases=("-f", "--overwrite"), changes_output=False)
    ] = False
    threads: Annotated[
        int | None,
        Option(RUNNING, _THREADS, "N", values.thread_count, typed_as=int, accepts="int", changes_output=False),
    ] = None
    dialect: Annotated[Dialect | None, one_of(_READING, _DIALECT, "NAME", "--dialect", tuple(Dialect))] = None
    ignore_checksums: Annotated[bool, Option(_READING, "Go on after a bad checksum, with a warning.")] = False

    @classmethod
    def parse(cls, typed: Mapping[str, Any]) -> Self:
        """From the keywords of the API or the command line. Other keys are ignored."""
        present = {name: typed[name] for name in OPTIONS if typed.get(name) is not None}
        options = cls(**{name: OPTIONS[name].parse(value) for name, value in present.items()})
        if options.all and options.ema:
            raise UsageError("--all takes everything and --ema takes one set of weights; give one of them")
        if options.ema and options.drop_ema:
            raise UsageError("--ema takes the EMA weights and --drop-ema leaves them out; give one of them")
        if options.imatrix_prefix is not None and not options.imatrix:
            raise UsageError("--imatrix-prefix picks entries of an importance matrix; give that with --imatrix")
        if options.all and options.tied is tied_names.Tied.ONCE:
            raise UsageError("--all keeps every name and --tied once leaves some out; give one of them")
        if options.fit and (options.type or options.like):
            raise UsageError("--fit chooses the types itself; leave out --type and --like, or use --tensor-type-rules")
        if options.vram and (options.type or options.fit or options.like):
            raise UsageError("--vram chooses the types itself; leave out --type, --fit and --like")
        if options.compute_capability and not options.vram:
            raise UsageError("--compute-capability describes the card of --vram; give that too")
        if options.comfyui is not None and options.target not in (AUTO, "comfyui"):
            raise UsageError(f"--comfyui needs a file that ComfyUI loads; leave out --target {options.target}")
        if options.is_an_errand and options.to == FOLDER:
            raise UsageError("--vram and --comfyui make a single file; leave out --to folder")
        return options

    @property
    def is_an_errand(self) -> bool:
        """Whether a card or a ComfyUI decides some of the other options."""
        return self.vram is not None or self.comfyui is not None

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
FOR_ONE_OUTPUT = ("like", "max_shard_size", "vram", "compute_capability", "comfyui")  # which a ladder cannot take
