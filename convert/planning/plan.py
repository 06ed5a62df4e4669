"""The plan: which tensors, under which names, at which types. The dry run, the write and the check share it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any

from convert.items import Item, Remarks
from convert.models.parts import DIFFUSION
from convert.models.recognise import Model, recognise
from convert.options import Options
from convert.planning import inputs, metadata, naming
from convert.precision import importance
from convert.precision.choice import Chooser
from convert.targets import sdcpp
from readers import limits, structure
from readers.blobs.session import Session
from readers.errors import TensorError, blame
from readers.tensors.dtypes import DType
from readers.tensors.tensor import TensorStorage
from readers.text import listed
from writers.encodings.encode import KERNEL_VALUES, encoded
from writers.formats import gguf_file, safetensors_file
from writers.formats.layout import Layout

GGML_NAME_BYTES = 63


@dataclass
class Plan:
    source: str
    format: str
    key: str | None
    model: Model | None
    target: str
    items: list[Item]
    metadata: dict[str, Any]
    remarks: Remarks
    writer: ModuleType

    def kernels_pay(self) -> bool:
        return sum(item.tensor.count for item in self.items if item.dtype is not item.tensor.dtype) >= KERNEL_VALUES

    def tensors(self) -> list[TensorStorage]:
        """The output's tensors, which are computed as they are read."""
        compiled = self.kernels_pay()
        return [replace(encoded(i.tensor, i.dtype, compiled, i.importance), name=i.name) for i in self.items]

    def files(self, destination: Path, shard_bytes: int | None) -> dict[Path, Layout]:
        with blame(self.source):
            if shard_bytes:
                return safetensors_file.sharded(destination, self.tensors(), self.metadata, shard_bytes)
            return {destination: self.writer.layout(self.tensors(), self.metadata)}


def make_plan(
    source: str,
    writer: ModuleType,
    options: Options,
    session: Session,
    *,
    whole_set: bool = False,
    given: Mapping[str, DType] | None = None,
) -> Plan:
    """`whole_set` takes a shard for all its siblings. `given` has the types of an output that exists."""
    remarks = Remarks()
    with blame(source):
        gathered = inputs.gather(source, options, session, remarks, whole_set)
        items = naming.filtered(gathered.items, options, remarks)
        naming.rename(items, options, remarks)
        model = recognise(items)
        target = options.target
        if target == "auto":
            known = writer is gguf_file and model and model.kind != "llama.cpp"
            target = "sd.cpp" if known else "none"
        if target == "sd.cpp":
            items, model = sdcpp.prepare(
                items, model, remarks, keep_all=options.all, keep_names=bool(options.add_prefix)
            )
        inputs.refuse_unreadable(items)
        items = Chooser(options, writer, model, target == "sd.cpp", given).choose_all(items, remarks)
        if not items:
            raise TensorError("none of its tensors is one that stable-diffusion.cpp loads; pass --target none")
        naming.check_names(items, remarks)
        session.check_growth(sum(item.source_dtype.nbytes(item.tensor.count) for item in items))
        if options.imatrix:
            importance.attach(items, model, options.imatrix, session, remarks)
        key = gathered.selection.key or None if gathered.selection else None
        plan = Plan(source, gathered.contents.format, key, model, target, items, {}, remarks, writer)
        plan.metadata = _metadata(plan, gathered, options)
        if writer is gguf_file:
            _check_for_gguf(plan)
    return plan


def _metadata(plan: Plan, gathered: inputs.Gathered, options: Options) -> dict[str, Any]:
    source, model = gathered.contents.metadata, plan.model
    result = metadata.carried(source, plan.items)
    if options.only not in (None, DIFFUSION):
        result.pop("general.architecture", None)
    if plan.writer is gguf_file:
        # ComfyUI-GGUF takes a label on trust, and cannot load a transformer under diffusers' names.
        if plan.target == "sd.cpp" and model and model.family.label and model.family.layout in (None, "unet"):
            result["general.architecture"] = model.family.label
        result |= metadata.for_gguf(source, plan.items, options.type)
    if options.all and gathered.selection:
        result[structure.KEY] = _structure(plan, gathered)
    elif structure.KEY in source:
        plan.remarks.notes.append("the input's saved nesting and plain values are left behind; --all keeps them")
    return result | dict(options.metadata)


def _structure(plan: Plan, gathered: inputs.Gathered) -> str:
    assert gathered.selection
    root, by_name = gathered.selection.node, dict(gathered.selection.tensors)
    if root is gathered.contents.root:
        root = inputs.saved_object(gathered.contents)
    names = {id(by_name[item.origin]): item.name for item in reversed(plan.items) if item.origin in by_name}
    omitted: list[str] = []
    described = structure.describe(root, names, omitted)
    if omitted:
        plan.remarks.warnings.append(f"too large for the metadata, and saved as None: {listed(omitted)}")
    text = json.dumps(described, separators=(",", ":"))
    if sum(map(text.count, ",[{")) > limits.JSON_ITEMS or len(text) > limits.HEADER_BYTES:
        raise TensorError(
            "its plain values are too many for a header; take a part of it with --key, or leave out --all"
        )
    return text


def _check_for_gguf(plan: Plan) -> None:
    is_llama = plan.model is not None and plan.model.kind == "llama.cpp"
    loader, most = ("stable-diffusion.cpp", sdcpp.NAME_BYTES) if plan.target == "sd.cpp" else ("ggml", GGML_NAME_BYTES)
    if long := [item.name for item in plan.items if len(item.name.encode("utf-8", "replace")) > most]:
        if plan.target == "sd.cpp" or is_llama:
            cause = f"its name is longer than the {most} bytes that {loader} reads; use --rename, or write safetensors"
            raise TensorError(cause, tensor=long[0])
        plan.remarks.warnings.append(f"stock ggml reads names of up to {most} bytes, and not: {listed(long, 2)}")
    if plan.target == "sd.cpp" and "general.architecture" in plan.metadata:
        # It treats BF16 as packed, and unpacks only the weights of linear layers and 2-D convolutions.
        packed = [i for i in plan.items if i.dtype is DType.BF16 and len(i.tensor.shape) > 1]
        if bare := [i.name for i in packed if not i.name.endswith("weight") or len(i.tensor.shape) % 2]:
            plan.remarks.notes.append(f"ComfyUI-GGUF cannot use BF16 for {listed(bare, 2)}; --type bf16 changes those")
