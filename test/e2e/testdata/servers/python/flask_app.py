"""A Flask app that knows nothing of gateways."""

import atexit
import hashlib
import os
import time
from pathlib import Path

from flask import Flask, redirect, request, url_for
from werkzeug.wrappers import Response

app = Flask(__name__)
notes = Path(os.environ["NOTES"])


@atexit.register
def leave() -> None:
    time.sleep(0.3)
    (notes / "stopped").touch()


@app.post("/upload")
def upload() -> str:
    return hashlib.sha256(request.get_data()).hexdigest()


@app.get("/items/")
def items() -> str:
    return "items of " + os.environ["RELEASE"]


@app.get("/login")
def login() -> Response:
    response = redirect(url_for("account"))
    response.set_cookie("site", "1")
    response.set_cookie("user", "ada", path="/account")
    return response


@app.get("/account")
def account() -> str:
    return request.headers.get("Cookie", "")


@app.get("/slow")
def slow() -> str:
    (notes / "waiting").touch()
    while not (notes / "go").exists():
        time.sleep(0.02)
    return str(os.getpid())
