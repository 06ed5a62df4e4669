"""Which inputs hold the same weights. Headers and samples are compared first, and only then every byte."""

import contextlib
import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from convert.options import Options
from convert.planning import inputs, layout
from readers import monitor
from readers.blobs.remote.links import is_url
from readers.blobs.session import Session
from readers.errors import ConvertError
from readers.tensors.tensor import TensorStorage, chunks

SAMPLED_TENSORS = 64
SAMPLED_VALUES = 256  # whole blocks of every type

_Evidence = Callable[[Sequence[TensorStorage]], Iterator[bytes | bytearray]]


def _header_and_samples(tensors: Sequence[TensorStorage]) -> Iterator[bytes | bytearray]:
    """Together, since opening a file costs more than its samples do."""
    yield ascii([(tensor.name, tensor.dtype.name, tensor.shape) for tensor in tensors]).encode()
    for tensor in tensors[:: 1 + len(tensors) // SAMPLED_TENSORS]:
        yield tensor.read(0, min(SAMPLED_VALUES, tensor.count))


def _every_byte(tensors: Sequence[TensorStorage]) -> Iterator[bytearray]:
    done, total = 0, sum(tensor.nbytes for tensor in tensors)
    for tensor in tensors:
        for start, count in chunks(tensor.count):
            yield (data := tensor.read(start, count))
            done += len(data)
            monitor.report(monitor.Event("verify", done, total, tensor.name))


def _digest(source: str, options: Options, evidence: _Evidence) -> bytes:
    with Session(ignore_checksums=options.ignore_checksums) as session:
        draft = inputs.open_input(source, options, session, whole_set=True).draft
        inputs.refuse_unreadable(draft)
        tensors = sorted(layout.as_stored(draft.weights), key=lambda tensor: tensor.name)
        session.check_growth(sum(tensor.nbytes for tensor in tensors))
        digest = hashlib.sha256()
        for piece in evidence(tensors):
            digest.update(piece)
        session.require_unchanged()
    return digest.digest()


def _agreeing(sources: Iterable[str], options: Options, evidence: _Evidence) -> Iterable[list[str]]:
    groups: dict[bytes, list[str]] = defaultdict(list)
    for source in sources:
        with contextlib.suppress(ConvertError):  # its conversion says what is wrong with it
            groups[_digest(source, options, evidence)].append(source)
    return groups.values()


def same_weights(sources: Iterable[str], options: Options) -> list[list[str]]:
    """Groups of local inputs from which a conversion takes the same names, types and bytes."""
    # A link is no second copy: whoever deleted what it leads to would have none.
    local = sorted((source for source in sources if not is_url(source)), key=os.path.islink, reverse=True)
    groups = [sorted({os.path.realpath(source): source for source in local}.values())]
    for evidence in (_header_and_samples, _every_byte):
        groups = [found for group in groups if len(group) > 1 for found in _agreeing(group, options, evidence)]
    return [group for group in groups if len(group) > 1]
