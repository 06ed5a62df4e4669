"""Opening a job's inputs: a checkpoint, a pipeline's folders, and components to join."""

from collections.abc import Iterable
from dataclasses import dataclass

from convert.lora.adapter import Adapter, read_adapter
from convert.lora.config import config_of, settings_beside, weights_path
from convert.lora.keys import for_merging, is_pefts
from convert.lora.merge import Lora, Merging, merge_loras
from convert.models.parts import DIFFUSION, SENTENCEPIECE, TEKKEN
from convert.option_values import LoraFile
from convert.options import Options
from convert.planning import compose
from convert.planning.checkpoint import weights_of
from convert.planning.layout import as_stored
from convert.planning.selection import Selection, select
from convert.planning.selection.ema import drop_averages
from convert.remarks import Caution, Note, Remark
from convert.weights import Draft, Origin, Weight
from readers.blobs.remote.places import Place
from readers.blobs.session import Session
from readers.contents import Contents
from readers.errors import InputError, TensorError, UsageError, blame
from readers.metadata import Metadata
from readers.opening import paths
from readers.opening.paths import pipeline_folders
from readers.tensors.dtypes import DType
from readers.tensors.strided import Contiguous
from readers.tensors.tensor import TensorStorage
from readers.text import listed, program, quoted

# How each starts: a protobuf with its pieces first, and JSON.
_TOKENIZER_FILES = {SENTENCEPIECE: (b"\n", "spiece.model or tokenizer.model"), TEKKEN: (b"{", "tekken.json")}


@dataclass(frozen=True)
class Opened:
    """An input, with the weights that were taken from it."""

    contents: Contents
    selection: Selection | None  # a pipeline has no one selection
    draft: Draft


def _checkpoint(
    source: str,
    options: Options,
    session: Session,
    whole_set: bool = False,
    folder: str = "",
    is_component: bool = False,
) -> Opened:
    contents = paths.read_path(source, session, whole_set)
    with blame(source):
        selection = select(contents, options.key, options.all, options.ema)
        if options.drop_ema:
            drop_averages(selection)
        if not selection.tensors:
            where = f"under '{selection.key}'" if options.key else "in it"
            raise TensorError(
                f"there are no tensors {where}; `{program()} inspect {quoted(source)} --tree` shows what it holds"
            )
    draft = weights_of(
        contents, selection, source, folder, dialect=options.dialect, is_component=is_component, session=session
    )
    return Opened(contents, selection, draft)


def _pipeline(source: str, folders: list[Place], options: Options, session: Session, translates: bool = True) -> Opened:
    if options.key or options.all or options.ema:
        raise UsageError("--key, --all and --ema are for one checkpoint; use --only, or name a subfolder", path=source)
    drafts: dict[str, Draft] = {}
    remarks: list[Remark] = []
    for folder in folders:
        if folder is folders[0] or paths.models_in(folder):
            alone = Options(dialect=options.dialect)
            drafts[folder.name] = _checkpoint(str(folder), alone, session, folder=f"{folder.name}/").draft
        else:
            remarks.append(Caution(f"{folder} holds no weights, so the output lacks that component"))
    others = [path for path in paths.listing(session.locate(source)) if path.is_dir() and path not in folders]
    others = [path for path in others if paths.models_in(path)]
    main = drafts[folders[0].name]
    apart = main.model.family.kept_apart if main.model and translates else {}
    for folder in (path for path in others if path.name in apart):
        piece = _checkpoint(str(folder), Options(dialect=options.dialect), session, folder=f"{folder.name}/").draft
        drafts[folders[0].name] += compose.of_the_diffusion_model(piece, apart[folder.name])
    if names := [f"{path.name}/" for path in others if path.name not in apart]:
        remarks.append(Note(f"not joined, and converted one by one if needed: {listed(names)}"))
    draft = compose.pipeline(drafts, translates).saying(*remarks)
    root = {tensor.name: tensor for tensor in as_stored(draft.weights)}
    return Opened(Contents("diffusers pipeline", root, flat=True), None, draft)


def open_input(
    source: str, options: Options, session: Session, whole_set: bool = False, translates: bool = True
) -> Opened:
    """Opens IN. `whole_set` takes a shard for all its siblings."""
    if folders := pipeline_folders(session.locate(source)):
        return _pipeline(source, folders, options, session, translates)
    return _checkpoint(source, options, session, whole_set)


def open_components(options: Options, session: Session) -> dict[str, Draft]:
    alone = Options(dialect=options.dialect)
    return {
        part: _checkpoint(path, alone, session, whole_set=True, is_component=True).draft
        for part, path in options.joined.items()
    }


def with_tokenizer(draft: Draft, options: Options, session: Session) -> Draft:
    """--tokenizer: its bytes become a tensor, as in ComfyUI's own encoders."""
    if (path := options.tokenizer) is None:
        return draft
    model = draft.model
    if model is None or model.family.tokenizer is None:
        raise TensorError(
            f"--tokenizer is for UMT5, Gemma and Mistral encoders, and this is: {model or 'not recognised'}"
        )
    first_byte, usual_file = _TOKENIZER_FILES[model.family.tokenizer]
    file = session.open(session.locate(path))
    if file.read(0, 1) != first_byte:
        raise InputError(f"not the kind of tokenizer that {model.family.name} has; give its {usual_file}", path=path)
    name = model.prefix + model.family.tokenizer
    tensor = TensorStorage(name, DType.U8, (file.size,), Contiguous(file, DType.U8, 0))
    weight = Weight(name, tensor, (Origin(path, name, 0, tensor.dtype, tensor.nbytes),), tensor)
    return draft.without(lambda old: "replaced by --tokenizer" if old.name == name else None) + Draft((weight,))


def adapter_of(source: str, contents: Contents, draft: Draft, session: Session) -> Adapter:
    is_from_peft = any(is_pefts(weight.name) for weight in draft.weights)
    return read_adapter(draft.weights, config_of(source, contents.metadata, is_from_peft, session))


def _lora(file: LoraFile, session: Session) -> Lora:
    opened = _checkpoint(weights_path(file.path, session), Options(), session, whole_set=True)
    refuse_unreadable(opened.draft)
    with blame(file.path):
        adapter = adapter_of(file.path, opened.contents, opened.draft.renamed(for_merging), session)
    return Lora(file.path, file.strength, adapter)


def with_loras(draft: Draft, source: str, options: Options, session: Session) -> tuple[Draft, Merging]:
    loras = [_lora(file, session) for file in options.lora]
    needs_config = any(lora.adapter.is_pefts for lora in loras) and not (draft.model and draft.model.kind == DIFFUSION)
    config = settings_beside(source, "config.json", session) if needs_config else None
    return merge_loras(draft, loras, config or {})


def open_contents(source: str, session: Session) -> Contents:
    """Everything in an input, before any selection."""
    if folders := pipeline_folders(session.locate(source)):
        return _pipeline(source, folders, Options(), session).contents
    return paths.read_path(source, session)


def as_a_loader_finds(tensors: Iterable[TensorStorage], metadata: Metadata, path: str) -> Draft:
    """The weights of a flat file that holds these tensors, each with its scales."""
    contents = Contents("", {tensor.name: tensor for tensor in tensors}, flat=True, metadata=metadata)
    return weights_of(contents, select(contents, None, True, False), path)


def refuse_unreadable(draft: Draft) -> None:
    for weight in draft.weights:
        if weight.unreadable:
            cause = f"{weight.unreadable}. --exclude leaves a tensor out"
            raise InputError(cause, path=weight.path, tensor=weight.source_name)
