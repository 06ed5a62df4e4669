"""The API's keywords, for type checkers. `python -m tests.project.keywords` writes this from `options.py`."""

from typing import TypedDict

from convert.option_values import Loras, Pairs, PathLike, Strings, Type


class Reading(TypedDict, total=False):
    key: str | None
    all: bool
    ema: bool
    dialect: str | None
    ignore_checksums: bool


class Comparing(Reading, total=False):
    threads: int | None


class Verifying(Comparing, total=False):
    include: Strings | None
    exclude: Strings | None
    drop_ema: bool
    strip_prefix: Strings | None
    rename: Pairs | None
    add_prefix: str | None
    tied: str | None
    type: Type | None
    other_type: Type | None
    no_widen: bool
    fit: str | float | None
    vram: str | float | None
    compute_capability: str | float | None
    like: PathLike | None
    tensor_type_rules: Pairs | None
    rounding: str | None
    target: str | None
    comfyui: PathLike | None
    vae: PathLike | None
    clip_l: PathLike | None
    clip_g: PathLike | None
    t5xxl: PathLike | None
    llm: PathLike | None
    lora: Loras | None
    only: str | None
    imatrix: PathLike | None
    imatrix_prefix: str | None
    tokenizer: PathLike | None
    metadata: Pairs | None
    remove_metadata: Strings | None
    max_shard_size: str | int | None


class Converting(Verifying, total=False):
    to: str | None
    dry_run: bool
    verify: bool
    force: bool
