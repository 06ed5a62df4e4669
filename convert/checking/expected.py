"""The plan that `verify` holds an output to. The output's header says what the options leave open."""

import contextlib
import functools
from dataclasses import replace

from convert.cards.trial import for_its_program
from convert.models.tied_names import Tied
from convert.options import NEAREST, Options
from convert.planning import inputs, tied
from convert.planning.plan import Plan, make_plan
from convert.planning.rounding_record import guided_in
from convert.precision.chooser import Written
from convert.remarks import Caution
from convert.targets.known import NONE
from readers import structure
from readers.blobs.session import Session
from readers.contents import Contents
from readers.errors import TensorError
from readers.tensors.tensor import TensorStorage
from readers.text import listed, program
from writers.formats.gguf_file import ARCHITECTURE, FILE_TYPE
from writers.formats.known import format_of

_UNTRANSLATED = (
    "it has the input's own names, as --target none or an earlier release writes them; "
    f"`{program()} inspect` says whether it loads, and converting again translates them"
)


def _has_names_of(written: Contents, plan: Plan) -> bool:
    return {entry.tensor.name for entry in plan.entries} == set(written.root)


def _typed_otherwise(written: Contents, plan: Plan) -> list[TensorStorage]:
    return [entry.tensor for entry in plan.entries if entry.tensor.dtype is not written.root[entry.tensor.name].dtype]


def _has_the_asked_label(written: Contents, plan: Plan, options: Options) -> bool:
    """Whether its header says that it is of this --type. Rules and --like name each tensor's, and leave no room."""
    if options.tensor_type_rules or options.like or FILE_TYPE not in written.metadata:
        return False
    return bool(written.metadata[FILE_TYPE] == plan.metadata.get(FILE_TYPE))


def _is_another_mix(written: Contents, differing: list[TensorStorage], options: Options) -> bool:
    are_quantized = all(each.dtype.is_quantized and written.root[each.name].dtype.is_quantized for each in differing)
    return bool(options.type and options.type.raised) and are_quantized


def as_written(written: Contents, source: str) -> Written:
    weights = inputs.as_a_loader_finds(written.root.values(), written.metadata, source).weights
    layers = {weight.name: weight.scheme for weight in weights if weight.scheme and weight.companions}
    return Written({name: tensor.dtype for name, tensor in written.root.items()}, layers)


def expected_plan(written: Contents, source: str, options: Options, session: Session, whole_set: bool) -> Plan:
    """A release may know more families and names, or raise other weights in a mix. An earlier one's file is sound."""
    if structure.KEY in written.metadata and not options.ema:  # only --all writes it
        options = replace(options, all=True)
    if options.tied is None and not options.all and tied.is_recorded(written.metadata.items(), written.root):
        options = replace(options, tied=Tied.ONCE)
    format, guided = format_of(written), guided_in(written.metadata)
    if options.is_an_errand:
        options = for_its_program(options, format, inputs.open_input(source, options, session, whole_set).draft.model)
    if not guided:
        options = replace(options, rounding=NEAREST)

    planned = functools.partial(make_plan, source, format, session=session, whole_set=whole_set)

    def at_its_own_types(options: Options, translates: bool = True) -> Plan:
        return planned(options, written=as_written(written, source), translates=translates)

    def as_asked(options: Options, translates: bool = True) -> Plan:
        if options.fit or not (options.type or options.tensor_type_rules or options.like):
            return at_its_own_types(options, translates)
        return planned(options, translates=translates)

    plan, warnings = as_asked(options), []
    is_untranslated, translates = False, True
    if options.type and not _has_names_of(written, plan):  # it may predate a marker or a respelling
        with contextlib.suppress(TensorError):
            unmarked = at_its_own_types(replace(options, type=None))
            plan = unmarked if _has_names_of(written, unmarked) else plan
    if not _has_names_of(written, plan):
        plain_options = replace(options, target=NONE.name)
        is_composed = bool(plan.opened.selection is None or options.joined or options.only)
        for translates in [True] * (plan.target is not NONE) + [False] * is_composed:
            with contextlib.suppress(TensorError):
                if is_untranslated := _has_names_of(written, plain_plan := as_asked(plain_options, translates)):
                    options, plan = plain_options, plain_plan
                    warnings.append(_UNTRANSLATED)
                    break
    if options.type and _has_names_of(written, plan) and _has_the_asked_label(written, plan, options):
        differing = _typed_otherwise(written, plan)
        is_of_a_new_family = written.metadata.get(ARCHITECTURE) != plan.metadata.get(ARCHITECTURE)
        if differing and (is_untranslated or is_of_a_new_family or _is_another_mix(written, differing, options)):
            names = listed((tensor.name for tensor in differing), 3)
            warnings.append(f"this release's {options.type.name} has other types for {names}, which passes")
            plan = at_its_own_types(replace(options, type=None), translates)
    would_guide = {entry.tensor.name for entry in plan.entries if entry.planned.is_guided}
    if would_guide and would_guide.isdisjoint(guided):  # what it records was copied from its source
        return expected_plan(written, source, replace(options, rounding=NEAREST), session, whole_set)
    return replace(plan, remarks=(*plan.remarks, *map(Caution, warnings)))
