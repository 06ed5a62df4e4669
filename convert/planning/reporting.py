"""The report of a plan that was carried out."""

from pathlib import Path

from convert.options import Options
from convert.planning.inputs import as_a_loader_finds
from convert.planning.layout import Entry
from convert.planning.plan import Plan
from convert.remarks import cautions, left_out, notes
from convert.report import Report, TensorReport, left_behind
from convert.targets.judging.verdict import NO, ModelFile
from convert.targets.known import command_for, verdict_line, verdicts
from readers.blobs.session import Session
from writers.formats.layout import Layout


def _tensor_report(entry: Entry) -> TensorReport:
    tensor = entry.tensor
    return TensorReport(
        name=tensor.name,
        source_name=entry.source_name,
        shape=tensor.shape,
        source_type=entry.source_type.name,
        type=tensor.dtype.name,
        nbytes=tensor.nbytes,
        reason=entry.reason.text,
    )


def _output(plan: Plan, paths: list[Path]) -> ModelFile | None:
    """It is judged by its own tensors, as a download would be."""
    if plan.model is None:
        return None
    draft = as_a_loader_finds((entry.tensor for entry in plan.entries), plan.metadata, plan.source)
    return ModelFile(paths[-1], plan.format, plan.model, draft, plan.metadata, len(paths) > 1, plan.lacks)


def report_of(
    plan: Plan, files: dict[Path, Layout], options: Options, session: Session, warnings: list[str], seconds: float
) -> Report:
    """`warnings` are those that the writing gave."""
    selection = plan.opened.selection
    output = _output(plan, list(files))
    loads_in = verdicts(output)
    refusals = [verdict_line(each) for each in loads_in if each.program == options.target and each.verdict == NO]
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
        tensors=list(map(_tensor_report, plan.entries)),
        left_behind=list(map(left_behind, left_out(plan.remarks))),
        notes=notes(plan.remarks),
        warnings=session.warnings + cautions(plan.remarks) + warnings + refusals,
        command=command_for(output, loads_in),
        dry_run=options.dry_run,
        verified=options.verify and not options.dry_run,
        seconds=round(seconds, 3),
        loads_in=loads_in,
    )
