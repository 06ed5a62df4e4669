"""--include, --exclude and the renaming options."""

import fnmatch
import shlex

from convert.items import Item, Remarks
from convert.options import Options
from readers.errors import TensorError
from readers.text import listed

_WRAPPER_PREFIXES = ("module.", "_orig_mod.")


def filtered(items: list[Item], options: Options, remarks: Remarks) -> list[Item]:
    def matching(flag: str, globs: tuple[str, ...]) -> set[int]:
        found: set[int] = set()
        for glob in globs:
            # A name that holds brackets is matched as typed, too.
            hits = {
                id(item)
                for item in items
                for name in (item.name, item.origin)
                if name == glob or fnmatch.fnmatchcase(name, glob)
            }
            if not hits:
                remarks.warnings.append(f"{flag} {shlex.quote(glob)} matches no tensor")
            found |= hits
        return found

    included, excluded = matching("--include", options.include), matching("--exclude", options.exclude)

    def why(item: Item) -> str | None:
        if options.include and id(item) not in included:
            return "not matched by --include"
        return "matched by --exclude" if id(item) in excluded else None

    if not (kept := remarks.drop(items, why)):
        raise TensorError(f"--include and --exclude leave no tensors of {listed(item.name for item in items)}")
    return kept


def rename(items: list[Item], options: Options, remarks: Remarks) -> None:
    for prefix in options.strip_prefix:
        if not any(item.name.startswith(prefix) for item in items):
            remarks.warnings.append(f"--strip-prefix {shlex.quote(prefix)} matches no tensor")
        for item in items:
            item.name = item.name.removeprefix(prefix)
    for pattern, text in options.rename:
        if not any(pattern.search(item.name) for item in items):
            remarks.warnings.append(f"--rename {shlex.quote(pattern.pattern)} matches no tensor")
        for item in items:
            item.name = pattern.sub(text, item.name)
    for item in items:
        item.name = options.add_prefix + item.name


def check_names(items: list[Item], remarks: Remarks) -> None:
    seen: dict[str, Item] = {}
    for item in items:
        if (other := seen.setdefault(item.name, item)) is not item:
            if other.origin != item.origin:
                cause = (
                    f"both {other.origin} and {item.origin} would get this name; change the renaming, or use --exclude"
                )
            else:
                cause = "two paths in the file give this name; use --key to take one of them, or --exclude"
            raise TensorError(cause, tensor=item.name)
        if not item.name and item.origin:
            raise TensorError("the renaming leaves it no name", tensor=item.origin)
    for prefix in _WRAPPER_PREFIXES:
        if all(name.startswith(prefix) for name in seen):
            remarks.notes.append(f"every name begins with '{prefix}'; --strip-prefix {prefix} removes that")
