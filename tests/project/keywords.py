"""Writes convert/keywords.py from the options' declaration: `python -m tests.project.keywords`."""

from convert.options import OPTIONS, Group
from tests.support import ROOT

PATH = ROOT / "convert/keywords.py"
HEAD = '''"""The API's keywords, for type checkers. `python -m tests.project.keywords` writes this from `options.py`."""

from typing import TypedDict

from convert.option_values import Loras, Pairs, PathLike, Strings, Type
'''
# Each takes those of the one before it too.
CLASSES = {
    "Reading": lambda option: option.group in Group.SUBTREE | Group.READING,
    "Comparing": lambda option: option.group is Group.RUNNING,
    "Verifying": lambda option: option.changes_output,
    "Converting": lambda option: True,
}


def text():
    lines, base, rest = [HEAD], "TypedDict", dict(OPTIONS)
    for title, takes in CLASSES.items():
        lines.append(f"\nclass {title}({base}, total=False):")
        for name in [name for name in rest if takes(rest[name])]:
            option = rest.pop(name)
            lines.append(f"    {name}: {option.accepts} | None" if option.value else f"    {name}: bool")
        lines.append("")
        base = title
    return "\n".join(lines)


if __name__ == "__main__":
    PATH.write_text(text())
