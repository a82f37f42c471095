"""A real `ridgeline ui` on a free loopback port, with a temporary folder of its own."""

import http.client
import json
import os
import re
import subprocess
import sys
import time

DEADLINE_S = 180
SMALL_MODEL = '{"model_type": "gpt2", "n_layer": 2, "n_embd": 64, "n_head": 2, "vocab_size": 99, "n_positions": 64}'
ENDLESS = {  # so long that it is still running when a slow machine comes to end it
    "model": "llama-3.1-8b,qwen3-32b,llama-3.1-70b,llama-3.1-405b",
    "on": "h100,h200,b200,mi300x,a100,l40s",
    "rate": 50,
    "ttft": "2s",
    "simulate": 1_000_000,
}


def wait_until(holds):
    deadline = time.monotonic() + DEADLINE_S
    while not holds():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)


class UiServer:
    def __init__(self, folder, *flags):
        self.folder = folder
        command = [sys.executable, "-m", "ridgeline", "ui", "--port", "0", "--no-open", *flags]
        environment = os.environ | {"TMPDIR": str(folder), "HF_HUB_OFFLINE": "1"}
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment)
        self.port = int(re.search(r":(\d+)", self.process.stdout.readline())[1])
        self.address = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self.process.terminate()
        self.process.wait(DEADLINE_S)
        self.process.stdout.close()

    def open(self, path, body=None, **headers):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=DEADLINE_S)
        sent = body if isinstance(body, bytes | None) else json.dumps(body)
        connection.request(
            "GET" if body is None else "POST", path, sent, {"Content-Type": "application/json"} | headers
        )
        return connection

    def send(self, path, body=None, **headers):
        """The status and the content."""
        connection = self.open(path, body, **headers)
        try:
            reply = connection.getresponse()
            return reply.status, reply.read()
        finally:
            connection.close()

    def ask(self, command, **arguments):
        status, content = self.send(f"/api/{command}", arguments)
        return status, json.loads(content)

    def working_folders(self):
        return list(self.folder.glob("ridgeline-ui-*"))
