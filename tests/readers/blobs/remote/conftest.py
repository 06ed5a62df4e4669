import os
import socket
from pathlib import Path

import pytest

from readers.blobs.remote import network
from tests.readers.blobs.remote.models import weights, write
from tests.readers.blobs.remote.server import Hub, Server


@pytest.fixture
def on_loopback(monkeypatch):
    """With short pauses, no proxy, and no way to any other host."""
    look_up = socket.getaddrinfo

    def only_loopback(host, *arguments, **options):
        if host != "127.0.0.1":
            pytest.fail(f"a test asked for {host}")
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    monkeypatch.setattr(network, "FIRST_PAUSE_SECONDS", 0.002)
    monkeypatch.setattr(network, "PATIENCE_SECONDS", 0)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def server(on_loopback):
    """Serves the folder www/."""
    Path("www").mkdir()
    with Server("www") as running:
        yield running


@pytest.fixture
def url(server):
    write(weights(), "www/m.safetensors")
    return f"{server.url}/m.safetensors"


@pytest.fixture
def hub(server, monkeypatch):
    """Its files come from `server`. The user's own token is never read."""
    from huggingface_hub import constants

    with Hub(server) as running:
        monkeypatch.setenv("HF_ENDPOINT", running.url)
        monkeypatch.setenv("HF_TOKEN", "hf_ourtoken")
        # These are read from the environment once, on import.
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, running.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", running.url)
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(Path("no token").absolute()))
        for name in ("HF_HUB_OFFLINE", "HF_HUB_DISABLE_IMPLICIT_TOKEN"):
            monkeypatch.setattr(constants, name, False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        yield running
