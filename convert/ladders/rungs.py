"""The files that a ladder is to have: each one's options, name and plan."""

import functools
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from convert.destination import asked_format, resolve
from convert.mixes import parse_type
from convert.option_values import Strings, parse_budget
from convert.options import FOLDER, FOR_ONE_OUTPUT, Options
from convert.planning.output import OutputPlan, as_file
from convert.planning.plan import Gathered, gather, plan_of
from convert.precision.labels import labelled
from convert.precision.leftovers import WideLeftovers
from convert.weights import Weight
from readers.blobs.keeper import Keeper
from readers.blobs.session import Session
from readers.errors import UsageError
from readers.tensors.tensor import TensorStorage
from writers.formats.gguf_file import GGUF
from writers.formats.safetensors_file import SAFETENSORS

USUAL_TYPES = ("q2_k", "q3_k_s", "q3_k_m", "q4_k_s", "q4_k_m", "q5_k_s", "q5_k_m", "q6_k", "q8_0")


class Rung(NamedTuple):
    """`label` is its type or size, and `options` are those of a single run that writes the same."""

    label: str
    options: Options


def _words(typed: Strings | None) -> Iterator[str]:
    for each in [typed] if isinstance(typed, str) else typed or ():
        yield from filter(None, map(str.strip, str(each).split(",")))


def _refuse_what_is_for_one(options: Options) -> None:
    for name in FOR_ONE_OUTPUT:
        if getattr(options, name) is not None:
            raise UsageError(f"--{name.replace('_', '-')} is for a single output; leave it out of a ladder")
    if options.to == FOLDER:
        raise UsageError("a ladder is made of single files; leave out --to folder")


def _format_name(options: Options) -> str:
    """--to decides only for a type that both formats have."""
    needed = asked_format(None, replace(options, to=None, tensor_type_rules=()))
    format = needed or asked_format(None, replace(options, type=None)) or (GGUF if options.fit else SAFETENSORS)
    is_held = options.type is None or options.type.encoding.is_held_by(format)
    return (format if is_held else SAFETENSORS).name.lower()


def _in_folder(source: str, folder: str, options: Options, label: str | None = None) -> Path:
    if not folder:
        raise UsageError("--out-dir is empty; give a folder's name")
    named = functools.partial(labelled, request=label) if label else None
    return resolve(source, folder + os.sep, options, named).path


def table_path(source: str, folder: str) -> Path:
    return _in_folder(source, folder, Options(to=GGUF.name.lower()), "ladder").with_suffix(".md")


def rungs_of(
    source: str, folder: str, types: Strings | None, fits: Strings | None, options: Options
) -> dict[Path, Rung]:
    _refuse_what_is_for_one(options)
    requests = [*map(parse_type, _words(types)), *filter(None, [options.type])]
    budgets = [*map(parse_budget, _words(fits)), *filter(None, [options.fit])]
    if not (requests or budgets):
        if options.to not in (None, GGUF.name.lower()):
            raise UsageError("the usual types are GGUF's; name others with --types, such as fp8,int8_convrot")
        requests = list(map(parse_type, USUAL_TYPES))
    asked = [Rung(each.name, replace(options, type=each, fit=None)) for each in requests]
    asked += [Rung(each.text, replace(options, type=None, fit=each)) for each in budgets]
    rungs = (Rung(label, replace(own, to=_format_name(own))) for label, own in asked)
    return {_in_folder(source, folder, rung.options): rung for rung in rungs}


@dataclass(frozen=True, eq=False)
class _Kept:
    """The source of a merged weight, which is computed for the first output that reads it."""

    tensor: TensorStorage
    keeper: Keeper

    def read_into(self, start: int, out: memoryview) -> None:
        self.keeper.read_into(self, self.tensor.dtype.nbytes(start), out, self._merge)

    def _merge(self, offset: int, out: memoryview) -> None:
        self.tensor.source.read_into(self.tensor.dtype.count(offset), out)


def gathered_once(source: str, options: Options, session: Session) -> Gathered:
    def kept(weight: Weight) -> Weight:
        if not weight.has_lora:
            return weight
        return replace(weight, values=replace(weight.values, source=_Kept(weight.values, session.keeper)))

    gathered = gather(source, options, session)
    return replace(gathered, draft=gathered.draft.holding(map(kept, gathered.draft.weights)))


def plan_rung(gathered: Gathered, path: Path, options: Options, session: Session) -> OutputPlan:
    """Where a single run would warn of wide leftovers, this takes its way out."""
    plan = plan_of(gathered, options.format_for(path), options, session)
    if not any(isinstance(remark, WideLeftovers) for remark in plan.remarks):
        return as_file(plan, path, options)
    narrowed = plan_rung(gathered, path, replace(options, other_type=parse_type("f16")), session)
    return replace(narrowed, notes=["written with --other-type f16, or much of it would be in 32 bits"])
