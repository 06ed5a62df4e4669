"""Options that would give the names which a model expects."""

from collections.abc import Sequence

from convert.options import Options
from convert.planning.inputs import Opened
from convert.planning.layout import Entry
from convert.remarks import Note, Remark

_WRAPPER_PREFIXES = ("module.", "_orig_mod.")


def hints(opened: Opened, entries: Sequence[Entry], options: Options) -> list[Remark]:
    shared = [prefix for prefix in _WRAPPER_PREFIXES if all(entry.tensor.name.startswith(prefix) for entry in entries)]
    return [Note(f"every name begins with '{prefix}'; --strip-prefix {prefix} removes that") for prefix in shared]
