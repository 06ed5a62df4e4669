"""The tensors that a quantized --type leaves alone, where they make the output larger than people expect."""

from collections.abc import Iterator, Sequence

from convert.precision.chooser import Chooser, is_narrow
from convert.precision.planned import Planned
from convert.remarks import Caution, Remark
from convert.weights import source_bytes
from readers.tensors.dtypes import DType
from readers.text import counted, size_text

WORTH_A_WARNING = 0.1  # of the output


class WideLeftovers(Caution):
    """Which --other-type mends."""


def _nbytes(planned: Planned) -> float:
    weight, encoding = planned.weight, planned.encoding
    return weight.values.count * encoding.bits_per_weight / 8 if encoding else source_bytes(weight)


def _is_wide(planned: Planned) -> bool:
    weight = planned.weight
    return planned.is_copied and weight.source_type in (DType.F32, DType.F64) and len(weight.shape) > 1


def about_leftovers(planned: Sequence[Planned], chooser: Chooser) -> Iterator[Remark]:
    options = chooser.options
    is_quantizing = options.type is not None and is_narrow(options.type.encoding)
    if options.other_type and not (options.type or options.fit):
        yield Caution("--other-type changes nothing without a quantized --type; --type alone casts every tensor")
    if options.other_type or not is_quantizing or chooser.written:
        return
    wide = [each for each in planned if _is_wide(each) and not chooser.rule_for(each.weight)]
    nbytes, total = sum(map(_nbytes, wide)), sum(map(_nbytes, planned))
    if nbytes > WORTH_A_WARNING * total:
        saved = nbytes - 2 * sum(each.weight.values.count for each in wide)
        yield WideLeftovers(
            f"{nbytes / total:.0%} of the output is {counted(len(wide), 'tensor')} that --type leaves in 32 bits or "
            f"more; --other-type f16 saves {size_text(round(saved))}"
        )
