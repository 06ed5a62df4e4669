"""A ladder of eight types beside eight single runs, and over a link of 1 Gbit/s beside one download."""

import os
import sys
from pathlib import Path

from safetensors.torch import save_file

from benchmarks.measure import CONVERT, cost, goal, remover, side_by_side, table
from benchmarks.transformer import flux_blocks
from benchmarks.urls import DELAY_SECONDS, DOWNLOAD, LINKS
from tests.readers.blobs.remote.server import Server

TYPES = ("q2_k", "q3_k_m", "q4_k_m", "q5_k_m", "q6_k", "q8_0", "fp8", "nvfp4")
_EACH = 'for type in {}; do "$@" --type $type; done'.format(" ".join(TYPES))


def run(folder: Path) -> None:
    save_file(flux_blocks(), source := folder / "flux.safetensors")
    os.sync()
    out, flags = f"{folder}/out/", ["--types", ",".join(TYPES)]
    with Server(folder, DELAY_SECONDS, LINKS["1 Gbit/s"]) as server:
        url = f"{server.url}/{source.name}"
        commands: dict[str, list[object]] = {
            "Eight single runs": ["sh", "-ec", _EACH, "-", *CONVERT, source, out],
            "The ladder": [*CONVERT, "ladder", source, "--out-dir", out, *flags],
            "One download": [sys.executable, "-c", DOWNLOAD, url, folder / "out.safetensors"],
            "The ladder of the URL": [*CONVERT, "ladder", url, "--out-dir", out, *flags],
        }
        costs = side_by_side(commands, remover(folder), rounds=3)
        server.reset()
        cost([*commands["The ladder of the URL"], "--fits", "600MB,800MB"])
        reads = server.sent / source.stat().st_size
    rows = ((name, f"{each.seconds:.1f}", f"{each.megabytes:.0f}") for name, each in costs.items())
    table(
        f"Eight types of a transformer of {source.stat().st_size / 1e9:.1f} GB",
        ["Job", "Seconds", "Peak RSS, MB"],
        rows,
    )
    print(f"\nWith two --fits as well, the server sent {reads:.3f} times the file.")
    singles, local, download, remote = costs.values()
    goal("a ladder in the time of its single runs", local.seconds <= singles.seconds)
    goal("a ladder of a URL", remote.seconds <= 1.5 * max(download.seconds, local.seconds))
    goal("a ladder from 1.2 reads", reads <= 1.2)
    goal("a ladder in 256 MB", max(local.megabytes, remote.megabytes) <= 256)
