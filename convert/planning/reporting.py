"""The report of a plan that was carried out."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from convert.options import FOLDER, Options
from convert.planning.inputs import as_a_loader_finds
from convert.planning.layout import Entry
from convert.planning.measuring import Measures
from convert.planning.output import OutputPlan, Part
from convert.planning.plan import Plan
from convert.planning.rounding_record import guided_in
from convert.precision.labels import about_name
from convert.remarks import cautions, left_out, notes
from convert.report import GUIDED, NEAREST, Report, TensorReport, left_behind
from convert.targets.known import command_for, verdict_line, verdicts, without_verdicts
from convert.targets.verdict import NO, ModelFile
from readers.blobs.session import Session


def _tensor_report(entry: Entry, label: str, guided: set[str], measures: Measures | None) -> TensorReport:
    tensor, weight = entry.tensor, entry.planned.weight
    return TensorReport(
        name=label + tensor.name,
        source_name=label + entry.source_name,
        shape=tensor.shape,
        source_type=entry.source_type.name,
        type=tensor.dtype.name,
        nbytes=tensor.nbytes,
        reason=entry.reason.text,
        rounding=GUIDED if tensor.name in guided else NEAREST,
        guided_rmse=measures.guided_rmse(weight) if measures and entry.is_own else None,
        rmse=measures.rmse(weight) if measures and entry.is_own else None,
    )


def as_model_file(plan: Plan, paths: list[Path]) -> ModelFile | None:
    """It is judged by its own tensors, as a download would be."""
    if plan.model is None:
        return None
    draft = as_a_loader_finds((entry.tensor for entry in plan.entries), plan.metadata, plan.source)
    return ModelFile(
        paths[-1], plan.format, plan.model, draft, plan.metadata, len(paths) > 1, plan.lacks, plan.target.name
    )


def _taken(plan: Plan, options: Options) -> int:
    """Fusing, splitting and packing make the output's count another."""
    planned = {entry.planned.weight: entry.planned for entry in plan.entries}.values()
    origins = (each.weight.origins if each.loses_its_scheme else each.weight.inputs for each in planned)
    joined = {*options.joined.values(), options.tokenizer} - {plan.source}
    return len({(origin.path, origin.name) for each in origins for origin in each if origin.path not in joined})


def _of_part(part: Part, session: Session, measures: Measures | None) -> Report:
    plan, options, files = part.plan, part.options, part.files
    selection, guided = plan.opened.selection, guided_in(plan.metadata)
    output = as_model_file(plan, list(files))
    shapes = {entry.tensor.name: entry.tensor.shape for entry in plan.entries}
    loads_in = verdicts(output) if output else without_verdicts(shapes)
    refusals = [verdict_line(each) for each in loads_in if each.program == options.target and each.verdict == NO]
    about_its_name = about_name(part.path.name, (entry.tensor for entry in plan.entries), options.type, plan.format)
    return Report(
        source=plan.source,
        source_format=plan.opened.contents.format,
        source_bytes=session.nbytes - plan.pattern_bytes,
        files=list(map(str, files)),
        format=plan.format.name,
        nbytes=sum(layout.nbytes for layout in files.values()),
        model=str(plan.model) if plan.model else None,
        target=plan.target.name,
        key=selection.key if selection and selection.key else None,
        tensors=[_tensor_report(entry, part.label, guided, measures) for entry in plan.entries],
        left_behind=[left_behind(left, part.label) for left in left_out(plan.remarks)],
        notes=notes(plan.remarks),
        warnings=session.warnings + cautions(plan.remarks) + about_its_name + refusals,
        command=command_for(output, loads_in),
        dry_run=options.dry_run,
        verified=options.verify and not options.dry_run,
        seconds=0,
        loads_in=loads_in,
        source_tensors=_taken(plan, options),
    )


def _merged(parts: list[Part], said: list[list[str]]) -> list[str]:
    """What all parts say is said once, and of the whole."""
    counts = Counter(text for texts in said for text in set(texts))
    labelled = (
        f"{part.label.rstrip('/:')}: {text}" if part.label and counts[text] < len(parts) else text
        for part, texts in zip(parts, said, strict=True)
        for text in texts
    )
    return list(dict.fromkeys(labelled))


def _of_folder(plan: OutputPlan, reports: list[Report], options: Options) -> Report:
    largest, files = max(reports, key=lambda report: report.nbytes), plan.small_files | plan.weights
    about_its_name = about_name(plan.destination.path.name, plan.tensors, options.type, plan.parts[0].plan.format)
    return replace(
        largest,
        source=plan.source,
        source_format=f"model folder, {largest.source_format}",
        files=list(map(str, files)),
        folder=str(plan.destination.path),
        format=FOLDER,
        nbytes=sum(layout.nbytes for layout in files.values()),
        key=largest.key if len(reports) == 1 else None,
        tensors=[tensor for report in reports for tensor in report.tensors],
        left_behind=[left for report in reports for left in report.left_behind],
        files_left_behind=plan.left,
        source_tensors=sum(report.source_tensors for report in reports),
        notes=_merged(plan.parts, [report.notes for report in reports]) + plan.notes,
        warnings=_merged(plan.parts, [report.warnings for report in reports]) + plan.warnings + about_its_name,
        model=largest.model if len({part.path.parent for part in plan.parts}) == 1 else None,
        command=None,
        loads_in=[],  # the verdicts are on single files
    )


def report_of(plan: OutputPlan, options: Options, session: Session, measures: Measures | None = None) -> Report:
    """There are no `measures` in a dry run."""
    reports = [_of_part(part, session, measures) for part in plan.parts]
    if plan.destination.is_folder:
        report = _of_folder(plan, reports, options)
    else:
        report = replace(reports[0], warnings=reports[0].warnings + plan.warnings)
    if measures is None:
        return report
    remarks = list(measures.remarks())
    return replace(
        report,
        notes=report.notes + notes(remarks),
        warnings=report.warnings + cautions(remarks),
        overall_rmse=measures.overall_rmse,
        lora_kept=measures.lora_kept,
    )
