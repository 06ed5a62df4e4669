"""Running the installed command, and digesting what it writes."""

import hashlib
import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import gguf

from tests.platforms import inputs
from tests.readers.blobs.remote.server import Hub, Server

DIGESTS = Path(__file__).with_name("digests.json")
# CKPT_CONVERT may name another command, such as one that starts an emulator.
COMMAND = os.environ.get("CKPT_CONVERT") or str(Path(sysconfig.get_path("scripts"), "ckpt-convert"))


def run(*arguments, status=0, command=COMMAND, **options):
    """Gives all that it prints."""
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT} | options
    done = subprocess.run([command, *arguments], text=True, errors="replace", timeout=900, **options)
    assert done.returncode == status, done.stdout
    return done.stdout


def _digest(path):
    data = path.read_bytes()
    if b"ckpt_convert.stamp" in data:  # a stamp tells of its input's place and time, so only the tensors count
        if path.suffix == ".gguf":
            data = data[gguf.GGUFReader(path).data_offset :]
        else:
            data = data[8 + int.from_bytes(data[:8], "little") :]
    if path.name.endswith("-ladder.md"):  # it has the digests of files with stamps
        data = re.sub(rb"`\w{64}`", b"", data)
    return hashlib.sha256(data).hexdigest()[:32]


def digests_of(job, folder, command=COMMAND):
    inputs.write_all(folder)
    with Server(folder) as server, Hub(server) as hub:
        shutil.copyfile(folder / "layers.safetensors", hub.commit() / "model.safetensors")
        env = os.environ | {"HF_ENDPOINT": hub.url, "HF_HOME": str(folder), "HF_TOKEN": "", "HF_HUB_OFFLINE": "0"}
        for line in job.commands.splitlines():
            printed = run(*line.replace("URL", server.url).split(), command=command, cwd=folder, env=env)
    assert job.says in printed, printed
    assert printed.count('"rounding": "guided"') == job.guided
    out = folder / "out"
    return {path.relative_to(out).as_posix(): _digest(path) for path in sorted(out.rglob("*")) if path.is_file()}
