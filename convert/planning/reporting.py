"""The report of a plan that was carried out."""

from pathlib import Path

from convert.options import Options
from convert.planning.layout import Entry
from convert.planning.plan import Plan
from convert.remarks import cautions, left_out, notes
from convert.report import Report, TensorReport, left_behind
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


def report_of(
    plan: Plan, files: dict[Path, Layout], options: Options, session: Session, warnings: list[str], seconds: float
) -> Report:
    """`warnings` are those that the writing gave."""
    selection = plan.opened.selection
    return Report(
        source=plan.source,
        source_format=plan.opened.contents.format,
        source_bytes=session.nbytes,
        files=list(map(str, files)),
        format=plan.format.name,
        nbytes=sum(layout.nbytes for layout in files.values()),
        model=str(plan.model) if plan.model else None,
        target=plan.target.name,
        key=selection.key if selection and selection.key else None,
        tensors=list(map(_tensor_report, plan.entries)),
        left_behind=list(map(left_behind, left_out(plan.remarks))),
        notes=notes(plan.remarks),
        warnings=session.warnings + cautions(plan.remarks) + warnings,
        command=plan.target.command(plan.model, list(files)[-1]),
        dry_run=options.dry_run,
        verified=options.verify and not options.dry_run,
        seconds=round(seconds, 3),
    )
