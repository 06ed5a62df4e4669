"""`convert diff`: how far apart two models are."""

from dataclasses import dataclass, replace

from convert.checking.distance import along, distances
from convert.options import Options
from convert.planning import inputs
from convert.planning.counterparts import counterparts, type_name
from convert.planning.measuring import overall
from convert.planning.rounding_record import guided_in
from convert.precision.curves import Curve, time_fed_layers
from convert.remarks import cautions, left_out
from convert.report import GUIDED, NEAREST
from convert.weights import Draft, Origin, Weight
from readers.blobs.session import Session
from readers.errors import TensorError, blame
from readers.tensors.decode import UNDECODABLE
from readers.tensors.tensor import Shape
from readers.text import counted, listed
from writers.encodings.distance import Distance


@dataclass
class TensorDifference:
    """The figures are None where `not_compared` gives a reason. A fused weight's name lists its pieces."""

    name_a: str
    name_b: str
    type_a: str
    type_b: str
    shape_a: Shape
    shape_b: Shape
    rmse: float | None = None
    largest_error: float | None = None
    differing: int | None = None
    not_finite: int | None = None
    not_compared: str | None = None
    rounding: str = NEAREST  # guided if either side is
    guided_rmse: float | None = None


@dataclass
class Difference:
    """These fields are public, as the JSON of `convert diff`."""

    a: str
    b: str
    identical: bool
    overall_rmse: float | None
    tensors: list[TensorDifference]
    only_in_a: list[str]
    only_in_b: list[str]
    notes: list[str]
    warnings: list[str]


def _opened(path: str, options: Options, session: Session) -> inputs.Opened:
    with blame(path):
        opened = inputs.open_input(path, options, session)
        session.check_growth(sum(origin.nbytes for weight in opened.draft.weights for origin in weight.inputs))
    return opened


def _both(paths: tuple[str, str], options: Options, session: Session) -> tuple[list[inputs.Opened], list[str]]:
    """A selection need only suit one side, so that a training checkpoint can be compared with its conversion."""
    sides: list[inputs.Opened] = []
    notes: list[str] = []
    refusals: list[TensorError] = []
    for path in paths:
        try:
            sides.append(_opened(path, options, session))
        except TensorError as refusal:
            refusals.append(refusal)
            if len(refusals) == len(paths) or not (options.key or options.ema):
                raise refusals[0] from None
            sides.append(_opened(path, replace(options, key=None, ema=False), session))
            notes.append(f"{'--key' if options.key else '--ema'} does not apply to {path}")
        if left := [each for each in left_out(sides[-1].draft.remarks) if each.tensors]:
            count = counted(sum(each.tensors for each in left), "tensor")
            notes.append(f"not taken from {path}: {listed((each.name for each in left), 3)} ({count})")
    return sides, notes


def _obstacle(a: Weight, b: Weight) -> str | None:
    # A 1x1 convolution is a linear layer, and GGUF has a scalar as a vector of one.
    if [size for size in a.shape if size != 1] != [size for size in b.shape if size != 1]:
        return "the shapes differ"
    for weight in (a, b):
        if weight.unreadable:
            return f"it cannot be read from {weight.path}: {weight.unreadable}"
        if not weight.is_decodable or weight.values.dtype in UNDECODABLE:
            return f"it cannot be decoded from {weight.path}"
    return None


def _difference(a: Weight, b: Weight, distance: Distance | None) -> TensorDifference:
    facts = TensorDifference(a.source_name, b.source_name, type_name(a), type_name(b), a.shape, b.shape)
    if distance is None:
        return replace(facts, not_compared=_obstacle(a, b))
    return replace(
        facts,
        rmse=distance.relative_rmse,
        largest_error=distance.largest,
        differing=distance.differing,
        not_finite=distance.not_finite,
    )


def _along_curves(first: Draft, pairs: list[tuple[Weight, Weight]]) -> dict[tuple[Weight, Weight], float | None]:
    """By the first model's embedder."""
    curves: dict[tuple[Origin, ...], Curve] = {}  # pairing may have renamed the weights
    for layers in time_fed_layers(first):
        if not layers.obstacle:
            curves |= dict.fromkeys((weight.origins for weight in layers.weights), layers.curve({}))
    fed = [(a, b) for a, b in pairs if a.origins in curves and a.shape == b.shape and b.values.dtype.is_real]
    return {(a, b): along(curves[a.origins], a.values, b.values) for a, b in fed}


def _names(weights: list[Weight]) -> list[str]:
    return list(dict.fromkeys(origin.name for weight in weights for origin in weight.origins))


def diff(a: str, b: str, options: Options) -> Difference:
    with Session(ignore_checksums=options.ignore_checksums) as session:
        sides, notes = _both((a, b), options, session)
        drafts = [side.draft for side in sides]
        # A marker says how the weights are stored, and is none of them.
        pairing = counterparts(*(draft.holding(w for w in draft.weights if not w.is_marker) for draft in drafts))
        comparable = [pair for pair in pairing.pairs if not _obstacle(*pair)]
        measured = dict(zip(comparable, distances(comparable, options.threads, "verify"), strict=True))
        along_curves = _along_curves(drafts[0], [pair for pair in comparable if measured[pair].differing])
        session.finish_checks()
        session.require_unchanged()
    tensors = [_difference(*pair, measured.get(pair)) for pair in pairing.pairs]
    guided = [guided_in(side.contents.metadata) for side in sides]
    for pair, tensor in zip(pairing.pairs, tensors, strict=True):
        tensor.rounding = GUIDED if tensor.name_a in guided[0] or tensor.name_b in guided[1] else NEAREST
        tensor.guided_rmse = along_curves.get(pair)
    tensors.sort(key=lambda each: (not each.not_compared, not each.not_finite, -(each.rmse or 0), not each.differing))
    figure = overall(
        (distance.relative_rmse, weight.values.count)
        for (weight, _), distance in measured.items()
        if weight.values.dtype.is_real or weight.values.dtype.is_complex
    )
    only_in_a, only_in_b = _names(pairing.only_first), _names(pairing.only_second)
    identical = not only_in_a and not only_in_b and all(each.differing == 0 for each in tensors)
    warnings = session.warnings + [text for draft in drafts for text in cautions(draft.remarks)]
    return Difference(a, b, identical, figure, tensors, only_in_a, only_in_b, notes, list(dict.fromkeys(warnings)))
