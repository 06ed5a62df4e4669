"""What a ladder made. These fields are public: they are also the JSON that `--json` prints."""

from dataclasses import dataclass, field

from convert.report import LoadsIn

CONVERTED, SKIPPED, PLANNED, FAILED = "converted", "skipped", "planned", "failed"


@dataclass(frozen=True)
class Step:
    """One file. `type` is its type or size as asked for, and `reason` says why it failed or was skipped.

    `card_gb` is the smallest usual card on which it runs whole. A dry run has no errors and no digest.
    """

    output: str
    type: str
    status: str
    reason: str = ""
    nbytes: int = 0
    bits_per_weight: float | None = None
    overall_rmse: float | None = None
    guided_rmse: float | None = None
    loads_in: list[LoadsIn] = field(default_factory=list)
    card_gb: int | None = None
    sha256: str | None = None
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Ladder:
    """`table` is the path of the Markdown file, if one was written. `card_task` is what `card_gb` leaves room for."""

    ok: bool
    source: str
    source_bytes: int
    model: str | None
    table: str | None
    results: list[Step]
    card_task: str | None
    dry_run: bool
