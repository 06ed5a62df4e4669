"""ComfyUI's real server on the CPU and on loopback, with its folders under `base`."""

import asyncio
import contextlib
import json
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request

# Its main.py, with stand-ins for the packages that only other nodes use.
_MAIN = """
import importlib.util, runpy, sys
from unittest import mock
import transformers.utils
transformers.utils.is_torchvision_available()
for name in sys.argv.pop(1).split():
    sys.modules[name] = mock.MagicMock(__spec__=importlib.util.spec_from_loader(name, None))
sys.path.insert(0, sys.argv.pop(1))
runpy.run_path(sys.path[0] + "/main.py", run_name="__main__")
"""
_UNUSED = "torchvision torchvision.transforms torchvision.transforms.functional torchvision.models torchvision.ops"
_UNUSED += " torchaudio torchaudio.functional torchaudio.transforms kornia"
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Server:
    def __init__(self, process, port, log):
        self.process, self.url, self.log = process, f"http://127.0.0.1:{port}", log

    def ask(self, path, body=None):
        request = urllib.request.Request(self.url + path, None if body is None else json.dumps(body).encode())
        try:
            with _DIRECT.open(request) as response:
                return json.loads(response.read() or "null")
        except urllib.error.HTTPError as refusal:
            return json.loads(refusal.read())

    def until(self, find):
        for _ in range(3000):
            assert self.process.poll() is None, self.log.read_text()
            with contextlib.suppress(urllib.error.URLError):
                if found := find():
                    return found
            time.sleep(0.2)
        raise TimeoutError(self.log.read_text())

    def start(self, prompt):
        return self.ask("/prompt", {"prompt": prompt})["prompt_id"]

    def start_and_hear_progress(self, prompt, node):
        """As a browser hears it. Gives the prompt's number once that node's bar has moved."""
        import aiohttp

        async def listen():
            async with aiohttp.ClientSession() as session, session.ws_connect(f"{self.url}/ws") as connection:
                number = self.start(prompt)
                while True:
                    said = await connection.receive_json(timeout=300)
                    if said["type"] == "progress" and said["data"]["node"] == node and said["data"]["value"]:
                        return number

        return asyncio.run(listen())

    def result(self, number):
        return self.until(lambda: self.ask(f"/history/{number}"))[number]

    def run(self, prompt):
        return self.result(self.start(prompt))


@contextlib.contextmanager
def serving(checkout, base, *flags):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    own = ["--cpu", "--listen", "127.0.0.1", "--port", str(port), "--base-directory", str(base), "--disable-api-nodes"]
    own += ["--database-url", f"sqlite:///{base / 'database'}"]
    command = [sys.executable, "-B", "-c", _MAIN, _UNUSED, str(checkout), *own, *flags]
    with (base / "log").open("w") as log, subprocess.Popen(command, cwd=base, stdout=log, stderr=log) as process:
        try:
            server = Server(process, port, base / "log")
            server.until(lambda: server.ask("/queue"))
            yield server
        finally:
            process.kill()
