"""A function that serves HTTP on $PORT and greets whoever ?name= names."""

import json
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit


class Greeter(BaseHTTPRequestHandler):
    # Connections stay open, and a reply's two writes leave without delay.
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        name = parse_qs(urlsplit(self.path).query).get("name", ["world"])[0]
        body = json.dumps({"greeting": f"Hello, {name}"}).encode() + b"\n"
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class Server(ThreadingHTTPServer):
    # The default of 5 drops connections in a burst of calls.
    request_queue_size = 128


if __name__ == "__main__":
    Server(("127.0.0.1", int(os.environ["PORT"])), Greeter).serve_forever()
