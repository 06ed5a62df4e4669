"""`convert inspect --sizes`: the output's exact size at each type."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from convert.mixes import REQUESTS
from convert.options import Options
from convert.planning import inputs
from convert.planning.choosing import Sizer
from convert.planning.plan import Plan, make_plan
from convert.precision.choice import choose_encodings
from convert.precision.chooser import Chooser
from convert.views.listing import table
from convert.weights import Draft
from readers.blobs.session import Session
from readers.errors import TensorError, blame
from readers.text import size_text
from writers.formats.format import Format
from writers.formats.gguf_file import GGUF
from writers.formats.safetensors_file import SAFETENSORS

KEEP = "keep"


@dataclass
class Size:
    """These fields are public, in the JSON of `convert inspect --sizes`. With no `nbytes`, `error` says why."""

    type: str
    format: str
    nbytes: int | None = None
    error: str | None = None


class _Planner:
    """Names depend only on the format, and on whether quantized layers are made, so most types share them."""

    def __init__(self, source: str, options: Options, session: Session) -> None:
        self.source, self.session = source, session
        self.opened = inputs.open_input(source, options, session)
        self.named: dict[tuple[Format, bool], tuple[Plan, Draft]] = {}

    def file_bytes(self, format: Format, options: Options) -> int:
        key = format, bool(options.type and options.type.encoding.scheme)
        if key not in self.named:
            plan = make_plan(self.source, format, options, self.session, opened=self.opened)
            self.named[key] = plan, Draft(tuple(dict.fromkeys(entry.planned.weight for entry in plan.entries)))
        plan, draft = self.named[key]
        chooser = Chooser(draft, options, format, plan.target)
        sizer = Sizer(self.opened, plan.target.label(draft.model) if draft.model else None)
        return sizer.file_bytes(chooser, choose_encodings(chooser))


def sizes(source: str, options: Options) -> tuple[list[Size], list[str]]:
    """With the warnings. It is an error only if no type can be written."""
    found: list[Size] = []
    refusals: list[TensorError] = []
    with Session(ignore_checksums=options.ignore_checksums) as session, blame(source):
        planner = _Planner(source, options, session)
        for format in (GGUF, SAFETENSORS):
            held = {name: request for name, request in REQUESTS.items() if request.encoding.is_held_by(format)}
            for name, request in {KEEP: None, **held}.items():
                try:
                    found.append(Size(name, format.name, planner.file_bytes(format, replace(options, type=request))))
                except TensorError as refusal:
                    refusals.append(refusal)
                    found.append(Size(name, format.name, error=str(refusal)))
        if len(refusals) == len(found):
            raise refusals[0]
    return found, session.warnings


def lines(found: list[Size]) -> Iterator[str]:
    """A line for each type, largest first, with the formats side by side."""
    formats = list(dict.fromkeys(size.format for size in found))
    by_type: dict[str, dict[str, Size]] = {}
    for size in sorted(found, key=lambda size: (size.type != KEEP, -(size.nbytes or 0))):
        by_type.setdefault(size.type, {})[size.format] = size

    def cells(size: Size | None) -> tuple[str, str]:
        if size is None:
            return "", ""
        return ("refused", "") if size.nbytes is None else (size_text(size.nbytes), str(size.nbytes))

    head = ["--type", *(word for format in formats for word in (format, "bytes"))]
    rows = [[name, *(cell for format in formats for cell in cells(row.get(format)))] for name, row in by_type.items()]
    yield from table([head, *rows], "<" + ">>" * len(formats))
    yield from (f"refused: {error}" for error in dict.fromkeys(size.error for size in found if size.error))
