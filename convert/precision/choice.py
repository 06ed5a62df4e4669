"""Each tensor's type in the output, with its reason."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import ModuleType

from convert import scaled
from convert.items import Item, Remarks
from convert.models.parts import DIFFUSION
from convert.models.recognise import Model
from convert.options import Options
from convert.precision.mixes import Request
from convert.targets import sdcpp, type_rules
from readers.errors import TensorError, blame
from readers.tensors.decode import require_decodable
from readers.tensors.dtypes import DType
from readers.text import counted, listed
from writers.encodings.encode import ENCODABLE
from writers.formats import gguf_file

Choice = tuple[DType, str]

# For rows that are no multiple of 256: a type with blocks of 32 and no more error.
NARROWER = {
    DType.Q2_K: DType.Q4_0,
    DType.Q3_K: DType.Q4_0,
    DType.IQ4_XS: DType.IQ4_NL,
    DType.Q4_K: DType.Q5_0,
    DType.Q5_K: DType.Q5_1,
    DType.Q6_K: DType.Q8_0,
}
_SDCPP_FLOATS = {DType.F32, DType.F16, DType.BF16, DType.F64, DType.F8_E4M3, DType.F8_E5M2}


def _fitted(item: Item, dtype: DType, reason: str) -> Choice:
    shape = item.tensor.shape
    if not dtype.is_quantized or (dtype is item.tensor.dtype and shape[-1] % dtype.block == 0):
        return dtype, reason
    if len(shape) < 2:
        return DType.F32, "1-D tensors are not quantized"
    if shape[-1] % dtype.block == 0:
        return dtype, reason
    fallback = NARROWER[dtype] if dtype in NARROWER and shape[-1] % 32 == 0 else DType.F16
    return fallback, f"rows of {shape[-1]} do not fit {dtype}'s blocks of {dtype.block}"


@dataclass
class Chooser:
    """`given` holds the types of an existing output, when that is being verified."""

    options: Options
    writer: ModuleType
    model: Model | None
    for_sdcpp: bool
    given: Mapping[str, DType] | None = None
    _seen: Counter[str] = field(default_factory=Counter)
    _used_rules: set[str] = field(default_factory=set)
    _head_is_tied: bool = False

    def choose_all(self, items: list[Item], remarks: Remarks) -> list[Item]:
        self._head_is_tied = all(item.name != "output.weight" for item in items)
        for item in items:
            if not scaled.is_companion(item):
                with blame(item.path, item.origin):
                    self._choose(item)
        items = scaled.drop_spent(items, remarks, always=self.for_sdcpp)
        for item in filter(scaled.is_companion, items):
            with blame(item.path, item.origin):
                item.dtype, item.reason = self._storable(item, "goes with a quantized weight")
        for pattern, _ in self.options.tensor_type_rules:
            if pattern.pattern not in self._used_rules and self.given is None:
                remarks.warnings.append(f"the type rule '{pattern.pattern}' decides no floating-point tensor")
        if widened := [i.name for i in items if i.reason.endswith("without loss")]:
            remarks.notes.append(f"widened without loss, for want of their type: {listed(widened, 3)}")
        if lossy := sum(item.source_dtype.is_quantized and not item.is_copied for item in items):
            remarks.notes.append(f"{counted(lossy, 'tensor')} had been quantized before; that precision stays lost")
        return items

    def _choose(self, item: Item) -> None:
        scheme, stored = item.scheme, item.source_dtype
        if scheme and self.for_sdcpp:
            sdcpp.check_scheme(item, self.writer is gguf_file)
        asked = self._asked(item) if stored.is_real or scheme else None
        if scheme and (not self.writer.holds(stored) or (asked and asked[0] is not stored)):
            scaled.fold(item)
        if scheme and scheme.folded and not asked:
            asked = DType.F16, "its fp8 scale is multiplied in"
        item.dtype, item.reason = asked or self._storable(item, "kept" if stored.is_real else "not floating-point")
        if item.dtype is not item.tensor.dtype:
            require_decodable(item.tensor.dtype)

    def _asked(self, item: Item) -> Choice | None:
        found = (self.given or {}).get(item.name)
        if found and (found is item.source_dtype or found in ENCODABLE or found.is_quantized):
            return found, "as in the output"
        for pattern, request in self.options.tensor_type_rules:
            if pattern.search(item.name):
                self._used_rules.add(pattern.pattern)
                dtype, _ = request.for_weight(item.name, self._seen)
                return _fitted(item, dtype, f"the rule {pattern.pattern}={request.name}")
        if self.for_sdcpp and self.model and self.model.kind == "embedding":
            return DType.F32, "stable-diffusion.cpp reads an embedding's bytes as F32"
        return _fitted(item, *self._by_target(item, self.options.type)) if self.options.type else None

    def _by_target(self, item: Item, request: Request) -> Choice:
        model = self.model
        part, name = model.part_of(item.name) if model else (None, item.name)
        # A family's lists are about its diffusion model, not about the encoders beside it.
        family = model.family if model and (model.kind != DIFFUSION or part == DIFFUSION) else None
        case = type_rules.Case(name, item.tensor, part, family, request.dtype)
        if self.for_sdcpp:
            if found := type_rules.apply(type_rules.SDCPP, case):
                return found
        elif model and model.kind == "llama.cpp" and self.writer is gguf_file and request.dtype is not DType.F32:
            role = "output.weight" if item.name == "token_embd.weight" and self._head_is_tied else item.name
            return type_rules.apply(type_rules.LLAMA, case) or request.for_weight(role, self._seen)
        dtype, reason = request.for_weight(item.name, self._seen)
        outer = request.outer_blocks if self.for_sdcpp and family and case.listed(family.outer_blocks) else None
        if outer and outer.nbytes(256) > dtype.nbytes(256):
            return outer, f"{request.name} raises the first and last blocks"
        return dtype, reason

    def _storable(self, item: Item, reason: str) -> Choice:
        """The type of a tensor that nobody asked to change."""
        dtype, name = item.tensor.dtype, self.writer.NAME
        if dtype.is_quantized and not self.writer.holds(dtype):
            return DType.F16, f"{name} has no {dtype}"
        if self.for_sdcpp and dtype.is_quantized and item.tensor.shape[-1] % dtype.block:
            return (DType.F16, "it had been reshaped to fit its blocks, which stable-diffusion.cpp does not undo")
        if self.for_sdcpp and dtype is DType.F64 and self.writer is gguf_file:
            return DType.F32, "stable-diffusion.cpp cannot use F64 from GGUF"
        if self.for_sdcpp and dtype not in _SDCPP_FLOATS and dtype in gguf_file.WIDENED and not item.scheme:
            wider = gguf_file.WIDENED[dtype]
            return (
                DType.I32 if wider is DType.I16 else wider,
                f"stable-diffusion.cpp has no {dtype}; widened without loss",
            )
        if self.writer.holds(dtype):
            return dtype, reason
        if dtype not in self.writer.WIDENED:
            raise TensorError(f"{name} has no type that holds {dtype} values; leave it out with --exclude")
        return self.writer.WIDENED[dtype], f"{name} has no {dtype}; widened without loss"
