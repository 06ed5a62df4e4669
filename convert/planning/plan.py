"""The plan: which tensors, under which names, at which types. The dry run, the write and the check share it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from convert.lora.adapter import is_one_whole_adapter
from convert.lora.merge import Merging, about_merging
from convert.lora.respelling import respelled_for_loaders
from convert.mixes import TypeRequest
from convert.models.families import LORA
from convert.models.recognise import Model
from convert.options import AUTO, Options
from convert.planning import compose, inputs, layout, naming, tied
from convert.planning.choosing import Choosing, Sizer
from convert.planning.configuration import configured
from convert.planning.hints import hints
from convert.planning.layout import Entry
from convert.planning.metadata import output_metadata
from convert.precision.chooser import Chooser, Written
from convert.remarks import Caution, Remark
from convert.targets.known import LOADERS, NONE, if_under_diffusers_names, target_for
from convert.targets.target import Target
from convert.targets.verdict import Finding, if_one_shard
from convert.weights import Draft
from readers.blobs.session import Session
from readers.errors import blame
from readers.metadata import Metadata
from readers.tensors.dtypes import DType
from readers.text import listed
from writers.formats.format import Format
from writers.formats.gguf_file import GGUF

_UNQUANTIZED = (DType.F64, DType.F32, DType.F16, DType.BF16)


@dataclass(frozen=True)
class Plan:
    source: str
    opened: inputs.Opened
    model: Model | None
    target: Target
    format: Format
    entries: list[Entry]
    metadata: Metadata
    remarks: tuple[Remark, ...]
    lacks: Finding | None = None  # why the output is less than the whole model, where its names may not show it
    pattern_bytes: int = 0  # of --like's files, which the session holds and which are no part of the source
    merging: Merging = field(default_factory=Merging)


def _if_type_not_taken(entries: Sequence[Entry], request: TypeRequest | None) -> list[Remark]:
    if request is None or request.dtype in _UNQUANTIZED:
        return []
    if any(entry.tensor.dtype in (request.dtype, *request.raised.values()) for entry in entries):
        return []
    matrices = [entry for entry in entries if len(entry.tensor.shape) > 1] or entries
    reasons = listed(dict.fromkeys(entry.reason.text for entry in matrices), 3)
    return [Caution(f"no tensor took --type {request.name} ({reasons})")]


@dataclass(frozen=True)
class Gathered:
    """A job's inputs as one set of weights, before anything that depends on the output's format or types."""

    source: str
    opened: inputs.Opened
    draft: Draft
    merging: Merging
    lacks: Finding | None
    choosing: Choosing


def gather(
    source: str,
    options: Options,
    session: Session,
    whole_set: bool = False,
    opened: inputs.Opened | None = None,
    translates: bool = True,
) -> Gathered:
    """`whole_set` takes a shard for all its siblings.

    Unless it `translates`, a diffusion model is joined or extracted as by a release that did not know its family.
    """
    with blame(source):
        opened = opened or inputs.open_input(source, options, session, whole_set, translates)
        one_shard = if_one_shard(source, len(session.files))
        draft = compose.join(opened.draft, inputs.open_components(options, session), translates)
        draft, merging = inputs.with_loras(draft, source, options, session)
        draft = compose.only(draft, options.only, translates)
        draft = inputs.with_tokenizer(draft, options, session)
        draft = naming.filtered(draft, options)
        lacks = one_shard or naming.if_blocks_filtered_out(draft)
        draft = naming.renamed(draft, options)
        return Gathered(source, opened, draft, merging, lacks, Choosing.opened(options, session))


def plan_of(
    gathered: Gathered, format: Format, options: Options, session: Session, written: Written | None = None
) -> Plan:
    source, opened, draft, merging = gathered.source, gathered.opened, gathered.draft, gathered.merging
    with blame(source):
        choosing = replace(gathered.choosing, options=options)
        makes_layers = choosing.makes_layers(draft, format, written)
        target = target_for(options.target, draft.model, format, makes_layers)
        written_names = written.types if written else None
        # A plain conversion of one model's file may go back into its folder, where the configuration still is.
        may_mark = not options.all and (target is not NONE or opened.selection is None)
        draft, header, lost = configured(draft, session.locate(source), may_mark, written_names)
        draft = naming.for_target(draft, options, target, written_names)
        draft, aliases = tied.stored_once(draft, options.tied)
        is_lora = draft.model is not None and draft.model.family is LORA
        # A broken LoRA keeps its names, and the verdict says what it lacks.
        if is_lora and target.respells_loras and not options.add_prefix and is_one_whole_adapter(draft.weights):
            draft = respelled_for_loaders(draft, inputs.adapter_of(source, opened.contents, draft, session))
        inputs.refuse_unreadable(draft)
        session.check_growth(sum(origin.nbytes for weight in draft.weights for origin in weight.inputs))

        label = choosing.label(draft, target)
        own_keys = {**header, **aliases}
        chosen = choosing.chosen(Chooser(draft, options, format, target, written), Sizer(opened, label, own_keys))

        entries = layout.lay_out(chosen.planned, format)
        naming.check_names(entries)
        about_names = hints(opened, entries, options)
        about_type = _if_type_not_taken(entries, options.type)
        metadata, about_metadata = output_metadata(opened, entries, options, format, label)
        metadata |= {key: value for key, value in own_keys.items() if key not in options.metadata}
        about_names += tied.about_repeats(entries, options.tied)
        about_loading = target.review(draft.model, [entry.tensor for entry in entries], metadata, format)
        is_for_a_loader = options.target in LOADERS or (options.target == AUTO and (format is GGUF or makes_layers))
        about_loading += if_under_diffusers_names(draft) if is_for_a_loader and label is None else []
    remarks = (
        *chosen.remarks,
        *about_merging(merging, draft),
        *about_type,
        *about_names,
        *about_metadata,
        *about_loading,
    )
    return Plan(
        source,
        opened,
        draft.model,
        target,
        format,
        entries,
        metadata,
        remarks,
        gathered.lacks or lost,
        choosing.pattern_bytes,
        merging,
    )


def make_plan(
    source: str,
    format: Format,
    options: Options,
    session: Session,
    *,
    whole_set: bool = False,
    opened: inputs.Opened | None = None,
    written: Written | None = None,
    translates: bool = True,
) -> Plan:
    return plan_of(gather(source, options, session, whole_set, opened, translates), format, options, session, written)
