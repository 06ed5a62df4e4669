import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from distributed import Client

from tests.support import finished, saved, seeded, spawn

WITHOUT_PACKAGE = "import sys; sys.modules['convert'] = None"
# Each chunk takes a while, or all the time that the file `stuck` exists.
SLOW = """
import os, pathlib, time, writers.stream
def write(file, offset, data, real=writers.stream._write_at):
    real(file, offset, data)
    pathlib.Path("started").touch()
    time.sleep(0.1)
    while os.path.exists("stuck"):
        time.sleep(0.05)
writers.stream._write_at = write
"""
BATCH = ["batch", "in.pth", "--out-dir", "out", "--to", "gguf", "--scheduler"]


@contextlib.contextmanager
def cluster(on_scheduler="pass", on_worker="pass"):
    def start(role, code, *arguments):
        Path(f"{role}_setup.py").write_text(code)
        local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        setup = ["--scheduler-file", "scheduler.json", "--preload", f"{role}_setup.py"]
        command = [sys.executable, "-m", f"distributed.cli.dask_{role}"]
        return spawn(*local, *setup, *arguments, command=command, stdout=None, stderr=subprocess.DEVNULL)

    processes = [start("scheduler", on_scheduler, "--port", 0)]
    try:
        processes.append(start("worker", on_worker, "--no-nanny", "--local-directory", "dask"))
        with Client(scheduler_file="scheduler.json", timeout=60, set_as_default=False) as client:
            client.wait_for_workers(1, timeout=60)
            address = client.scheduler.address
        yield address
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_cluster_without_the_package_is_named():
    saved({"w": seeded(2)})
    with cluster(WITHOUT_PACKAGE, WITHOUT_PACKAGE) as address:
        _, err = finished(*BATCH, address, status=1)
    assert "missing on the scheduler, the worker tcp://127.0.0.1" in err and err.count("\n") == 1


def interrupted(address, **options):
    Path("started").unlink(missing_ok=True)
    process = spawn(*BATCH, address, **options)
    while not os.path.exists("started"):
        assert process.poll() is None, process.communicate()
        time.sleep(0.02)
    process.send_signal(signal.SIGTERM)
    _, err = process.communicate(timeout=60)
    assert process.returncode == 130 and err.count("\n") == 1, err
    return err


def test_an_interruption_stops_the_workers_or_says_that_it_did_not():
    saved({f"w{number}": seeded(2) for number in range(600)})
    with cluster(on_worker=SLOW) as address:
        assert "nothing was left half written" in interrupted(address)
        assert not os.listdir("out")
        Path("stuck").touch()
        impatient = (
            "from convert.batches import cluster; cluster.STOP_SECONDS = 0.1; import convert.cli.main as m; m.main()"
        )
        assert "did not stop" in interrupted(address, command=[sys.executable, "-c", impatient])
