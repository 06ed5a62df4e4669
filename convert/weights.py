"""A weight on its way to the output, and the set of them that each pass takes and gives."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from convert.models.recognise import Model, recognise
from convert.remarks import LeftOut, Remark
from readers.errors import TensorError
from readers.schemes.scheme import Kind, Scheme
from readers.tensors.decode import UNDECODABLE
from readers.tensors.dtypes import DType
from readers.tensors.tensor import Shape, TensorStorage


class Origin(NamedTuple):
    """A tensor of an input."""

    path: str
    name: str
    position: int
    dtype: DType
    nbytes: int
    tensor: TensorStorage | None = None  # for fetching ahead

    def left_out(self, reason: str) -> LeftOut:
        return LeftOut(self.name, 1, self.nbytes, reason)


class Companion(NamedTuple):
    """A scale or label that a weight's codes are stored with."""

    name: str
    tensor: TensorStorage
    origin: Origin


def _layer_of(name: str) -> str:
    return name[: name.rfind(".") + 1]


@dataclass(frozen=True, slots=True, eq=False)
class Weight:
    """One of a model's tensors, with the scales that it is stored with.

    A pass that computes other values gives None for `stored`, so only what is recorded there is ever copied.
    """

    name: str
    values: TensorStorage  # the true ones, read on demand
    origins: tuple[Origin, ...]  # several where they were fused
    stored: TensorStorage | None  # what holds those values in the input, together with the companions
    companions: tuple[Companion, ...] = ()
    is_decodable: bool = True  # if not, `values` are only the codes of a scheme that we do not know
    is_marker: bool = False  # it stands for the scheme of all the weights beside it
    unreadable: str | None = None  # the cause, which is an error only if the weight is kept
    unpatched: TensorStorage | None = None  # its values before a LoRA was merged into them, in the same shape
    scheme: Scheme | None = None  # how the input stores it; `stored_scheme` is that of a copy
    stored_name: str | None = None  # where a scheme calls its codes otherwise, as `qweight`

    @property
    def stored_scheme(self) -> Scheme | None:
        """The scheme that a copy would be in."""
        return self.scheme if self.stored else None

    @property
    def has_lora(self) -> bool:
        return self.unpatched is not None

    @property
    def has_numbers(self) -> bool:
        """Whether its values can be read, and are a model's and not counts or labels."""
        dtype = self.values.dtype
        is_readable = self.is_decodable and not self.unreadable and dtype not in UNDECODABLE
        return is_readable and not self.is_marker and (dtype.is_real or dtype.is_complex)

    @property
    def was_packed(self) -> bool:
        """Whether the input has it, or a piece of it, as codes and scales."""
        return self.scheme is not None or bool(self.companions)

    @property
    def shape(self) -> Shape:
        return self.values.shape

    @property
    def path(self) -> str:
        return self.origins[0].path

    @property
    def source_name(self) -> str:
        return " + ".join(origin.name for origin in self.origins)

    @property
    def source_type(self) -> DType:
        """Its type in the input; of several, the most precise. At equal size, that is the one with longer blocks."""
        if len(self.origins) == 1:
            return self.origins[0].dtype
        return max((origin.dtype for origin in self.origins), key=lambda d: (d.block_nbytes / d.block, d.block))

    @property
    def inputs(self) -> list[Origin]:
        return [*self.origins, *(companion.origin for companion in self.companions)]

    def renamed(self, change: Callable[[str], str]) -> Self:
        """The weight under a new name. Companions get the same change, or follow it if that would part them."""
        name = change(self.name)
        if name == self.name and not self.was_packed:
            return self

        def following(old: str) -> str:
            changed = change(old)
            is_in_layer = old.startswith(_layer_of(self.name))  # AWQ's `act.scales` lie in the module before
            if is_in_layer and _layer_of(changed) != _layer_of(name) and not changed.startswith(f"{name}."):
                return _layer_of(name) + old.removeprefix(_layer_of(self.name))
            return changed

        companions = tuple(companion._replace(name=following(companion.name)) for companion in self.companions)
        return replace(
            self, name=name, companions=companions, stored_name=self.stored_name and following(self.stored_name)
        )

    def require_values(
        self, way_out: str = "convert it to safetensors without --type, or get the unquantized model"
    ) -> None:
        if not self.is_decodable:
            scheme = self.scheme or Scheme(Kind.UNKNOWN, obstacle="its layout of scales is not known")
            raise TensorError(
                f"it is quantized and cannot be decoded, as {scheme.obstacle}; {scheme.way_out or way_out}",
                path=self.path,
                tensor=self.source_name,
            )


def source_bytes(weight: Weight) -> float:
    if weight.was_packed:
        return sum(origin.nbytes for origin in weight.inputs)
    return weight.values.count * weight.source_type.block_nbytes / weight.source_type.block


class SchemeCount(NamedTuple):
    """How much of a model is in one scheme."""

    kind: Kind
    weights: int
    parameters: int  # true values
    nbytes: int  # of codes and companions


def count_schemes(weights: Iterable[Weight]) -> list[SchemeCount]:
    """A count for each scheme, the largest first. A weight that cannot be decoded counts its codes."""
    by_kind: dict[Kind, list[Weight]] = defaultdict(list)
    for weight in weights:
        if weight.scheme:
            by_kind[weight.scheme.kind].append(weight)
    counts = (
        SchemeCount(
            kind,
            len(group),
            sum(weight.values.count for weight in group),
            sum(origin.nbytes for weight in group for origin in weight.inputs),
        )
        for kind, group in by_kind.items()
    )
    return sorted(counts, key=lambda count: -count.nbytes)


@dataclass(frozen=True)
class Draft:
    """The weights so far, and what has been said about them.

    `filtered_out` has those that --include and --exclude removed. They are renamed with the others, so
    that a translation sees the whole model, and no weight's name or values depend on the selection.
    """

    weights: tuple[Weight, ...] = ()
    remarks: tuple[Remark, ...] = ()
    filtered_out: tuple[Weight, ...] = ()

    @property
    def shapes(self) -> dict[str, Shape]:
        return {weight.name: weight.shape for weight in self.weights}

    @functools.cached_property
    def model(self) -> Model | None:
        """What these weights are under their present names. Renaming gives a new draft, so this is never stale."""
        return recognise(self.shapes)

    def __add__(self, other: "Draft") -> "Draft":
        return Draft(self.weights + other.weights, self.remarks + other.remarks, self.filtered_out + other.filtered_out)

    def holding(self, weights: Iterable[Weight]) -> "Draft":
        return replace(self, weights=tuple(weights))

    def saying(self, *remarks: Remark) -> "Draft":
        return replace(self, remarks=self.remarks + remarks) if remarks else self

    def renamed(self, change: Callable[[str], str]) -> "Draft":
        return replace(
            self,
            weights=tuple(weight.renamed(change) for weight in self.weights),
            filtered_out=tuple(weight.renamed(change) for weight in self.filtered_out),
        )

    def without(self, why: Callable[[Weight], str | None]) -> "Draft":
        """Leaves out, with its companions, each weight for which `why` gives a reason."""
        kept: list[Weight] = []
        left: list[Remark] = []
        for weight in self.weights:
            if reason := why(weight):
                left += (origin.left_out(reason) for origin in weight.inputs)
            else:
                kept.append(weight)
        return self.holding(kept).saying(*left) if left else self
