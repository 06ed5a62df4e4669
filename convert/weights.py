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
    """`values` are its true values, read on demand. `origins` has several tensors where they were fused.

    `stored` is the tensor that holds those values in the input, together with `companions`. A pass that
    computes other values gives None there, so only what is recorded here is ever copied. `scheme` says how
    those tensors are to be read, so it too means nothing once `stored` is None; `stored_scheme` minds that.
    """

    name: str
    values: TensorStorage
    origins: tuple[Origin, ...]
    stored: TensorStorage | None
    companions: tuple[Companion, ...] = ()
    is_decodable: bool = True  # if not, `values` are only the codes of a scheme that we do not know
    is_marker: bool = False  # it stands for the scheme of all the weights beside it
    unreadable: str | None = None  # the cause, which is an error only if the weight is kept
    has_lora: bool = False  # one was merged into its values
    scheme: Scheme | None = None
    stored_name: str | None = None  # where a scheme calls its codes otherwise, as `qweight`

    @property
    def stored_scheme(self) -> Scheme | None:
        """The scheme that a copy would be in."""
        return self.scheme if self.stored else None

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
        """Of several, the most precise. At equal size, longer blocks share their scales better."""
        if len(self.origins) == 1:
            return self.origins[0].dtype
        return max((origin.dtype for origin in self.origins), key=lambda d: (d.block_nbytes / d.block, d.block))

    @property
    def inputs(self) -> list[Origin]:
        return [*self.origins, *(companion.origin for companion in self.companions)]

    def renamed(self, change: Callable[[str], str]) -> Self:
        """Companions get the same change, and follow the weight where that would leave them in another layer."""
        name = change(self.name)
        if name == self.name and not self.was_packed:
            return self

        def following(old: str) -> str:
            changed = change(old)
            if _layer_of(changed) != _layer_of(name) and not changed.startswith(f"{name}."):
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


class SchemeCount(NamedTuple):
    """`parameters` counts true values, and `nbytes` codes and companions."""

    kind: Kind
    weights: int
    parameters: int
    nbytes: int


def count_schemes(weights: Iterable[Weight]) -> list[SchemeCount]:
    """The largest first. A weight that cannot be decoded counts its codes."""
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

    @functools.cached_property
    def model(self) -> Model | None:
        """What these weights are under their present names. Renaming gives a new draft, so this is never stale."""
        return recognise({weight.name: weight.shape for weight in self.weights})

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
