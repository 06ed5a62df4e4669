"""ESRGAN, the upscaler, under its first release's names or Real-ESRGAN's."""

from convert.models.anatomy import Anatomy, Census, Expected, biased, under
from convert.models.family import Family, Sign


def _esrgan(found: Census) -> Expected:
    convolutions = biased(*(f"conv{number}" for number in range(1, 6)))
    if found.has("conv_first."):
        yield from biased("conv_first", "conv_body", "conv_hr", "conv_last")
        yield from found.all_or_none(*biased("conv_up1")) + found.all_or_none(*biased("conv_up2"))
        yield from under(found.blocks("body"), *under(("rdb1", "rdb2", "rdb3"), *convolutions))
    else:
        *blocks, last = found.blocks("model.1.sub")
        yield from biased("model.0", last, "model.3", "model.6", "model.8", "model.10")
        yield from under(blocks, *under(("RDB1", "RDB2", "RDB3"), *convolutions))


ESRGAN = Family(
    "ESRGAN",
    (Sign("conv_first.", "body.0.rdb1."), Sign("model.0.", "model.1.sub.0.RDB1.")),
    Anatomy(_esrgan, "", "", respellings=((r"(\.conv\d)\.0\.", r"\1."),)),
    kind="upscaler",
)
