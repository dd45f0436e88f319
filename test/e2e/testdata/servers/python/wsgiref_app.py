"""A WSGI app on the standard library's server, which reads no chunks."""

import hashlib
import os
import time
from pathlib import Path
from wsgiref.simple_server import make_server
from wsgiref.types import StartResponse, WSGIEnvironment
from wsgiref.util import request_uri

notes = Path(os.environ["NOTES"])


def app(environ: WSGIEnvironment, start: StartResponse) -> list[bytes]:
    status, headers, text = "200 OK", [], ""
    match environ["PATH_INFO"]:
        case "/upload":
            length = int(environ.get("CONTENT_LENGTH") or 0)
            body = environ["wsgi.input"].read(length)
            text = hashlib.sha256(body).hexdigest()
        case "/items":
            status = "301 Moved Permanently"
            headers = [("Location", request_uri(environ) + "/")]
        case "/items/":
            text = "items of " + os.environ["RELEASE"]
        case "/login":
            status = "302 Found"
            headers = [
                ("Location", "/account"),
                ("Set-Cookie", "site=1; Path=/"),
                ("Set-Cookie", "user=ada; Path=/account"),
            ]
        case "/account":
            text = environ.get("HTTP_COOKIE", "")
        case "/slow":
            (notes / "waiting").touch()
            while not (notes / "go").exists():
                time.sleep(0.02)
            text = str(os.getpid())
        case _:
            status = "404 Not Found"
    start(status, headers)
    return [text.encode()]


make_server("127.0.0.1", int(os.environ["PORT"]), app).serve_forever()
