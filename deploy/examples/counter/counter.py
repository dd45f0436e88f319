"""A stateful function: each call adds one and replies with the count.

Dunlin reads the state with GET /_dunlin/snapshot, and saves it before replies
leave. After a move or a crash, the new instance gets it in
PUT /_dunlin/snapshot.
"""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

SNAPSHOT_PATH = "/_dunlin/snapshot"
VERSION = 1
MAX_BODY = 1 << 20


class Count:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._value = 0

    def add(self, amount: int) -> int:
        with self._lock:
            self._value += amount
            return self._value

    def snapshot(self) -> str:
        return json.dumps({"version": VERSION, "count": self.add(0)})

    def restore(self, snapshot: bytes) -> None:
        state = json.loads(snapshot)
        if not isinstance(state, dict) or state.get("version") != VERSION:
            raise ValueError(f"this is not a snapshot of version {VERSION}")
        if not isinstance(state.get("count"), int):
            raise ValueError("the snapshot has no count")
        with self._lock:
            self._value = state["count"]


COUNT = Count()


class Handler(BaseHTTPRequestHandler):
    # Connections stay open, and a reply's two writes leave without delay.
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self) -> None:
        try:
            status, text = 200, self.answer(self.read_body())
        except ValueError as error:
            status, text = 400, str(error)
        body = f"{text}\n".encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        if status != 200:
            self.send_header("Connection", "close")  # The body may be unread.
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = serve

    def answer(self, body: bytes) -> str:
        url = urlsplit(self.path)
        if url.path != SNAPSHOT_PATH:
            peek = "peek" in parse_qs(url.query, keep_blank_values=True)
            return str(COUNT.add(0 if peek else 1))
        if self.command == "PUT":
            COUNT.restore(body)
        return COUNT.snapshot()

    def read_body(self) -> bytes:
        if "Transfer-Encoding" not in self.headers:
            return self.read(int(self.headers.get("Content-Length", 0)), 0)
        body = b""
        while size := int(self.rfile.readline(100).split(b";")[0], 16):
            body += self.read(size, len(body))
            self.rfile.readline(2)
        while self.rfile.readline(1000).strip():
            pass  # Trailers are of no use here.
        return body

    def read(self, size: int, so_far: int) -> bytes:
        if not 0 <= size <= MAX_BODY - so_far:
            raise ValueError(f"a body may have up to {MAX_BODY} bytes")
        return self.rfile.read(size)


class Server(ThreadingHTTPServer):
    # The default of 5 drops connections in a burst of calls.
    request_queue_size = 128


if __name__ == "__main__":
    Server(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
