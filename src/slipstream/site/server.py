"""Serves a published site on loopback."""

import functools
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from ..common.errors import InputError

DEFAULT_PORT = 8080


class _PreviewHandler(SimpleHTTPRequestHandler):
    def end_headers(self) -> None:
        self.send_header("Cache-Control", "no-cache")  # so that a reload shows a new publish
        super().end_headers()

    def log_message(self, format: str, *arguments: Any) -> None:
        pass


def open_server(directory: Path, port: int | None) -> ThreadingHTTPServer:
    """Serve `directory` on `port`. If it is None, use DEFAULT_PORT, or else any free port."""
    if not (directory / "index.html").is_file():
        raise InputError(f"{directory}: has no site; run `slipstream publish` first")
    handler = functools.partial(_PreviewHandler, directory=str(directory))
    try:
        return ThreadingHTTPServer(("127.0.0.1", DEFAULT_PORT if port is None else port), handler)
    except OSError as error:
        if port is None:
            return open_server(directory, 0)
        raise InputError(f"port {port}: {error.strerror}") from error
