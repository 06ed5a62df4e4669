"""The files of `records/`, which `make records` writes. Each starts with the commits that it was made from."""

import functools
import hashlib
import re
from collections import defaultdict
from pathlib import Path

FOLDER = Path(__file__).with_name("records")
LOADS = "loads"
_NUMBER = re.compile(r"(?:(?<=\.)|(?<=\.block))\d+(?=\.)")


def folded(shapes):
    """A line for each name and shape: `{3}` stands for the blocks 0 to 2, and `+` for a bias beside the weight."""
    lines = defaultdict(list)
    with_bias = {
        name for name, shape in shapes.items() if shapes.get(name.removesuffix("weight") + "bias") == shape[:1]
    }
    with_bias = {name for name in with_bias if name.endswith("weight")}
    for name, shape in shapes.items():
        if not (name.endswith("bias") and name.removesuffix("bias") + "weight" in with_bias):
            sizes = " ".join([*map(str, shape), *"+" * (name in with_bias)])
            lines[f"{_NUMBER.sub('#', name, 1)} {sizes}".rstrip()] += map(int, _NUMBER.findall(name)[:1])
    for line, numbers in lines.items():
        is_a_stack = len(numbers) > 1 and sorted(numbers) == list(range(len(numbers)))
        yield from (
            line.replace("#", str(each)) for each in ([f"{{{len(numbers)}}}"] if is_a_stack else numbers or [0])
        )


def _unfolded(line):
    pattern, *sizes = line.split()
    shape, count = tuple(int(size) for size in sizes if size != "+"), re.search(r"\{(\d+)\}", pattern)
    for name in [pattern.replace(count[0], str(number)) for number in range(int(count[1]))] if count else [pattern]:
        yield name, shape
        if "+" in sizes:
            yield name.removesuffix("weight") + "bias", shape[:1]


@functools.cache
def built(loader):
    """By model, the names and shapes that a loader builds."""
    _, *sections = (FOLDER / f"{loader}.txt").read_text().split("\n## ")
    models = (section.strip().splitlines() for section in sections)
    return {name: dict(pair for line in lines for pair in _unfolded(line)) for name, *lines in models}


def digest(shapes):
    return hashlib.sha256(repr(sorted((name, *shape) for name, shape in shapes.items())).encode()).hexdigest()[:8]


@functools.cache
def outcomes():
    """By case, target and program: the digest of the file that the program was given, and what came of it."""
    rows = (line.split("\t") for line in (FOLDER / "outcomes.tsv").read_text().splitlines() if line[0] != "#")
    return {(case, target, program): rest for case, target, program, *rest in rows}
