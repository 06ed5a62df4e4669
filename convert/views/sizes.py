"""`convert inspect --sizes`: the output's exact size at each type, and an estimate of its error."""

import bisect
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from convert.mixes import REQUESTS
from convert.options import Options
from convert.planning import inputs
from convert.planning.choosing import Choosing, Sizer
from convert.planning.plan import Plan, make_plan
from convert.precision.chooser import Chooser, is_retypable
from convert.precision.fit.sample import measured_errors
from convert.precision.planned import Planned
from convert.views.listing import table
from convert.weights import Draft, Weight
from readers.blobs.session import Session
from readers.errors import TensorError, blame
from readers.text import size_text
from writers.encodings.encoding import Encoding
from writers.formats.format import Format
from writers.formats.gguf_file import GGUF
from writers.formats.safetensors_file import SAFETENSORS

KEEP = "keep"
SAMPLED_WEIGHTS = 32
WORTH_A_COPY = 0.95  # of the size with no type
# Those that the programs run well on any card. Others of their sizes need a certain one, or lose more.
_USUAL = ("bf16", "f16", "int8_convrot", "q8_0", "q6_k", "q5_k_m", "q4_k_m", "iq4_xs", "q3_k_m")


@dataclass
class Size:
    """These fields are public, in the JSON of `convert inspect --sizes`. With no `nbytes`, `error` says why.

    `rmse` is the relative error of the matrices, estimated from a sample.
    """

    type: str
    format: str
    nbytes: int | None = None
    error: str | None = None
    rmse: float | None = None
    recommended: bool = False


def _sampled(planned: Sequence[Planned]) -> list[Planned]:
    """Evenly spaced over the matrices' values, so a large one may come up several times."""
    matrices = [each for each in planned if len(each.weight.shape) > 1 and each.weight.values.count]
    matrices = [each for each in matrices if is_retypable(each.weight)]
    ends = list(itertools.accumulate(each.weight.values.count for each in matrices))
    # Steps of the golden ratio never fall into step with a model's repeated blocks.
    shares = (number * (math.sqrt(5) - 1) / 2 % 1 for number in range(1, SAMPLED_WEIGHTS + 1))
    return [matrices[bisect.bisect(ends, share * ends[-1])] for share in shares] if matrices else []


def _errors(samples: Sequence[list[Planned]]) -> list[float | None]:
    """One for each sample. A weight is read once for all of them."""
    encodings: dict[Weight, dict[Encoding | None, None]] = defaultdict(dict)
    for each in itertools.chain(*samples):
        if not each.is_exact:
            encodings[each.weight][each.encoding] = None
    unguided = {each.weight: each._replace(guide=None, curve=None) for each in itertools.chain(*samples)}
    measured = measured_errors({weight: tuple(each) for weight, each in encodings.items()}, unguided)
    squares = {weight: dict(zip(encodings[weight], measured[weight], strict=True)) for weight in measured}

    def error_of(sample: list[Planned]) -> float | None:
        total = sum(squares[each.weight][each.encoding] for each in sample if not each.is_exact)
        return float(f"{math.sqrt(total / len(sample)):.3g}") if sample and math.isfinite(total) else None

    return list(map(error_of, samples))


def _is_worth_choosing(size: Size, found: Sequence[Size]) -> bool:
    """A usual type that is clearly smaller than the input's own, and that no other type beats in both ways."""
    if size.type not in _USUAL or size.nbytes is None or size.rmse is None:
        return False
    for other in found:
        if other.format != size.format or other.nbytes is None or other.rmse is None:
            continue
        if other.type == KEEP and size.nbytes > WORTH_A_COPY * other.nbytes:
            return False
        if other.nbytes <= size.nbytes and other.rmse < size.rmse:
            return False
    return True


class _Planner:
    """Names depend only on the format, and on whether quantized layers are made, so most types share them."""

    def __init__(self, source: str, options: Options, session: Session) -> None:
        self.source, self.session = source, session
        self.opened = inputs.open_input(source, options, session)
        self.named: dict[tuple[Format, bool], tuple[Plan, Draft]] = {}

    def bytes_and_sample(self, format: Format, options: Options) -> tuple[int, list[Planned]]:
        key = format, bool(options.type and options.type.encoding.scheme)
        if key not in self.named:
            plan = make_plan(self.source, format, options, self.session, opened=self.opened)
            self.named[key] = plan, Draft(tuple(dict.fromkeys(entry.planned.weight for entry in plan.entries)))
        plan, draft = self.named[key]
        chooser = Chooser(draft, options, format, plan.target)
        sizer = Sizer(self.opened, plan.target.label(draft.model) if draft.model else None)
        chosen = Choosing.opened(options, self.session).chosen(chooser, sizer)
        return sizer.file_bytes(chooser, chosen), _sampled(chosen.planned)


def sizes(source: str, options: Options) -> tuple[list[Size], list[str]]:
    """With the warnings. It is an error only if no type can be written."""
    found: list[Size] = []
    samples: list[list[Planned]] = []
    refusals: list[TensorError] = []
    with Session(ignore_checksums=options.ignore_checksums) as session, blame(source):
        planner = _Planner(source, options, session)
        for format in (GGUF, SAFETENSORS):
            held = {name: request for name, request in REQUESTS.items() if request.encoding.is_held_by(format)}
            for name, request in {KEEP: None, **held}.items():
                try:
                    nbytes, sample = planner.bytes_and_sample(format, replace(options, type=request))
                    found.append(Size(name, format.name, nbytes))
                    samples.append(sample)
                except TensorError as refusal:
                    refusals.append(refusal)
                    found.append(Size(name, format.name, error=str(refusal)))
                    samples.append([])
        if len(refusals) == len(found):
            raise refusals[0]
        found = [replace(size, rmse=rmse) for size, rmse in zip(found, _errors(samples), strict=True)]
    return [replace(size, recommended=_is_worth_choosing(size, found)) for size in found], session.warnings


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

    def row_of(name: str, row: dict[str, Size]) -> list[str]:
        mark = "*" if any(size.recommended for size in row.values()) else ""
        errors = [size.rmse for size in row.values() if size.rmse is not None]
        error = f"{max(errors):.2%}" if errors else ""
        return [mark, name, error, *(cell for format in formats for cell in cells(row.get(format)))]

    head = ["", "--type", "error", *(word for format in formats for word in (format, "bytes"))]
    yield from table([head, *itertools.starmap(row_of, by_type.items())], "<<>" + ">>" * len(formats))
    yield "* worth choosing; the error is the weights' relative RMSE, from a sample"
    yield from (f"refused: {error}" for error in dict.fromkeys(size.error for size in found if size.error))
