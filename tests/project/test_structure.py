import ast

import pytest

from tests.support import ROOT

NEVER = {"torch", "ggml", "pickle", "marshal", "subprocess", "tests", "benchmarks"}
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
        for node in ast.walk(ast.parse(file.read_text())):
            match node:
                case ast.Import(names):
                    assert not {name.name.split(".")[0] for name in names} & FORBIDDEN[package], file
                case ast.ImportFrom(module):
                    assert module.split(".")[0] not in FORBIDDEN[package], file
                case ast.Name(name):
                    assert name not in ("eval", "exec", "__import__", "print"), file
                case ast.Attribute(attr=name):
                    assert name not in ("pread", "pwrite", "fork"), file
