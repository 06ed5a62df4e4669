"""An encoding's error, measured on a few rows of a weight."""

import contextlib
import functools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convert.precision.curves import Curve
from convert.precision.planned import Planned
from convert.weights import Weight
from readers import monitor
from readers.errors import blame
from readers.schemes.arrays.lazy import constant
from readers.tensors.dtypes import Array
from readers.tensors.tensor import TensorStorage
from readers.tensors.values import values
from writers.encodings.encoding import Encoding
from writers.encodings.guide import Guide
from writers.encodings.unfit import UnfitError

VALUES = 1 << 13
FEWEST_ROWS = 4
FEWEST_WEIGHTED_ROWS = 32  # a handful of columns may hold nearly all the importance
MOST_READS = 8
LONGEST_ROW = 1 << 15  # of a longer one, only the start is taken
BATCH_VALUES = 1 << 17
DIGITS = 4  # so that the last bits of a sum decide nothing


class Sample(NamedTuple):
    """`importances` has one for each value. With a `curve`, what counts is the error of the output along it."""

    rows: Array
    importances: Array | None
    curve: Curve | None = None


def _decoded(encoding: Encoding, rows: Array, importances: Array | None, curve: Curve | None) -> Array:
    height, width = rows.shape
    shape = (height + -height % encoding.multiples[0], width)  # filled by repeating the rows
    weight = replace(constant(np.resize(rows, shape)), name="sample.weight")
    columns = None if importances is None else functools.partial(np.resize, importances, shape)
    guide = Guide(columns, curve.find_directions if curve and encoding.takes_importance else None)
    stored = encoding.encode(weight, compiled=False, guide=guide)
    return values(encoding.decode(stored), 0, rows.size).reshape(rows.shape)


def errors_of(samples: Sequence[Sample], encodings: Sequence[Encoding | None]) -> list[list[float]]:
    """Each sample's relative squared error in each encoding: 0 in a copy, and infinite where its values do not fit.

    The samples have one shape and curve, and importances all or none. They are encoded together, since a call costs
    more than a sample's values do, unless the encoding has one scale for a whole tensor.
    """
    rows = np.concatenate([sample.rows for sample in samples])
    given = [sample.importances for sample in samples if sample.importances is not None]
    importances, curve = np.concatenate(given) if given else None, samples[0].curve

    def squares(numbers: Array) -> Array:
        each = np.square(curve.disturbed_outputs(numbers) if curve else numbers, dtype=np.float64)
        weighted = each if curve or importances is None else each * importances
        return np.asarray(weighted.reshape(len(samples), -1).sum(axis=1))

    signals = squares(rows)

    def errors_in(encoding: Encoding | None) -> Iterable[float]:
        if encoding is None:
            return [0.0] * len(samples)
        if len(samples) == 1 or encoding.has_independent_rows:
            with contextlib.suppress(UnfitError):
                return list(squares(_decoded(encoding, rows, importances, curve) - rows) / signals)
        return [errors_of([each], [encoding])[0][0] for each in samples] if len(samples) > 1 else [math.inf]

    by_sample = zip(*map(errors_in, encodings), strict=True)
    return [[float(f"{error:.{DIGITS}g}") for error in errors] for errors in by_sample]


def _counted_on(planned: Planned) -> Curve | None:
    curve = planned.curve
    if curve and planned.is_surely_guided and planned.weight.shape[-1] <= LONGEST_ROW:
        return curve if curve.directions else None
    return None


def sample_of(tensor: TensorStorage, guide: Guide | None, curve: Curve | None = None) -> Sample:
    """Evenly spaced runs of rows, of a tensor that has some."""
    length = tensor.shape[-1]
    total, width = tensor.count // length, min(length, LONGEST_ROW)
    wanted = min(total, max(VALUES // width, FEWEST_WEIGHTED_ROWS if guide or curve else FEWEST_ROWS))
    reads = min(wanted, MOST_READS)
    run = wanted // reads
    firsts = [(2 * read + 1) * (total - run + 1) // (2 * reads) for read in range(reads)]
    if width == length:
        ranges = [(first * length, run * length) for first in firsts]
    else:
        ranges = [((first + row) * length, width) for first in firsts for row in range(run)]
    with np.errstate(over="ignore"):
        rows = np.concatenate([values(tensor, *each) for each in ranges]).astype(np.float32).reshape(-1, width)
    if not rows.any() or not np.isfinite(rows).all():
        # These rows say nothing of the others, so usual ones stand in. The writing reports a NaN, with its tensor.
        rows = np.random.RandomState(0).standard_normal(rows.shape).astype(np.float32)
    if guide is None:
        return Sample(rows, None, curve)
    return Sample(
        rows, np.concatenate([guide.importances(tensor, *each) for each in ranges]).reshape(rows.shape), curve
    )


def measured_errors(
    encodings: Mapping[Weight, tuple[Encoding | None, ...]], planned: Mapping[Weight, Planned]
) -> dict[Weight, list[float]]:
    """For each weight, the error of each of its encodings."""
    alike: dict[Hashable, list[Weight]] = defaultdict(list)
    for weight, each in encodings.items():
        alike[weight.shape, each, planned[weight].has_importances, _counted_on(planned[weight])].append(weight)
    found: dict[Weight, list[float]] = {}
    for weights in alike.values():
        batch: dict[Weight, Sample] = {}
        for weight in weights:
            monitor.report(monitor.Event("measure", len(found), len(encodings), weight.name))
            best = planned[weight]
            matrix = Guide(best.guide.columns) if best.guide and best.has_importances else None
            with blame(weight.path, weight.source_name):
                batch[weight] = sample = sample_of(weight.values, matrix, _counted_on(best))
            if len(batch) * sample.rows.size >= BATCH_VALUES or weight is weights[-1]:
                found.update(zip(batch, errors_of(list(batch.values()), encodings[weight]), strict=True))
                batch.clear()
    return found
