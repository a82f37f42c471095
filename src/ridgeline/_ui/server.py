"""Starts the server on loopback, and opens the browser."""

import os
import signal
import socket
import threading
import webbrowser
from contextlib import suppress

import uvicorn

from ridgeline._base.errors import InputError
from ridgeline._spec.ui import DEFAULT_PORT, UiFlags
from ridgeline._ui.routes import application
from ridgeline._ui.workers import QuestionWorkers

_LOOPBACK = "127.0.0.1"
_GRACE_S = 1


def _listening(port: int | None) -> socket.socket:
    try:
        return socket.create_server((_LOOPBACK, DEFAULT_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _listening(0)
        cause = os.strerror(error.errno or 0)
        raise InputError(f"{port} cannot be used: {cause}. Give another, or 0 for any that is free.", "port") from None


def run_server(flags: UiFlags) -> None:
    """Until Ctrl-C."""
    with _listening(flags.port) as listener, suppress(KeyboardInterrupt):
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that temporary folders are removed
        port, workers = listener.getsockname()[1], QuestionWorkers(flags.timeout)
        app, address = application(port, workers), f"http://{_LOOPBACK}:{port}"
        threading.Thread(target=workers.warm, daemon=True).start()
        print(f"Ridgeline is at {address}. Ctrl-C stops it.", flush=True)
        if flags.open:
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        config = uvicorn.Config(app, log_level="warning", lifespan="off", ws="none", timeout_graceful_shutdown=_GRACE_S)
        uvicorn.Server(config).run([listener])
