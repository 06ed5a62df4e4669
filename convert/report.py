"""What a conversion did. These fields are public: they are also the JSON that `--json` prints."""

from dataclasses import dataclass, field

from convert.remarks import LeftOut

NEAREST, GUIDED = "nearest", "guided"


@dataclass(frozen=True)
class TensorReport:
    """`guided_rmse` is the relative error of a quantized time-fed layer's output. `rmse` is measured on request."""

    name: str
    source_name: str
    shape: tuple[int, ...]
    source_type: str
    type: str
    nbytes: int
    reason: str
    rounding: str = NEAREST
    guided_rmse: float | None = None
    rmse: float | None = None


@dataclass(frozen=True)
class LeftBehind:
    """A subtree or tensor of the input that the output does not hold; with no `tensors`, a plain value."""

    name: str
    tensors: int
    nbytes: int
    reason: str


@dataclass(frozen=True)
class LoadsIn:
    """Whether `program` loads a file: `yes`, `no` or `unknown`. For `yes`, the `reason` says how."""

    program: str
    verdict: str
    reason: str


@dataclass(frozen=True)
class FileLeftBehind:
    """A file of a model folder that the new one does not have; with a final `/`, a subfolder."""

    name: str
    nbytes: int
    reason: str


@dataclass(frozen=True)
class CardReport:
    """What --vram chose: `kept`, `cast`, `native` or `fit`. Sizes are bytes of the card."""

    vram: int
    compute_capability: str | None
    program: str
    choice: str
    reason: str
    needed_bytes: int  # to be loaded whole, and run
    is_offloaded: bool
    flags: str | None  # that sd-cli needs, to stay within the card


@dataclass(frozen=True)
class ComfyUIReport:
    """How the ComfyUI of --comfyui loads the output, if its verdict is `yes`, and what it `lacks` to run it."""

    node: str
    steps: str | None
    lacks: list[str]


@dataclass(frozen=True)
class Report:
    """`files` are the paths written. `command` is the `sd-cli` line that loads the result, if it loads there."""

    source: str
    source_format: str
    source_bytes: int
    files: list[str]
    format: str
    nbytes: int
    model: str | None
    target: str
    key: str | None
    tensors: list[TensorReport]
    left_behind: list[LeftBehind]
    notes: list[str]
    warnings: list[str]
    command: str | None
    dry_run: bool
    verified: bool
    seconds: float
    loads_in: list[LoadsIn] = field(default_factory=list)
    folder: str | None = None  # where the output is a model folder
    files_left_behind: list[FileLeftBehind] = field(default_factory=list)
    source_tensors: int = 0  # how many of the source's were taken
    overall_rmse: float | None = None  # with --verify, and in a ladder
    lora_kept: float | None = None  # the share of the LoRAs' change that is left after rounding
    card: CardReport | None = None
    comfyui: ComfyUIReport | None = None
    is_source: bool = False  # under --vram or --comfyui: the source needs no change, and `files` names it


def left_behind(left: LeftOut, label: str = "") -> LeftBehind:
    return LeftBehind(label + left.name, left.tensors, left.nbytes, left.reason)
