import json
import os
import sys
import threading

import pytest

import convert
from tests.support import finished, python, saved, seeded

PHASES = {"open", "measure", "compile", "write", "verify"}


@pytest.fixture
def source():
    return saved({f"blocks.{n}.weight": seeded(1024, 512, seed=n) for n in range(4)})


def test_every_phase_is_heard_on_the_callers_thread_and_as_json(source):
    cold = {"NUMBA_CACHE_DIR": os.path.abspath("cache")}
    job = source, "out.gguf", "--tensor-type-rules", "0=q4_0", "--verify", "--quiet", "--progress", "json"
    events = list(map(json.loads, finished(*job, env=cold)[1].splitlines()))
    assert {event["phase"] for event in events} == PHASES - {"measure"}
    assert list(events[-1]) == ["phase", "done", "total", "tensor"] and events[-1]["done"] == events[-1]["total"] > 0
    heard = []
    convert.convert(source, "fit.gguf", fit="5bpw", monitor=lambda event: heard.append((event, threading.get_ident())))
    phases = list(dict.fromkeys(event.phase for event, _ in heard if event.phase != "compile"))
    assert phases == ["open", "measure", "write"] and {thread for _, thread in heard} == {threading.get_ident()}


def test_a_first_fit_can_be_cancelled_before_it_compiles(source):
    code = """
import sys, convert
def monitor(event):
    if event.phase == "compile":
        raise TimeoutError
try:
    convert.convert("in.pth", "out.gguf", fit="5bpw", monitor=monitor)
except TimeoutError:
    print("numba" in sys.modules)
"""
    assert python(code, env={"NUMBA_CACHE_DIR": os.path.abspath("cache")})[0] == "False\n"
    assert os.listdir() == [source]


@pytest.mark.parametrize(
    "kind", [TimeoutError, InterruptedError, MemoryError, StopIteration, convert.TensorError, SystemExit]
)
@pytest.mark.parametrize("phase", ["open", "measure", "write", "verify", "progress"])
def test_what_a_listener_raises_reaches_the_caller_unchanged(source, kind, phase):
    error = kind("mine")

    def listener(event, *_):
        if phase == "progress" or event.phase == phase:
            raise error

    with pytest.raises(kind) as caught:
        convert.convert(
            source,
            "a/out.gguf",
            fit="5bpw",
            verify=True,
            **{"progress" if phase == "progress" else "monitor": listener},
        )
    assert caught.value is error and str(error) == "mine" and os.listdir() == [source]


@pytest.mark.parametrize("function", [convert.inspect, convert.open, convert.load, convert.verify, convert.diff])
def test_every_function_has_a_monitor(source, function):
    with pytest.raises(SystemExit):
        function(*[source] * (1 + (function is convert.diff)), monitor=sys.exit)


def test_no_progress_when_none_is_asked_for(cli, source):
    assert not cli(source, "out.gguf", "--progress", "none", "--quiet").err
    assert "auto, json, none" in cli(source, "out.gguf", "--progress", "bar", status=2).err
