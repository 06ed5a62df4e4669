"""The schemes that we decode."""

from collections.abc import Callable

from readers.schemes import bitsandbytes, comfy, fp4, scaled, vetting, words
from readers.schemes.layers import STREAMS, Layer
from readers.schemes.scheme import Decoded, Scheme, UndecodableError
from readers.text import listed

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
# Their tensors, or the header, say all that there is to say, whatever configuration lies beside the file.
_SELF_DESCRIBED = (
    comfy.decode,
    scaled.legacy,
    bitsandbytes.four_bits,
    bitsandbytes.eight_bits,
    scaled.quanto,
    scaled.torchao,
)


def _decoded(layer: Layer) -> Decoded:
    for decoder in SCHEMES:
        if found := decoder(layer):
            doubts = [] if decoder in _SELF_DESCRIBED else list(vetting.about_configuration(layer.settings))
            if layer.strangers:
                doubts.append(vetting.unknown(f"a quantized layer's tensor {listed(layer.strangers, 4)}"))
            return Decoded(found.scheme.doubting(doubts), found.values)
    raise UndecodableError("its layout of scales is not known")


def decode(layer: Layer) -> Decoded:
    """Where the scheme has an `obstacle`, the values are only the codes."""
    for kind, signs, _ in STREAMS:
        if layer.leaf in signs:
            return Decoded(Scheme(kind, obstacle=f"it is a compressed stream of {kind.value}'s"), layer.codes)
    try:
        return _decoded(layer)
    except UndecodableError as error:
        return Decoded(error.scheme, layer.codes)
