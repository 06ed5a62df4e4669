"""The schemes that we decode."""

from collections.abc import Callable

from readers.schemes import bitsandbytes, comfy, fp4, scaled, words
from readers.schemes.layers import Layer
from readers.schemes.scheme import Decoded, Kind, Scheme, UndecodableError

# Each gives None for a layer without its names, and raises `UndecodableError` if the rest does not fit them.
SCHEMES: tuple[Callable[[Layer], Decoded | None], ...] = (
    comfy.decode,
    scaled.legacy,
    scaled.block_wise,
    bitsandbytes.four_bits,
    bitsandbytes.eight_bits,
    fp4.compressed,
    words.compressed,
    fp4.modelopt,
    scaled.plain,
    fp4.gpt_oss,
    words.gptq_or_awq,
    scaled.quanto,
    scaled.torchao,
)


def decode(layer: Layer) -> Decoded:
    """Where the scheme has an `obstacle`, the values are only the codes."""
    try:
        found = next(filter(None, (scheme(layer) for scheme in SCHEMES)), None)
    except UndecodableError as error:
        return Decoded(error.scheme, layer.codes)
    return found or Decoded(Scheme(Kind.UNKNOWN, obstacle="its layout of scales is not known"), layer.codes)
