"""The service sample for Python: a WSGI app, or a threaded server."""

import os
import socketserver
import time
from collections.abc import Iterable
from urllib.parse import parse_qs
from urllib.request import urlopen
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server
from wsgiref.types import StartResponse, WSGIEnvironment


def app(environ: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
    """Compute for ?cpu= milliseconds, wait for ?wait=, and fetch ?ask=."""
    query = parse_qs(environ["QUERY_STRING"])
    cpu, wait = (float(query.get(k, ["0"])[0]) / 1000 for k in ("cpu", "wait"))
    until = time.thread_time() + cpu
    while time.thread_time() < until:
        sum(range(1000))
    time.sleep(wait)
    for url in query.get("ask", []):
        urlopen(url).close()
    start("200 OK", [("Content-Length", "5")])
    return [b"done\n"]


class Threaded(socketserver.ThreadingMixIn, WSGIServer):
    """A thread for each call."""


class Quiet(WSGIRequestHandler):
    """Logs no calls."""

    def log_message(self, format: str, *args: object) -> None:
        """Drop the line."""


if __name__ == "__main__":
    port = int(os.environ["PORT"])
    make_server("127.0.0.1", port, app, Threaded, Quiet).serve_forever()
