import ast
import graphlib
import sys

import pytest

from tests.support import ROOT

NEVER = {"torch", "ggml", "pickle", "marshal", "subprocess", "tests", "benchmarks"}
# nvidia-smi, our own command, and our own compiler.
STARTS_PROGRAMS = ("convert/cards/card.py", "convert/cards/nodes/command.py", "writers/kernels/ahead.py")
FORBIDDEN = {
    "readers": NEVER | {"writers", "convert", "numba", "typer", "tqdm"},
    "writers": NEVER | {"convert", "typer", "tqdm"},
    "convert": NEVER | {"numba"},
}


@pytest.mark.parametrize("package", FORBIDDEN)
def test_imports_go_one_way_and_nothing_is_evaluated_or_printed(package):
    files = list((ROOT / package).rglob("*.py"))
    assert files
    for file in files:
        forbidden = FORBIDDEN[package] - ({"subprocess"} if file.as_posix().endswith(STARTS_PROGRAMS) else set())
        for node in ast.walk(ast.parse(file.read_text())):
            match node:
                case ast.Import(names):
                    assert not {name.name.split(".")[0] for name in names} & forbidden, file
                case ast.ImportFrom(module):
                    assert (module or "").split(".")[0] not in forbidden, file
                case ast.Name(name):
                    assert name not in ("eval", "exec", "__import__", "print"), file
                case ast.Attribute(attr=name):
                    assert name not in ("pread", "pwrite", "fork"), file


MODULES = {
    ".".join(file.relative_to(ROOT).with_suffix("").parts): file
    for package in FORBIDDEN
    for file in (ROOT / package).rglob("*.py")
}
# Within a package, a folder imports only those before it.
FOLDERS = {
    "readers": ["blobs", "tensors", "pickles", "formats", "schemes", "opening"],
    "writers": ["formats", "kernels", "encodings"],
    "convert": [
        "models",
        "lora",
        "targets",
        "precision",
        "planning",
        "cards",
        "folders",
        "checking",
        "batches",
        "ladders",
        "views",
        "cli",
    ],
}


def imported_by(module):
    """Anywhere in it: also in functions, and under TYPE_CHECKING."""
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        match node:
            case ast.Import(names):
                yield from (name.name for name in names if name.name in MODULES)
            case ast.ImportFrom(source, names):
                for name in names:
                    candidates = f"{source}.{name.name}", source, f"{source}.__init__"
                    yield from [candidate for candidate in candidates if candidate in MODULES][:1]


def test_no_circle_of_imports():
    graph = {module: set(imported_by(module)) for module in MODULES}
    assert "readers.blobs.blob" in graph["readers.blobs.checksum"]
    graphlib.TopologicalSorter(graph).prepare()


@pytest.mark.parametrize("package", FOLDERS)
def test_folders_import_one_way(package):
    order = FOLDERS[package]
    assert sorted(order) == sorted(file.parent.name for file in (ROOT / package).glob("*/__init__.py"))
    for index, folder in enumerate(order):
        later = tuple(f"{package}.{name}." for name in order[index + 1 :])
        for module in MODULES:
            if module.startswith(f"{package}.{folder}."):
                assert not [name for name in imported_by(module) if name.startswith(later)], module


def test_models_are_data_and_recognition():
    for module in MODULES:
        if module.startswith("convert.models."):
            assert all(name.startswith(("convert.models.", "readers.")) for name in imported_by(module)), module


def test_the_options_import_nothing_that_reads_them():
    allowed = (
        "convert.models.",
        "convert.mixes",
        "convert.option_values",
        "convert.option_values",
        "readers.",
        "writers.",
    )
    for module in ("convert.options", "convert.option_values", "convert.mixes"):
        assert all(name.startswith((*allowed, "convert.reasons")) for name in imported_by(module)), module


def test_only_writers_know_the_classes_of_encodings():
    assert not [
        module
        for module, file in MODULES.items()
        if module.startswith("convert.") and "LayerEncoding" in file.read_text()
    ]


def test_the_nodes_import_only_comfyui_and_the_standard_library():
    allowed = {"comfy", "folder_paths", "nodes", *sys.stdlib_module_names}
    for file in (ROOT / "convert/cards/nodes").glob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            match node:
                case ast.Import(names):
                    assert {name.name.split(".")[0] for name in names} <= allowed, file
                case ast.ImportFrom(module, level=0):
                    assert module.split(".")[0] in allowed, file
