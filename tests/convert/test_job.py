import os
from pathlib import Path

import pytest
from safetensors.torch import save

import convert
from tests.support import assert_same, saved, seeded, tensors_in

FIRST, SECOND = ({name: seeded(64, 64, seed=seed + ord(name)) for name in "abc"} for seed in (0, 10))


def in_place(path, data):
    with open(path, "r+b") as file:
        file.write(data)


def with_its_date_put_back(path, data):
    before = os.stat(path)
    while os.stat(path).st_ctime_ns == before.st_ctime_ns:  # the clock may be coarse
        in_place(path, data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def by_a_rename(path, data):
    before = os.stat(path)
    Path("next").write_bytes(data)
    os.utime("next", ns=(before.st_atime_ns, before.st_mtime_ns))
    os.replace("next", path)


def halfway(action):
    pending = [action]
    return lambda done, total, tensor: done and pending and pending.pop()()


@pytest.mark.parametrize("overwrite", [in_place, with_its_date_put_back, by_a_rename])
@pytest.mark.parametrize("as_bytes", [save, lambda weights: Path(saved(weights, "made/in.pth")).read_bytes()])
def test_an_input_that_is_overwritten_gives_no_output(overwrite, as_bytes):
    Path("in").write_bytes(as_bytes(FIRST))
    os.utime("in", (1, 1))
    Path("out.sft").write_text("old")
    with pytest.raises(convert.InputError, match="in: the file changed"):
        convert.convert("in", "out.sft", force=True, progress=halfway(lambda: overwrite("in", as_bytes(SECOND))))
    assert Path("out.sft").read_text() == "old" and not list(Path().glob(".*"))


@pytest.mark.parametrize("action", [lambda: os.chmod("in.pth", 0o400), lambda: os.link("in.pth", "backup")])
def test_new_permissions_or_links_are_no_change(action):
    convert.convert(saved(FIRST), "out.sft", progress=halfway(action))
    assert_same(tensors_in("out.sft"), FIRST)


def test_an_open_checkpoint_outlives_its_working_folder():
    weights = {f"w{number}": seeded(2, seed=number) for number in range(1, 21)}
    for number, name in enumerate(weights, 1):  # more files than stay open
        saved({name: weights[name]}, f"in/model-{number:05}-of-00020.bin")
    with convert.open("in") as checkpoint:
        os.chdir("in")
        assert {t.name: t.numpy().tolist() for t in checkpoint.tensors} == {n: x.tolist() for n, x in weights.items()}
