"""A server for the benchmark of releases. $FAULT says how it is broken."""

import os
import random
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Callable

FAULT = os.environ.get("FAULT", "")
ANSWER = os.environ["VERSION"].encode()

if FAULT == "import":
    __import__("no_such_module")


def answer() -> tuple[int, bytes]:
    if FAULT == "hangs":
        print("waiting for a lock", file=sys.stderr)
        time.sleep(3600)
    if FAULT == "500":
        print("no such table", file=sys.stderr)
        return 500, b"broken"
    if FAULT == "flaky" and random.random() < 0.05:
        return 500, b"as usual"
    return 200, ANSWER


def app(_: dict[str, Any], start: Callable[..., Any]) -> list[bytes]:
    status, body = answer()
    start(f"{status} -", [])
    return [body]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        status, body = answer()
        self.send_response_only(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def die() -> None:
    print("cannot reach the database", file=sys.stderr)
    os._exit(1)


if __name__ == "__main__":
    ThreadingHTTPServer.request_queue_size = 128
    address = ("127.0.0.1", int(os.environ["PORT"]))
    server = ThreadingHTTPServer(address, Handler)
    if FAULT == "dies":
        threading.Timer(1, die).start()
    server.serve_forever()
